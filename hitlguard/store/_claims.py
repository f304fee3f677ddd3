"""One call's hold on a stored request: it claims the approval, and reports how the call ended."""

from concurrent.futures import Future
from functools import partial
from typing import Any

from .._core.base.errors import Refusal
from .._core.base.records import Approvers, Decision, Request
from .._core.gate.ballot import Terms
from .._core.gate.call import BoundCall
from ..ext import Caller, Prompt, ToolCall
from . import _transitions
from ._db.database import Database, Job
from ._db.driver import Tx, as_refusal
from ._db.leases import new_runner, this_process
from ._db.watcher import log
from ._entries import Entry, find
from ._states import ALL_REPORTED, STARTED, UNRUN
from ._transitions import TIMED_OUT

_WITHDRAWALS = {
    "timeout": TIMED_OUT,
    "cancelled": "the call was cancelled",
    "outdated": "its preview had changed",
}
# Once a deferred call has been told one of these, the same call starts a new request.
_SPENDS_ANSWER = frozenset(["rejected", "expired", "invalid_edit", "outdated", "used"])


def bound_call(caller: Caller) -> BoundCall | None:
    """None if the user's own code called the queue with a bare request."""
    call = caller.call if isinstance(caller, ToolCall) else None
    return call if isinstance(call, BoundCall) else None


def timeout_of(caller: Caller) -> float | None:
    """Seconds that a call may wait for the database: a little longer than for an answer."""
    return caller.timeout + 1 if isinstance(caller, ToolCall) and caller.timeout else None


class RowClaim:
    """A `Claim`. It exists before its row does, so that no way out of a call leaves one open."""

    outlives_call = False
    """Whether the request stays as it is when the call ends without using it."""
    is_worker = False
    """Whether the call is run on behalf of an agent, which has yet to hear of it."""
    will_report = False
    """Whether a guarded call waits for the request, and has yet to record how that ended."""
    _runner: str | None = None
    _is_detached = False
    _report: ReportLease | None = None
    _storing: Future[Entry] | None = None

    def __init__(self, database: Database, id: str, entry: Entry | None = None) -> None:
        self.database, self.entry = database, entry
        # A call may join a request with another id. Its writes must stay in order.
        self._first_id = id

    async def store(self, caller: Caller, job: Job[Entry], seconds: float | None) -> Entry:
        def remember(tx: Tx) -> Entry:
            # The entry is set inside the job, so that a withdrawal queued behind it finds the row.
            self.entry = None
            self.entry = job(tx)
            return self.entry

        self._storing = self._write(remember)
        return await self._wait(caller, self._storing, seconds)

    def count(self, request: Request, approvers: Approvers, needed: int) -> Decision | None:
        """What the row's votes settle on, under the terms of the tool's own process."""
        assert self.entry is not None
        votes = self.entry.counted
        self._request, self._terms = request, Terms.of(request, approvers, needed, votes)
        self._decision = self._terms.ballot(request, votes).decision
        return self._decision

    async def reopen(self, caller: Caller) -> Entry:
        """Put an approval that falls short when it is counted back before the reviewers."""
        assert self.entry is not None
        job = partial(_transitions.reopen, seen=self.entry, terms=self._terms)
        return await self._wait(caller, self._write(job), timeout_of(caller))

    async def keep_open(self, caller: Caller, prompt: Prompt) -> Entry:
        """The entry of a request that the gate has found undecided."""
        assert self.entry is not None
        self.count(prompt.request, prompt.approvers, prompt.needed)
        return await self.reopen(caller) if self.entry.state == "approved" else self.entry

    async def take(self, caller: Caller) -> None:
        if self._is_detached:
            return  # Another stage of the confirmer gave the approval.
        entry, call, counted = self.entry, bound_call(caller), self._decision
        assert entry is not None
        if call:
            # The guard may have been given other approvers during the wait.
            now = self.count(self._request, call.tool.settings.approvers, self._terms.needed)
            if now is None or counted is None or repr(now.arguments) != repr(counted.arguments):
                raise Refusal("error", "someone who approved it may no longer answer for this tool")
        self._runner = runner = new_runner() if call else None
        terms, is_worker = self._terms, self.is_worker
        claiming = self._write(lambda tx: _transitions.claim(tx, entry, terms, runner, is_worker))
        try:
            await self._wait(caller, claiming, timeout_of(caller))
        except Refusal as refusal:
            if refusal.outcome == "used" and (is_worker or not entry.deferred):
                self.detach()
            raise
        self.database.leases.drop(self)
        if runner:
            self.database.leases.keep(self, partial(_transitions.renew, id=entry.id, runner=runner))

    def abandon(self, why: BaseException | str) -> Future[Entry | None] | None:
        """Give the request up now, though the call may go on to another confirmer."""
        if isinstance(why, BaseException):
            failure = "error" if isinstance(why, Exception) else "cancelled"
            why = why.outcome if isinstance(why, Refusal) else failure
        if self.will_report and self.entry and not self._is_detached:
            # The listeners hear of this only when the call ends, and it may be killed before.
            self._report = ReportLease(self.database, self.entry.id, this_process())
        write, self._is_detached = self._end(why), True
        return write

    def detach(self) -> None:
        """Have no further part in the call, because the row is closed or is not this call's."""
        self._is_detached = True
        self.database.leases.drop(self)

    def finish(self, outcome: str) -> Future[Any] | None:
        self.will_report = False
        return self._report.end(ALL_REPORTED) if self._report else self._end(outcome)

    def _end(self, outcome: str) -> Future[Any] | None:
        if self._is_detached or (self._storing.cancel() if self._storing else self.entry is None):
            return None
        if self._runner is None and self.outlives_call and outcome not in _SPENDS_ANSWER:
            return None
        job = partial(self._record_end, outcome=outcome)
        return _write_end(self.database, self._first_id, job, self)

    def _record_end(self, tx: Tx, outcome: str) -> Entry | None:
        entry = self.entry and find(tx, self.entry.id, self.entry.row.round, lock=True)
        if entry is None:
            return None
        # The row says whether this call claimed it: a claim that seemed to fail may be committed.
        if self._runner and entry.row.runner == self._runner:
            return (
                _transitions.finish(tx, entry, outcome) if entry.row.state == "running" else entry
            )
        is_shared = self.outlives_call or entry.id != self._first_id
        if is_shared and outcome not in _SPENDS_ANSWER:
            return entry
        if not entry.deferred:
            entry = entry if self._report else _transitions.mark_reported(tx, entry)
        elif entry.row.state not in UNRUN:
            has_heard = outcome == "used" or entry.state not in STARTED
            return _transitions.update(tx, entry, call_key=None) if has_heard else entry
        if outcome == "expired":
            return _transitions.end(tx, entry, "expired", None)
        note = _WITHDRAWALS.get(outcome, f"the call ended without it ({outcome})")
        return _transitions.end(tx, entry, "withdrawn", note)

    async def _wait(self, caller: Caller, work: Future[Entry], seconds: float | None) -> Entry:
        with as_refusal():
            self.entry = await self.database.result(caller.waiter, work, seconds)
        return self.entry

    def _write(self, job: Job[Any]) -> Future[Any]:
        return self.database.write_soon(self._first_id, job)


