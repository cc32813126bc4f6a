"""Formatting jobs and their reviews for a terminal."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

from orchestrator.cli import text
from orchestrator.cli.layout import fit, output_tail, section, table, terminal_size, wrap
from orchestrator.cli.text import ALERT, CROSS, TICK, advice, bold, cyan, dim, line, safe
from orchestrator.jobs.evidence import in_words
from orchestrator.jobs.models import Job, Verdict
from orchestrator.review.standing import UnderWay, state_of
from orchestrator.wording import money, plural

if TYPE_CHECKING:
    from orchestrator.review.results import FileChange, Review

_LETTERS = {"added": text.green("A"), "deleted": text.red("D"), "renamed": cyan("R")}
_TONES = {
    "quiet": dim,
    "busy": text.yellow,
    "good": text.green,
    "bad": text.red,
    "done": text.magenta,
}


def succeeded(job: Job) -> bool:
    return job.status == "completed" and job.checks_passed is not False and not job.question


def state(job: Job, blockers: Sequence[str] = (), under_way: UnderWay | None = None) -> str:
    word, _, tone = state_of(job, blockers, under_way)
    return _TONES[tone](word)


def title(job: Job) -> str:
    return f"{bold(line(job.name))} {dim(f'({job.id})')}"


def agent(job: Job) -> str:
    return line(f"{job.agent}:{job.model}" if job.model else job.agent)


def cost(job: Job) -> str:
    if job.cost_usd is None:
        return ""
    return "~" * (job.cost_source == "estimated") + money(job.cost_usd)


def lines_changed(insertions: int, deletions: int) -> str:
    return f"{text.green(f'+{insertions}')} {text.red(f'-{deletions}')}"


def changes(job: Job) -> str:
    if not job.files_changed:
        return ""
    return f"{plural(job.files_changed, 'file')} {lines_changed(job.insertions, job.deletions)}"


def facts(*parts: str) -> str:
    return dim(" · ").join(part for part in parts if part)


def job_table(jobs: Sequence[Job], *, with_repo: bool = False) -> list[str]:
    rows = [
        [
            cyan(job.id),
            line(PurePath(job.repo).name) if with_repo else "",
            line(job.name),
            state(job),
            line(job.agent),
            lines_changed(job.insertions, job.deletions) if job.files_changed else "",
            cost(job),
            dim(text.age(job.created_at)),
        ]
        for job in jobs
    ]
    headings = ("ID", "REPO", "NAME", "STATE", "AGENT", "LINES", "COST", "AGE")
    return table(headings, rows, shrink=(1, 2, 4), right=(6, 7))


def job_fields(job: Job) -> str:
    """Return the job as one tab-separated line for a script, with nothing cut."""
    fields = (
        *(job.id, job.name, job.status, job.review, job.agent, job.checks_passed),
        *(job.files_changed, job.insertions, job.deletions, job.cost_usd),
        *(job.created_at.isoformat(timespec="seconds"), job.repo),
    )
    words = {None: "", True: "passed", False: "failed"}
    return "\t".join(words[f] if f is None or isinstance(f, bool) else line(f) for f in fields)


def review(result: "Review", *, with_prompt: bool) -> list[str]:
    job = result.job
    label = state(job, [each.code for each in result.blockers], result.under_way)
    spent = (text.duration(job.duration_ms), cost(job))
    lines = [title(job), facts(label, agent(job), *spent, changes(job))]
    if job.error:
        lines += ["", *wrap(f"{advice(job.error)} [{job.error.code}]", f"{CROSS} ")]
    lines += section("Question", wrap(safe(job.question), "  ") if job.question else [])
    if with_prompt:
        cut = "…" if len(job.prompt) >= 200 else ""
        lines += section("Prompt", wrap(safe(job.prompt) + cut, "  "))
    if job.reviews and job.answer:
        given = Verdict(**{**job.answer, "agent": job.agent, "head_commit": job.base_commit})
        lines += verdict(given, f"Verdict on {job.reviews}")
    elif job.summary and job.summary.strip():
        lines += section("Summary", wrap(safe(job.summary), "  "))
    lines += section("Files", _files(result.files, job.files_changed))
    conflicts = [
        f"Conflicts with job {each.job_id} in {line(', '.join(each.paths[:5]))}"
        for each in result.conflicts_with
    ]
    lines += checks(job) + verdict(job.verdict) + warnings(job, *conflicts)
    if job.review == "pending":
        blockers = [f"{advice(each)} [{each.code}]" for each in result.blockers]
        lines += section(
            "Can't merge yet", [part for each in blockers for part in wrap(each, f"  {CROSS} ")]
        )
    if with_prompt:
        lines += section("Where", _locations(job, result.landed_on))
    return lines


def _files(files: Sequence["FileChange"], total: int) -> list[str]:
    rows = [
        [
            _LETTERS.get(file.change, text.yellow("M")),
            line(f"{file.old_path} → {file.path}" if file.old_path else file.path),
            dim("binary") if file.binary else lines_changed(file.insertions, file.deletions),
        ]
        for file in files
    ]
    rest = f"  and {total - len(files):,} more, which `sidebranch diff --stat` lists"
    return table(None, rows, paths=(1,), indent="  ") + (
        [dim(rest)] if 0 < len(files) < total else []
    )


def warnings(job: Job, *more: str) -> list[str]:
    texts = [*(f"{advice(each)} [{each.code}]" for each in job.warnings), *more]
    return section("Warnings", [part for each in texts for part in wrap(each, f"  {ALERT} ")])


def checks(job: Job) -> list[str]:
    lines = []
    for check in job.checks:
        name = fit(line(check.name), terminal_size().columns - 4)
        lines.append(f"  {TICK if check.passed else CROSS} {name}")
        if not check.passed:
            lines += output_tail(check.output)
    said = [each.message for each in job.warnings]
    facts = in_words(job.evidence) if job.checks_passed and job.files_changed else []
    new = (each for each in facts if not any(each in warning for warning in said))
    evidence = [part for each in new for part in wrap(safe(each), "  ")]
    return section("Checks", lines) + section("Evidence", evidence)


def decision(given: Verdict | None) -> str:
    if given is None:
        return ""
    return text.green("approved") if given.decision == "approve" else text.red("changes requested")


def verdict(given: Verdict | None, heading: str = "Verdict") -> list[str]:
    if given is None:
        return []
    mark = TICK if given.decision == "approve" else ALERT
    lines = [f"  {mark} {decision(given)} by {line(given.agent)}"]
    for each in given.findings:
        lines.append(f"  {cyan(f'{line(each.path)}:{each.line}')} {dim(each.severity)}")
        lines += wrap(safe(each.text), "    ")
    return section(heading, lines)


def _locations(job: Job, landed_on: str | None) -> list[str]:
    locations = {
        "branch": job.branch and line(job.branch),
        "landed" if landed_on else "target": line(landed_on or job.target or ""),
        "worktree": job.worktree and text.folder(job.worktree),
        "request": job.pr_url and line(job.pr_url),
    }
    return [f"  {dim(name.ljust(8))}  {each}" for name, each in locations.items() if each]


def steps(*commands: tuple[str, str]) -> list[str]:
    """Format the commands to try next, each given with what it does."""
    rows = [[cyan(f"sidebranch {words}"), dim(purpose)] for words, purpose in commands]
    return ["", *table(None, rows, shrink=(1,), indent="  ")] if rows else []


def next_steps(job: Job, result: "Review | None" = None) -> list[str]:
    if job.status in ("queued", "running"):
        return steps((f"wait {job.id}", "follow it"), (f"kill {job.id}", "stop it, keep its work"))
    if result and result.under_way:
        watch = (f"log {job.id} --follow", f"watch the {result.under_way}")
        return steps(watch, (f"kill {job.id}", "call it off"))
    follow_up = (f'follow-up {job.id} "…"', "ask for changes")
    if job.question:
        return steps((follow_up[0], "answer it"), (f"discard {job.id}", "drop the job"))
    if job.reviews and job.answer:
        return steps((f"show {job.reviews}", "decide on the job"))
    if job.review != "pending":
        return [] if succeeded(job) else steps((f"log {job.id}", "see what happened"))
    blockers = {each.code for each in result.blockers} if result else set()
    merge = []
    if "MERGE_CONFLICT" in blockers:
        follow_up = (f'follow-up {job.id} --update "…"', "have the conflicts resolved")
    elif not blockers and succeeded(job):
        merge = [(f"merge {job.id}", f"land them on {line(job.target)}")]
    elif result and "apply" in result.strategies:
        merge = [(f"merge {job.id} --strategy apply", "take them, uncommitted")]
    if job.checks_passed is False:
        merge.append((f"check {job.id}", "run its checks again"))
    read = (f"diff {job.id}", "read the changes")
    return steps(read, *merge, follow_up, (f"discard {job.id}", "drop the job"))
