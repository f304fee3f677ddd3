"""Tells a tool's listeners what became of a stored request while no call was there to see it.

The column `reported` holds the number of votes that have been reported, and `ALL_REPORTED` once
nothing more is owed. NULL leaves everything to the calls that meet the request.

A reporter takes the request's lease, emits, and only then raises `reported`. So if it is killed,
the next one repeats its events, and none is lost.
"""

from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from opentelemetry.trace import Link, SpanContext, TraceFlags

from .._core.arguments.audit_copy import AuditCopy
from .._core.arguments.views import Treatments, View
from .._core.audit import telemetry
from .._core.base.clock import Deadline
from .._core.base.records import AuditEvent, EventType
from .._core.gate.call import GuardedTool
from .._core.waiting.waiter import Waiter
from . import _tools, _transitions
from ._claims import ReportLease
from ._db.database import Database
from ._db.driver import StoreError, Tx, indexed, to_moment
from ._db.leases import has_died, new_runner
from ._db.watcher import log
from ._entries import GONE, Entry, find, select
from ._journal import StoredRejection
from ._states import ALL_REPORTED, ENDED_UNRUN, UNRUN

_PAGE = 100


def asker_of(entry: Entry) -> SpanContext | None:
    if "span" not in entry.recipe:
        return None
    trace_id, span_id, flags = entry.recipe["span"]
    return SpanContext(int(trace_id, 16), int(span_id, 16), True, TraceFlags(flags))


async def report_all(database: Database, waiter: Waiter) -> None:
    """Report on the requests of every tool that is decorated or declared in this process."""
    declared = _tools.declared_on(database.location)
    names = {indexed(name) for name in (*_tools.names(), *(name for name, _ in declared))}
    seqs = await database.fetch(waiter, partial(_owing, names))
    for start in range(0, len(seqs), _PAGE):
        page = f"WHERE seq IN ({', '.join(map(str, seqs[start : start + _PAGE]))}) ORDER BY seq"
        for entry in await database.fetch(waiter, partial(select, clause=page)):
            try:
                request, recipe = entry.original, entry.recipe
            except StoreError as damage:
                log.error("hitlguard: %s, so it is not reported", damage)
                continue
            tools = _tools.candidates(request.tool, request.server, database.location, recipe)
            tool = tools[0] if tools else None
            if "steps" not in recipe:
                tool = declared.get((request.tool, request.server), tool)
            if tool:
                await report(database, entry, tool, waiter)


async def report(
    database: Database,
    seen: Entry,
    tool: GuardedTool,
    waiter: Waiter,
    secrets: Collection[str] = (),
) -> None:
    """Emit whatever no process has emitted yet."""
    if not _is_owing(seen):
        return
    timeout, runner, reported = tool.settings.store_timeout, new_runner(), None
    lease = ReportLease(database, seen.id, runner)
    try:
        taking = database.write_soon(seen.id, partial(_take, seen=seen, runner=runner))
        if entry := await database.result(waiter, taking, timeout):
            writes = _emit(entry, tool, secrets)
            for write in writes:
                with suppress(
                    Exception
                ):  # The listeners have logged the event that they failed on.
                    await waiter.result(write, Deadline(timeout))
            if all(write.done() for write in writes):
                reported = len(entry.votes) if entry.state in UNRUN else ALL_REPORTED
    finally:
        ending = lease.end(reported)
    with suppress(StoreError):  # The write is tried again.
        await database.result(waiter, ending, timeout)


def _emit(entry: Entry, tool: GuardedTool, secrets: Collection[str]) -> list[Future[Any]]:
    """Emit the events that are owed, and return the listeners' unfinished writes."""
    settings = tool.settings
    arguments = entry.recipe.get(
        "audit", {} if "secrets" in entry.recipe else entry.original.arguments
    )
    view = View(arguments, Treatments.shown(arguments))
    copy, signals, asker = AuditCopy(view, tool.treatments), settings.signals, asker_of(entry)
    identity = {**signals.identity, "hitlguard.request.id": entry.id}
    span = telemetry.tracer.start_span(
        f"report {tool.name}", None, telemetry.INTERNAL, identity, [Link(asker)] if asker else ()
    )
    channel = telemetry.CallTelemetry(telemetry.wants_logs(), span, telemetry.Current(span).context)
    writes: list[Future[Any]] = []
    for event in _events(entry, copy, secrets):
        writes += settings.listeners.emit(event, channel, False, copy)
        if event.type == "rejected":
            seconds = (event.response_ms or 0) / 1000
            telemetry.response_time.record(seconds, signals[event.tier, event.type])
    span.end()
    return writes


def _owing(tools: Collection[str | None], tx: Tx) -> list[int]:
    rows = tx.rows(
        "SELECT seq, tool FROM hitlguard_requests WHERE reported >= 0 "
        "AND (state <> 'pending' OR votes <> '[]' OR expires_at <= ? OR deferred = 0)",
        tx.now(),
    )
    return sorted(seq for seq, tool in rows if tool in tools)


def _is_owing(entry: Entry) -> bool:
    row, has_ended = entry.row, entry.state in ENDED_UNRUN
    if row.reported is None or row.reported == ALL_REPORTED or not entry.is_unattended:
        return False
    if entry.deferred:
        return has_ended or len(entry.votes) > row.reported
    # A call that waits reports for itself. A lapsed lease alone may be only an outage.
    return has_ended or has_died(row.runner or "")


def _take(tx: Tx, seen: Entry, runner: str) -> Entry | None:
    """Take the lease on a request, unless another process has it or has reported meanwhile."""
    entry = find(tx, seen.id, seen.row.round, lock=True)
    if entry is None or not _is_owing(entry):
        return None
    if entry.state == "abandoned":
        entry = _transitions.end(tx, entry, "withdrawn", GONE)
    # An expiry is written down, so that a clock that is set back cannot undo what was reported.
    until = _transitions.lease_from(entry.read_at)
    return _transitions.update(tx, entry, state=entry.state, runner=runner, alive_until=until)


def _events(entry: Entry, copy: AuditCopy, secrets: Collection[str]) -> Iterator[AuditEvent]:
    request = entry.original

    def event(type: EventType, time: datetime, **details: Any) -> AuditEvent:
        return (StoredRejection if type == "rejected" else AuditEvent)(
            type,
            time,
            entry.id,
            request.tool,
            request.tier,
            copy.at_tier(request.tier),
            request.session_id,
            request.user,
            request.server,
            request.call_id,
            **details,
        )

    for vote in entry.votes[entry.row.reported :]:
        yield event(**vote.event_fields(entry.asked_at, secrets))
    if entry.state == "expired":
        yield event("expired", to_moment(entry.row.expires_at), outcome="expired")
    elif entry.state == "withdrawn":
        outcome = "stopped" if entry.stopped else "withdrawn"
        yield event("withdrawn", to_moment(entry.read_at), outcome=outcome, reason=entry.note)
