"""One signed-in reviewer's request for a page."""

from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from ..store import ApprovalQueue
from ._display import render

# Counting stops here, so that a page costs the same however long the queue is.
_MAX_COUNT = 999


@dataclass(frozen=True, slots=True)
class Visit:
    request: Request
    queue: ApprovalQueue
    reviewer: str
    can_sign_out: bool

    def count_open(self) -> str:
        count = self.queue.count("pending", up_to=_MAX_COUNT + 1)
        return f"{_MAX_COUNT}+" if count > _MAX_COUNT else str(count)

    def render(self, template: str, status: int = 200, **context: Any) -> Response:
        count = self.count_open()
        return render(self.request, template, status, visit=self, count=count, **context)
