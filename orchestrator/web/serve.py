"""The `web` command: print the URL, open it, and serve until interrupted."""

import json
import threading
import webbrowser
from contextlib import suppress

from orchestrator import loopback
from orchestrator.errors import with_error_codes
from orchestrator.service import Service


def serve(
    service: Service, *, port: int | None = None, open_browser: bool = True, as_json: bool = False
) -> None:
    with with_error_codes():
        service.context(to_change=True)  # a job may not have a page from which to decide jobs
    with loopback.listen(port) as listener, suppress(KeyboardInterrupt):
        port, token = listener.getsockname()[1], loopback.new_token()
        url = f"http://{loopback.HOST}:{port}/?token={token}"
        print(json.dumps({"url": url}) if as_json else url, flush=True)
        if open_browser:
            # Some launchers return only when the browser closes.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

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
