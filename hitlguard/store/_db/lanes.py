"""A queue of work with one daemon thread, which exists only while there is work."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from ..._core.clock import steady
from .driver import StoreError

T = TypeVar("T")

_IDLE_SECONDS = 5

_lanes: WeakSet["Lane[Any]"] = WeakSet()


class Lane(Generic[T]):
    """Does items in order. Those that pile up are done together, `batch` at a time.

    `work` returns one result or exception for each item. If it raises, they all fail.
    """

    def __init__(self, work: Callable[[list[T]], Sequence[object]], batch: int = 1) -> None:
        self._work, self._batch = work, batch
        self.reset()
        _lanes.add(self)

    def reset(self) -> None:
        self._items: SimpleQueue[tuple[T, Future[Any]]] = SimpleQueue()
        self._lock = threading.RLock()
        self._serving = False
        self.last: Future[Any] | None = None

    def put(self, item: T) -> Future[Any]:
        """Never blocks or raises. An item whose future is cancelled in time is skipped."""
        future: Future[Any] = Future()
        with self._lock:
            if not self._serving:
                thread = threading.Thread(target=self._serve, name="hitlguard-store", daemon=True)
                try:
                    thread.start()
                except RuntimeError as error:  # Raised here, it could hide a tool's result.
                    future.set_exception(StoreError(f"the store has no thread: {error}"))
                    return future
                self._serving = True
            self._items.put((item, future))
            self.last = future
        return future

    def do_here(self, item: T) -> Future[Any]:
        """Do an item in the caller's thread, with no regard to those that wait."""
        future: Future[Any] = Future()
        self._do([(item, future)])
        return future

    def _serve(self) -> None:
        while True:
            try:
                jobs = [self._items.get(timeout=_IDLE_SECONDS)]
            except Empty:
                with self._lock:
                    if self._items.empty():
                        self._serving = False
                        return
                continue
            while len(jobs) < self._batch and not self._items.empty():
                jobs.append(self._items.get())
            self._do([job for job in jobs if job[1].set_running_or_notify_cancel()])
            # An idle thread must not keep a call and its arguments alive.
            with self._lock:
                if self.last is jobs[-1][1]:
                    self.last = None
            del jobs

    def _do(self, jobs: list[tuple[T, Future[Any]]]) -> None:
        try:
            results = self._work([item for item, _ in jobs]) if jobs else []
        except Exception as error:
            results = [error] * len(jobs)
        for (_, future), result in zip(jobs, results, strict=True):
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)


def drain(seconds: float) -> None:
    """Give the work that is under way some time to finish."""
    end = steady() + seconds
    for lane in list(_lanes):
        if last := lane.last:
            wait([last], max(end - steady(), 0))


def leave_to_parent() -> None:
    """In a forked child, forget the threads that are gone and the work that is the parent's."""
    for lane in _lanes:
        lane.reset()
