"""A web page and an HTTP API over the approval queue.

The web code is imported when the first app is made, so tokens can be managed without the extra.
"""

# Otherwise `inspect.signature` would fail on the names that only a type checker imports.
from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .._core.base.errors import needs_extra
from ..store import ApprovalQueue, Holder, Tokens

if TYPE_CHECKING:
    from ._app import Inbox
    from ._sign_in import Authenticate

__all__ = ["Holder", "Tokens", "create_app"]

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def create_app(
    queue: ApprovalQueue,
    *,
    authenticate: Authenticate | None = None,
    allowed_hosts: Iterable[str] = LOOPBACK,
) -> Inbox:
    """The inbox as an ASGI app, which may be mounted under any path. Needs the `inbox` extra.

    `authenticate` replaces the pages' sign-in. It gets Starlette's request, may be async, and
    returns the reviewer's name, `None` to refuse, or a response such as a redirect. The API always
    takes tokens. A request for a host name that is not in `allowed_hosts` is refused.
    """
    with needs_extra("inbox"):
        from ._app import Inbox

    if not isinstance(queue, ApprovalQueue):
        raise TypeError(f"give an ApprovalQueue(url), not {type(queue).__name__}")
    if authenticate is not None and not callable(authenticate):
        raise TypeError("authenticate must be a function from the request to a name or None")
    return Inbox(queue, authenticate, allowed_hosts)
