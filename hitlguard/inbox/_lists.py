"""The pages that list requests: the open ones, and the history."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.responses import Response

from .. import Decision
from ..store import STATE_LABELS
from ._chart import chart_of
from ._html import redirect, sentence
from ._page_context import PageContext
from ._security import form_of
from ._voting import cast_once, revision

_ROWS_PER_PAGE = 25
# "delivered" gets no choice of its own: "approved_or_run" takes it in, and has the same label.
_OUTCOMES = {"approved_or_run": "Approved"} | {
    str(state): label
    for state, label in STATE_LABELS.items()
    if state not in ("pending", "delivered")
}
# Each filter's name in an address, with its label and the queue's name for it.
_OPEN_FILTERS = {
    "tool": ("Tool", "uses"),
    "session": ("Session", "session"),
    "user": ("User", "user"),
    "agent": ("Agent", "owner"),
}
_HISTORY_FILTERS = {
    "text": ("Text", "text"),
    "reviewer": ("Reviewer", "reviewer"),
    "from": ("From (UTC)", "asked_from"),
    "to": ("To (UTC)", "asked_before"),
    "id": ("Request id", "id"),
    "state": ("Outcome", "state"),
    **_OPEN_FILTERS,
}


class _Search:
    """A list's filters and page, as its address gives them."""

    def __init__(
        self, path: str, fields: Mapping[str, tuple[str, str]], query: Mapping[str, str]
    ) -> None:
        self.path, self.fields = path, fields
        self.filters = {name: text for name in fields if (text := query.get(name, "").strip())}
        self.page = max(_number_in(query, "page"), 1)

    def wanted(self) -> dict[str, Any]:
        """The filters, as the queue takes them."""
        values: dict[str, Any] = dict(self.filters)
        for name, days in {"from": 0, "to": 1}.items():
            if name in values:
                values[name] = _midnight(name, values[name]) + dt.timedelta(days)
        return {self.fields[name][1]: value for name, value in values.items()}

    def address(self, page: int | None = None, **more: object) -> str:
        page = page or self.page
        query = urlencode({**self.filters, **({"page": page} if page > 1 else {}), **more})
        return f"{self.path}?{query}" if query else self.path


def open_requests(context: PageContext, status: int = 200, problem: str | None = None) -> Response:
    query = context.request.query_params
    denied = _number_in(query, "denied")
    search = _Search("/", _OPEN_FILTERS, query)
    rows = _rows(context, search, {**search.wanted(), "state": "pending"})
    return context.render("open.html", status, problem=problem, denied=denied, **rows)


def deny_many(context: PageContext) -> Response:
    request, form = context.request, form_of(context.request)
    search = _Search("/", _OPEN_FILTERS, request.query_params)
    chosen = {name[5:]: seen for name, seen in form.items() if name.startswith("deny.")}
    if not chosen:
        return open_requests(context, 400, "Tick the requests to deny first.")
    decision = Decision.deny(form.get("reason", "").strip() or None, context.reviewer)
    obstacles: Counter[str] = Counter()
    denied = 0
    for id, seen in chosen.items():
        doubt = "One more may have been denied, and the rest were not tried."
        context.note_progress(f"Denied {denied} of {len(chosen)}. {doubt}")
        try:
            entry = context.queue.get(id)
            version = entry.version if entry and revision(entry) == seen else ""
            cast_once(context.queue, id, decision, version)
            denied += 1
        except HTTPException as error:
            obstacles[error.detail] += 1
    if not obstacles:
        return redirect(request, search.address(denied=denied))
    causes = "; ".join(f"{why} ({count})" for why, count in obstacles.items())
    problem = f"Denied {denied} of {len(chosen)}. {sentence(causes)}"
    context.note_progress(problem)
    return open_requests(context, 409, problem)


def history(context: PageContext) -> Response:
    search = _Search("/history", _HISTORY_FILTERS, context.request.query_params)
    wanted = {"state": "closed", **search.wanted()}
    if wanted["state"] == "pending" or wanted["state"] not in (*_OUTCOMES, *STATE_LABELS, "closed"):
        raise HTTPException(400, "that is not the state of a closed request")
    rows = _rows(context, search, wanted)
    chart = chart_of(context.queue, wanted)
    return context.render("history.html", outcomes=_OUTCOMES, chart=chart, **rows)


def _rows(context: PageContext, search: _Search, wanted: dict[str, Any]) -> dict[str, Any]:
    offset = (search.page - 1) * _ROWS_PER_PAGE
    entries = context.queue.summaries(limit=_ROWS_PER_PAGE + 1, offset=offset, **wanted)
    return {
        "search": search,
        "entries": [(entry, not entry.is_damaged) for entry in entries[:_ROWS_PER_PAGE]],
        "matching": context.count(**wanted),
        "has_more": len(entries) > _ROWS_PER_PAGE,
        "revision": revision,
    }


def _number_in(query: Mapping[str, str], name: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text := query.get(name, "0")):
        raise HTTPException(400, f"{name} must be a whole number")
    return int(text)


def _midnight(name: str, text: str) -> dt.datetime:
    try:
        day = dt.date.fromisoformat(text)
        if 1970 <= day.year < 9999:
            return dt.datetime.combine(day, dt.time(), dt.UTC)
    except ValueError:
        pass
    raise HTTPException(400, f'"{name}" must be a date such as 2030-01-31, from 1970 on')
