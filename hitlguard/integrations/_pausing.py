"""What the confirmers that pause a run have in common.

The tool is called twice. The first call leaves a `Ticket` with the framework. The second gets it
back with an answer, which counts only for the very same call, in time, and once.
"""

# Otherwise `inspect.signature` would fail on the names that only a type checker imports.
from __future__ import annotations

import datetime as dt
import hashlib
import json
from collections.abc import Mapping
from concurrent.futures import Future
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeGuard

from pydantic import AwareDatetime, BaseModel

from .. import Decision, Request
from ..ext import (
    DurableConfirmer,
    ForkSafeLock,
    Prompt,
    Refusal,
    StoredRequest,
    Suspension,
    ToolCall,
    now,
    require_vote,
    to_seconds,
)

if TYPE_CHECKING:
    from ..store import ApprovalQueue

KEY = "hitlguard"
"""Marks this library's part of whatever a framework carries for it."""

_MAX_QUEUE_SECONDS = 30
_IN_THE_QUEUE = "in the queue"

type Decisions = Mapping[str, Decision | bool] | ApprovalQueue


class Ticket(BaseModel, frozen=True):
    id: str
    created_at: AwareDatetime
    expires_at: AwareDatetime
    call: str
    """A digest of what the approver sees of the call, and of where it was made."""
    seal: str | None
    """For a call with masked values: a slow hash of them, salted with `id`."""
    replaces: str | None = None
    """If a framework retried the call, the id of the ticket whose attempt came to nothing."""
    preview_digest: str | None = None
    remember: str | None = None

    def stored(self, **state: Any) -> StoredRequest:
        shown = self.model_dump(include={"preview_digest", "remember"})
        return StoredRequest(
            self.id, self.created_at, self.expires_at, handle=self, **shown, **state
        )

    async def fits(self, call: ToolCall, digest: str) -> bool:
        """Whether it was issued for this call, with these masked values too."""
        return self.call == digest and self.seal == await _seal(call, self.id)


class TicketAnswer(NamedTuple):
    ticket: Ticket
    decision: Decision | None
    """None if the queue has the answer."""

    @classmethod
    def unpack(cls, value: Any) -> Self | None:
        """Read what `pack_answers` made. Anything else is no answer."""
        try:
            ticket, fields = Ticket(**value[KEY]["ticket"]), value[KEY]["decision"]
            return cls(ticket, None if fields == _IN_THE_QUEUE else Decision(**fields))
        except LookupError, TypeError, ValueError:
            return None


def digest_of(call: ToolCall, *place: str | None) -> str:
    """The `Ticket.call` of a call. `place` tells it from the same call made elsewhere."""
    return hashlib.sha256(json.dumps([call.key, place]).encode()).hexdigest()


async def _seal(call: ToolCall, salt: str) -> str | None:
    identity = await call.identify(salt)
    return None if identity == call.key else identity


def pack_question(request: Request, ticket: Ticket) -> dict[str, Any]:
    """Plain JSON, because frameworks store it."""
    parts = {
        "request": request.model_copy(update={"expires_at": ticket.expires_at}),
        "ticket": ticket,
    }
    return {KEY: {name: part.model_dump(mode="json") for name, part in parts.items()}}


def questions_in(values: Mapping[str, Any]) -> dict[str, Any]:
    """Of a run's pauses, by the framework's ids, those that `pack_question` made."""
    return {id: v[KEY] for id, v in values.items() if isinstance(v, Mapping) and KEY in v}


def requests_in(values: Mapping[str, Any]) -> list[Request]:
    return [Request(**question["request"]) for question in questions_in(values).values()]


def pack_answers(values: Mapping[str, Any], decisions: Decisions) -> dict[str, Any]:
    """Pair decisions, by request id, with their tickets. The result is by the framework's ids."""
    if not isinstance(decisions, Mapping) or not decisions:
        return _refer_to_queue(values, decisions)
    asked = {q["ticket"]["id"]: (id, q["ticket"]) for id, q in questions_in(values).items()}
    answers = {}
    for request_id, given in decisions.items():
        if request_id not in asked:
            raise ValueError(f"no request has the id {request_id!r}; take the ids from pending()")
        decision, (id, ticket) = require_vote(given), asked[request_id]
        fields = {name: getattr(decision, name) for name in Decision.__dataclass_fields__}
        fields["by"] = list(decision.names) or None
        answers[id] = {KEY: {"ticket": ticket, "decision": fields}}
    return answers


