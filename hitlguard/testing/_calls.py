"""What the contract suites use to call tools and methods that may be sync or async."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from inspect import isawaitable
from typing import Any

from .._core.waiting.waiter import BLOCKING

MAX_WAIT_SECONDS = 30
"""After this long, whatever a suite waits for counts as hung."""


def start(function: Callable[[], Any]) -> Future[Any]:
    """Call a function on a daemon thread, so that one that hangs cannot hold up the exit."""
    return BLOCKING.start(function)


def result_of(eventual: Any) -> Any:
    if isinstance(eventual, Future):
        return eventual.result(MAX_WAIT_SECONDS)
    if isawaitable(eventual):
        return asyncio.run(asyncio.wait_for(eventual, MAX_WAIT_SECONDS))
    return eventual


def expect(actual: object, expected: object, what: str) -> None:
    """Like `assert`, but it says what differs under any test runner, and under `python -O`."""
    if actual != expected:
        raise AssertionError(f"{what}: expected {expected!r:.300}, but got {actual!r:.300}")
