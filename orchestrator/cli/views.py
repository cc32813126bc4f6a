"""Formatting jobs and their reviews for a terminal."""

import shlex
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

from orchestrator.cli import text
from orchestrator.cli.invocation import CommandCall
from orchestrator.cli.layout import fit, output_tail, section, table, terminal_size, wrap
from orchestrator.cli.text import ALERT, CROSS, TICK, advice, bold, cyan, dim, line, safe
from orchestrator.jobs.evidence import in_words
from orchestrator.jobs.models import Job, Verdict
from orchestrator.review.readiness import urgency
from orchestrator.review.standing import UnderWay, state_of
from orchestrator.wording import money, plural
from sandbox.git.repository import find_repository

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


def state(job: Job, under_way: UnderWay | None = None) -> str:
    """Return "ready", or else why the job is not, or else its state."""
    if job.ready and not under_way:
        return text.green("ready")
    if job.reasons and not under_way:
        return (text.red if job.needs_someone else dim)(line(", ".join(job.reasons)))
    word, _, tone = state_of(job, under_way=under_way)
    return _TONES[tone](word)


def title(job: Job) -> str:
    return f"{bold(line(job.name))} {dim(f'({job.id})')}"


def id_cells(call: CommandCall, jobs: Sequence[Job]) -> list[str]:
    """Return a column of ids, which is empty if every job can be called by its name."""
    is_needed = any(call.reference(job.id) == job.id for job in jobs)
    return [cyan(job.id) * is_needed for job in jobs]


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


def job_table(call: CommandCall, jobs: Sequence[Job], *, with_repo: bool = False) -> list[str]:
    jobs = sorted(jobs, key=urgency)
    rows = [
        [
            job_id,
            line(PurePath(job.repo).name) if with_repo else "",
            line(job.name),
            state(job),
            line(job.agent),
            lines_changed(job.insertions, job.deletions) if job.files_changed else "",
            cost(job),
            dim(text.age(job.created_at)),
        ]
        for job, job_id in zip(jobs, id_cells(call, jobs), strict=True)
    ]
    headings = ("ID", "REPO", "NAME", "STATE", "AGENT", "LINES", "COST", "AGE")
    return table(headings, rows, shrink=(1, 2, 3, 4), right=(6, 7))


def job_fields(job: Job) -> str:
    """Return the job as one tab-separated line for a script, with nothing cut."""
    fields = (
        *(job.id, job.name, job.status, job.review, job.agent, job.checks_passed),
        *(job.files_changed, job.insertions, job.deletions, job.cost_usd),
        *(job.created_at.isoformat(timespec="seconds"), job.repo),
        "ready" if job.ready else ", ".join(job.reasons),
    )
    words = {None: "", True: "passed", False: "failed"}
    return "\t".join(words[f] if f is None or isinstance(f, bool) else line(f) for f in fields)


def review(result: "Review", reference: str, *, with_prompt: bool) -> list[str]:
    job = result.job
    label = state(job, result.under_way)
    spent = (text.duration(job.duration_ms), cost(job))
    lines = [title(job), facts(label, agent(job), *spent, changes(job))]
    if job.error:
        lines += ["", *wrap(f"{advice(job.error, reference)} [{job.error.code}]", f"{CROSS} ")]
    lines += section("Question", wrap(safe(job.question), "  ") if job.question else [])
    if with_prompt:
        cut = "…" if len(job.prompt) >= 200 else ""
        lines += section("Prompt", wrap(safe(job.prompt) + cut, "  "))
    if job.reviews and job.answer:
        given = Verdict(**{**job.answer, "agent": job.agent, "head_commit": job.base_commit})
        lines += verdict(given, "Its verdict")
    elif job.summary and job.summary.strip():
        lines += section("Summary", wrap(safe(job.summary), "  "))
    lines += section("Files", _files(result.files, job.files_changed, reference))
    conflicts = [
        f"Conflicts with {line(each.name)} in {line(', '.join(each.paths[:5]))}"
        for each in result.conflicts_with
    ]
    lines += checks(job) + verdict(job.verdict) + warnings(job, reference, *conflicts)
    if job.review == "pending":
        blockers = [f"{advice(each, reference)} [{each.code}]" for each in result.blockers]
        lines += section(
            "Can't merge yet", [part for each in blockers for part in wrap(each, f"  {CROSS} ")]
        )
    if with_prompt:
        lines += section("Where", _locations(job, result.landed_on))
    return lines


