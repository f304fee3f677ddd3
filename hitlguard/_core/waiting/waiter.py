"""The two ways to wait.

The gate and the confirmers are coroutines that wait only through a `Waiter`, so each is written
once. `Blocking` never suspends, which lets `complete` run them with no event loop. `Suspending`
holds no thread while it waits, and never blocks its loop.
"""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from inspect import isawaitable
from queue import Empty, SimpleQueue
from types import CoroutineType
from typing import Any

from ..arguments.signature import is_async
from ..base.clock import NEVER, Deadline, is_frozen, steady
from ..base.errors import Refusal, TimedOut
from . import threads
from .cancellation import check_thread_caller

type Eventually[T] = T | Awaitable[T] | Future[T]
"""What a method returns that may be sync or async."""

# Seconds between looks at what gives no signal: a test's clock, and a thread's caller.
_POLL_SECONDS = 0.05
# Seconds before an awaitable that swallowed its cancellation is cancelled again.
_CANCEL_AGAIN_SECONDS = 0.25
# Turns of the loop that a due timer needs to become a cancellation, through `asyncio.wait_for`.
_TURNS = 4
# Seconds of work on a loop after which one of the caller's own timers may be overdue.
_BUSY_SECONDS = 0.001

_tasks: set[Future[Any]] = set()


class Latch:
    """A signal that any thread may set and one caller waits for."""

    __slots__ = ("is_set", "wake")

    def __init__(self) -> None:
        self.is_set = False
        self.wake: Callable[[], object] | None = None

    def set(self) -> None:
        self.is_set = True
        if wake := self.wake:
            wake()

    def clear(self) -> None:
        """Arm the latch again. Look at the state that it stands for afterwards, not before."""
        self.is_set = False


class Waiter(ABC):
    __slots__ = ()

    @abstractmethod
    async def wait(self, latch: Latch, deadline: Deadline) -> bool:
        """Wait for the latch or the deadline, and return whether the latch is set."""

    @abstractmethod
    async def resolve[T](self, awaitable: Awaitable[T], deadline: Deadline) -> T:
        """Await something that needs an event loop. Cancel it and raise `TimedOut` if late."""

    @abstractmethod
    async def check_caller(self, *, after_blocking: bool = False) -> None:
        """Raise if the caller has given up, or would have by now if its timers had fired."""

    def is_cancelled(self) -> bool:
        """Whether the caller is known to have given up. Any thread may ask."""
        return False

    def invoke(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        deadline: Deadline,
        *,
        directly: bool = False,
    ) -> Awaitable[Any]:
        """Call a user's function, sync or async, and raise `TimedOut` if it is late.

        `directly` is for one that never blocks. It may wait through this waiter, or return a
        future.
        """
        if directly:
            result = function(*args)
            if type(result) is CoroutineType:
                return result
            return self.result(result, deadline) if isinstance(result, Future) else _ready(result)
        if is_async(function):
            return self.resolve(function(*args), deadline)
        return self._call_and_resolve(partial(function, *args), deadline)

    async def _call_and_resolve(self, function: Callable[[], Any], deadline: Deadline) -> Any:
        result = await self.call(function, deadline)
        if isinstance(result, Future):
            return await self.result(result, deadline)
        is_pending = type(result) is not bool and isawaitable(result)
        return await self.resolve(result, deadline) if is_pending else result

    def start(self, function: Callable[[], Any]) -> Future[Any]:
        """Call a function, sync or async, without waiting for it."""
        future: Future[Any] = Future()

        def work() -> None:
            try:
                result = function()
                future.set_result(asyncio.run(awaited(result)) if isawaitable(result) else result)
            except BaseException as error:
                future.set_exception(error)

        future.set_running_or_notify_cancel()
        threads.start(partial(copy_context().run, work))
        return future

    async def call[T](self, function: Callable[[], T], deadline: Deadline = NEVER) -> T:
        """Call a function that may block. If it is late, leave it behind and raise `TimedOut`."""
        latch, context = Latch(), copy_context()
        results: list[T] = []
        errors: list[BaseException] = []

        def work() -> None:
            try:
                results.append(context.run(function))
            except BaseException as error:
                errors.append(error)

        threads.start(work, latch.set)
        if not await self.wait(latch, deadline):
            raise TimedOut
        if errors:
            raise errors.pop()
        return results[0]

    async def result[T](self, future: Future[T], deadline: Deadline = NEVER) -> T:
        """Wait for another thread's future, or raise `TimedOut`."""
        if not future.done():
            latch = Latch()
            future.add_done_callback(lambda _: latch.set())
            if not await self.wait(latch, deadline):
                raise TimedOut
        return future.result()