def _refer_to_queue(values: Mapping[str, Any], queue: object) -> dict[str, Any]:
    """Each call then reads its own answer, so that no copy of one can go out of date."""
    if not _is_queue(queue):
        raise TypeError(
            "give the decisions as a dict, such as {request.id: Decision.approve()}, "
            "or give the ApprovalQueue that has them"
        )
    tickets = {id: question["ticket"] for id, question in questions_in(values).items()}
    if not tickets:
        raise ValueError("the run is not paused for any request; look at pending() first")
    for ticket in tickets.values():
        if queue.get(ticket["id"]) is None:
            fix = "give the confirmer the same queue="
            raise ValueError(f"request {ticket['id']!r} is not in {queue.name}; {fix}")
    return {id: {KEY: {"ticket": each, "decision": _IN_THE_QUEUE}} for id, each in tickets.items()}


def _is_queue(value: object) -> TypeGuard[ApprovalQueue]:
    # Not at the top, so that a program with no queue does not load the store.
    from ..store import ApprovalQueue

    return isinstance(value, ApprovalQueue)


class _Spent:
    """The tickets that were answered in this process. Each is kept until it expires."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._by_expiry: list[tuple[dt.datetime, str]] = []
        self._ids: set[str] = set()

    def is_open(self, ticket: Ticket) -> bool:
        return ticket.id not in self._ids and now() < ticket.expires_at

    def add(self, ticket: Ticket) -> bool:
        """Return whether the ticket was still open."""
        with self._lock:
            while self._by_expiry and self._by_expiry[0][0] <= now():
                self._ids.remove(heappop(self._by_expiry)[1])
            if was_open := self.is_open(ticket):
                self._ids.add(ticket.id)
                heappush(self._by_expiry, (ticket.expires_at, ticket.id))
            return was_open


spent = _Spent()


class PausingConfirmer(DurableConfirmer):
    never_blocks = pauses = checks_identity = True

    def __init__(
        self, *, queue: ApprovalQueue | None = None, ttl: float | dt.timedelta = 7200
    ) -> None:
        self._queue, self._ttl = queue, to_seconds("ttl", ttl)
        if queue is None:
            return
        if not _is_queue(queue):
            raise TypeError("queue must be an ApprovalQueue, such as ApprovalQueue('approvals.db')")
        if self._ttl > queue.key_lifetime:
            raise ValueError("the queue would forget an answer too soon; give it the same ttl")
        self.session_store = queue.session_store

    async def claim(self, call: ToolCall, stored: StoredRequest) -> bool:
        if self._queue and await self._queue.paused.claim(call, stored):
            spent.add(stored.handle)
            return True
        if not spent.add(stored.handle):
            if now() >= stored.handle.expires_at:
                raise Refusal("expired")
            return False
        if self._queue is None:
            return True
        seconds = min(call.timeout or _MAX_QUEUE_SECONDS, _MAX_QUEUE_SECONDS)
        return await call.run(self._queue.use_once, f"pause:{stored.id}", seconds=seconds) is True

    def finish(self, call: ToolCall, stored: StoredRequest, outcome: str) -> Future[Any] | None:
        # A no uses the ticket up too, so that a later yes cannot overturn it.
        is_spent = outcome in ("rejected", "outdated") and spent.add(stored.handle)
        if self._queue is None:
            return None
        write = self._queue.paused.finish(call, outcome)
        if is_spent and write is None:
            return call.start(self._queue.use_once, f"pause:{stored.id}")
        return write

    async def answered(self, call: ToolCall, answer: TicketAnswer) -> StoredRequest:
        """The request of a resumed call. The reviewers may have decided it too."""
        stored = answer.ticket.stored(answer=answer.decision)
        return await self._queue.paused.meet(call, stored) if self._queue else stored

    async def pause(
        self,
        call: ToolCall,
        prompt: Prompt,
        ticket: Ticket,
        signal: BaseException,
        key: str | None = None,
    ) -> StoredRequest:
        """Suspend the call, once the reviewers have its request. `key` names its place in a run."""
        stored = ticket.stored(suspension=Suspension(signal=signal))
        return await self._queue.paused.hold(call, prompt, stored, key) if self._queue else stored

    def lifetime(self, call: ToolCall) -> float:
        """For how many seconds a request can be answered."""
        return self._ttl

    async def ticket_for(self, call: ToolCall, prompt: Prompt, digest: str) -> Ticket:
        """That of the request which is still open, or else a new one."""
        if prompt.stored:
            ticket: Ticket = prompt.stored.handle
            return ticket
        request = prompt.request
        return Ticket(
            **request.model_dump(include={"id", "created_at", "preview_digest", "remember"}),
            expires_at=request.created_at + dt.timedelta(seconds=self.lifetime(call)),
            call=digest,
            seal=await _seal(call, request.id),
        )
