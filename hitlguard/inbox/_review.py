"""The page of one request, and the decisions made there."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from .. import Decision
from .._display import counted, layout
from ..store import Entry
from ._editing import diff, fields_of, read_edit
from ._html import digest, redirect
from ._page_context import PageContext
from ._security import form_of, own_page
from ._voting import cast_once, objection, revision

_MAX_POLLED = 100


def show(context: PageContext) -> Response:
    return _page(context, _find(context))


def poll(context: PageContext) -> Response:
    """What an open page needs in order to tell that it is out of date."""
    ids = context.request.query_params.getlist("id")[:_MAX_POLLED]
    # Oldest first, so that an id's latest round has the last word.
    entries = context.queue.summaries(id=ids)[::-1]
    return JSONResponse(
        {
            "count": context.count(state="pending"),
            "stamps": {entry.id: _stamp(entry) for entry in entries},
            "stop": _stop_note(context, entries[-1]) if len(ids) == 1 and entries else "",
        }
    )


def decide(context: PageContext) -> Response:
    form, entry = form_of(context.request), _find(context)
    action, reason = form.get("action"), form.get("reason", "").strip() or None
    if action == "reload":
        return _page(context, entry)
    if action in ("deny", "stop"):
        denial = Decision.deny(reason, context.reviewer, stop=action == "stop")
        return _answer(context, entry, denial, form.get("version", ""))
    if action not in ("approve", "preview"):
        raise HTTPException(400, "the form names no action")
    if not _is_current(entry, form):
        # An empty version makes the queue refuse this stale form, and say why. Its own version
        # could become current again before the vote, and approve the call without the form's edit.
        return _answer(context, entry, Decision.approve(context.reviewer, None, reason), "")
    try:
        edit = read_edit(entry.request, form)
    except ValueError as error:
        return _page(context, entry, 422, f"Nothing was decided: {error}.")
    # Whichever button was pressed, an edit is approved only once its diff has been shown.
    if action == "preview" or form.get("previewed", "") != _digest(edit):
        return _page(context, entry, 200, None if edit else "Nothing is changed.", edit)
    if edit and "remember" in form:
        return _page(context, entry, 422, "An edited call cannot be remembered.", edit)
    approval = Decision.approve(context.reviewer, edit or None, reason, remember="remember" in form)
    return _answer(context, entry, approval, entry.version)


def _answer(context: PageContext, entry: Entry, decision: Decision, version: str) -> Response:
    doubt = "Your answer may have been recorded. The request's page will show whether it was."
    context.note_progress(doubt)
    try:
        cast_once(context.queue, entry.id, decision, version)
    except HTTPException as error:
        problem = f"Your answer was not recorded: {error.detail}."
        context.note_progress(problem)
        return _page(context, _find(context), error.status_code, problem)
    return redirect(context.request, _address(context, entry, answered="1"))


def _find(context: PageContext) -> Entry:
    entry = context.queue.get(context.request.path_params["id"])
    if entry is None:
        raise HTTPException(404, "there is no such request; if it was just made, reload this page")
    return entry


def _page(
    context: PageContext,
    entry: Entry,
    status: int = 200,
    problem: str | None = None,
    edit: Mapping[str, Any] | None = None,
) -> Response:
    request, is_open = entry.request, entry.state == "pending"
    rounds = context.queue.list(id=entry.id, offset=1) if entry.revised else []
    votes = [vote for each in (entry, *rounds) for vote in each.votes]
    return context.render(
        "request.html",
        status,
        problem=problem,
        entry=entry,
        asked=request,
        shown=layout(entry.preview(edit or {})),
        diffs=_diffs(entry, edit or {}),
        rounds=[(each, _diffs(each, {})) for each in reversed(rounds)],
        cannot_approve=is_open and objection(entry, Decision.approve(context.reviewer, edit)),
        cannot_deny=is_open and objection(entry, Decision.deny(None, context.reviewer)),
        stop_note=_stop_note(context, entry),
        own_votes=sum(context.reviewer in vote.decision.names for vote in votes),
        back=_back(context),
        here=_address(context, entry),
        fields=fields_of(request) if is_open else [],
        is_current=_is_current(entry, form_of(context.request)),
        previewed=_digest(edit),
        stamp=_stamp(entry),
    )


def _diffs(entry: Entry, edit: Mapping[str, Any]) -> dict[str, Any]:
    before, changes = entry.original.arguments, {**entry.changes, **edit}
    return {name: diff(before.get(name), value) for name, value in changes.items()}


def _back(context: PageContext) -> str:
    """The list that led here, with its filters."""
    return own_page(context.request.query_params.get("back", "")) or "/"


def _address(context: PageContext, entry: Entry, **query: str) -> str:
    if (back := _back(context)) != "/":
        query["back"] = back
    return f"/requests/{entry.id}" + (f"?{urlencode(query)}" if query else "")


def _stop_note(context: PageContext, entry: Entry) -> str:
    if entry.state != "pending" or entry.original.session_id is None:
        return ""
    others = counted(context.queue.count_beside(entry), "other request")
    return f"A stop withdraws {others} of this session, and refuses its later ones."


def _is_current(entry: Entry, form: Mapping[str, str]) -> bool:
    return entry.state == "pending" and form.get("version") == entry.version


def _digest(edit: Mapping[str, Any] | None) -> str:
    return digest(edit) if edit else ""


def _stamp(entry: Entry) -> str:
    return f"{entry.state} {revision(entry)} {len(entry.votes)} {len(entry.counted)}"
