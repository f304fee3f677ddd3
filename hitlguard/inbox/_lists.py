"""The pages that list requests: the open ones, and the history."""

import re
from collections import Counter
from typing import Any, cast
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.responses import Response

from .._core.records import Decision
from ..store import Entry, StoreError
from ..store._search import Wanted
from ._chart import DAYS, charts
from ._display import STATES, redirect, sentence
from ._shield import form_of
from ._visit import Visit
from ._voting import cast_vote

_PAGE = 25
_FILTERS = ("tool", "session", "user", "agent")


def open_requests(visit: Visit, status: int = 200, problem: str | None = None) -> Response:
    denied = _number(visit, "denied", 0)
    listing = _listing(visit, "pending")
    return visit.render("open.html", status, problem=problem, denied=denied, **listing)


def deny_many(visit: Visit) -> Response:
    form = form_of(visit.request)
    chosen = {name[5:]: version for name, version in form.items() if name.startswith("deny.")}
    if not chosen:
        return open_requests(visit, 400, "Tick the requests to deny first.")
    decision = Decision.deny(form.get("reason", "").strip() or None, visit.reviewer)
    obstacles: Counter[str] = Counter()
    for id, version in chosen.items():
        try:
            cast_vote(visit.queue, id, decision, version)
        except HTTPException as error:
            obstacles[error.detail] += 1
    denied = len(chosen) - obstacles.total()
    if obstacles:
        causes = "; ".join(f"{why} ({count})" for why, count in obstacles.items())
        return open_requests(visit, 409, f"Denied {denied} of {len(chosen)}. {sentence(causes)}")
    return redirect(visit.request, f"/?{urlencode({**_filters(visit), 'denied': denied})}")


def history(visit: Visit) -> Response:
    state = visit.request.query_params.get("state") or "closed"
    if state == "pending" or state not in (*STATES, "closed"):
        raise HTTPException(400, "that is not the state of a closed request")
    days = visit.queue.stats(DAYS * 86400).days
    listing = _listing(visit, cast(Wanted, state))
    return visit.render("history.html", state=state, charts=charts(days), days=DAYS, **listing)


def _listing(visit: Visit, state: Wanted) -> dict[str, Any]:
    filters, page = _filters(visit), max(_number(visit, "page", 1), 1)
    entries = visit.queue.list(
        state,
        filters.get("session"),
        filters.get("user"),
        tool=filters.get("tool"),
        owner=filters.get("agent"),
        limit=_PAGE + 1,
        offset=(page - 1) * _PAGE,
    )
    return {
        "entries": [(entry, _is_readable(entry)) for entry in entries[:_PAGE]],
        "filter_names": _FILTERS,
        "filters": filters,
        "page": page,
        "has_more": len(entries) > _PAGE,
    }


def _filters(visit: Visit) -> dict[str, str]:
    query = visit.request.query_params
    return {name: query[name] for name in (*_FILTERS, "state") if query.get(name)}


def _number(visit: Visit, name: str, default: int) -> int:
    text = visit.request.query_params.get(name, str(default))
    if not re.fullmatch("[0-9]{1,9}", text):
        raise HTTPException(400, f"{name} must be a whole number")
    return int(text)


def _is_readable(entry: Entry) -> bool:
    """One damaged row must not hide all the others."""
    try:
        return bool(entry.request)
    except StoreError:
        return False
