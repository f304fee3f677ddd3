"""Waits for a decision from any process."""

from contextlib import suppress
from datetime import timedelta
from functools import partial

from .._core.base.clock import Deadline, to_seconds
from .._core.base.errors import Refusal, TimedOut
from .._core.base.records import Decision
from .._core.waiting.waiter import Latch, Waiter
from ..ext import NoAnswer, Prompt, ToolCall
from . import _transitions
from ._claims import RowClaim, UnansweredClaim, bound_call
from ._consequences import rejections_for
from ._db import leases
from ._db.database import Database
from ._db.driver import StoreError, Tx
from ._db.watcher import RETRY_SECONDS
from ._drafts import draft_of, recipe_of
from ._entries import Entry, find, is_id

# Seconds past its deadline that a call waits to learn whether a no came at the last moment.
_LAST_READ_SECONDS = 2


async def ask(database: Database, ttl: float, prompt: Prompt) -> Decision | NoAnswer:
    caller, request = prompt.caller, prompt.request
    is_guarded = bound_call(caller) is not None
    for earlier in caller.claims:
        if isinstance(earlier, RowClaim) and earlier.database.location == database.location:
            earlier.detach()
    draft = draft_of(prompt, runner=leases.this_process())
    if isinstance(caller, ToolCall) and (call := bound_call(caller)):
        draft = draft._replace(recipe=recipe_of(caller, rejections_for(call, request.id, None)))
    # Only the gate may ask an id again. A bare request that is repeated gets no second approval.
    store = _transitions.ask if is_guarded else _transitions.submit

    def job(tx: Tx) -> Entry:
        entry = store(tx, draft, min(ttl, prompt.deadline.remaining()))
        if entry.state == "abandoned":
            return _transitions.attend(
                tx, _transitions.lock(tx, entry), leases.LEASE_SECONDS, draft.runner
            )
        return entry

    outlasts_call = prompt.deadline.remaining() <= ttl
    failures = database.watcher.failures
    row = RowClaim(database, request.id)
    row.will_report = is_guarded
    prompt.attach(row)
    try:
        with database.watcher.watching(request.id) as latch:
            seconds = None if prompt.deadline.at is None else prompt.deadline.remaining()
            entry = await row.store(caller, job, seconds)
            database.leases.keep(row, _transitions.renew_waiting)
            deadline = prompt.deadline if outlasts_call else Deadline(entry.seconds_left)
            while (decision := await _decision_of(row, prompt)) is None:
                news = await _next(database, entry, latch, caller.waiter, deadline)
                if news is None or news.state == "expired":
                    # The call's own clock decides a timeout: the database's may have jumped ahead.
                    timed_out = outlasts_call and deadline.passed()
                    return await _give_up(row, prompt, timed_out, failures)
                row.entry = news
        if not decision.approved:
            row.abandon("rejected")
        elif not is_guarded:
            await row.take(caller)
        return decision
    except BaseException as error:
        is_late = (
            isinstance(error, Refusal) and error.outcome == "error" and prompt.deadline.passed()
        )
        row.abandon("timeout" if is_late else error)
        if is_late:
            return NoAnswer()
        raise


async def _decision_of(row: RowClaim, prompt: Prompt) -> Decision | None:
    """None while the request is open. Raises if it is closed without a decision."""
    entry = row.entry
    assert entry is not None
    decision = None
    while entry.state == "approved" and decision is None:
        decision = row.count(prompt.request, prompt.approvers, prompt.needed)
        entry = entry if decision else await row.reopen(prompt.caller)
    if entry.state == "pending":
        return None
    _note_votes(entry, prompt)
    if entry.state not in ("approved", "rejected"):
        raise entry.refusal()
    return decision or entry.decision


def _note_votes(entry: Entry, prompt: Prompt) -> None:
    """Put the votes in the call's closing record, unless that is the only vote itself."""
    if len(entry.votes) > 1 or entry.state not in ("approved", "rejected"):
        for vote in entry.votes:
            prompt.caller.note_vote(vote.decision, "revoked" if vote.is_revoked else None)


async def _give_up(
    row: RowClaim, prompt: Prompt, timed_out: bool, failures: int
) -> Decision | NoAnswer:
    """Close the request. A no that came first still counts."""
    last = None
    if write := row.abandon("timeout" if timed_out else "expired"):
        with suppress(StoreError, TimedOut):
            last = await prompt.caller.wait(write, seconds=_LAST_READ_SECONDS)
    if last:
        _note_votes(last, prompt)
    if last and last.state == "rejected":
        return last.votes[-1].decision
    if not timed_out:
        raise Refusal("expired")
    # It is silence only if reviewers could reach the request throughout, and none touched it.
    reachable = row.database.watcher.failures == failures
    if not (reachable and last and not last.votes and last.note == _transitions.TIMED_OUT):
        return NoAnswer()
    if prompt.has_whole_time:
        prompt.attach(UnansweredClaim(row.database, last))
    return NoAnswer(shown=True)


async def until_answered(
    database: Database, id: str, waiter: Waiter, timeout: float | timedelta | None
) -> Entry | None:
    """Wait until a request is no longer pending, or until the timeout."""
    deadline = Deadline(to_timeout(timeout))
    if not is_id(id):
        return None
    with database.watcher.watching(id) as latch:
        while True:
            latch.clear()
            entry = await database.fetch(waiter, partial(find, id=id))
            if entry is None or entry.state != "pending" or deadline.passed():
                return entry
            await waiter.wait(latch, deadline.at_most(entry.seconds_left))


def to_timeout(timeout: float | timedelta | None) -> float | None:
    """Unlike other durations, a timeout may be None or 0."""
    return None if timeout is None else to_seconds("timeout", timeout) if timeout else 0


async def _next(
    database: Database, entry: Entry, latch: Latch, waiter: Waiter, deadline: Deadline
) -> Entry | None:
    """Read an entry again once it may have changed. None if the deadline comes first."""
    await waiter.wait(latch, deadline)
    while not deadline.passed():
        latch.clear()
        job = partial(find, id=entry.id, round=entry.row.round)
        try:
            news = await waiter.result(database.read_soon(job), deadline)
        except StoreError, TimedOut:
            # The watcher notifies when it reconnects, unless its own connection never failed.
            await waiter.wait(latch, deadline.at_most(20 * RETRY_SECONDS))
        else:
            if news is None:
                raise Refusal("error", "the request is no longer in the queue")
            return news.attended()
    return None
