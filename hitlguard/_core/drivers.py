"""Takes a call through the gate and runs its body: one driver for each kind of callable."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import aclosing, nullcontext
from inspect import isawaitable
from types import CoroutineType
from typing import Any

from . import gate
from .ask.waiting import BLOCKING, Suspending, complete
from .errors import Denied, Planned
from .passage import Passage
from .record import trail
from .record.audience import log

Body = Callable[..., Any]


def enter(call: Passage) -> None:
    if not gate.classify(call):
        complete(gate.admit(call, BLOCKING))


async def aenter(call: Passage) -> None:
    if not gate.classify(call):
        await gate.admit(call, Suspending())


def leave(call: Passage, result: Any = None, error: BaseException | None = None) -> None:
    gate.finish(call, result, error)
    if call.owed:
        complete(trail.settle(call, BLOCKING))


async def aleave(call: Passage, result: Any = None, error: BaseException | None = None) -> None:
    gate.finish(call, result, error)
    # A cancelled caller is not kept waiting. Its record is still written.
    if call.owed and isinstance(error, Exception | None):
        await trail.settle(call, Suspending())


def run(call: Passage, body: Body) -> Any:
    if not gate.classify(call):
        try:
            complete(gate.admit(call, BLOCKING))
        except (Denied, Planned) as held:
            return _instead(call, held)
    try:
        args, kwargs = call.arguments
        if call.span is None:
            result = body(*args, **kwargs)
        else:
            with call.scope:
                result = body(*args, **kwargs)
    except BaseException as error:
        leave(call, None, error)
        raise
    # A plain decorator over an `async def`: the tool has yet to run, so its record must wait.
    if type(result) is CoroutineType:
        return _run_later(call, result)
    leave(call, result)
    return complete(_after_edit(call, result, awaits=False)) if call.changes else result


async def _run_later(call: Passage, coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        gate.readmit(call)
    except Denied as denied:
        coroutine.close()
        return await _awaited(_instead(call, denied))
    return await _arun_admitted(call, lambda *_, **__: coroutine)


async def arun(call: Passage, body: Body) -> Any:
    if not gate.classify(call):
        try:
            await gate.admit(call, Suspending())
        except (Denied, Planned) as held:
            return await _awaited(_instead(call, held))
    return await _arun_admitted(call, body)


async def _arun_admitted(call: Passage, body: Body) -> Any:
    try:
        args, kwargs = call.arguments
        with call.scope:
            result = await body(*args, **kwargs)
    except BaseException as error:
        await aleave(call, None, error)
        raise
    await aleave(call, result)
    return await _after_edit(call, result, awaits=True) if call.changes else result


def iterate(call: Passage, body: Body) -> Generator[Any, Any, Any]:
    try:
        enter(call)
    except (Denied, Planned) as held:
        yield _instead(call, held)
        return None
    args, kwargs = call.arguments
    try:
        items = body(*args, **kwargs)
        step, value = items.send, None
        # Not `yield from`: the span is current in the body, but must not be so in the consumer.
        while True:
            try:
                with call.scope:
                    item = step(value)
            except StopIteration as end:
                result = end.value
                break
            try:
                step, value = items.send, (yield item)
            except BaseException as thrown:
                step, value = items.throw, thrown
    except BaseException as error:
        leave(call, None, error)
        raise
    leave(call, result)
    return result


class AsyncIteration:
    """The driver of an async generator. It is a class because those have no `yield from`."""

    def __init__(self, call: Passage, body: Body) -> None:
        self._call, self._body = call, body

    async def start(self) -> tuple[Any] | None:
        """Pass the gate. If the body will not run, return the one item to give in its place."""
        try:
            await aenter(self._call)
        except (Denied, Planned) as held:
            return (await _awaited(_instead(self._call, held)),)
        args, kwargs = self._call.arguments
        self._items: AsyncGenerator[Any, Any] = self._body(*args, **kwargs)
        return None

    async def step(self, sent: Any, thrown: BaseException | None) -> Any:
        try:
            with self._call.scope:
                return await (self._items.athrow(thrown) if thrown else self._items.asend(sent))
        except BaseException as error:
            await aleave(self._call, None, None if isinstance(error, StopAsyncIteration) else error)
            raise


def replay(call: Passage) -> Any:
    """Run a call of any kind to its end, from sync code. A generator's items come as a list."""
    assert call.tool.binder is not None
    function = call.tool.binder.function
    if call.tool.is_async:
        return asyncio.run(areplay(call))

    def body(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if type(result) is CoroutineType:
            return asyncio.run(result)
        return list(result) if call.tool.kind == "generator" else result

    # In its session, for the guarded calls that the body makes.
    with call.session or nullcontext():
        return run(call, body)


async def areplay(call: Passage) -> Any:
    """Like `replay`, from async code. A sync body runs in a thread, once the gate has passed it."""
    assert call.tool.binder is not None
    function, kind = call.tool.binder.function, call.tool.kind

    async def body(*args: Any, **kwargs: Any) -> Any:
        if kind == "coroutine":
            return await function(*args, **kwargs)
        if kind == "async generator":
            async with aclosing(function(*args, **kwargs)) as items:
                return [item async for item in items]
        if kind == "generator":
            return await asyncio.to_thread(list, function(*args, **kwargs))
        result = await asyncio.to_thread(function, *args, **kwargs)
        return await result if type(result) is CoroutineType else result

    with call.session or nullcontext():
        return await arun(call, body)


def _instead(call: Passage, held: Denied | Planned) -> Any:
    """What the caller gets when the body does not run."""
    if isinstance(held, Planned):
        return held.placeholder
    on_deny = call.settings.on_deny
    # A plan or a queue runs calls for the application, which must see that nothing ran.
    if on_deny == "raise" or call.imposed:
        raise held
    if on_deny == "return":
        return str(held)
    if isinstance(on_deny, type) and issubclass(on_deny, BaseException):
        raise (held if isinstance(held, on_deny) else on_deny(str(held))) from held.__cause__
    return on_deny(held)


async def _after_edit(call: Passage, result: Any, *, awaits: bool) -> Any:
    if call.settings.on_edit is None or call.changes is None:
        return result
    try:
        told = call.settings.on_edit(result, call.changes)
        return await _awaited(told) if awaits and told is not result else told
    except Exception as error:
        # The tool has run. An exception here would make the agent run it again.
        log.error("hitlguard: on_edit raised %s, so the result is unchanged", type(error).__name__)
        return result


async def _awaited(value: Any) -> Any:
    return await value if isawaitable(value) else value