class UnansweredClaim:
    """A `Claim` on a request that timed out in silence, in case the tool runs all the same."""

    _is_taken = False

    def __init__(self, database: Database, entry: Entry) -> None:
        self._database, self._entry = database, entry

    async def take(self, caller: Caller) -> None:
        self._is_taken = True
        self.finish("allowed")

    def finish(self, outcome: str) -> Future[Any] | None:
        def job(tx: Tx) -> Entry:
            return _transitions.ran_unanswered(tx, _transitions.lock(tx, self._entry), outcome)

        return _write_end(self._database, self._entry.id, job, self) if self._is_taken else None


class ReportLease:
    """Keeps other processes from reporting on a request for as long as this one lives."""

    def __init__(self, database: Database, id: str, runner: str) -> None:
        self._database, self._id, self._runner = database, id, runner
        database.leases.keep(self, partial(_transitions.renew, id=id, runner=runner))

    def end(self, reported: int | None) -> Future[Any]:
        job = partial(_transitions.end_report, id=self._id, runner=self._runner, reported=reported)
        return _write_end(self._database, self._id, job, self)


def _write_end(database: Database, id: str, job: Job[Any], claim: object) -> Future[Any]:
    """Write how a call ended, and go on trying if that fails."""

    def retry_if_lost(write: Future[Any]) -> None:
        if error := write.exception():
            log.error("hitlguard: the end of request %s is not stored yet (%s)", id, error)
            database.leases.keep(claim, job, once=True)

    database.leases.drop(claim)
    write = database.write_soon(id, job)
    write.add_done_callback(retry_if_lost)
    return write
