"""Puts the inbox together: its routes, who may reach them, and how it fails."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from ..store import ApprovalQueue, QueueFull, StoreError
from . import _lists, _review
from ._api import Api, reply
from ._html import render, sentence
from ._page_context import PageContext, progress_of
from ._security import SecurityMiddleware, address_of, own_page, page_of, read_form
from ._sign_in import Authenticate, SignIn, identify, identify_elsewhere, sign_in_cookies

log = logging.getLogger("hitlguard.inbox")


class Inbox:
    """An ASGI app. It keeps no state of its own but the count of failed sign-ins."""

    def __init__(
        self, queue: ApprovalQueue, authenticate: Authenticate | None, allowed_hosts: Iterable[str]
    ) -> None:
        sign_in, self._api = SignIn(queue), Api(queue)
        has_sign_in = authenticate is None
        who = (
            partial(identify, sign_in.authenticate)
            if authenticate is None
            else partial(identify_elsewhere, authenticate)
        )

        def page(method: str, path: str, handler: Callable[[PageContext], Response]) -> Route:
            async def endpoint(request: Request) -> Response:
                if method == "POST":
                    await read_form(request)
                reviewer = await who(request)
                if isinstance(reviewer, Response):
                    return reviewer
                return await run_in_threadpool(
                    handler, PageContext(request, queue, reviewer, has_sign_in)
                )

            return Route(path, endpoint, methods=[method])

        app = Starlette(
            routes=[
                *self._api.routes,
                page("GET", "/", _lists.open_requests),
                page("POST", "/", _lists.deny_many),
                page("GET", "/history", _lists.history),
                page("GET", "/requests/{id}", _review.show),
                page("POST", "/requests/{id}", _review.decide),
                page("GET", "/poll", _review.poll),
                *(sign_in.routes if has_sign_in else ()),
                Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
            ],
            exception_handlers=dict.fromkeys(
                [HTTPException, StoreError, QueueFull, ClientDisconnect], _fail
            ),
        )
        self._app = SecurityMiddleware(app, allowed_hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    def release(self) -> None:
        """Stop holding agents' polls. Call it on the server's loop when the server is to stop."""
        self._api.release()


def _fail(request: Request, error: Exception) -> Response:
    if is_outage := isinstance(error, StoreError):
        # The error names the database and the caller may be a stranger, so only the log gets it.
        log.error("hitlguard: %s", error)
        error = HTTPException(503, "the database could not be used; the server's log says why")
    elif isinstance(error, QueueFull):
        error = HTTPException(429, str(error))
    elif not isinstance(error, HTTPException):
        error = HTTPException(400, "the message was cut short")
    if page_of(request).startswith("/api/"):
        response = reply({"error": error.detail}, error.status_code)
    else:
        # An application's `authenticate` may raise FastAPI's kind, whose detail can be anything.
        problem = sentence(str(error.detail))
        response = render(
            request,
            "error.html",
            error.status_code,
            problem=f"{progress_of(request)} {problem}".strip() if is_outage else problem,
            retry=is_outage and own_page(address_of(request)),
            can_sign_out=is_outage and bool(sign_in_cookies(request)),
        )
    response.headers.update(error.headers or {})
    return response
