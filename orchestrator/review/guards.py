"""The refusals that a merge and a publish share. A caller can pass most of them with `accept`."""

import os
from collections.abc import Collection, Iterator, Sequence

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.commit_message import private_files
from orchestrator.jobs.own_change import Work
from orchestrator.jobs.records import AdvisedProblem, JobRecord, problem
from orchestrator.review.target import refusal
from orchestrator.wording import name_some, shortened
from sandbox.git.patterns import matching
from sandbox.git.secrets import find_secrets, secrets_in
from sandbox.git.three_way import changed_paths

_OR_ACCEPT = "or, if it is meant so, pass this code with {accept}."


def secret_refusals(
    job: JobRecord, new: Sequence[str], known: Sequence[str], *texts: str | None
) -> Iterator[SidebranchError]:
    """Yield a refusal if the `new` commits or trees, or a caller's `texts`, add a secret."""
    private = private_files(job)
    places = find_secrets(job.repository, tuple(new), tuple(known), private)
    is_in_text = "" in places or any(secrets_in(os.fsencode(each or ""), private) for each in texts)
    if (paths := list(filter(None, places))) or is_in_text:
        where = name_some([*["a message"] * is_in_text, *paths])
        cause = f"Job {job.label} would add a key, or a value from your included files, in {where}."
        step = f"Have it removed with {{follow_up}} and then squash, {_OR_ACCEPT}"
        yield refusal("LIKELY_SECRET", cause, paths, NextStep(step))


def incomplete_refusals(work: Work) -> Iterator[SidebranchError]:
    """Yield a refusal for each kind of work that is in no commit, so that the rest can't land."""
    if not (gathered := work.found.gathered):
        for each in work.job.warnings if work.job.runner == "cluster" else ():  # a worker has it
            if each.code in ("FILES_TOO_LARGE", "FILES_NOT_READ", "SUBMODULE_CHANGED"):
                cause = f"Job {work.job.label} can't land whole. {each.message}."
                step = "Have that done another way with {follow_up}, or merge chosen paths."
                yield SidebranchError(each.code, cause, NextStep(step))
        return
    large = sorted({*gathered.left_out}.difference(gathered.unread, work.job.prepared_ignored))
    unread = sorted({*gathered.unread}.difference(work.job.prepared_ignored))
    for code, paths, fault, fix in (
        ("FILES_TOO_LARGE", large, "have over 100 MiB", "`git add`"),
        ("FILES_NOT_READ", unread, "git can't read", "repair"),
    ):
        if paths:
            named = name_some(shortened(path, 250) for path in paths)
            cause = f"Job {work.job.label} has files that {fault}, and can't land whole: {named}."
            step = f"Delete, ignore or {fix} them in {work.job.worktree}."
            yield refusal(code, f"{cause} {step}", [shortened(path, 250) for path in paths])
    if paths := gathered.dirty_submodules:
        cause = (
            f"Job {work.job.label} has work in the submodule {name_some(paths)}, which can't land."
        )
        step = f"Commit and push it there, in the job's worktree, {_OR_ACCEPT}"
        yield refusal("SUBMODULE_CHANGED", cause, paths, NextStep(step))


def scope_refusals(job: JobRecord, old: str, new: str) -> Iterator[SidebranchError]:
    """Yield a refusal if the change leaves the job's scope. A rename changes both its names."""
    if job.scope or job.protected:
        changed = changed_paths(job.repository, old, new)
        allowed = set(matching(changed, job.scope) if job.scope else changed)
        allowed.difference_update(matching(changed, job.protected))
        if paths := [each for each in changed if each not in allowed]:
            cause = f"Job {job.label} changes {name_some(paths)}, outside its scope or protected."
            step = f"Have that taken back with {{follow_up}}, {_OR_ACCEPT}"
            yield refusal("OUT_OF_SCOPE", cause, paths, NextStep(step))


def accepted_warning(codes: Collection[str]) -> AdvisedProblem:
    return problem("ACCEPTED", f"The caller accepted {', '.join(codes)}.")
