"""The page's actions on a job. Each reports its result from the service's own answer."""

from typing import Literal

from pydantic import Field

from orchestrator.errors import SidebranchError
from orchestrator.jobs.evidence import about_proof
from orchestrator.previews.control import start_preview, stop_preview
from orchestrator.web.notes.comments import editing_comments
from orchestrator.web.notes.findings import findings_of
from orchestrator.web.notes.follow_up import follow_up_prompt
from orchestrator.web.outcomes import Notice
from orchestrator.web.page_call import ActionResult, ById, PageRequest, Typed, say
from orchestrator.web.seen import VersionedRequest, begin, job_changed_error
from orchestrator.wording import plural


def discard(call: PageRequest) -> ActionResult:
    job = begin(call, "discard").job
    result = call.service.discard_job(job.id)
    view = call.recorded(job.id)
    if result.operation_id is None:
        raise job_changed_error(view, "discard")
    title = "Discarded." if result.job.review == "discarded" else "Removed its worktree and branch."
    back = "Undo brings it back." if view.undoable else ""
    kept = [each for each in result.job.warnings if each.code == "WORKTREE_KEPT"]
    return say(Notice(title, back, warnings=kept))


def kill(call: PageRequest) -> ActionResult:
    job = call.service.kill_job(begin(call, "kill").job.id).job
    if job.status != "killed":
        raise job_changed_error(call.recorded(job.id), "kill")
    kept = "Its work so far is kept." if job.files_changed else "It had changed no file."
    return say(Notice("Stopped.", kept))


def call_off(call: PageRequest) -> ActionResult:
    before = begin(call, "call-off")
    call.service.kill_job(before.job.id)
    if (view := call.recorded(before.job.id)).stage != before.stage:
        raise job_changed_error(view, "call-off")
    return say(Notice(f"The {before.under_way} was called off."))


def check(call: PageRequest, *, prove: bool = False) -> ActionResult:
    job = begin(call, "check").job

    def work() -> Notice:
        while (result := call.service.check_job(job.id, prove=prove)).pending:
            pass
        if result.job.checks_passed is None:
            return Notice("No result.", "The job changed while its checks ran.", "busy")
        if failed := sum(not each.passed for each in result.job.checks):
            return Notice(f"{plural(failed, 'check')} failed.", tone="bad")
        if prove:
            return Notice("The checks passed.", " ".join(about_proof(result.job.evidence)))
        return Notice("The checks passed", "on the job by itself.")

    return call.see_to_the_end(f"Checks of {job.name}", work)


def dismiss_report(call: PageRequest) -> ActionResult:
    call.slow.dismiss(call.arguments(ById).id)
    return say()


def preview(call: PageRequest) -> ActionResult:
    start_preview(call.service.context(to_change=True), begin(call, "preview").job.id)
    return say()  # the screen shows how it goes


def end_preview(call: PageRequest) -> ActionResult:
    has_run = stop_preview(call.context, call.job().id)
    return say(Notice("The preview was stopped." if has_run else "The preview had already ended."))


class ReviewForm(VersionedRequest):
    agent: str
    prompt: Typed = None


def review(call: PageRequest) -> ActionResult:
    wanted = call.arguments(ReviewForm)
    job = begin(call, "review", wanted).job
    prompt = wanted.prompt or "Review this change."
    started = call.service.start_job(prompt, agent=wanted.agent, reviews=job.id).job
    return say(Notice(f"Asked {started.agent} for a review."))


class FollowUp(VersionedRequest):
    """A follow-up with the comments on screen, so that one from another tab waits."""

    message: str = ""
    update: bool = False
    if_running: Literal["steer", "queue"] = "steer"
    note_ids: list[str] = Field(default_factory=list)


def follow_up(call: PageRequest) -> ActionResult:
    wanted, home = call.arguments(FollowUp), call.context.home
    view = begin(call, "follow-up", wanted)
    job, message = view.job, wanted.message.strip()
    for_shell = job.run.agent == "shell"
    if wanted.update and not message:
        message = "true" if for_shell else "Resolve any conflicts with the target branch."
    if for_shell and not message:
        text = "A shell job runs the message as its next command, and can't act on comments."
        raise SidebranchError("INVALID_ARGUMENT", f"{text} Write a command.")
    with editing_comments(home, job.id) as comments:
        notes = (*comments, *findings_of(home, view))
        sent = [each for each in notes if each.id in wanted.note_ids and each.fate is None]
        if not message and not sent:
            raise SidebranchError("INVALID_ARGUMENT", "Write a message, or comment on a line.")
        call.service.follow_up_job(
            job.id,
            follow_up_prompt(view, message, sent),
            update=wanted.update,
            if_running="refuse" if job.settled else wanted.if_running,
        )
        comments[:] = [each for each in comments if each not in sent]
        comments += [each.model_copy(update={"fate": "sent"}) for each in sent if each.by]
    with_notes = f" with {plural(len(sent), 'comment')}" * bool(sent)
    return say(Notice("Sent", f"to {job.run.agent}{with_notes}."))
