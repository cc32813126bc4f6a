"""Naming the cause of a CLI's failure, from its HTTP status where known, else from its words."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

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
    r"|hit your [\w-]+ limit",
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
_RESET = r"\b(?:resets?|retry|try again) "
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?(ms|[dhms])[a-z]*"
_DELAY = re.compile(rf"{_RESET}(?:in|after) ((?:{_AMOUNT},? ?(?:and )?)+)", re.IGNORECASE)
_CLOCK = re.compile(
    rf"{_RESET}(?:at )?(?:(?P<month>[a-z]{{3}}) (?P<day>\d\d?)\w*,? (?:(?P<year>\d{{4}}),? )?)?"
    r"(?:at )?(?P<hour>\d\d?)(?::(?P<minute>\d\d))? ?(?P<half>[ap])m(?: \((?P<zone>[\w/+-]+)\))?",
    re.IGNORECASE,
)
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_LONGEST_LIMIT_SECONDS = 32 * 86400


def reset_time(said: str, now: float) -> float | None:
    """Return the Unix time at which a limit ends, if the CLI's words give a delay or a time."""
    if delay := _DELAY.search(said):
        amounts = re.findall(_AMOUNT, delay[1].lower())
        return now + sum(float(number) * _SECONDS[unit] for number, unit in amounts)
    if not (clock := _CLOCK.search(said)):
        return None
    with suppress(ValueError, KeyError, OSError, OverflowError):  # no such date or zone
        today = datetime.fromtimestamp(now, ZoneInfo(clock["zone"]) if clock["zone"] else None)
        hour = int(clock["hour"]) % 12 + 12 * (clock["half"] in "pP")
        moment = today.replace(hour=hour, minute=int(clock["minute"] or 0), second=0, microsecond=0)
        if clock["month"]:
            month = _MONTHS.index(clock["month"].lower()) + 1
            year = int(clock["year"] or today.year + (month < today.month))
            moment = moment.replace(year, month, int(clock["day"]))
        elif moment < today - timedelta(hours=1):  # else it has only just passed
            moment += timedelta(days=1)
        return moment.timestamp() + 60  # the seconds were cut off
    return None


def classify_failure(
    name: str, said: str, status: int | None, login_hint: str, resets_at: float | None = None
) -> Failure:
    said, now = tail(said), time.time()
    if _NO_CONVERSATION.search(said):
        message = f"{name} no longer has this conversation: {said}"
        return Failure("AGENT_FAILED", message, unknown_conversation=True)
    if status is None and (found := _STATUS.search(said)):
        status = int(found[1])
    resets_at = resets_at or reset_time(said, now)
    # A 404 is a model that the account lacks. A limit that resets may advertise a larger plan too.
    is_limit = status == 429 or (status != 401 and bool(_LIMIT.search(said)))
    is_plan = status not in (401, 429) and _PLAN.search(said) and not (is_limit and resets_at)
    if status in (402, 404) or is_plan:
        message = (
            f"{name}'s account does not cover this: {said}\n"
            "Look at its plan, credit and model, or use another agent."
        )
        return Failure("RATE_LIMITED", message, try_another=True)
    if is_limit:
        message = f"{name} hit a rate limit: {said}\nFollow up later, or use another agent."
        is_ahead = resets_at and 0 < resets_at - now < _LONGEST_LIMIT_SECONDS
        moment = datetime.fromtimestamp(resets_at, UTC) if resets_at and is_ahead else None
        return Failure("RATE_LIMITED", message, try_another=True, is_limit=True, resets_at=moment)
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
