"""Lets the guard wait on the event loop for a tool whose body blocks."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from .._core.bind.signature import code_behind, is_async
from .._core.wrapper import refuse_misplaced, tool_of

P = ParamSpec("P")
R = TypeVar("R")


def in_thread(function: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """Make a sync function async, by running it in a thread. Put it under the guard.

    The guard then waits where a framework's timeout or cancellation reaches it, and the thread
    starts only after the approval.
    """
    refuse_misplaced(function)
    code = code_behind(function)
    if is_async(function) or inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code):
        raise TypeError("in_thread takes a plain def, not an async function or a generator")
    if tool_of(function):
        raise TypeError(
            "above the guard, in_thread would hide a cancellation from it. Use this order:\n\n"
            "    @requires_confirmation\n    @in_thread\n    def my_tool(...): ..."
        )

    @wraps(function)
    async def threaded(*args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(function, *args, **kwargs)

    return threaded
