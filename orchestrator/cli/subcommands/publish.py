"""The `publish` command."""

from typing import Any

import click

from orchestrator.cli import views
from orchestrator.cli.completion import job_argument
from orchestrator.cli.invocation import CommandCall, command
from orchestrator.cli.layout import wrap
from orchestrator.cli.progress import busy
from orchestrator.cli.subcommands.decide import accept_option
from orchestrator.cli.text import ALERT, TICK, bold, line, safe


@command("publish")
@job_argument
@click.option("--remote", metavar="NAME", help="Default: the one that the target is pushed to.")
@click.option("--draft", is_flag=True, help="Open the pull request as a draft.")
@click.option("-t", "--title", help="Default: the subject that a merge would use.")
@click.option("--branch", metavar="NAME", help="Its name on the remote. Default: the job's branch.")
@click.option("--squash/--no-squash", default=None, help="Push one commit, as a merge would make.")
@click.option("--skip-checks", is_flag=True, help="Run none of your git hooks.")
@accept_option
def publish(call: CommandCall, job: str, **options: Any) -> None:
    """Push a job's own changes, and open a pull request.

    Your uncommitted files are never pushed. The request is opened with gh or glab; without them,
    you get the URL to open. Publishing again updates it. A job that builds on a published one is
    based on that one's branch.

    Examples:
    sidebranch publish fix-login --draft
    """
    with busy(call, "Publishing"):
        result = call.service.publish_job(job, **options)
    call.result(result)
    place = bold(line(f"{result.remote}/{result.branch}"))
    call.say(f"{TICK} Pushed {views.title(result.job)} to {place}")
    for warning in result.warnings:
        call.note(*wrap(safe(warning.message), f"{ALERT} "))
    if result.job.pr_url:
        call.say(line(result.job.pr_url))
    elif result.url:
        call.say("Open the pull request at:", line(result.url))
