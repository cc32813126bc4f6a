"""The ticks with which a person lets jobs past a refusal."""

from collections.abc import Iterator, Sequence

from orchestrator.review.job_view import JobView

_LABELS = {
    "allow_incomplete": "Merge although the job did not complete",
    "LIKELY_SECRET": "Accept a likely secret",
    "OUT_OF_SCOPE": "Accept changes outside its scope",
    "SUBMODULE_CHANGED": "Accept that its work in a submodule stays behind",
}


def _needed(view: JobView, is_push: bool) -> set[str]:
    names = {each.code for each in view.blockers}
    # A secret that is only in the job's history, or in a title, blocks no squash.
    if is_push or ("squash" in view.strategies and "merge" not in view.strategies):
        names.add("LIKELY_SECRET")
    if not is_push and (view.job.status != "completed" or view.job.question):
        names.add("allow_incomplete")
    return names


def overrides(views: Sequence[JobView], *, is_push: bool = False) -> Iterator[tuple[str, str]]:
    """Yield the field and label of each tick that these jobs may need."""
    for field, label in _LABELS.items():
        if names := [view.job.name for view in views if field in _needed(view, is_push)]:
            yield field, f"{label}: {', '.join(names)}" if len(views) > 1 else label
