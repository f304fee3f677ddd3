"""Runs a deferred call later, through the same gate as any other."""

import hmac
import random
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._core.arguments.contexts import is_context
from .._core.base.clock import NEVER
from .._core.base.errors import Denied, Refusal
from .._core.base.records import Request
from .._core.base.scopes import current_session
from .._core.gate import past
from .._core.gate.call import BoundCall
from .._core.gate.question import EarlierRequest
from .._core.running import bodies
from .._core.tools.inputs import seal
from .._core.waiting.waiter import BLOCKING, Waiter, is_on_a_loop
from . import _argument_codec, _reports, _tools
from ._db.database import Database
from ._db.driver import StoreError, Tx, indexed
from ._db.watcher import log
from ._deferred import Deferred
from ._entries import Entry, find, session_of
from ._sessions import scope_of

Values = Mapping[str, Any]
ValuesFor = Callable[[Request], Values | Awaitable[Values]]


@dataclass(frozen=True, slots=True)
class Run:
    """One call of `run_approved`. `error` is the tool's exception, or a `Denied`."""

    request: Request
    result: Any = None
    error: Exception | None = None


async def execute(deferred: Deferred, id: str, again: Values, waiter: Waiter) -> Any:
    try:
        entry = await deferred.database.fetch(waiter, partial(find, id=id))
        if entry is None:
            raise Denied("error", "there is no such request")
        call, approval = await _prepare(deferred, entry, again, waiter)
    except StoreError as error:
        raise Denied("error", str(error)) from error
    return await _run(call, approval, waiter)


async def run_ready(
    deferred: Deferred, values: ValuesFor | None, again: Values, waiter: Waiter
) -> list[Run]:
    if not (values is None or callable(values)):
        raise TypeError("run_approved takes keywords, or a function from a request to its values")
    database, session = deferred.database, current_session()
    scope = scope_of(session.id, session.user, None) if session else None
    if scope is None:
        _refuse_shared_context(again)
    runs: list[Run] = []
    tools = {indexed(name) for name in _tools.names()}
    try:
        found = await database.fetch(waiter, partial(_ready, scope))
        ready, alone = [id for id, tool in found if tool in tools], True
        while ready:
            entry = await database.fetch(waiter, partial(find, id=ready.pop()))
            if entry is None or not _can_run_here(database, entry):
                continue
            if run := await _attempt(deferred, entry, values, again, waiter):
                runs.append(run)
            elif alone:
                # Workers that kept to one order would go on racing for the same request.
                alone = False
                random.Random().shuffle(ready)
        # Reports come after the runs, because the record of a run already carries its votes.
        await _reports.report_all(database, waiter)
    except StoreError:
        if not runs:  # An exception would hide from the caller what has already run.
            raise
    return runs


def _refuse_shared_context(again: Values) -> None:
    """What a framework injects belongs to one conversation, and must not reach another's call."""
    injected = _tools.injected_names() if again else ()
    for name, value in again.items():
        if is_context(type(value)) or name in injected:
            raise TypeError(
                f"{name} belongs to one conversation, but run_approved would give it to every "
                "approved call. Call it inside `with session(...)`, or give it a function: "
                f"run_approved(lambda request: {{{name!r}: ...}})"
            )


def _can_run_here(database: Database, entry: Entry) -> bool:
    try:
        request, recipe = entry.request, entry.recipe
    except StoreError as damage:
        log.error("hitlguard: %s, so it is not run", damage)
        return False
    return (
        entry.state == "approved"
        and "steps" in recipe
        and bool(_tools.candidates(request.tool, request.server, database.location, recipe))
    )


async def _attempt(
    deferred: Deferred, entry: Entry, values: ValuesFor | None, again: Values, waiter: Waiter
) -> Run | None:
    """None if another worker took the request, or it went back to the reviewers."""
    try:
        own = await waiter.invoke(values, (entry.request,), NEVER) if values else {}
        given, needed = {**again, **own}, _argument_codec.needed_again(entry.recipe["steps"])
        wanted = {name: value for name, value in given.items() if name in needed}
        call, approval = await _prepare(deferred, entry, wanted, waiter)
        return Run(entry.request, await _run(call, approval, waiter))
    except Denied as denied:
        # One from a tool that the body called is this run's failure, not a lost race.
        is_own = denied.request is not None and denied.request.id == entry.id
        is_lost = is_own and denied.outcome in ("used", "pending")
        return None if is_lost else Run(entry.request, error=denied)
    except Exception as error:
        return Run(entry.request, error=error)


def _ready(scope: str | None, tx: Tx) -> list[tuple[Any, ...]]:
    where, values = ("AND scope = ?", [scope]) if scope else ("", [])
    return tx.rows(
        "SELECT id, tool FROM hitlguard_requests "
        f"WHERE state = 'approved' AND expires_at > ? AND deferred = 1 {where} ORDER BY seq DESC",
        tx.now(),
        *values,
    )


async def _run(call: BoundCall, approval: EarlierRequest, waiter: Waiter) -> Any:
    if waiter is BLOCKING:
        return bodies.replay(call, approval)
    return await bodies.areplay(call, approval)


async def _prepare(
    deferred: Deferred, entry: Entry, again: Values, waiter: Waiter
) -> tuple[BoundCall, EarlierRequest]:
    """What to put through the gate. Raises `Denied` if there is no call to make."""
    try:
        # A no and an expiry pass the gate too, so that listeners and the session hear of them.
        if entry.state not in ("approved", "rejected", "expired"):
            raise entry.refusal()
        call = await _rebuild(deferred.database, entry, again, waiter)
        if entry.state != "approved":
            await past.require_askable(call, await past.history_of(call, waiter), waiter)
    except Refusal as obstacle:
        refusal = obstacle if entry.state == "approved" else entry.refusal()
        raise refusal.denial(entry.original) from None
    try:
        stored = await deferred.meet(call, entry, waiter)
    except Refusal as failure:
        raise failure.denial(entry.original) from failure.__cause__
    stored.handle.is_worker = True
    if entry.state != "approved":
        # The agent has not heard this answer, so it stays there for the agent's own retry.
        stored.handle.detach()
    return call, EarlierRequest(stored, deferred)


async def _rebuild(database: Database, entry: Entry, again: Values, waiter: Waiter) -> BoundCall:
    request, recipe = entry.original, entry.recipe
    if "steps" not in recipe:
        raise Refusal("error", "only the call that made this request can use its approval")
    tool = _tools.find_tool(request.tool, request.server, database.location, recipe)
    # With `python -OO`, either process may have no docstrings.
    if tool.description and request.description not in (None, tool.description):
        raise Refusal("changed", "the tool's description is not the one that was approved")
    if tool.is_async and waiter is BLOCKING and is_on_a_loop():
        raise Refusal("error", "in async code, use aexecute_if_approved or arun_approved")
    call = BoundCall(
        tool,
        tool.settings,
        _argument_codec.rebuild(tool, request, recipe["steps"], again),
        reason=request.reason,
        call_id=request.call_id,
        session=session_of(request),
    )
    if (key := call.key()).secrets or "secrets" in recipe:
        sealed = await seal(key, recipe.get("salt", ""), waiter)
        if sealed is None or not hmac.compare_digest(sealed, recipe.get("secrets", "")):
            raise Refusal("changed", "a secret differs from the one that the call was made with")
    return call
