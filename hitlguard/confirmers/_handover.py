"""Waits for a decision that another thread is obtaining."""

from collections.abc import Callable
from concurrent.futures import Future

from .._core.ask.question import Question
from .._core.ask.waiting import Latch
from .._core.clock import Deadline
from .._core.errors import TimedOut
from .._core.records import Decision

# Seconds that the work gets to take its request back, since the process may be about to exit.
_GRACE = 0.5


async def attend(question: Question, work: Future[Decision], stop: Callable[[], None]) -> Decision:
    """Return the result of `work`. At the deadline or on a cancellation, call `stop` first.

    Only the work knows whether the request met silence, so it raises its own `TimedOut`.
    """
    ended, can_wait = Latch(), True
    work.add_done_callback(lambda _: ended.set())
    try:
        await question.waiter.wait(ended, question.deadline)
    except GeneratorExit:
        can_wait = False
        raise
    finally:
        if not work.done():
            stop()
            if can_wait:
                await question.waiter.wait(ended, Deadline(_GRACE))
    if not work.done():
        raise TimedOut
    return work.result()
