"""Runs a deferred call later, through the same gate as any other."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._core import drivers
from .._core.ask.question import Confirmer, Question
from .._core.ask.waiting import BLOCKING, Waiter, is_on_a_loop
from .._core.classify.sessions import Session
from .._core.errors import Denied, Pending, Refusal
from .._core.passage import Passage
from .._core.records import Decision, Request
from . import _moves, _recipes, _tools
from ._db.database import Database
from ._db.driver import StoreError, Tx, label
from ._db.watcher import log
from ._deferred import answer_now, off_loop, resume
from ._entries import Entry, find
from ._tickets import Ticket, fetch


@dataclass(frozen=True, slots=True)
class Run:
    """One call of `run_approved`. `error` is the tool's exception, or a `Denied`."""

    request: Request
    result: Any = None
    error: Exception | None = None


class _Stored(Confirmer):
    """Answers with the votes on one stored request."""

    defers = True

    def __init__(self, database: Database, entry: Entry) -> None:
        self._database, self._entry = database, entry

    async def recall(self, question: Question) -> None:
        self._ticket = Ticket(self._database, question)
        resume(self._ticket, self._entry)

    async def ask(self, question: Question) -> Decision:
        if self._entry.state != "approved":
            # The agent has not heard this answer, so it stays there for the agent's own retry.
            self._ticket.supersede()
        return await answer_now(self._ticket)


async def execute(database: Database, id: str, again: Mapping[str, Any], waiter: Waiter) -> Any:
    try:
        call = await _prepare(database, await _load(database, id, waiter), again, waiter)
    except Refusal as refusal:
        raise Denied(refusal.outcome, refusal.reason) from refusal.__cause__
    except StoreError as damage:
        raise Denied("error", str(damage)) from damage
    return await _run(call, waiter)


async def run_ready(database: Database, again: Mapping[str, Any], waiter: Waiter) -> list[Run]:
    runs: list[Run] = []
    tools = {label(name) for name in _tools.names()}
    try:
        found = await fetch(database, waiter, "", _ready)
        ready, alone = [id for id, tool in found if tool in tools], True
        while ready:
            entry = await _load(database, ready.pop(), waiter)
            if not _can_run_here(database, entry):
                continue
            if run := await _attempt(database, entry, again, waiter):
                runs.append(run)
            elif alone:
                # Workers that kept to one order would go on racing for the same request.
                alone = False
                random.Random().shuffle(ready)
    except Refusal as refusal:
        if not runs:  # Otherwise the caller must hear of what has run. The rest can wait.
            raise StoreError(refusal.reason) from refusal
    return runs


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
    database: Database, entry: Entry, again: Mapping[str, Any], waiter: Waiter
) -> Run | None:
    """None if another worker took the request, or it went back to the reviewers."""
    call = None
    try:
        needed = _recipes.needed_again(entry.recipe["steps"]) & again.keys()
        call = await _prepare(database, entry, {name: again[name] for name in needed}, waiter)
        return Run(entry.request, await _run(call, waiter))
    except Denied as denied:
        # One from a tool that the body called is this run's failure, not a lost race.
        is_lost = call and denied.request is call.request and denied.outcome in ("used", "pending")
        return None if is_lost else Run(entry.request, error=denied)
    except Exception as error:
        return Run(entry.request, error=error)


def _ready(tx: Tx) -> list[tuple[Any, ...]]:
    return tx.rows(
        "SELECT id, tool FROM hitlguard_requests "
        "WHERE state = 'approved' AND expires_at > ? AND deferred = 1 ORDER BY seq DESC",
        tx.now(),
    )


async def _load(database: Database, id: str, waiter: Waiter) -> Entry:
    entry = await fetch(database, waiter, id, partial(find, id=id)) if _moves.is_id(id) else None
    if entry is None:
        raise Refusal("error", "there is no such request")
    return entry


async def _run(call: Passage, waiter: Waiter) -> Any:
    return drivers.replay(call) if waiter is BLOCKING else await drivers.areplay(call)


async def _prepare(
    database: Database, entry: Entry, again: Mapping[str, Any], waiter: Waiter
) -> Passage:
    """The call to put through the gate. Raises `Denied` if there is none to make."""
    try:
        # A no and an expiry pass the gate too, so that listeners and the session hear of them.
        if entry.state not in ("approved", "rejected", "expired"):
            raise entry.refusal()
        call = await _rebuild(database, entry, again, waiter)
        call.locate()
        if entry.state != "approved" and call.history and call.signature in call.history.rejected:
            raise entry.refusal()
        return call
    except Refusal as obstacle:
        refusal = obstacle if entry.state == "approved" else entry.refusal()
        raise denial(refusal, entry.original) from None


def denial(refusal: Refusal, request: Request) -> Denied:
    kind = Pending if refusal.outcome == "pending" else Denied
    return kind(refusal.outcome, refusal.reason, request)


async def _rebuild(
    database: Database, entry: Entry, again: Mapping[str, Any], waiter: Waiter
) -> Passage:
    request, recipe = entry.original, entry.recipe
    if "steps" not in recipe:
        raise Refusal("error", "only the call that made this request can use its approval")
    tool = _tools.find_tool(request.tool, request.server, database.location, recipe)
    # With `python -OO`, either process may have no docstrings.
    if tool.description and request.description not in (None, tool.description):
        raise Refusal("changed", "the tool's description is not the one that was approved")
    if tool.is_async and waiter is BLOCKING and is_on_a_loop():
        raise Refusal("error", "in async code, use aexecute_if_approved or arun_approved")
    call = Passage(tool, _recipes.rebuild(tool, request, recipe["steps"], again))
    secrets = _recipes.secrets_of(call)
    if secrets or "secrets" in recipe:
        checking = partial(
            _recipes.matches, secrets, recipe.get("salt", ""), recipe.get("secrets", "")
        )
        if not await off_loop(waiter, checking):
            raise Refusal("changed", "a secret differs from the one that the call was made with")
    call.reason, call.call_id = request.reason, request.call_id
    call.session = Session(request.session_id, request.user) if request.session_id else None
    call.imposed = _Stored(database, entry)
    return call
