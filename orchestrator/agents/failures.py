"""Naming the cause of a CLI's failure, from its HTTP status where known, else from its words."""

import re

from orchestrator.agents.base import Failure
from orchestrator.agents.text import tail

_STATUS = re.compile(r'(?:^|status|code|HTTP|Error)"?:? ?([45]\d\d)\b', re.IGNORECASE)
_LOGIN = re.compile(
    r"unauthori[sz]ed|unauthenticated|authenticat\w+ (?:failed|required)|not (?:logged|signed) in"
    r"|(?:log|sign) ?in again|run /login|auth method|API[ _-]key|refresh token",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"rate.?limit|too many requests|usage limit|hit your limit|quota|resource.exhausted"
    r"|hit your \w+ limit",
    re.IGNORECASE,
)
_PLAN = re.compile(
    r"credit balance|(?:out of|insufficient|not enough|no more) (?:\w+ )?(?:credits?|funds|balance)"
    r"|spend(?:ing)? (?:cap|limit)|payment required|billing|usage.not.included|out of extra usage"
    r"|upgrade (?:to (?:plus|pro|max)|your (?:plan|subscription))|(?:no|an) active subscription"
    r"|not (?:available|included|supported) (?:with|on|in|for|when using) [^.\n]{0,40}"
    r"\b(?:plan|subscription|account|tier)\b|(?:organization|account) (?:has been|is) \w*disabled"
    r"|issue with the selected model|model.not.found|(?:not|n't) have access to",
    re.IGNORECASE,
)
_OUTAGE = re.compile(
    r"high demand|overloaded|at capacity|unavailable|stream disconnected|error sending request"
    r"|fetch failed|connection (?:error|refused|reset)|unable to connect",
    re.IGNORECASE,
)
_NO_CONVERSATION = re.compile(
    r"no rollout found|no conversation found|error resuming session|conversation .{0,60}not found",
    re.IGNORECASE,
)


def classify_failure(name: str, said: str, *, status: int | None, login_hint: str) -> Failure:
    said = tail(said)
    if _NO_CONVERSATION.search(said):
        message = f"{name} no longer has this conversation: {said}"
        return Failure("AGENT_FAILED", message, unknown_conversation=True)
    if status is None and (found := _STATUS.search(said)):
        status = int(found[1])
    # A 404 is a model that the account lacks.
    if status in (402, 404) or (status not in (401, 429) and _PLAN.search(said)):
        message = (
            f"{name}'s account does not cover this: {said}\n"
            "Look at its plan, credit and model, or use another agent."
        )
        return Failure("RATE_LIMITED", message, try_another=True)
    if status == 429 or (status != 401 and _LIMIT.search(said)):
        message = f"{name} hit a rate limit: {said}\nFollow up later, or use another agent."
        return Failure("RATE_LIMITED", message, try_another=True)
    if status in (401, 403) or _LOGIN.search(said):
        return Failure(
            "AUTH_FAILED", f"{name} could not log in: {said}\n{login_hint}", try_another=True
        )
    if (status or 0) >= 500 or _OUTAGE.search(said):
        message = f"{name}'s provider failed: {said}\nFollow up later, or use another agent."
        return Failure("AGENT_FAILED", message, try_another=True)
    return Failure("AGENT_FAILED", f"{name} failed: {said}\nThe job's log has more.")


def describe_exit(exit_code: int | None) -> str:
    if exit_code is None or exit_code < 0:
        return "was ended by a signal"
    return f"exited with status {exit_code}"
