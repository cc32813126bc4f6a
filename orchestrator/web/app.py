"""The routes. Only the printed URL is public: these may change with any release."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from orchestrator.errors import SidebranchError, with_error_codes
from orchestrator.loopback import LocalOnly
from orchestrator.service import Service
from orchestrator.web import actions, comparison, job_page, landing, overview
from orchestrator.web.diff import parts
from orchestrator.web.freshness import ViewCache
from orchestrator.web.guard import TokenGuard
from orchestrator.web.notes import comments, findings
from orchestrator.web.outcomes import SlowActions
from orchestrator.web.page_call import ActionResult, Html, PageRequest
from orchestrator.web.rendering import render, templates
from orchestrator.web.syntax import lexer_for_file

_MAX_BODY_BYTES = 8 << 20

_PageHandler = Callable[[PageRequest], Html | Response]
_ActionHandler = Callable[[PageRequest], ActionResult]

# A GET draws a screen from the records. A POST to the same address reads the jobs first.
SCREENS: dict[str, _PageHandler] = {
    "/": overview.job_list,
    "/compare": comparison.compare,
    "/jobs/{job}": job_page.job_page,
}
PARTS: dict[str, _PageHandler] = {
    "/jobs/{job}/files": parts.file_list,
    "/jobs/{job}/file": parts.one_file,
    "/jobs/{job}/image": parts.image,
    "/jobs/{job}/text": job_page.whole_text,
}
ACTIONS: dict[str, _ActionHandler] = {
    "/batch": landing.batch_dialog,
    "/merge": landing.merge_batch,
    "/dismiss-report": actions.dismiss_report,
    "/jobs/{job}/merge": landing.merge,
    "/jobs/{job}/publish": landing.publish,
    "/jobs/{job}/discard": actions.discard,
    "/jobs/{job}/kill": actions.kill,
    "/jobs/{job}/call-off": actions.call_off,
    "/jobs/{job}/undo": landing.undo,
    "/jobs/{job}/follow-up": actions.follow_up,
    "/jobs/{job}/check": actions.check,
    "/jobs/{job}/prove": partial(actions.check, prove=True),
    "/jobs/{job}/review": actions.review,
    "/jobs/{job}/preview": actions.preview,
    "/jobs/{job}/stop-preview": actions.end_preview,
    "/jobs/{job}/add-comment": comments.add_comment,
    "/jobs/{job}/change-comment": comments.change_comment,
    "/jobs/{job}/dismiss": findings.dismiss,
}


def create_app(service: Service, port: int, token: str) -> ASGIApp:
    cache, slow = ViewCache(), SlowActions(service.context)

    def call_for(request: Request, given: object) -> PageRequest:
        job_id = request.path_params.get("job", "")
        return PageRequest(service, service.context(), cache, slow, job_id, given)

    def page(handler: _PageHandler, request: Request) -> Response:
        status = 200
        try:
            with with_error_codes():
                call = call_for(request, dict(request.query_params))
                if request.method == "POST":
                    is_urgent = request.headers.get("look") == "now"
                    call = replace(call, look="now" if is_urgent else "when due")
                result = handler(call)
        except SidebranchError as error:
            result = Html("error.html", {"error": error})
            status = 404 if error.code == "JOB_NOT_FOUND" else 400
        if isinstance(result, Response):
            return result
        return HTMLResponse(render(result, request.scope["root_path"]), status)

    def act(handler: _ActionHandler, request: Request, body: bytearray) -> Response:
        try:
            with with_error_codes():
                answer = handler(call_for(request, _parse(body)))
        except SidebranchError as error:  # with status 200: browsers log any other as an error
            answer = {"refused": error.code, "html": Html("outcome.html", {"outcome": error})}
        text = json.dumps(answer, default=lambda html: render(html, request.scope["root_path"]))
        return Response(text, media_type="application/json")

    async def action(handler: _ActionHandler, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > _MAX_BODY_BYTES:
                break
        return await run_in_threadpool(act, handler, request, body)

    routes = [
        *(Route(at, partial(page, each), methods=["GET", "POST"]) for at, each in SCREENS.items()),
        *(Route(at, partial(page, each)) for at, each in PARTS.items()),
        *(Route(at, partial(action, each), methods=["POST"]) for at, each in ACTIONS.items()),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    return LocalOnly(TokenGuard(Router(routes), token), port)


def warm_up() -> None:
    """Load the templates and lexers while the browser starts, so the first diff need not wait."""
    for name in templates().list_templates():
        templates().get_template(name)
    lexer_for_file("warm.py")


def _parse(body: bytearray) -> object:
    if len(body) > _MAX_BODY_BYTES:
        message = f"The request is over {_MAX_BODY_BYTES >> 20} MiB. Shorten the text."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise SidebranchError("INVALID_ARGUMENT", "The request is not JSON.") from None
