"""Checks each message's host, origin and size, and adds security headers to each reply.

There are no CSRF tokens. A browser says where a form came from, in headers that no page can set,
and that holds under an application's own sign-in too.
"""

import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_DECISION_BYTES = 4 * 2**20
_MAX_FIELDS = 500

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]+)?")
_HOST_NAME = re.compile(r"[a-z0-9._-]+|[0-9a-f.]*:[0-9a-f.]*:[0-9a-f:.]*")
_OWN_PAGE = re.compile(r"/(history|requests/[\w-]{1,128})?(\?[\w%&=+.~-]*)?", re.ASCII)
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    # Not "no-referrer", under which a form's Origin is "null".
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, allowed_hosts: Iterable[str]) -> None:
        if isinstance(allowed_hosts, str):
            raise TypeError('allowed_hosts must be a list, such as ["inbox.example.com"]')
        self._app, self._hosts = app, {str(host).lower() for host in allowed_hosts}
        if not self._hosts or not all(map(_HOST_NAME.fullmatch, self._hosts)):
            raise ValueError(
                "an allowed host is a name such as inbox.example.com, with no scheme, port or *"
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        # The host is checked against DNS rebinding: a site that points its own name at this address
        # would count as the same origin.
        host = _HOST.fullmatch(Headers(scope=scope).get("host", "").lower())
        if not host or (host[1] or host[2]) not in self._hosts:
            remedy = "Name it with `hitlguard serve --allow-host`, or in allowed_hosts."
            app = PlainTextResponse(f"This inbox does not answer to that host. {remedy}", 400)
        # The inbox's root is saved here, because the mount of /static changes root_path.
        root = scope.get("root_path", "").rstrip("/")
        await app({**scope, "hitlguard.root": root}, receive, send_with_headers)


def root_of(request: Request) -> str:
    """The path under which the inbox is mounted, with no slash at its end."""
    return quote(request.scope["hitlguard.root"])


def page_of(request: Request) -> str:
    """The path within the inbox."""
    return str(request.scope["path"]).removeprefix(request.scope["hitlguard.root"])


def address_of(request: Request, without: str = "") -> str:
    """The path within the inbox, with its query."""
    query = urlencode([item for item in request.query_params.items() if item[0] != without])
    return page_of(request) + (f"?{query}" if query else "")


def own_page(address: str) -> str:
    """The address if it is a page of the inbox, or else "". A link must not lead on elsewhere."""
    return address if _OWN_PAGE.fullmatch(address) else ""


def form_of(request: Request) -> dict[str, str]:
    """The form that `read_form` has read, if any."""
    form: dict[str, str] = request.scope.get("hitlguard.form", {})
    return form


def declared_size(request: Request) -> float | None:
    """The body's length, if it is known before it is read."""
    length = request.headers.get("content-length", "")
    is_chunked = "transfer-encoding" in request.headers
    return float(length) if length.isdecimal() and not is_chunked else None


async def read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"the body is larger than {limit:,} bytes")
    if (declared_size(request) or 0) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


async def read_form(request: Request) -> dict[str, str]:
    """Read a form, if it surely came from one of the inbox's own pages."""
    if not _is_same_origin(request.headers):
        raise HTTPException(403, "this form did not come from the inbox's own page")
    body = await read_body(request, MAX_DECISION_BYTES)
    request.scope["hitlguard.form"] = await run_in_threadpool(_parse, body)
    return form_of(request)


def _is_same_origin(headers: Headers) -> bool:
    # Not "same-site", which takes in every other port of this host.
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Origin is the fallback, because browsers send Sec-Fetch-Site only to https and loopback.
    return headers.get("origin") in (f"http://{headers['host']}", f"https://{headers['host']}")


def _parse(body: bytes) -> dict[str, str]:
    try:
        fields = parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise HTTPException(400, f"a form is UTF-8, with at most {_MAX_FIELDS} fields") from None
    # A browser sends every line break as CRLF.
    return {name: value.replace("\r\n", "\n") for name, value in fields}
