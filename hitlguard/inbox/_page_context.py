"""What a page's handler works with: the HTTP request, the queue and the signed-in reviewer."""

import re
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from .._display import counted
from ..store import ApprovalQueue
from ._html import render

# Counting stops here, so that a page costs the same however long the queue is.
_MAX_COUNT = 999


@dataclass(frozen=True, slots=True)
class PageContext:
    request: Request
    queue: ApprovalQueue
    reviewer: str
    can_sign_out: bool

    def count(self, **wanted: Any) -> str:
        count = self.queue.count(up_to=_MAX_COUNT + 1, **wanted)
        return f"{_MAX_COUNT}+" if count > _MAX_COUNT else str(count)

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        count = self.count(state="pending")
        return render(self.request, template, status, context=self, count=count, **values)

    def note_progress(self, text: str) -> None:
        """Keep what has come of the reviewer's answer so far, in case the database fails next."""
        self.request.scope["hitlguard.progress"] = text


def progress_of(request: Request) -> str:
    """What the page of a database error says about the reviewer's answer."""
    if request.method == "POST":
        return str(request.scope.get("hitlguard.progress", "Nothing was recorded."))
    # A stored answer leads on to a page whose address says so.
    if re.fullmatch("[0-9]{1,9}", denied := request.query_params.get("denied", "")):
        return f"Denied {counted(int(denied), 'request')}."
    return "Your answer was recorded." if "answered" in request.query_params else ""
