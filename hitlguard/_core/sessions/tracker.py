"""One guard's dealings with its session store."""

import json
import logging
from collections import OrderedDict, deque
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..base.clock import Deadline, now, to_seconds
from ..base.errors import Refusal, TimedOut
from ..base.records import Decision
from ..base.scopes import ANYONE, Session, trackers
from ..tools.inputs import CallInput
from ..waiting.threads import ForkSafeLock
from ..waiting.waiter import BLOCKING, Waiter, complete
from . import state as changes
from .history import NO_HISTORY, History, history_in, keys_to_read
from .limits import CallRate, Cap, Flood, Limits
from .state import EVERY_TOOL, Grant, Rejected, SessionState, States
from .store import MemoryStore, SessionStore

Change = tuple[list[str], Callable[[States], States]]
"""The arguments of a store's `update`."""

MAX_WAIT_SECONDS = 30
"""A store that hangs must not hold a call for ever, even a call that has no timeout."""
_NO_SESSION = (
    "a call came without a session, so no session limit applies to it; a thread pool may have "
    "lost the context, which the guard's session option can restore"
)
_log = logging.getLogger("hitlguard")


class SessionTracker:
    def __init__(self) -> None:
        self.limits = Limits()
        self.memory = MemoryStore()
        self.store: SessionStore = self.memory
        self.has_chosen_store = False
        """False while it uses memory only for want of anything else."""
        self.rejections_heard = 0
        """Grows with each no that this process hears, so a call can tell that it missed one."""
        self._lock = ForkSafeLock()
        # A no is kept here until the store has it. Nothing is read from the store before that.
        self._unsent: deque[Change] = deque()
        self._stops: OrderedDict[str, int] = OrderedDict()
        self._open_requests, self._cap = 0, Cap("requests")
        self._rates: OrderedDict[tuple[str, str], CallRate] = OrderedDict()
        self._has_seen_session = self._has_missed_session = False
        trackers.add(self)

    def configure(self, limits: Limits, store: SessionStore | str | None) -> None:
        """Use these from now on. What was kept in memory so far moves to a new store."""
        self.limits, self.memory.limit = limits, limits.sessions
        self.has_chosen_store = store is not None
        if isinstance(store, SessionStore) and self.store is self.memory:
            for key, state in list(self.memory.states.items()):
                self._unsent.append(changing([key], partial(changes.merged, state)))
        self.store = store if isinstance(store, SessionStore) else self.memory

    @property
    def may_know_any(self) -> bool:
        """False if `history` is sure to find nothing."""
        return self.store is not self.memory or bool(self.memory.states)

    async def history(
        self, call: CallInput, scopes: Sequence[str], waiter: Waiter, seconds: float
    ) -> History:
        states = await self._use(self.store.read, (keys_to_read(call.session),), waiter, seconds)
        if not states:
            return NO_HISTORY
        moment, lapse = now().timestamp(), self.limits.rejections
        lapsed_until = 0 if lapse is None else moment - to_seconds("rejections", lapse)
        return history_in(states, call, scopes, moment, lapsed_until)

    async def grant(
        self,
        session: Session,
        key: tuple[str, str] | str,
        grant: Grant,
        waiter: Waiter,
        seconds: float,
    ) -> None:
        """If the store fails, the call that was approved runs all the same, and later ones ask."""
        edit = partial(changes.with_grant, key=key, grant=grant, now=now().timestamp())
        with suppress(Refusal):
            await self.update(changing([session.key], edit), waiter, seconds)

    # Rejections and stops.

    def reject(
        self, session: Session | None, call: Rejected, no: Decision, masked_reason: str | None
    ) -> None:
        """Remember a no. It holds in this process at once, and elsewhere after `flush`."""
        self._remember(session, no.stop, rejection(session, call, no, masked_reason))

    def stop(self, session: Session) -> None:
        """Remember a stop that a confirmer knew of."""
        self._remember(session, True, changing([session.key], changes.with_stop))

    def was_stopped_since(self, session: Session, rejections_heard: int) -> bool:
        """Whether this process has heard of a stop since then. It does not ask the store."""
        return self._stops.get(session.key, 0) > rejections_heard

    def forget(self, session: Session) -> None:
        self._stops.pop(session.key, None)
        try:
            complete(self.update(forgetting(session), BLOCKING, MAX_WAIT_SECONDS))
        except Refusal as refusal:  # The other guards must still forget.
            _log.error("hitlguard: the denials of %r still hold: %s", session, refusal)

    def withdraw(self, session: Session | None, request_id: str) -> None:
        """Stop counting the amounts of a stored request. Other processes see it after `flush`."""
        self._unsent.append(withdrawal(session, request_id))

    async def flush(self, waiter: Waiter, seconds: float = MAX_WAIT_SECONDS) -> None:
        """Send the store what it lacks. Each change is safe to send twice."""
        for unsent in list(self._unsent):
            await self._call(self.store.update, unsent, waiter, seconds)
            with suppress(ValueError):  # Another caller sent it too.
                self._unsent.remove(unsent)

    def flush_soon(self) -> None:
        self.soon(self.flush)

    def soon(self, work: Callable[[Waiter], Coroutine[Any, Any, None]]) -> None:
        """Do work on the store for a caller that cannot wait."""
        if self.store is self.memory:
            complete(work(BLOCKING))
        else:
            BLOCKING.start(lambda: complete(work(BLOCKING)))

    def _remember(self, session: Session | None, stop: bool, change: Change) -> None:
        if self.store is self.memory:
            self.memory.update(*change)
        else:
            self._unsent.append(change)
        with self._lock:
            self.rejections_heard += 1
            if session and stop:
                self._stops[session.key] = self.rejections_heard
                if len(self._stops) > self.limits.sessions:
                    self._stops.popitem(last=False)

    # Floods and alerts.

    def open_request(self, *, is_new: bool) -> None:
        """Count a request that a call of this process waits on, or raise a `Flood`."""
        with self._lock:
            if is_new:
                self._cap.admit(self._open_requests, self.limits.pending)
            self._open_requests += 1

    def close_request(self) -> None:
        with self._lock:
            self._open_requests -= 1

    async def count_prompt(self, session: Session, waiter: Waiter, seconds: float) -> None:
        """Raise a `Flood` if the session has had its share of prompts."""
        key, limit, window = session.key, self.limits.prompts, to_seconds("per", self.limits.per)
        edit = partial(changes.with_prompt, limit=limit, window=window, now=now().timestamp())
        if floods := (await self.update(changing([key], edit), waiter, seconds))[key]["floods"]:
            raise Flood(f"this session has used its {limit} prompts for now", is_new=floods == 1)

    def alerts(self, session: Session | None, tool: str) -> list[tuple[str, str]]:
        """Count a call, and return the kind and the reason of each alert that it causes."""
        if session is None:
            if not self._has_seen_session or self._has_missed_session:
                return []
            self._has_missed_session = True  # With no lock: a race can only repeat the alert.
            return [("no_session", _NO_SESSION)]
        self._has_seen_session, alerts = True, []
        if (rate := self._rate_of(session, tool)).starts_spike():
            alerts.append(("spike", f"more than {rate.maxlen} calls to this tool in a minute"))
        if key := self.memory.next_evicted():
            _, user, id = json.loads(key)
            alerts.append(
                ("evicted", f"the rejections of session {id!r} of {user!r} were forgotten")
            )
        return alerts

    def _rate_of(self, session: Session, tool: str) -> CallRate:
        key, limit = (session.key, tool), self.limits.calls_per_minute
        rate = self._rates.get(key)
        if rate is None or rate.maxlen != limit:
            with self._lock:
                rate = self._rates[key] = CallRate(maxlen=limit)
                if len(self._rates) > self.limits.sessions:
                    self._rates.popitem(last=False)
        return rate

    # The store.

    async def update(self, change: Change, waiter: Waiter, seconds: float) -> States:
        states: States = await self._use(self.store.update, change, waiter, seconds)
        return states

    async def _use(self, method: Any, args: Any, waiter: Waiter, seconds: float) -> Any:
        if self.store is self.memory:
            return method(*args)
        await self.flush(waiter, seconds)
        return await self._call(method, args, waiter, seconds)

    async def _call(self, method: Any, args: Any, waiter: Waiter, seconds: float) -> Any:
        try:
            return await waiter.invoke(
                method, args, Deadline(seconds), directly=self.store.never_blocks
            )
        except TimedOut:
            raise Refusal("error", "the session store does not answer") from None
        except Refusal:
            raise
        except Exception as error:
            raise Refusal("error", f"the session store raised {type(error).__name__}") from error


