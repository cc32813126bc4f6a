"""The `history` and `cost` commands."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

import click

from orchestrator.cli import text
from orchestrator.cli.invocation import CommandCall, command
from orchestrator.cli.layout import table
from orchestrator.cli.text import bold, cyan, dim, line
from orchestrator.jobs.spending import Spending, spending_since
from orchestrator.wording import money


@command("history")
def history(call: CommandCall) -> None:
    """List this repository's merges, discards and prunes.

    Examples:
    sidebranch history
    """
    from orchestrator.review.history import history

    entries = history(call.service.context())
    call.result({"operations": [entry.model_dump(mode="json") for entry in entries]})
    if call.is_piped:
        for entry in entries:
            moment = entry.created_at.isoformat(timespec="seconds")
            fields = (entry.operation_id, entry.kind, moment, "undone" * entry.undone)
            call.say("\t".join((*fields, line(entry.description))))
        return
    rows = [
        [
            cyan(entry.operation_id),
            line(entry.description),
            text.yellow("undone") if entry.undone else "",
            dim(text.age(entry.created_at)),
        ]
        for entry in entries
    ]
    lines = table(("OPERATION", "WHAT", "", "AGE"), rows, shrink=(1,), right=(3,))
    call.say(*lines or [dim("Nothing was merged, discarded or pruned here yet.")])


@command("cost")
@click.option(
    "--days",
    type=click.IntRange(1, 36500),
    default=30,
    metavar="N",
    help="How far back to look, today included. Default: 30.",
)
def cost(call: CommandCall, days: int) -> None:
    """Sum up spending by day, agent and repository.

    Runs whose CLI reported no cost are counted as unknown, never as zero.

    Examples:
    sidebranch cost --days 7
    """
    first_day = date.today() - timedelta(days - 1)
    rows = spending_since(call.service.context().store, first_day)
    groups = {field: _sums_by(field, rows) for field in ("day", "agent", "repo")}
    total = _sum(rows)
    call.result(
        {"since": first_day.isoformat(), "total": total}
        | {f"by_{field}": sums for field, sums in groups.items()}
    )
    if not rows:
        call.say(dim(f"No agent has run since {first_day}."))
        return

    def figures(sums: dict[str, Any]) -> list[str]:
        amount = dim("unknown") if sums["cost_usd"] is None else money(sums["cost_usd"])
        return [amount, str(sums["runs"]), str(sums["unknown_runs"] or "")]

    cells = []
    for field, sums in groups.items():
        headings = (field.upper(), "COST", "RUNS", "UNKNOWN" if total["unknown_runs"] else "")
        cells.append([dim(heading) for heading in headings])
        label = text.folder if field == "repo" else line
        cells += [*([label(each[field]), *figures(each)] for each in sums), [""] * 4]
    cells.append([bold(each) for each in (f"Since {first_day}", *figures(total))])
    call.say(*table(None, cells, paths=(0,), right=(1, 2, 3)))


def _sums_by(field: str, rows: Sequence[Spending]) -> list[dict[str, Any]]:
    groups: dict[str, list[Spending]] = {}
    for row in rows:
        groups.setdefault(getattr(row, field), []).append(row)
    return [{field: key, **_sum(groups[key])} for key in sorted(groups)]


def _sum(rows: Sequence[Spending]) -> dict[str, Any]:
    known = [row.cost_usd for row in rows if row.cost_usd is not None]
    return {
        "cost_usd": round(sum(known), 8) if known else None,
        "runs": sum(row.runs for row in rows),
        "unknown_runs": sum(row.unknown_runs for row in rows),
    }
