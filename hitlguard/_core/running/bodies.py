"""Takes a call through the gate and runs its body: one function for each kind of callable."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import aclosing, nullcontext
from inspect import isawaitable
from types import CoroutineType
from typing import Any

from ..arguments.contexts import is_pause
from ..audit.listeners import log
from ..base.errors import Denied, Suspension
from ..base.records import EventType
from ..gate.authorize import Gate
from ..gate.call import BoundCall
from ..gate.permit import Permit
from ..gate.question import EarlierRequest
from ..waiting.waiter import BLOCKING, Suspending, Waiter, complete
from .admission import admit, refuse

Body = Callable[..., Any]
Failure = BaseException | str | None
"""What a body raised, or a name for the kind of failure that it reported."""

_MAX_ERROR = 200


def run(call: BoundCall, body: Body, replayed: EarlierRequest | None = None) -> Any:
    gate = Gate(call, BLOCKING)
    permit = complete(admit(gate, replayed))
    if not isinstance(permit, Permit):
        return instead_of(call, permit, replayed)
    try:
        args, kwargs = permit.use()
        with permit.recorder.scope:
            result = body(*args, **kwargs)
    except BaseException as error:
        finish(permit, None, error)
        raise
    if type(result) is CoroutineType:
        return _run_later(gate, permit, result, not (gate.proposal and gate.proposal.has_changed()))
    finish(permit, result)
    return complete(after_edit(permit, result, awaits=False)) if permit.call.changes else result


async def _run_later(
    gate: Gate, permit: Permit, coroutine: Coroutine[Any, Any, Any], is_unchanged: bool
) -> Any:
    """A sync function returned a coroutine, so the call ends only when that does."""
    # A function that changed its own arguments has done its work, and must not be called unrun.
    if permit.recorder.request and (permit.call.tool.wraps_coroutine or is_unchanged):
        waiter = Suspending()
        try:
            await waiter.check_caller(after_blocking=True)
            await gate.check_again(waiter)
        except BaseException as error:
            coroutine.close()
            return await _awaited(instead_of(permit.call, await refuse(gate, error, waiter)))
    return await _await_body(permit, lambda: coroutine)


async def arun(call: BoundCall, body: Body, replayed: EarlierRequest | None = None) -> Any:
    permit = await admit(Gate(call, Suspending()), replayed)
    if not isinstance(permit, Permit):
        return await _awaited(instead_of(call, permit, replayed))
    args, kwargs = permit.use()
    return await _await_body(permit, lambda: body(*args, **kwargs))


async def _await_body(permit: Permit, start: Callable[[], Any]) -> Any:
    try:
        with permit.recorder.scope:
            result = start()
            result = await result if isawaitable(result) else result
    except BaseException as error:
        await afinish(permit, None, error)
        raise
    await afinish(permit, result)
    return await after_edit(permit, result, awaits=True) if permit.call.changes else result


def iterate(call: BoundCall, body: Body) -> Generator[Any, Any, Any]:
    permit = complete(admit(Gate(call, BLOCKING)))
    if not isinstance(permit, Permit):
        yield instead_of(call, permit)
        return None
    try:
        args, kwargs = permit.use()
        items = body(*args, **kwargs)
        step, value = items.send, None
        # Not `yield from`: the span is current in the body, but must not be so in the consumer.
        while True:
            try:
                with permit.recorder.scope:
                    item = step(value)
            except StopIteration as end:
                result = end.value
                break
            try:
                step, value = items.send, (yield item)
            except BaseException as thrown:
                step, value = items.throw, thrown
    except BaseException as error:
        finish(permit, None, error)
        raise
    finish(permit, result)
    return result


class AsyncIteration:
    """Runs an async generator. It is a class because those have no `yield from`."""

    async def start(self, call: BoundCall, body: Body) -> tuple[Any] | None:
        """Pass the gate. If the body will not run, return the one item to give in its place."""
        permit = await admit(Gate(call, Suspending()))
        if not isinstance(permit, Permit):
            return (await _awaited(instead_of(call, permit)),)
        args, kwargs = permit.use()
        self._permit = permit
        self._items: AsyncGenerator[Any, Any] = body(*args, **kwargs)
        return None

    async def step(self, sent: Any, thrown: BaseException | None) -> Any:
        try:
            with self._permit.recorder.scope:
                return await (self._items.athrow(thrown) if thrown else self._items.asend(sent))
        except BaseException as error:
            is_end = isinstance(error, StopAsyncIteration)
            await afinish(self._permit, None, None if is_end else error)
            raise


def replay(call: BoundCall, replayed: EarlierRequest) -> Any:
    """Run a call of any kind to its end, from sync code. A generator's items come as a list."""
    assert call.tool.binder is not None
    function = call.tool.binder.function
    if call.tool.is_async:
        return asyncio.run(areplay(call, replayed))

    def body(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if type(result) is CoroutineType:
            return asyncio.run(result)
        return list(result) if call.tool.kind == "generator" else result

    # In its session, for the guarded calls that the body makes.
    with call.session or nullcontext():
        return run(call, body, replayed)


async def areplay(call: BoundCall, replayed: EarlierRequest) -> Any:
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
        return await arun(call, body, replayed)


def finish(permit: Permit, result: Any = None, error: Failure = None) -> None:
    _record_end(permit, result, error)
    if permit.recorder.pending_writes:
        complete(permit.recorder.flush(BLOCKING, permit.call.settings.store_timeout))


async def afinish(
    permit: Permit, result: Any = None, error: Failure = None, waiter: Waiter | None = None
) -> None:
    _record_end(permit, result, error)
    # A cancelled caller is not kept waiting. Its record is still written.
    if permit.recorder.pending_writes and isinstance(error, Exception | str | None):
        await permit.recorder.flush(waiter or Suspending(), permit.call.settings.store_timeout)


def _record_end(permit: Permit, result: Any, error: Failure) -> None:
    if error is None:
        permit.finish("succeeded", result)
    elif isinstance(error, str):
        permit.finish("failed", error=error[:_MAX_ERROR].encode("ascii", "replace").decode())
    elif is_pause(error):
        permit.finish("paused")
    else:
        outcome: EventType = "failed" if isinstance(error, Exception) else "cancelled"
        permit.finish(outcome, error=type(error).__qualname__)


def instead_of(
    call: BoundCall, why: Denied | Suspension, replayed: EarlierRequest | None = None
) -> Any:
    """What the caller gets when the body does not run."""
    if isinstance(why, Suspension):
        if why.signal:
            raise why.signal
        return why.result
    on_deny = call.settings.on_deny
    # A plan or a queue runs calls for the application, which must see that nothing ran.
    if on_deny == "raise" or replayed:
        raise why
    if on_deny == "return":
        return str(why)
    try:
        raise why  # So that a handler can raise it again, and its own error has it as context.
    except Denied:
        if isinstance(on_deny, type) and issubclass(on_deny, BaseException):
            raise (why if isinstance(why, on_deny) else on_deny(str(why))) from why.__cause__
        return on_deny(why)


async def after_edit(permit: Permit, result: Any, *, awaits: bool) -> Any:
    on_edit, changes = permit.call.settings.on_edit, permit.call.changes
    if on_edit is None or changes is None:
        return result
    try:
        told = on_edit(result, changes)
        return await _awaited(told) if awaits and told is not result else told
    except Exception as error:
        # The tool has run. An exception here would make the agent run it again.
        log.error("hitlguard: on_edit raised %s, so the result is unchanged", type(error).__name__)
        return result


async def _awaited(value: Any) -> Any:
    return await value if isawaitable(value) else value
