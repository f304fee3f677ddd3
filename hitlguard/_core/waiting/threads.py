"""Every background thread, and what becomes of its work at a fork and at exit.

The threads are daemons, started as needed. A `ThreadPoolExecutor` would delay exit until a stuck
callback ends, and its fixed size would make one prompt wait for another.
"""

import asyncio
import atexit
import os
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakValueDictionary, ref

from ..base.clock import Deadline

Action = Callable[[], object]

DRAIN_SECONDS = 5
_IDLE_SECONDS = 5
_MAX_IDLE = 8

exiting = threading.Event()
"""Set once the process has begun to exit."""

_idle: list[SimpleQueue[tuple[Action, Action]]] = []
_states: WeakValueDictionary[int, ProcessState] = WeakValueDictionary()
_around_fork: list[tuple[Action, Action]] = []
_exit_thread: list[threading.Thread] = []
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def start(work: Action, done: Action = lambda: None) -> None:
    """Call `work`, then `done`, on another thread. Neither may raise."""
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_serve, args=(jobs,), name="hitlguard", daemon=True).start()
    jobs.put((work, done))


def _serve(jobs: SimpleQueue[tuple[Action, Action]]) -> None:
    stays = True
    while stays:
        try:
            work, done = jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            try:
                _idle.remove(jobs)
            except ValueError:  # `start` took this thread just now, so a job is on its way.
                continue
            return
        work()
        # Free before `done`, so that the caller's next job does not start another thread.
        if stays := len(_idle) < _MAX_IDLE:
            _idle.append(jobs)
        done()
        del work, done


def failed(error: Exception) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


class ProcessState:
    """Something that a forked child must not share, or that has work to finish at exit."""

    def __init__(self) -> None:
        self.reset()
        _states[id(self)] = self

    def reset(self) -> None:
        """Set up the state. It runs again in a forked child, where no other thread is left."""

    def before_exit(self, deadline: Deadline) -> None:
        """Finish work that may still write audit records."""

    def at_exit(self, deadline: Deadline) -> None:
        """Finish the rest. It runs after every `before_exit`."""


class ForkSafeLock(ProcessState):
    """A lock for `with` that a forked child gets unlocked, unless the forking thread holds it.

    It is reentrant, because the collector may close an abandoned call while its thread holds it.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        super().__init__()

    def reset(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()


class Worker(ProcessState, ABC):
    """Runs `work` on one thread at a time, and holds no thread while it has nothing to do."""

    def reset(self) -> None:
        self.lock = threading.RLock()
        self._running = self._woken = False

    @abstractmethod
    def work(self) -> None:
        """Return when nothing is left to do. It may not raise."""

    def wake(self) -> None:
        """Have `work` run again, from its start. Raises `RuntimeError` if no thread can be had."""
        with self.lock:
            self._woken = True
            if not self._running:
                self._running = True
                try:
                    _watch_for_exit()
                    start(self._run)
                except RuntimeError:
                    self._running = False
                    raise

    def _run(self) -> None:
        while True:
            with self.lock:
                self._running, self._woken = self._woken, False
                if not self._running:
                    return
            self.work()


class WorkerQueue[T](Worker):
    """Does items in order. Those that pile up are done together, `batch` at a time.

    `do` returns one result or exception for each item. If it raises, they all fail. An item for
    which no thread can be started fails with `error`.
    """

    def __init__(
        self,
        do: Callable[[list[T]], Sequence[object]],
        batch: int = 1,
        error: type[Exception] = RuntimeError,
    ) -> None:
        self._do, self._batch, self._error = do, batch, error
        super().__init__()

    def reset(self) -> None:
        super().reset()
        self._items: OrderedDict[Future[Any], T] = OrderedDict()
        # Weak, so that an idle queue does not keep a call and its arguments alive.
        self._last: Callable[[], Future[Any] | None] = lambda: None

    def put(self, item: T) -> Future[Any]:
        """Never blocks or raises. An item whose future is cancelled in time is skipped."""
        future: Future[Any] = Future()
        with self.lock:
            try:
                self.wake()
            except RuntimeError as error:  # Raised to the caller, it could hide a tool's result.
                future.set_exception(self._error(f"hitlguard has no thread: {error}"))
            else:
                self._items[future], self._last = item, ref(future)
        return future

    def withdraw(self, future: Future[Any], error: Exception) -> None:
        """Fail an item that has not been started."""
        with self.lock:
            if future not in self._items:
                return
            del self._items[future]
        future.set_exception(error)

    def drain(self, deadline: Deadline) -> None:
        """Wait for the items that have been put so far."""
        if last := self._last():
            wait([last], max(deadline.remaining(), 0))

    def work(self) -> None:
        while self._items:
            with self.lock:
                count = min(len(self._items), self._batch)
                taken = [self._items.popitem(last=False) for _ in range(count)]
            if taken := [each for each in taken if each[0].set_running_or_notify_cancel()]:
                self._settle(taken)

    def _settle(self, taken: list[tuple[Future[Any], T]]) -> None:
        try:
            results = self._do([item for _, item in taken])
        except BaseException as error:
            results = [error] * len(taken)
        for (future, _), result in zip(taken, results, strict=True):
            if isinstance(result, BaseException):
                future.set_exception(result)
            else:
                future.set_result(result)


_loops_lock = ForkSafeLock()


def background_loop() -> asyncio.AbstractEventLoop:
    """An event loop on a thread of its own, which lasts as long as the process."""
    # A child keeps its parent's loop unused: to close it would unregister the parent's sockets.
    process = os.getpid()
    with _loops_lock:
        if process not in _loops:
            loop = asyncio.new_event_loop()
            try:
                start(loop.run_forever)
            except RuntimeError:
                loop.close()
                raise
            _loops[process] = loop
        return _loops[process]


def around_fork(before: Action, after: Action) -> None:
    """Call `before` ahead of each fork, and `after` behind it in both processes."""
    _around_fork.append((before, after))


def _live_states() -> list[ProcessState]:
    # `values()` would raise if another thread added one meanwhile.
    return [state for weak in _states.valuerefs() if (state := weak()) is not None]


def _before_fork() -> None:
    for before, _ in _around_fork:
        before()


def _after_fork() -> None:
    for _, after in _around_fork:
        after()


def _in_child() -> None:
    _idle.clear()
    _exit_thread[:] = [threading.Thread(target=_exit_after_main, name="hitlguard", daemon=False)]
    _after_fork()
    for state in _live_states():
        state.reset()


def _watch_for_exit() -> None:
    # A forked `multiprocessing` worker skips `atexit`, but it does wait for non-daemon threads.
    with suppress(IndexError, RuntimeError):
        _exit_thread.pop().start()


def _exit_after_main() -> None:
    threading.main_thread().join()
    _exit()


@atexit.register
def _exit() -> None:
    exiting.set()
    deadline = Deadline(DRAIN_SECONDS)
    for state in _live_states():
        state.before_exit(deadline)
    deadline = Deadline(DRAIN_SECONDS)
    for state in _live_states():
        state.at_exit(deadline)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
