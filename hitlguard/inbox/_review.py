"""The page of one request, and the decisions made there."""

from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from .._core.records import Decision
from ..confirmers._layout import are_steps
from ..store import Entry
from ..store._db.driver import key_of
from ..store._votes import edited
from ._display import redirect
from ._editing import diff, fields_of, read_edit
from ._shield import form_of
from ._visit import Visit
from ._voting import cast_vote


def show(visit: Visit) -> Response:
    return _page(visit, _find(visit))


def pulse(visit: Visit) -> Response:
    """What an open page needs in order to tell that it is out of date."""
    entry = visit.queue.get(visit.request.query_params.get("id", ""))
    return JSONResponse({"count": visit.count_open(), "stamp": entry and _stamp(entry)})


def decide(visit: Visit) -> Response:
    form, entry = form_of(visit.request), _find(visit)
    action, version = form.get("action"), form.get("version", "")
    reason = form.get("reason", "").strip() or None
    if action == "reload":
        return _page(visit, entry)
    if action not in ("approve", "preview", "deny", "stop"):
        raise HTTPException(400, "the form names no action")
    edit: dict[str, Any] = {}
    # Otherwise the fields belong to another version, and the queue will refuse the vote.
    if action in ("approve", "preview") and _is_current(entry, form):
        try:
            edit = read_edit(entry.request, form)
        except ValueError as error:
            return _page(visit, entry, 422, f"Nothing was decided: {error}.")
        # Whichever button was pressed, an edit is approved only once its diff has been shown.
        if action == "preview" or form.get("previewed", "") != _digest(edit):
            return _page(visit, entry, 200, None if edit else "Nothing is changed.", edit)
    elif action in ("approve", "preview"):
        # No version is empty. The one in the form could become current again before the vote.
        version = ""
    if action in ("deny", "stop"):
        decision = Decision.deny(reason, visit.reviewer, stop=action == "stop")
    else:
        decision = Decision.approve(visit.reviewer, edit or None, reason)
    try:
        cast_vote(visit.queue, entry.id, decision, version)
    except HTTPException as error:
        problem = f"Your answer was not recorded: {error.detail}."
        return _page(visit, _find(visit), error.status_code, problem)
    return redirect(visit.request, f"/requests/{entry.id}")


def _find(visit: Visit) -> Entry:
    entry = visit.queue.get(visit.request.path_params["id"])
    if entry is None:
        raise HTTPException(404, "there is no such request; if it was just made, reload this page")
    return entry


def _page(
    visit: Visit,
    entry: Entry,
    status: int = 200,
    problem: str | None = None,
    edit: Mapping[str, Any] | None = None,
) -> Response:
    request, before = entry.request, entry.original.arguments
    changes = {**entry.changes, **(edit or {})}
    shown = edited(entry.original, changes)
    arguments = shown.arguments
    is_plan = request.is_plan and len(arguments) == 1 and are_steps(arguments.get("steps"))
    return visit.render(
        "request.html",
        status,
        problem=problem,
        entry=entry,
        asked=request,
        arguments=arguments,
        labels=shown.labels,
        steps=arguments["steps"] if is_plan else None,
        diffs={name: diff(before.get(name), value) for name, value in changes.items()},
        fields=fields_of(request) if entry.state == "pending" else [],
        is_current=_is_current(entry, form_of(visit.request)),
        previewed=_digest(edit),
        stamp=_stamp(entry),
    )


def _is_current(entry: Entry, form: Mapping[str, str]) -> bool:
    return entry.state == "pending" and form.get("version") == entry.version


def _digest(edit: Mapping[str, Any] | None) -> str:
    return key_of(edit) if edit else ""


def _stamp(entry: Entry) -> str:
    return f"{entry.state} {entry.version} {len(entry.votes)}"
