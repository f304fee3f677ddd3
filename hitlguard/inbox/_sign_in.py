"""Identifies the reviewer, by the inbox's own sign-in or by an application's."""

import inspect
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .._core.base.clock import Deadline
from ..store import ApprovalQueue, StoreError, Tokens
from ._html import redirect, render
from ._security import address_of, own_page, read_form, root_of

Identity = str | Response | None
Authenticate = Callable[[Request], Identity | Awaitable[Identity]]

_ATTEMPTS, _ATTEMPT_SECONDS = 10, 300
_MAX_ADDRESSES = 10_000
_MAX_TO_SIGN_OUT, _MAX_SECRET = 1000, 100
_SIGNED_OUT = "You were signed out, so nothing was recorded."

log = logging.getLogger("hitlguard.inbox")


async def identify(authenticate: Authenticate, request: Request) -> str | Response:
    """The reviewer's name, or what to answer instead."""
    # A sync `authenticate` may block the loop, so it is called in a thread. For an async one, that
    # only makes the coroutine.
    found = await run_in_threadpool(authenticate, request)
    identity = await found if inspect.isawaitable(found) else found
    if isinstance(identity, Response) or (isinstance(identity, str) and identity.strip()):
        return identity
    if identity is None or isinstance(identity, str):
        raise HTTPException(403, "you are not signed in as a reviewer")
    kind = type(identity).__name__
    raise TypeError(f"authenticate must return a name, None or a response, not {kind}")


async def identify_elsewhere(authenticate: Authenticate, request: Request) -> str | Response:
    """Like `identify`, by an application's sign-in.

    A form is not answered with the application's response. That would hide that nothing was
    recorded, and a browser does not follow a form to another origin. A link leads there instead.
    """
    if request.method != "POST" and "apply" not in request.query_params:
        return await identify(authenticate, request)
    with suppress(HTTPException):
        if isinstance(name := await identify(authenticate, request), str):
            return name
    page = own_page(address_of(request, without="apply")) or "/"
    return render(request, "signed_out.html", 403, problem=_SIGNED_OUT, next=page)


def sign_in_cookies(request: Request) -> list[str]:
    """The names of the cookies that any inbox on this host has set."""
    return [name for name in request.cookies if name.startswith("hitlguard_")]


class SignIn:
    """The inbox's own sign-in, by a reviewer's token or the first start's link."""

    def __init__(self, queue: ApprovalQueue) -> None:
        self._tokens = Tokens(queue)
        self._attempts = _Attempts()
        # The secrets of those who signed out while the database was down.
        self._to_sign_out: deque[str] = deque(maxlen=_MAX_TO_SIGN_OUT)
        self.routes = [
            Route("/sign-in", self._show),
            Route("/sign-in", self._sign_in, methods=["POST"]),
            Route("/sign-out", self._sign_out, methods=["POST"]),
        ]

    def authenticate(self, request: Request) -> Identity:
        if name := self._reviewer(request):
            return name
        page = own_page(address_of(request))
        if request.method == "POST":
            return _form(request, page, status=403, problem=_SIGNED_OUT)
        query = f"?{urlencode({'next': page})}" if page not in ("", "/") else ""
        return redirect(request, f"/sign-in{query}")

    def _reviewer(self, request: Request) -> str | None:
        self._end_sign_ins()
        return self._tokens.signed_in(request.cookies.get(self._tokens.cookie_name, ""))

    def _end_sign_ins(self) -> None:
        for secret in list(self._to_sign_out):
            self._tokens.sign_out(secret)
            with suppress(ValueError):  # Another thread has ended it too.
                self._to_sign_out.remove(secret)

    def _show(self, request: Request) -> Response:
        # Chat programs fetch links to preview them, so only the form's POST uses a link up.
        query = request.query_params
        return _form(request, query.get("next", ""), link=query.get("link"))

    async def _sign_in(self, request: Request) -> Response:
        form = await read_form(request)
        page, address = form.get("next", ""), request.client.host if request.client else ""
        if wait := self._attempts.begin(address):
            problem = f"Too many failed sign-ins. Try again in {math.ceil(wait / 60)} min."
            response = _form(request, page, status=429, problem=problem)
            response.headers["retry-after"] = str(wait)
            return response
        try:
            response = await run_in_threadpool(self._start_sign_in, request, form)
        except StoreError:
            self._attempts.uncount(address)
            raise
        if response.status_code != 403:
            self._attempts.uncount(address)
        return response

    def _start_sign_in(self, request: Request, form: dict[str, str]) -> Response:
        page, name = form.get("next", ""), self._tokens.cookie_name
        response = redirect(request, own_page(page) or "/")
        if link := form.get("link"):
            secret = self._tokens.sign_in_with_link(link)
            if secret is None and self._reviewer(request):  # The link was pressed twice.
                return response
            problem = "That link has been used or has expired. Sign in with a token."
        else:
            secret = self._tokens.sign_in(form.get("token", "").strip())
            problem = "That is not a reviewer's token, or it has been revoked."
        if secret is None:
            return _form(request, page, status=403, problem=problem)
        self._replace_cookie(request, response, name, secret)
        return response

    async def _sign_out(self, request: Request) -> Response:
        await read_form(request)
        return await run_in_threadpool(self._clear_cookies, request)

    def _clear_cookies(self, request: Request) -> Response:
        try:
            names = [self._tokens.cookie_name]
        except StoreError:  # Only the database knows which of them is this inbox's.
            names = sign_in_cookies(request)
        response = redirect(request, "/sign-in")
        for name in names:
            self._replace_cookie(request, response, name, "")
        return response

    def _replace_cookie(self, request: Request, response: Response, name: str, secret: str) -> None:
        if earlier := request.cookies.get(name):
            self._to_sign_out.append(earlier[:_MAX_SECRET])
            try:
                self._end_sign_ins()
            except StoreError as error:
                log.error("hitlguard: a sign-in will be ended once the database is back: %s", error)
        # Behind a proxy, only the browser's Origin may show that the page came over TLS.
        secure = request.url.scheme == "https" or request.headers.get("origin", "")[:6] == "https:"
        response.set_cookie(
            name,
            secret,
            max_age=Tokens.SIGN_IN_SECONDS if secret else 0,
            path=root_of(request) or "/",
            secure=secure,
            httponly=True,
            # Not "strict", under which a notification's link would arrive signed out.
            samesite="lax",
        )


def _form(
    request: Request, page: str, status: int = 200, problem: str = "", link: str | None = None
) -> Response:
    return render(request, "sign_in.html", status, next=own_page(page), problem=problem, link=link)


class _Attempts:
    """Counts each address's failed sign-ins. It is used on the event loop only."""

    def __init__(self) -> None:
        self._counts: dict[str, tuple[int, Deadline]] = {}

    def begin(self, address: str) -> int:
        """Return the seconds to wait, or 0.

        An attempt counts as failed until `uncount`, so that parallel ones cannot pass the limit.
        """
        count, end = self._counts.pop(address, (0, None))
        if end is None or end.passed():
            count, end = 0, Deadline(_ATTEMPT_SECONDS)
        self._counts[address] = min(count + 1, _ATTEMPTS), end
        if len(self._counts) > _MAX_ADDRESSES:
            del self._counts[next(iter(self._counts))]
        return max(math.ceil(end.remaining()), 1) if count >= _ATTEMPTS else 0

    def uncount(self, address: str) -> None:
        if known := self._counts.get(address):
            self._counts[address] = known[0] - 1, known[1]
