"""A job's evidence in words. They state facts, since an intended change looks like any other."""

from collections.abc import Iterator

from orchestrator.errors import NextStep
from orchestrator.jobs.models import Evidence
from orchestrator.wording import name_some, plural

_NEW_TESTS = {
    "fail_without_change": "Its tests fail without the rest of its change.",
    "pass_without_change": "Its tests also pass without the rest of its change.",
    "none": "It adds or changes no test.",
    "unknown": "It could not be shown whether its tests need the rest of its change.",
}
_LOOK = "Read the change with {diff}. If it is meant so, merge it by name."


def about_old_tests(evidence: Evidence) -> str:
    files, failed = name_some(evidence.restored), name_some(evidence.failed)
    if evidence.old_tests == "unchanged":
        return "It changed no existing test, and nothing that the checks run."
    if not files:
        if failed:
            return f"The checks passed, but their runner reports that these failed: {failed}."
        return "The old tests have not run on its present files."
    outcome = {
        "passed": "the checks pass too",
        "failed": f"these fail: {failed}",
        "unknown": "the checks have no result",
    }
    return f"With {files} as on the job's base, {outcome[evidence.old_tests]}."


def about_count(evidence: Evidence) -> str:
    before, after = evidence.tests_before, evidence.tests_after
    if before is None:
        return "" if after is None else f"{plural(after, 'test')} passed."
    now = "the checks now report none" if after is None else f"{after:,} pass now"
    return f"{plural(before, 'test')} passed on the job's base, and {now}."


def about_proof(evidence: Evidence) -> list[str]:
    if evidence.new_tests is None:
        return []
    places = (
        name_some(
            (
                f"{each.path}:{each.start}{f'-{each.end}' * (each.end > each.start)}"
                for each in hunks
            ),
            10,
        )
        if (hunks := evidence.unguarded)
        else ""
    )
    untried = f"Time did not allow {plural(evidence.untried or 0, 'more hunk')}."
    return [
        _NEW_TESTS[evidence.new_tests],
        f"No check fails if one of these is taken back: {places}."
        if places
        else "A check fails for each hunk that was taken back.",
        *[f"{untried} Another try goes on from there."] * bool(evidence.untried),
    ]


def in_words(evidence: Evidence) -> list[str]:
    return list(
        filter(None, [about_old_tests(evidence), about_count(evidence), *about_proof(evidence)])
    )


def evidence_warnings(evidence: Evidence) -> Iterator[tuple[str, str, NextStep]]:
    """Yield the code, cause and step of each warning, for a job whose checks have passed."""
    if evidence.old_tests == "failed":
        yield "OLD_TESTS_FAIL", about_old_tests(evidence), NextStep(_LOOK)
    elif evidence.old_tests == "unknown":
        yield "OLD_TESTS_UNKNOWN", about_old_tests(evidence), NextStep("Run them with {check}.")
    if (evidence.tests_before or 0) > (evidence.tests_after or 0):
        yield "FEWER_TESTS", about_count(evidence), NextStep(_LOOK)
