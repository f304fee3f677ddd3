"""A confirmer that stores the request and lets the agent go on."""

from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from .._core.arguments.identity import key_of
from .._core.base.clock import steady
from .._core.gate.call import BoundCall
from .._core.sessions.limits import Cap
from .._core.tools.inputs import seal
from .._core.waiting.waiter import Waiter
from ..ext import DurableConfirmer, Prompt, Refusal, StoredRequest, ToolCall
from . import _argument_codec, _quotas, _reports, _tools, _transitions
from ._claims import RowClaim, bound_call, timeout_of
from ._consequences import RejectionTarget, rejections_for
from ._db.database import Database, Job
from ._db.driver import Tx, as_refusal, indexed
from ._drafts import Draft, draft_of, recipe_of, serialize
from ._entries import ALREADY_RAN, Entry
from ._sessions import StoredSessions, scope_of
from ._states import ENDED_UNRUN
from ._subscriptions import EndingSubscription

# Seconds for which a count of the open requests is trusted.
_RECOUNT_SECONDS = 1


class _Identity(NamedTuple):
    key: str
    """Equal for the same call in one session, or outside any."""
    recipe: dict[str, Any]


class Deferred(DurableConfirmer):
    """Raises `Pending` at once. The same call in the same session later gets the answer."""

    never_blocks = checks_identity = True
    session_store: StoredSessions

    def __init__(self, database: Database, ttl: float) -> None:
        self.database, self._ttl = database, ttl
        self.session_store = StoredSessions(database)
        self._salt: str | None = None
        self._subscriptions: WeakValueDictionary[object, EndingSubscription] = WeakValueDictionary()
        self._open, self._counted_at = 0, -_RECOUNT_SECONDS - 1.0
        self._cap = Cap("deferred requests")
        self._share = Cap("deferred requests of this session")

    async def find(self, call: ToolCall) -> StoredRequest | None:
        bound, scope = bound_of(call), _scope_of(call)
        if scope is None:
            return None
        # This quick look spares most calls the key, which is slow to work out if there is a secret.
        listed = self.session_store.joinable(call.state, bound.settings.sessions.store)
        if not (
            await self.read(call, partial(_has_requests, bound, scope))
            if listed is None
            else indexed(bound.tool.name) in listed.values()
        ):
            return None
        try:
            encodings = self._encodings(bound)
        except Refusal:  # Such a call cannot have been deferred. `hold` says why, if it must ask.
            return None
        call.handle = identity = await self._identify(call, encodings)
        if listed is not None and identity.key not in listed:
            return None
        entry = await self.read(call, partial(_transitions.joinable, call_key=identity.key))
        return await self.meet(bound, entry, call.waiter) if entry else None

    async def hold(self, call: ToolCall, prompt: Prompt) -> StoredRequest:
        if prompt.stored:
            row: RowClaim = prompt.stored.handle
            entry = await row.keep_open(call, prompt)
        else:
            draft = await self._draft(call, prompt)
            job = partial(self.store, draft=draft, call=bound_of(call), seconds=self._ttl)
            row = RowClaim(self.database, prompt.request.id)
            try:
                entry = await row.store(call, job, timeout_of(call))
            except BaseException as error:
                row.abandon(error)
                raise
        if entry.state == "pending":
            await self._subscribe(call, entry)
        stored = await self.meet(bound_of(call), entry, call.waiter)
        ran = [each for each in entry.original.triggers if each.startswith(ALREADY_RAN)]
        if ran and entry.state == "pending" and call.session is None:
            # With no session, this is the agent's only way to learn of that run.
            reason = f"{ran[0]}; request {entry.id} is open"
            return replace(stored, refusal=Refusal("pending", reason))
        return stored

    async def claim(self, call: ToolCall, stored: StoredRequest) -> bool:
        row: RowClaim = stored.handle
        request, span = call.recorder.request, call.recorder.span
        assert request is not None and row.entry is not None
        if span and (asker := _reports.asker_of(row.entry)):
            span.add_link(asker)
        row.count(request, bound_of(call).settings.approvers, request.approvals)
        await row.take(call)
        return True

    def finish(self, call: ToolCall, stored: StoredRequest, outcome: str) -> Future[Any] | None:
        row: RowClaim = stored.handle
        return row.finish(outcome)

    async def meet(self, call: BoundCall, entry: Entry, waiter: Waiter) -> StoredRequest:
        """The entry as the gate takes it. If it has ended, that is on record first."""
        stored, holds = self.stored(entry), partial(_transitions.is_stopped, scope=entry.row.scope)
        with as_refusal():
            if entry.state in ENDED_UNRUN:
                await _reports.report(self.database, entry, call.tool, waiter, call.view.secrets)
            # Told of a stop that has since been lifted, the gate would stop the session again.
            if entry.stopped and not await self.database.fetch(waiter, holds):
                return replace(stored, refusal=Refusal("expired", "it was withdrawn"))
        return stored

    def stored(self, entry: Entry) -> StoredRequest:
        row = RowClaim(self.database, entry.id, entry)
        row.outlives_call = True
        is_decided = entry.state in ("approved", "rejected")
        return StoredRequest(
            entry.id,
            entry.original.created_at,
            entry.original.expires_at,
            votes=entry.counted if is_decided else (),
            refusal=None if is_decided or entry.state == "pending" else entry.refusal(),
            seconds_left=entry.seconds_left,
            preview_digest=entry.original.preview_digest,
            remember=entry.original.remember,
            is_on_record=entry.state in ENDED_UNRUN and entry.row.reported is not None,
            handle=row,
        )

    def unsubscribe(self) -> None:
        for subscription in list(self._subscriptions.values()):
            subscription.stop()
        self._subscriptions.clear()

    async def _subscribe(self, call: ToolCall, entry: Entry) -> None:
        bound = bound_of(call)
        key = self.database.watcher, entry.id, bound.settings.sessions
        stores = (each.settings.sessions.store for each in (bound, *bound.steps))
        # The vote itself changes the sessions that are kept in this database.
        if key not in self._subscriptions and not all(map(self.session_store.is_same, stores)):
            rejections = await self._rejections(call, entry.id)
            subscription = EndingSubscription(self.database, entry, bound, rejections, self)
            self._subscriptions[key] = subscription
            subscription.start()

    async def _rejections(self, call: ToolCall, id: str) -> list[RejectionTarget]:
        bound = bound_of(call)
        # A retry meets the stored no itself, unless an earlier stage could approve it first. Then
        # the identity has it refused as a repeat.
        identity = None if bound.settings.confirmer is self else await call.identify()
        return rejections_for(bound, id, identity)

    def store(self, tx: Tx, draft: Draft, call: BoundCall, seconds: float) -> Entry:
        limit = call.settings.sessions.limits.pending
        if draft.call_key:
            tx.lock(draft.call_key)
            if entry := _transitions.joinable(tx, draft.call_key):
                return entry
        if ran := _transitions.last_run(tx, draft):
            triggers = (ran.describe_run(), *draft.request.triggers)
            request = draft.request.model_copy(update={"triggers": triggers})
            draft = draft._replace(request=request, text=serialize(request))
        # To count every time would make filling the queue take quadratic time.
        if self._open >= limit or steady() - self._counted_at > _RECOUNT_SECONDS:
            ((self._open,),) = tx.rows(
                "SELECT count(*) FROM hitlguard_requests "
                "WHERE state = 'pending' AND expires_at > ? AND deferred = 1",
                tx.now(),
            )
            self._counted_at = steady()
            self._cap.admit(self._open, limit)
        _quotas.admit_session(tx, draft.request, limit - self._open, self._share)
        self._open += 1
        return _transitions.ask(tx, draft, seconds)

    async def _draft(self, call: ToolCall, prompt: Prompt) -> Draft:
        bound, request, scope = bound_of(call), prompt.request, _scope_of(call)
        if bound.tool.function is None and scope is None:
            raise _argument_codec.cannot_defer(
                "it has no function to run later",
                "make it inside a session, where the same call gets the answer",
            )
        reference = (
            {}
            if bound.tool.function is None
            else _tools.reference_to(bound.tool, self.database.location)
        )
        key, recipe = call.handle or await self._identify(call, self._encodings(bound))
        recipe = {
            **reference,
            **recipe,
            **recipe_of(call, await self._rejections(call, request.id)),
        }
        if scope is None:  # Such calls may be different people's, so they never share a request.
            return draft_of(prompt, deferred=True, recipe={**recipe, "ran_key": key})
        return draft_of(prompt, deferred=True, recipe=recipe, call_key=key)

    def _encodings(self, bound: BoundCall) -> dict[str, Any] | None:
        if flaw := bound.view.flaw:
            raise Refusal(*flaw)
        return None if bound.tool.function is None else _argument_codec.encodings_for(bound)

    async def _identify(self, call: ToolCall, encodings: dict[str, Any] | None) -> _Identity:
        """The key is stored format: it must match the requests of earlier releases."""
        bound, scope = bound_of(call), _scope_of(call)
        same = bound.key()
        recipe: dict[str, Any] = {} if encodings is None else {"steps": encodings}
        key = key_of(scope, same.tool, same.server, (same.values, bound.view.labels(), encodings))
        if same.secrets:
            self._salt = self._salt or await self.read(call, _salt)
            # Two calls get the same salt only if they differ in nothing but their secrets.
            recipe["salt"] = salt = key_of(self._salt, key)
            recipe["secrets"] = await seal(same, salt, call.waiter)
            key = key_of(key, recipe["secrets"])
        return _Identity(key, recipe)

    async def read[T](self, call: ToolCall, job: Job[T]) -> T:
        with as_refusal():
            return await self.database.fetch(call.waiter, job, timeout_of(call))


def bound_of(call: ToolCall) -> BoundCall:
    bound = bound_call(call)
    assert bound is not None
    return bound


def _scope_of(call: ToolCall) -> str | None:
    return scope_of(call.session.id, call.session.user, None) if call.session else None


def _has_requests(call: BoundCall, scope: str, tx: Tx) -> bool:
    assert call.session is not None
    match = "session_id = ? AND scope = ? AND tool = ? AND call_key IS NOT NULL"
    sql = f"SELECT 1 FROM hitlguard_requests WHERE {match} LIMIT 1"
    return bool(tx.rows(sql, indexed(call.session.id), scope, indexed(call.tool.name)))


def _salt(tx: Tx) -> str:
    return str(tx.rows("SELECT salt FROM hitlguard_meta")[0][0])
