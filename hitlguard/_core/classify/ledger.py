"""What a guard remembers about its sessions, in bounded memory."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict, deque
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, ClassVar, Literal
from weakref import WeakSet, WeakValueDictionary

from ..clock import now, to_seconds
from ..records import Rejection

if TYPE_CHECKING:
    from .totals import Tab

# (user, session id). A user's own totals are kept under (user, None).
Key = tuple[str | None, str | None]
Shelf = Literal["plain", "totals", "rejections"]

_SHOWN_REJECTIONS = 20
# With `check`, the model chooses tool names, so their number needs a bound.
_METERED_TOOLS = 1000


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Limits that keep reviewers from being flooded.

    A session may ask `prompts` times in `per` seconds, and raises an alert above
    `calls_per_minute` calls to one tool. A guard holds at most `pending` open requests. It
    remembers `sessions` idle sessions of each kind: plain, with totals, and with rejections.
    """

    prompts: int = 20
    per: float | timedelta = 600
    calls_per_minute: int = 300
    pending: int = 10_000
    sessions: int = 10_000

    def __post_init__(self) -> None:
        to_seconds("per", self.per)
        for name in ("prompts", "calls_per_minute", "pending", "sessions"):
            value = getattr(self, name)
            if type(value) is not int or value < 1:
                raise ValueError(f"Limits.{name} must be a whole number above 0, not {value!r}")


class _Meter(deque[float]):
    """The times of a tool's latest calls."""

    last_above = 0.0


class History:
    """One session's past, in one guard."""

    shelf: Shelf = "plain"
    stopped = False
    flooded = False
    denied_before: tuple[Rejection, ...] = ()

    def __init__(self, key: Key) -> None:
        self.key = key
        self.rejected: dict[tuple[str, str | None, str], str | None] = {}
        """The approver's reason, by tool, server and fingerprint."""
        self.suspects: set[tuple[str, str]] = set()
        self.tabs: dict[object, Tab] = {}
        self._prompts: list[float] = []
        self._meters: dict[str, _Meter] = {}

    def starts_spike(self, tool: str, limit: int) -> bool:
        """Count a call. True once for each stretch of time above `limit` calls a minute.

        It takes no lock, since the worst that a race can do is to repeat an alert.
        """
        meter = self._meters.get(tool)
        if meter is None or meter.maxlen != limit:
            if len(self._meters) >= _METERED_TOOLS:
                self._meters.clear()
            meter = self._meters[tool] = _Meter(maxlen=limit)
        moment = time.time()
        above = len(meter) == limit and moment - meter[0] < 60
        meter.append(moment)
        if not above:
            return False
        last, meter.last_above = meter.last_above, moment
        return moment - last >= 60

    def take_prompt(self, limits: Limits) -> bool:
        moment = now().timestamp()
        oldest = moment - to_seconds("per", limits.per)
        while self._prompts and self._prompts[0] <= oldest:
            del self._prompts[0]
        if len(self._prompts) >= limits.prompts:
            return False
        self._prompts.append(moment)
        self.flooded = False
        return True

    def forget(self) -> None:
        self.rejected, self.suspects = {}, set()
        self.stopped, self.denied_before = False, ()


class Ledger:
    """All of one guard's sessions, and the count of its open requests."""

    _all: ClassVar[WeakSet[Ledger]] = WeakSet()
    _all_lock: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.lock = threading.RLock()
        self.pending = 0
        self.flooded = False
        self.has_seen_session = False
        self.has_missed_session = False
        self.sessionless = History((None, None))
        self.forgotten: deque[Key] = deque(maxlen=100)
        """Evicted sessions that held a rejection and still await their alert."""
        # The shelves own the histories. The index also finds evicted ones that are still in use.
        self._index: WeakValueDictionary[Key, History] = WeakValueDictionary()
        self._shelves: dict[Shelf, OrderedDict[Key, History]] = {
            "plain": OrderedDict(),
            "totals": OrderedDict(),
            "rejections": OrderedDict(),
        }
        with self._all_lock:
            self._all.add(self)

    def history(self, key: Key) -> History:
        with self.lock:
            history = self._index.get(key)
            if history is None:
                history = self._index[key] = History(key)
            self.shelve(history)
            return history

    def shelve(self, history: History) -> None:
        """Mark a history as recently used. Each shelf evicts only its own kind."""
        with self.lock:
            self._shelves[history.shelf].pop(history.key, None)
            history.shelf = (
                "rejections" if history.suspects else "totals" if history.tabs else "plain"
            )
            shelf = self._shelves[history.shelf]
            shelf[history.key] = history
            while len(shelf) > self.limits.sessions:
                key, evicted = shelf.popitem(last=False)
                if evicted.suspects:
                    self.forgotten.append(key)

    def reject(
        self,
        history: History,
        call: tuple[str, str | None, str] | None,
        labels: frozenset[tuple[str, str]],
        rejection: Rejection,
        stop: bool,
    ) -> None:
        """Note a rejection. With `call`, that very call is not asked again."""
        with self.lock:
            if call:
                history.rejected[call] = rejection.reason
            history.suspects |= labels
            history.stopped = history.stopped or stop
            history.denied_before = (*history.denied_before, rejection)[-_SHOWN_REJECTIONS:]
            self.shelve(history)

    @classmethod
    def forget_everywhere(cls, key: Key) -> None:
        with cls._all_lock:
            ledgers = list(cls._all)
        for ledger in ledgers:
            with ledger.lock:
                if history := ledger._index.get(key):
                    history.forget()
                    ledger.shelve(history)
