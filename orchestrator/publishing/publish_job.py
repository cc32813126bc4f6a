"""Pushing a job's own changes, and opening a pull request for them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from orchestrator.checks.fixes import commit_fix_when_settled
from orchestrator.checks.hooks import HookScene, commit_events, reword, run_hooks
from orchestrator.checks.run import CheckRun
from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs import states
from orchestrator.jobs.commit_message import split_trailers, squash_message
from orchestrator.jobs.context import Context
from orchestrator.jobs.limits import check_accept
from orchestrator.jobs.models import Problem
from orchestrator.jobs.own_change import Work, current_work
from orchestrator.jobs.records import AdvisedProblem, JobRecord, Publication, now, problem
from orchestrator.jobs.requests import PublishRequest
from orchestrator.jobs.workspace import pins_of
from orchestrator.publishing.pull_request import ForgeFailed, PullRequest, request_body
from orchestrator.publishing.remote import GitRemote, choose_remote
from orchestrator.publishing.template import with_template
from orchestrator.review.guards import (
    accepted_warning,
    incomplete_refusals,
    scope_refusals,
    secret_refusals,
)
from orchestrator.review.proposal import left_markers, needs_uncommitted
from orchestrator.review.refusals import hook_failed
from orchestrator.review.results import Published
from orchestrator.review.target import users_checkout
from orchestrator.review.users_commits import (
    as_users_commits,
    lacks_identity,
    message_to_land,
    our_messages,
)
from orchestrator.tasks.events import TaskEvents
from orchestrator.tasks.stop import call_off
from orchestrator.tasks.task import await_task, error_from_json, start_task, task_key
from orchestrator.wording import name_some, plural
from sandbox.git.authorship import Author
from sandbox.git.hooks import Hooks, find_hooks
from sandbox.git.repository import HIDDEN_BRANCHES
from sandbox.git.restack import read_commits, restack
from sandbox.git.three_way import merge_branches, merge_preferring_ours
from sandbox.landing.checkout_update import TreeChange
from sandbox.overlay.lineage import Lineage, has_overlay
from sandbox.system.locks import locked


class _RequestBase(NamedTuple):
    """The branch that a pull request targets. `tips` are as for `_on_users_history`."""

    remote: GitRemote
    branch: str | None
    tips: list[str]
    pushed: str  # a revision, or an option of rev-list, for what the remote already has


class _HooksNeeded(Exception):
    """Hooks need a task, as they end all descendants of their process."""


class _HookFailed(Exception):
    def __init__(self, job: JobRecord, run: CheckRun) -> None:
        self.job, self.run = job, run


def publish_job(context: Context, job_id: str, **options: Any) -> Published:
    """Push a job and open its request. `options` are those of a `PublishRequest`."""
    check_accept(context, (request := PublishRequest(**options)).accept)
    job_id = context.job(job_id, to_change=True).id
    with suppress(_HooksNeeded):
        return _publish(context, job_id, request, None)
    task_id = start_task(context, "publish", task_key([job_id, options]), [job_id], options)
    try:
        task = await_task(context, task_id, math.inf)
    except KeyboardInterrupt:
        call_off(context, job_id, "publish")
        raise
    if task.error:
        raise error_from_json(task.error)
    return Published(**task.result)


def run_publish(events: TaskEvents) -> None:
    """Publish a job that must pass hooks. What they fix is committed, and they run again."""
    context, [job_id] = events.context, events.task.job_ids
    for rounds_left in (2, 1, 0):
        try:
            published = _publish(context, job_id, PublishRequest(**events.task.request), events)
            return events.report(published.model_dump(mode="json"))
        except _HookFailed as failed:
            job, run = failed.job, failed.run
            if not (
                run.fixed
                and rounds_left
                and commit_fix_when_settled(context, job, run.commit, run.fixed)
            ):
                raise hook_failed(job, run.failures) from None


def _publish(
    context: Context, job_id: str, given: PublishRequest, events: TaskEvents | None
) -> Published:
    with locked(context.home.job_lock(job_id)):
        job = (work := _ready_to_publish(context, context.store.get(job_id))).job
        last, parent, remote = job.publication, _parent_publication(context, job), given.remote
        if remote is None and (known := last or parent):
            remote = known.remote
        destination = choose_remote(job.repository, remote, job.target)
        base = _request_base(job, destination, parent)
        branch = _branch_name(job, given.branch, base)
        squash = bool(last and last.squash) if given.squash is None else given.squash
        message = message_to_land(context, job) if squash else None
        is_again = last and (last.remote, last.branch) == (destination.name, branch)
        shared = last.shared if last and is_again else None
        pushed = _commits_to_push(job, base, message, shared, {})
        guards = [
            *incomplete_refusals(work),
            *scope_refusals(job, job.lineage.base, job.lineage.head),
            *_secrets_in_push(job, pushed, destination, given),
        ]
        if refusal := next(
            (each for each in guards if each.code not in (given.accept or ())), None
        ):
            raise refusal
        target = base.tips[0] if base.tips else pushed.base
        hooks = find_hooks(users_checkout(job), target)
        if hooks.commands and not given.skip_checks:
            if events is None:
                raise _HooksNeeded
            texts = [] if squash else our_messages(job)
            scene = HookScene(branch, pushed.base, pushed.head, message or squash_message(job))
            wanted = commit_events(is_merge=False) if squash or texts else {"pre-commit": ""}
            hooked = scene._replace(message=_run_hooks(events, job, hooks, wanted, scene))
            kept = reword(events.session(job), job, job, hooks, hooked, texts)
            kept[""] = hooked.message
            pushed = _commits_to_push(job, base, hooked.message if squash else None, shared, kept)
            arguments, line = destination.pre_push(pushed.head, branch)
            scene = HookScene(branch, pushed.head, pushed.head, input=line)
            _run_hooks(events, job, hooks, {"pre-push": arguments}, scene)
            events.raise_if_stopped()
        records = [accepted_warning([each.code for each in guards])] if guards else []
        if hooks.commands and given.skip_checks:
            records.append(problem("CHECKS_SKIPPED", "It was published with skip_checks."))
        warnings = [*records, *_unpushed_warnings(job, base, pushed.base), *_quality_warnings(job)]
        subject, _, body = split_trailers(squash_message(job))[0].partition("\n")
        request = PullRequest(
            forge=base.remote.forge(for_pushing=False),
            source=destination.forge(for_pushing=True),
            branch=branch,
            base=base.branch,
            title=given.title or subject,
            body=with_template(request_body(job, body.strip()), job.repository, target),
            draft=given.draft,
        )
        publication = Publication(
            remote=destination.name,
            branch=branch,
            squash=squash,
            commit=pushed.head,
            source=job.lineage,
            shared=shared,
        )
        job = _push(context, job, destination, publication, records)
        try:
            if job.pr_url is None and (url := request.open(job.repository.root)):
                with context.store.edit(job.id) as job:
                    job.pr_url = url
        except ForgeFailed as fault:
            warnings.append(problem("REQUEST_NOT_OPENED", f"No pull request was opened. {fault}"))
    return Published(
        job=job.public(),
        remote=destination.name,
        branch=branch,
        commit=pushed.head,
        url=job.pr_url or request.form_url,
        warnings=warnings,
    )


def _run_hooks(
    events: TaskEvents, job: JobRecord, hooks: Hooks, wanted: dict[str, str], scene: HookScene
) -> str:
    run, message = run_hooks(events.session(job), job, job, hooks, wanted, scene)
    if run.failures:
        raise _HookFailed(job, run)
    return message


def _ready_to_publish(context: Context, job: JobRecord) -> Work:
    job.require_settled()
    job = (work := current_work(context, job)).job
    if job.review not in ("pending", "published") or not job.files_changed:
        raise next(incomplete_refusals(work), _nothing_to_publish(job))
    if markers := left_markers(work, TreeChange(job.lineage.base, job.lineage.head)):
        raise markers
    return work


def _parent_publication(context: Context, job: JobRecord) -> Publication | None:
    """Return the publication of the job that this one is stacked on, if there is one."""
    others = [
        other
        for other in map(context.store.get, job.builds_on)
        if other.review not in ("merged", "applied", "empty")
    ]
    for other in others:
        if other.review != "published" or not other.publication:
            message = f"Job {job.label} builds on job {other.label}. Publish or merge that first."
            raise SidebranchError("DEPENDENCY_UNMERGED", message, job_ids=[other.id])
    beneath = {each for other in others for each in context.store.all_below(other)}
    tops = [other for other in others if other.id not in beneath]
    if tops[1:]:
        ids = [other.id for other in tops]
        message = (
            f"Job {job.label} builds on {name_some(other.label for other in tops)}, and a pull"
            " request has only one base. Merge all but one of them first."
        )
        raise SidebranchError("DEPENDENCY_UNMERGED", message, job_ids=ids)
    return tops[0].publication if tops else None


def _request_base(
    job: JobRecord, destination: GitRemote, parent: Publication | None
) -> _RequestBase:
    if parent:
        if parent.remote != destination.name:
            message = (
                f"Job {job.label} builds on work pushed to {parent.remote}. Publish it there too."
            )
            raise SidebranchError("INVALID_ARGUMENT", message)
        return _RequestBase(destination, parent.branch, [parent.commit], parent.commit)
    remote, pushed = destination.upstream(job.target), f"--remotes={destination.name}"
    if not job.target:
        return _RequestBase(remote, None, [], pushed)
    branch = remote.name_for(job.target)
    tips = job.repository.resolve(f"refs/heads/{job.target}"), remote.tip(branch)
    known = list(filter(None, tips))
    is_behind = known[1:] and job.repository.is_ancestor(*known)
    return _RequestBase(remote, branch, known[::-1] if is_behind else known, tips[1] or pushed)


def _default_branch_name(job: JobRecord) -> str:
    return job.branch.removeprefix(HIDDEN_BRANCHES)


def _branch_name(job: JobRecord, given: str | None, base: _RequestBase) -> str:
    if given is None:
        return job.publication.branch if job.publication else _default_branch_name(job)
    is_plain = given.isprintable() and not given.startswith("refs/")
    if not (is_plain and job.repository.is_branch_name(given)):
        message = f"{given[:100]!r} can't be a branch's name. Give one such as fix/login."
        raise SidebranchError("INVALID_ARGUMENT", message)
    if given in (base.branch, job.target):
        message = f"The pull request is based on {given}. Name a new branch."
        raise SidebranchError("INVALID_ARGUMENT", message)
    return given


def _commits_to_push(
    job: JobRecord,
    base: _RequestBase,
    message: str | None,
    shared: Lineage | None,
    hooked: dict[str, str],
) -> Lineage:
    """Return the job's commits as the user's, or with a `message`, one commit for them all.

    The `shared` commits, which others pushed, always stay below. If the job's own no longer
    descend from them, its changes since then go on top as one commit.
    """
    repository, author = job.repository, Author.of(users_checkout(job).git)
    if missing := lacks_identity(author):
        raise missing
    own = _on_users_history(job, base.branch, base.tips)
    before, after = repository.trees(own.base, own.head)
    if before == after:
        raise _nothing_to_publish(job)
    if message is None:
        head = as_users_commits(job, author, own.head, own.base, hooked)
        if not shared or repository.is_ancestor(shared.head, head):
            return Lineage(own.base, head)
    parents = [own.base]
    if shared:
        if fork := repository.merge_base(own.base, shared.base):  # a rebase may have dropped some
            after = merge_preferring_ours(repository, fork, after, shared.base)
        is_merge = not repository.is_ancestor(own.base, shared.head)
        parents = [shared.head, own.base] if is_merge else [shared.head]
        if not is_merge and repository.trees(shared.head) == [after]:
            return Lineage(own.base, shared.head)
    # Dated as the job's last commit, the same content gives the same commit again.
    [last] = read_commits(repository, "-1", job.lineage.head)
    dates = {name: value for name, value in last.identity.items() if name.endswith("DATE")}
    author = replace(author, git=author.git.with_env(**dates))
    message = message or hooked.get("") or squash_message(job)
    return Lineage(own.base, author.commit(after, parents, message))


def _on_users_history(job: JobRecord, target: str | None, target_tips: list[str]) -> Lineage:
    """Return the commit to push as `head`, and the commit that it is based on as `base`.

    The branch goes as it is if its base is in the history of one of `target_tips`, which are the
    target's local and remote tips. Otherwise its changes are rebased onto the first of them.
    """
    repository, base, head = job.repository, job.lineage.base, job.lineage.head
    is_on_target = any(repository.is_ancestor(base, tip) for tip in target_tips)
    if (
        (is_on_target or not target_tips)
        and repository.is_ancestor(base, head)
        and not has_overlay(repository, head, "--remotes")
        and not job.lineage.holds_uncommitted
    ):
        return Lineage(base, head)

    onto = next(iter(target_tips), job.capture.head if job.capture else base)
    conflicts = merge_branches(repository, base, onto, head).named_conflicts
    if conflicts and not job.lineage.holds_uncommitted:
        raise SidebranchError(
            "MERGE_CONFLICT",
            f"Job {job.label} conflicts with {target} in {name_some(conflicts)}.",
            NextStep("Have that resolved with {update}, then publish."),
            paths=conflicts,
        )
    *change, onto_tree = repository.trees(base, head, onto)
    conflicts = conflicts or needs_uncommitted(job, TreeChange(*change), onto, onto_tree)
    if not conflicts:
        moved = restack(repository, head, base=base, onto=onto)
        if not has_overlay(repository, moved, "--remotes"):
            return Lineage(onto, moved)
    where = f" in {name_some(conflicts)}" if conflicts else ""
    raise SidebranchError(
        "DEPENDS_ON_UNCOMMITTED",
        f"Job {job.label} builds on work that you have not committed{where}, and that is never"
        " pushed. Commit it, then publish again.",
        paths=conflicts,
    )


def _secrets_in_push(
    job: JobRecord, pushed: Lineage, remote: GitRemote, given: PublishRequest
) -> Iterator[SidebranchError]:
    """Yield a refusal for secrets in the job's commits that `remote` lacks, or in unpushed ones."""
    below = job.repository.newest_shared([pushed.base], "--remotes")
    known = job.repository.newest_shared([pushed.head], f"--remotes={remote.name}", *below)
    return secret_refusals(job, [pushed.head], known, given.title, given.branch)


