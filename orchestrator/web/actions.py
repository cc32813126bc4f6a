"""The page's actions on a job. Each reports its result from the service's own answer."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import AfterValidator, Field, model_validator

from orchestrator.errors import SidebranchError, with_error_codes
from orchestrator.jobs.models import Problem, Strategy
from orchestrator.jobs.requests import AcceptCode, MergeRequest
from orchestrator.operations.merge_call import merge_many
from orchestrator.previews.control import start_preview, stop_preview
from orchestrator.review.job_view import Action, JobView
from orchestrator.review.results import AFTER_A_MERGE
from orchestrator.review.standing import Tone
from orchestrator.web.notes.comments import editing_comments
from orchestrator.web.notes.findings import findings_of
from orchestrator.web.notes.follow_up import follow_up_prompt
from orchestrator.web.page_call import ActionResult, Arguments, Html, PageRequest
from orchestrator.web.seen import Version, VersionedRequest, job_changed_error, require_unchanged
from orchestrator.wording import plural

# What was typed in a field that may be left empty.
Typed = Annotated[str | None, AfterValidator(lambda text: (text or "").strip() or None)]


class Notice(NamedTuple):
    """The result of an action."""

    title: str
    text: str = ""
    tone: Tone = "good"
    warnings: Sequence[Problem] = ()
    link: str | None = None


def _say(*notices: Notice | tuple[str, SidebranchError]) -> ActionResult:
    """Answer with these notices, and with refusals that each come with their job's name."""
    return {"html": Html("outcome.html", {"notices": notices})}


def _begin(call: PageRequest, action: Action, wanted: VersionedRequest | None = None) -> JobView:
    return require_unchanged(
        call.context, call.job().id, action, (wanted or call.arguments(VersionedRequest)).version
    )


def _afterwards(call: PageRequest, job_id: str) -> JobView:
    return JobView.of_record(call.context, call.context.store.get(job_id))


def _landed(view: JobView, commit: str | None, warnings: Sequence[Problem]) -> Notice:
    warnings = [each for each in warnings if each.code in AFTER_A_MERGE]
    if commit:
        return Notice("Merged", f"into {view.target} as {commit[:8]}.", "good", warnings)
    return Notice("Applied", "as uncommitted edits in your checkout.", "good", warnings)


_GOES_ON = Notice("The checks still run.", "The merge goes on without this page.", "busy")


class LandingForm(VersionedRequest):
    skip_checks: bool = False
    accept: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _gather_accepted(cls, fields: object) -> object:
        """Turn the checkboxes that are named for a code into `accept`."""
        if not isinstance(fields, dict):
            return fields  # which the model then refuses
        ticked = [code for code in get_args(AcceptCode) if fields.get(code)]
        return {"accept": ticked} | {key: fields[key] for key in fields if key not in ticked}


class MergeForm(LandingForm):
    strategy: Strategy = "squash"
    into: Typed = None
    message: Typed = None
    allow_incomplete: bool = False
    keep: bool = False
    discard_other_attempts: bool = False


def merge(call: PageRequest) -> ActionResult:
    wanted = call.arguments(MergeForm)
    job = _begin(call, "merge", wanted).job
    options = wanted.model_dump(exclude={"version"})
    merged = call.service.merge_job(job.id, expected_head=job.lineage.head, **options)
    if merged.pending:
        return _say(_GOES_ON)
    view = _afterwards(call, job.id)
    return _say(_landed(view, merged.commit, merged.job.warnings))


class MergeSeveral(Arguments):
    versions: Annotated[dict[str, Version], Field(min_length=1, max_length=256)]
    strategy: Strategy = "squash"
    skip_checks: bool = False


def merge_several(call: PageRequest) -> ActionResult:
    wanted, store = call.arguments(MergeSeveral), call.context.store
    jobs = sorted(map(store.get, wanted.versions), key=lambda job: job.created_at)
    notices: list[Notice | tuple[str, SidebranchError]] = []
    heads = {}
    for job in jobs:
        try:
            with with_error_codes():
                view = require_unchanged(call.context, job.id, "merge", wanted.versions[job.id])
            heads[job.id] = view.job.lineage.head
        except SidebranchError as refusal:
            notices.append((job.name, refusal))
    if not heads:
        return _say(*notices)
    request = MergeRequest(strategy=wanted.strategy, skip_checks=wanted.skip_checks)
    results = merge_many(call.service.context(to_change=True), list(heads), request, heads)
    for job_id, result in results or ():
        view = _afterwards(call, job_id)
        if isinstance(result, SidebranchError):
            notices.append((view.job.name, result))
        else:
            notice = _landed(view, result.commit, result.job.warnings)
            notices.append(notice._replace(title=f"{notice.title} {view.job.name}"))
    return _say(*notices, *[_GOES_ON] * (results is None))