class Blocking(Waiter):
    __slots__ = ()

    async def wait(self, latch: Latch, deadline: Deadline) -> bool:
        wakeups: SimpleQueue[None] = SimpleQueue()
        latch.wake = partial(wakeups.put, None)
        while not latch.is_set and (left := deadline.remaining()) > 0:
            try:
                wakeups.get(timeout=min(left, _POLL_SECONDS if is_frozen() else 5 * _POLL_SECONDS))
            except Empty:
                check_thread_caller()
        return latch.is_set

    async def call[T](self, function: Callable[[], T], deadline: Deadline = NEVER) -> T:
        if deadline.at is None:
            return function()
        return await super().call(function, deadline)

    async def resolve[T](self, awaitable: Awaitable[T], deadline: Deadline) -> T:
        async def on_loop() -> T:
            return await Suspending().resolve(awaitable, deadline)

        # Always on another thread, because this one may be running a loop of its own.
        return await super().call(lambda: asyncio.run(on_loop()), deadline)

    async def check_caller(self, *, after_blocking: bool = False) -> None:
        check_thread_caller()


class Suspending(Waiter):
    __slots__ = ("_cancels", "_caught_up_at", "_own_task")

    def __init__(self) -> None:
        # A call that never has to wait works under any async library.
        self._own_task = task = asyncio.current_task() if is_on_a_loop() else None
        self._cancels = task.cancelling() if task else 0
        self._caught_up_at = steady()

    @property
    def _task(self) -> asyncio.Task[Any]:
        if self._own_task is None:
            raise Refusal("error", "an async tool must be awaited in an asyncio task")
        return self._own_task

    def start(self, function: Callable[[], Any]) -> Future[Any]:
        # An async function may use objects that belong to the caller's loop.
        if not (is_async(function) and is_on_a_loop()):
            return super().start(function)
        future = asyncio.run_coroutine_threadsafe(function(), asyncio.get_running_loop())
        _tasks.add(future)
        future.add_done_callback(_tasks.discard)
        return future

    async def wait(self, latch: Latch, deadline: Deadline) -> bool:
        while not latch.is_set and not deadline.passed():
            latch.wake = wakeup = _Wakeup(self._task.get_loop(), deadline)
            try:
                if not latch.is_set:
                    await wakeup.rung
            finally:
                latch.wake = None
                wakeup.stop()
        return latch.is_set

    async def resolve[T](self, awaitable: Awaitable[T], deadline: Deadline) -> T:
        alarm = _Interrupter(self._task, deadline)
        try:
            return await awaitable
        except asyncio.CancelledError:
            if self._task.cancelling() > self._cancels + alarm.cancels:
                raise
            if alarm.cancels:
                raise TimedOut from None
            raise Refusal("error", "the work that it waited for was cancelled") from None
        finally:
            alarm.stop()
            for _ in range(alarm.cancels):
                self._task.uncancel()

    async def check_caller(self, *, after_blocking: bool = False) -> None:
        if after_blocking or steady() - self._caught_up_at > _BUSY_SECONDS:
            for _ in range(_TURNS):
                await asyncio.sleep(0)
            self._caught_up_at = steady()
        if self.is_cancelled():
            raise asyncio.CancelledError

    def is_cancelled(self) -> bool:
        return self._task.cancelling() > self._cancels


class _Alarm(ABC):
    """Calls `ring` on a loop once a deadline has passed."""

    __slots__ = ("_deadline", "_loop", "_timer")

    def __init__(self, loop: asyncio.AbstractEventLoop, deadline: Deadline) -> None:
        self._loop, self._deadline = loop, deadline
        self._timer: asyncio.TimerHandle | threading.Timer | None = None
        if deadline.at is not None:
            self._look_in(deadline.remaining())

    @abstractmethod
    def ring(self) -> None: ...

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _look_in(self, seconds: float) -> None:
        if is_frozen():  # The loop's own timers would never fire.
            self._timer = threading.Timer(_POLL_SECONDS, self._on_loop, [self._look])
            self._timer.daemon = True
            self._timer.start()
        else:
            self._timer = self._loop.call_later(seconds, self._look)

    def _look(self) -> None:
        if self._timer is None:
            return
        if (left := self._deadline.remaining()) > 0:
            self._look_in(left)
        else:
            self._look_in(_CANCEL_AGAIN_SECONDS)
            self.ring()

    def _on_loop(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(callback)


class _Wakeup(_Alarm):
    """Ends a wait at the deadline, or when any thread calls it."""

    __slots__ = ("rung",)

    def __init__(self, loop: asyncio.AbstractEventLoop, deadline: Deadline) -> None:
        self.rung: asyncio.Future[None] = loop.create_future()
        super().__init__(loop, deadline)

    def ring(self) -> None:
        if not self.rung.done():
            self.rung.set_result(None)

    def __call__(self) -> None:
        self._on_loop(self.ring)


class _Interrupter(_Alarm):
    __slots__ = ("_task", "cancels")

    def __init__(self, task: asyncio.Task[Any], deadline: Deadline) -> None:
        self._task, self.cancels = task, 0
        super().__init__(task.get_loop(), deadline)

    def ring(self) -> None:
        self.cancels += self._task.cancel()


BLOCKING = Blocking()


async def _ready[T](value: T) -> T:
    return value


async def awaited[T](awaitable: Awaitable[T]) -> T:
    """For the runners of asyncio, which take only a coroutine."""
    return await awaitable


def complete[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `BLOCKING`."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise RuntimeError("a confirmer that never blocks may await only the methods of its prompt")


def is_on_a_loop() -> bool:
    """Whether this thread is running an event loop, and so cannot start another."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
