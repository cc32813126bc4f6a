"""The routes. Only the printed URL is public: these may change with any release."""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from orchestrator.errors import SidebranchError, named_failures
from orchestrator.loopback import LocalOnly
from orchestrator.service import Service
from orchestrator.web import actions, job_page, overview
from orchestrator.web.guard import TokenGuard
from orchestrator.web.page_call import Call, View
from orchestrator.web.rendering import render, templates
from orchestrator.web.syntax import lexer_for_file
from orchestrator.web.text import in_page_words

_LARGEST_BODY = 8 << 20

Page = Callable[[Call], View | Response]
Action = Callable[[Call], actions.Answer]
Endpoint = Callable[[Request], Awaitable[Response]]

PAGES: dict[str, Page] = {
    "/": overview.job_list,
    "/compare": job_page.compare_page,
    "/jobs/{job}": job_page.job_page,
    "/jobs/{job}/files": job_page.file_list,
    "/jobs/{job}/file": job_page.one_file,
    "/jobs/{job}/image": job_page.image,
    "/jobs/{job}/text": job_page.whole_text,
}
ACTIONS: dict[str, Action] = {
    "/comparison": actions.compare,
    "/undo": actions.undo,
    "/jobs/{job}/look": actions.look,
    "/jobs/{job}/merge": actions.merge,
    "/jobs/{job}/discard": actions.discard,
    "/jobs/{job}/kill": actions.kill,
    "/jobs/{job}/follow-up": actions.follow_up,
    "/jobs/{job}/add-comment": actions.add_comment,
    "/jobs/{job}/change-comment": actions.change_comment,
}


def create_app(service: Service, port: int, token: str) -> ASGIApp:
    routes = [
        *(Route(path, _page(service, page)) for path, page in PAGES.items()),
        *(Route(path, _action(service, do), methods=["POST"]) for path, do in ACTIONS.items()),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    return LocalOnly(TokenGuard(Router(routes), token), port)


def warm_up() -> None:
    """Do while the browser starts what the first diff would otherwise wait for."""
    for name in templates().list_templates():
        templates().get_template(name)
    lexer_for_file("warm.py")


def _call(service: Service, request: Request, given: object) -> Call:
    return Call(service, service.context(), request.path_params.get("job", ""), given)


def _page(service: Service, page: Page) -> Endpoint:
    def respond(request: Request) -> Response:
        status = 200
        try:
            with named_failures():
                result = page(_call(service, request, dict(request.query_params)))
        except SidebranchError as error:
            result = View("error.html", {"error": error})
            status = 404 if error.code == "JOB_NOT_FOUND" else 400
        if isinstance(result, Response):
            return result
        return HTMLResponse(render(result, request.scope["root_path"]), status)

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(respond, request)

    return endpoint


def _action(service: Service, action: Action) -> Endpoint:
    """A refusal is an answer too, so it has status 200: browsers log any other as a fault."""

    def respond(request: Request, body: bytes) -> Response:
        try:
            with named_failures():
                answer = action(_call(service, request, _parse(body)))
        except SidebranchError as error:
            answer = {"error": error.to_json()["error"] | {"message": in_page_words(error)}}
        text = json.dumps(answer, default=lambda view: render(view, request.scope["root_path"]))
        return Response(text, media_type="application/json")

    async def endpoint(request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LARGEST_BODY:
                break
        return await run_in_threadpool(respond, request, bytes(body))

    return endpoint


def _parse(body: bytes) -> object:
    if len(body) > _LARGEST_BODY:
        message = f"The request is over {_LARGEST_BODY >> 20} MiB. Shorten the text."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise SidebranchError("INVALID_ARGUMENT", "The request is not JSON.") from None