def last_push_ref(job: JobRecord, remote: GitRemote) -> str:
    """Return the ref that holds the one commit of the remote which a push may replace."""
    return f"{pins_of(job).prefix}published/{remote.name}"


def _push(
    context: Context,
    job: JobRecord,
    remote: GitRemote,
    new: Publication,
    records: list[AdvisedProblem],
) -> JobRecord:
    last_push, last = last_push_ref(job, remote), job.publication
    is_renamed = new.branch != (last.branch if last else _default_branch_name(job))
    replacing = None if is_renamed else job.repository.resolve(last_push)
    if replacing is None and new.branch != _default_branch_name(job):
        replacing = ""  # or a name that is in use would add the job to somebody's branch
    remote.push(new.commit, new.branch, replacing=replacing)
    job.repository.set_refs({last_push: new.commit})
    with context.store.edit(job.id) as job:
        states.set_review(job, "published")
        job.publication, job.touched_at = new, now()
        job.pr_url = None if is_renamed else job.pr_url
        for each in records:
            job.warn(each)
    return job


def _nothing_to_publish(job: JobRecord) -> SidebranchError:
    message = f"Job {job.label} is {job.review}, with no changes to publish."
    return SidebranchError("NOTHING_TO_MERGE", message, NextStep("{list} shows others."))


def _unpushed_warnings(job: JobRecord, base: _RequestBase, commit: str) -> list[Problem]:
    number = int(job.repository.git.text("rev-list", "--count", commit, "--not", base.pushed, "--"))
    if not number:
        return []
    commits = plural(number, "commit")
    message = (
        f"The branch also holds {commits} of yours that {base.remote.name} lacked, below the job's."
        f" Push {job.target or 'them'} to keep that out of the pull request."
    )
    return [problem("UNPUSHED_COMMITS", message)]


def _quality_warnings(job: JobRecord) -> list[Problem]:
    warnings: list[Problem] = []
    if job.status != "completed":
        warnings.append(problem("JOB_INCOMPLETE", f"The job's status is {job.status}."))
    if job.checks_passed is False:
        warnings.append(problem("CHECKS_FAILED", "The job's checks failed."))
    return warnings