class Publish(LandingForm):
    title: Typed = None
    remote: Typed = None
    branch: Typed = None
    squash: bool = False
    draft: bool = False


def publish(call: PageRequest) -> ActionResult:
    wanted = call.arguments(Publish)
    job = _begin(call, "publish", wanted).job
    options = wanted.model_dump(exclude={"version"})
    pushed = call.service.publish_job(job.id, **options)
    place = f"to {pushed.remote}/{pushed.branch}."
    return _say(Notice("Pushed", place, warnings=pushed.warnings, link=pushed.url))


def discard(call: PageRequest) -> ActionResult:
    job = _begin(call, "discard").job
    result = call.service.discard_job(job.id)
    view = _afterwards(call, job.id)
    if result.operation_id is None:
        raise job_changed_error(view, "discard")
    title = "Discarded." if result.job.review == "discarded" else "Removed its worktree and branch."
    back = "Undo brings it back." if view.undoable else ""
    return _say(Notice(title, back))


def kill(call: PageRequest) -> ActionResult:
    job = call.service.kill_job(_begin(call, "kill").job.id).job
    if job.status != "killed":
        raise job_changed_error(_afterwards(call, job.id), "kill")
    kept = "Its work so far is kept." if job.files_changed else "It had changed no file."
    return _say(Notice("Stopped.", kept))


def call_off(call: PageRequest) -> ActionResult:
    before = _begin(call, "call-off")
    call.service.kill_job(before.job.id)
    if (view := _afterwards(call, before.job.id)).stage != before.stage:
        raise job_changed_error(view, "call-off")
    return _say(Notice(f"The {before.under_way} was called off."))


def undo(call: PageRequest) -> ActionResult:
    operation = _begin(call, "undo").undoable
    assert operation
    jobs = call.service.undo_operation(operation.id).jobs
    return _say(Notice("Undone.", f"{plural(len(jobs), 'job')} came back."))


def check(call: PageRequest) -> ActionResult:
    result = call.service.check_job(_begin(call, "check").job.id)
    if result.pending:
        return _say(Notice("The checks still run.", "They go on without this page.", "busy"))
    if result.job.checks_passed is None:
        return _say(Notice("No result.", "The job changed while its checks ran.", "busy"))
    if failed := sum(not each.passed for each in result.job.checks):
        return _say(Notice(f"{plural(failed, 'check')} failed.", tone="bad"))
    return _say(Notice("The checks passed", "on the job by itself."))


def preview(call: PageRequest) -> ActionResult:
    start_preview(call.service.context(to_change=True), _begin(call, "preview").job.id)
    return _say()  # the screen shows how it goes


def end_preview(call: PageRequest) -> ActionResult:
    has_run = stop_preview(call.context, call.job().id)
    return _say(Notice("The preview was stopped." if has_run else "The preview had already ended."))


class ReviewForm(VersionedRequest):
    agent: str
    prompt: Typed = None


def review(call: PageRequest) -> ActionResult:
    wanted = call.arguments(ReviewForm)
    job = _begin(call, "review", wanted).job
    prompt = wanted.prompt or "Review this change."
    started = call.service.start_job(prompt, agent=wanted.agent, reviews=job.id).job
    return _say(Notice(f"Asked {started.agent} for a review."))


class FollowUp(VersionedRequest):
    """A follow-up with the comments on screen, so that one from another tab waits."""

    message: str = ""
    update: bool = False
    if_running: Literal["steer", "queue"] = "steer"
    note_ids: list[str] = Field(default_factory=list)


def follow_up(call: PageRequest) -> ActionResult:
    wanted, home = call.arguments(FollowUp), call.context.home
    view = _begin(call, "follow-up", wanted)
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
    return _say(Notice("Sent", f"to {job.run.agent}{with_notes}."))