def changing(keys: Iterable[str], edit: Callable[[SessionState], SessionState]) -> Change:
    """The change that edits the state of each key alike."""
    distinct = list(dict.fromkeys(keys))
    return distinct, lambda states: {key: edit(states.get(key, {})) for key in distinct}


def rejection(
    session: Session | None, call: Rejected, no: Decision, masked_reason: str | None
) -> Change:
    """What a no changes. A reviewer's process can apply it too.

    `no.reason` is not kept, because it may quote a secret.
    """
    by, stop = ", ".join(no.names) or None, no.stop
    keys, origin = _keys_of(session), session.key if session else ""
    scopes, moment = [*call.scopes, *[EVERY_TOOL] * stop], now().timestamp()

    def edited(key: str, state: SessionState) -> SessionState:
        state = changes.without_request(state, call.request_id)
        if key == origin:
            return changes.with_rejection(state, call, by, masked_reason, stop, moment)
        return changes.with_recent(state, origin, scopes, moment)

    def change(states: States) -> States:
        before = {key: states.get(key, {}) for key in keys}
        if changes.is_forgotten(before.get(origin, {}), call.request_id):
            return before
        return {key: edited(key, state) for key, state in before.items()}

    return keys, change


def forgetting(session: Session) -> Change:
    """Like `rejection`, for forgetting a session's rejections and lifting its stop."""
    return changing(_keys_of(session), partial(changes.without_rejections, origin=session.key))


def withdrawal(session: Session | None, request_id: str) -> Change:
    """Like `rejection`, for a stored request that will not run."""
    return changing(_keys_of(session), partial(changes.without_request, request_id=request_id))


def _keys_of(session: Session | None) -> list[str]:
    return list(dict.fromkeys([session.key, session.user_key, ANYONE] if session else [ANYONE]))