def _files(files: Sequence["FileChange"], total: int, reference: str) -> list[str]:
    rows = [
        [
            _LETTERS.get(file.change, text.yellow("M")),
            line(f"{file.old_path} → {file.path}" if file.old_path else file.path),
            dim("binary") if file.binary else lines_changed(file.insertions, file.deletions),
        ]
        for file in files
    ]
    command = f"sidebranch diff {typed(reference)} --stat"
    rest = f"  and {total - len(files):,} more, which `{command}` lists"
    return table(None, rows, paths=(1,), indent="  ") + (
        [dim(rest)] if 0 < len(files) < total else []
    )


def warnings(job: Job, reference: str, *more: str) -> list[str]:
    texts = [*(f"{advice(each, reference)} [{each.code}]" for each in job.warnings), *more]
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
    rows = [[cyan(f"sidebranch {words}"), dim(f"# {purpose}")] for words, purpose in commands]
    return ["", *table(None, rows, shrink=(1,), indent="  ")] if rows else []


def typed(*references: str) -> str:
    """Return jobs' references as words for a shell."""
    return line(shlex.join(references))


def next_steps(call: CommandCall, result: "Review") -> list[str]:
    job = result.job
    name = typed(call.reference(job.id))
    if job.review is None:
        return steps((f"wait {name}", "follow it"), (f"kill {name}", "stop it, keep its work"))
    if result.under_way:
        watch = (f"log {name} --follow", f"watch the {result.under_way}")
        return steps(watch, (f"kill {name}", "call it off"))
    discard = (f"discard {name}", "drop the job")
    if job.question:
        return steps((f"follow-up {name}", "add your answer, in quotes"), discard)
    if job.reviews and job.answer:
        return steps((f"show {typed(call.reference(job.reviews))}", "decide on the job"))
    if job.review != "pending":
        return [] if succeeded(job) else steps((f"log {name}", "see what happened"))
    follow_up = (f"follow-up {name}", "add what to change, in quotes")
    if any(each.code == "MERGE_CONFLICT" for each in result.blockers):
        follow_up = (f"follow-up {name} --update", "have the conflicts resolved")
    commands = [(f"diff {name}", "read the changes")]
    if job.ready:
        commands.append((f"merge {name}", f"land them on {line(job.target)}"))
    elif job.checks_passed is False or any(each.code == "CHECKS_STALE" for each in job.warnings):
        commands.append((f"check {name}", "run its checks again"))
    return steps(*commands, follow_up, discard)


def list_steps(call: CommandCall, jobs: Sequence[Job]) -> list[str]:
    """Return the commands to try after a table of jobs."""
    context, commands = call.service.context(), []
    jobs = sorted(jobs, key=urgency)
    if jobs and jobs[0].needs_someone:
        commands.append((f"show {typed(call.reference(jobs[0].id))}", "see what it needs"))
    groups: dict[str | None, list[str]] = {}
    for job in (context.store.get(each.id) for each in jobs if each.ready):
        groups.setdefault(job.attempt_group, []).append(context.store.reference(job))
    rivals = [names for group, names in groups.items() if group and names[1:]]
    commands += ((f"compare {typed(*names)}", "choose one") for names in rivals[:3])
    if ready := [name for names in groups.values() if names not in rivals for name in names]:
        here = find_repository(context.directory)
        pending = (
            context.store.find(common_dir=here.common_dir, reviews=["pending"], only_open=True)
            if here
            else []
        )
        is_all = {each.id for each in pending} == {j.id for j in jobs if j.review == "pending"}
        words = "--ready" if is_all and not rivals else typed(*ready)
        commands.append((f"merge {words}", "land what is ready"))
    return steps(*commands)
