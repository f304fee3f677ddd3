"""Where session state is kept: the interface, and the store in memory."""

from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ..base.clock import now
from ..base.scopes import is_in_use
from ..waiting.threads import ForkSafeLock
from ..waiting.waiter import Eventually

Data = dict[str, Any]
"""By key, a state: JSON that the store need not understand. Its integers may be very large."""


class SessionStore(ABC):
    """Keeps a guard's rejections, stops, totals and counts of prompts.

    Either method may be sync or async. If one raises, the call that needed it is refused.
    """

    never_blocks: ClassVar[bool] = False
    """Whether the methods return at once, with their result or a `concurrent.futures.Future`.

    They are then called in the caller's own thread or task.
    """

    @abstractmethod
    def read(self, keys: Sequence[str]) -> Eventually[Data]:
        """The state of each key. One that has none is left out."""

    @abstractmethod
    def update(self, keys: Sequence[str], change: Callable[[Data], Data]) -> Eventually[Data]:
        """Atomically replace the states of `keys` with `change(states)`, and return the new ones.

        `change` takes what `read` would return, and gives a state for every key. It has no side
        effects, so it may be run again after a conflict.
        """


class MemoryStore(SessionStore):
    """Keeps `limit` idle sessions of each kind, so that plain ones cannot push out a rejection."""

    never_blocks = True

    def __init__(self, limit: int = 10_000) -> None:
        self.limit = limit
        self.states: Data = {}
        self._evicted: deque[str] = deque(maxlen=100)
        self._lock = ForkSafeLock()
        self._by_kind: dict[str, OrderedDict[str, None]] = {
            kind: OrderedDict() for kind in ("plain", "totals", "rejections")
        }
        self._spared: set[str] = set()
        self._recheck_at = 0

    def read(self, keys: Sequence[str]) -> Data:
        found = {key: state for key in keys if (state := self.states.get(key))}
        if found:
            with self._lock:
                for key, state in found.items():
                    if key in (idle := self._by_kind[_kind_of(state)]):
                        idle.move_to_end(key)
        return found

    def update(self, keys: Sequence[str], change: Callable[[Data], Data]) -> Data:
        with self._lock:
            changed = change({key: self.states[key] for key in keys if key in self.states})
            for key, state in changed.items():
                self._by_kind[_kind_of(self.states.get(key, {}))].pop(key, None)
                self._spared.discard(key)
                if state:
                    self.states[key] = state
                    self._queue_for_eviction(key)
                else:
                    self.states.pop(key, None)
            # Only when their number has doubled, or each update would look at all of them.
            if len(self._spared) > self._recheck_at:
                spared, self._spared = self._spared, set()
                for key in spared:
                    self._evict(key)
                self._recheck_at = 2 * len(self._spared)
        return changed

    def next_evicted(self) -> str | None:
        """The key of a dropped session that held a rejection. Each is given once."""
        if not self._evicted:
            return None
        with self._lock:
            return self._evicted.popleft() if self._evicted else None

    def _queue_for_eviction(self, key: str) -> None:
        idle = self._by_kind[_kind_of(self.states[key])]
        idle[key] = None
        while len(idle) > self.limit:
            self._evict(idle.popitem(last=False)[0])

    def _evict(self, key: str) -> None:
        if is_in_use(key) or self.states[key].get("keep_until", 0) > now().timestamp():
            self._spared.add(key)
        elif _kind_of(self.states.pop(key)) == "rejections":
            self._evicted.append(key)


def _kind_of(state: Data) -> str:
    if "rejected_scopes" in state or "stopped" in state:
        return "rejections"
    return "totals" if "totals" in state else "plain"
