"""The `web` command: print the URL, open it, and serve until interrupted."""

import json
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

from orchestrator import loopback
from orchestrator.errors import with_error_codes
from orchestrator.service import Service
from sandbox.system.paths import write_atomically
from sandbox.worktree.removed import saved_folder


def serve(
    service: Service, *, port: int | None = None, open_browser: bool = True, as_json: bool = False
) -> None:
    with with_error_codes():
        context = service.context(to_change=True)  # a job may not have a page that decides jobs
    with loopback.listen(port) as listener, suppress(KeyboardInterrupt):
        port, token = listener.getsockname()[1], loopback.new_token()
        url = f"http://{loopback.HOST}:{port}/?token={token}"
        print(json.dumps({"url": url}) if as_json else url, flush=True)
        if open_browser and (link := _private_link(context.worktree_root, url)):
            # Some launchers return only when the browser closes.
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()

        # The socket already queues requests, so the URL need not wait for these imports.
        import uvicorn

        from orchestrator.web.app import create_app, warm_up

        threading.Thread(target=warm_up, daemon=True).start()
        config = uvicorn.Config(
            create_app(service, port, token),
            log_level="warning",
            access_log=False,  # each path holds the token
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
        )
        uvicorn.Server(config).run([listener])


def _private_link(worktree_root: Path, url: str) -> str | None:
    """Return the address of a file that leads to `url`, as all users can read a command line."""
    # No job sees this folder. A browser that is a snap sees it, but no dot folder and no /tmp.
    page = saved_folder(worktree_root) / "review.html"
    with suppress(OSError):
        for folder in (worktree_root, page.parent):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(page, f'<meta http-equiv="refresh" content="0;url={url}">\n'.encode())
        return page.as_uri()
    return None
