"""The commands that run a server. MCP clients wait for `serve` to start, so import little here."""

from typing import Any

import click

from orchestrator.cli.invocation import CommandCall, command

port_option = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=0,
    help="The port on 127.0.0.1. Default: a free one.",
)


@command("serve")
@click.option("--http", is_flag=True, help="Speak Streamable HTTP, and print the client's config.")
@port_option
@click.option("--events", is_flag=True, help="With --http: print a JSON line as each job settles.")
@click.option("--scratch", is_flag=True, help="Compatibility tools without cwd use no repository.")
@click.option(
    "--tools",
    metavar="GROUPS",
    help="Compatibility groups to offer: ask, delegate, extensions; or core for none.",
)
@click.option("--lean", is_flag=True, help="Only the core tools, with short results.")
@click.option("--inherit-env", is_flag=True, help="Take the variables that the client left out.")
def serve(call: CommandCall, **options: Any) -> None:
    """Run the MCP server, on stdio or HTTP.

    Examples:
    sidebranch serve --lean
    sidebranch serve --http --port 8765 --events
    """
    from orchestrator.mcp.serve import serve

    serve(call.directory, **options)


@command("web")
@port_option
@click.option("--no-open", "--no-browser", is_flag=True, help="Only print the URL.")
def web(call: CommandCall, port: int, no_open: bool) -> None:
    """Open the review page in a browser.

    Examples:
    sidebranch web
    sidebranch web --port 8700 --no-open
    """
    from orchestrator.service import Service
    from orchestrator.web.serve import serve

    serve(Service(call.directory, "web"), port=port, open_browser=not no_open, as_json=call.as_json)


@command("worker")
@click.option("--task-queue", metavar="NAME", help="The Temporal task queue to join.")
def worker(call: CommandCall, task_queue: str | None) -> None:
    """Run cluster jobs on this machine.

    Examples:
    TEMPORAL_ADDRESS=localhost:7233 sidebranch worker
    """
    from orchestrator.tasks.to_cluster import require_cluster_extra

    require_cluster_extra()
    from orchestrator.cluster.worker import run_worker

    run_worker(call.service.context(to_change=True), task_queue=task_queue)
