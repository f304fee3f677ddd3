"""Builds the function that stands in for a tool."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import partial, update_wrapper, wraps
from typing import Any
from weakref import WeakKeyDictionary, ref

from ..arguments.signature import code_behind, is_async, set_annotations, signature_of
from ..base.scopes import current_session
from ..gate.call import BoundCall, GuardedTool
from ..tools.docstrings import with_reason
from ..tools.placement import refuse_bypass, refuse_unseen_arguments
from ..waiting.waiter import is_on_a_loop
from . import bodies

# Weak both ways: a method's tool holds its instance, which may hold the wrapper.
_tools: WeakKeyDictionary[Callable[..., Any], ref[GuardedTool]] = WeakKeyDictionary()


def tool_of(function: object) -> GuardedTool | None:
    """The tool that a guarded function, or such a method, stands in for."""
    plain = function.__func__ if inspect.ismethod(function) else function
    known = _tools.get(plain) if inspect.isfunction(plain) else None
    return known() if known else None


def tool_beneath(function: Callable[..., Any]) -> GuardedTool | None:
    """The nearest guarded tool under any partials and decorators."""
    return tool_of(inspect.unwrap(code_behind(function), stop=tool_of))


def refuse_misplaced(function: object) -> None:
    """Raise if guarding this would leave the real tool unguarded."""
    refuse_bypass(function)
    if isinstance(function, type):
        raise TypeError(
            f"guarding the class {function.__name__} would leave its methods unguarded. Decorate "
            "those, or an instance; to guard the constructor, wrap it in a function"
        )
    if not callable(function):
        raise TypeError(
            f"a {type(function).__name__} is not callable. Put @requires_confirmation directly "
            "above the def, and give its options by keyword, as in tier=2"
        )


def wrap(tool: GuardedTool) -> Callable[..., Any]:
    """Return a real function of the tool's own kind, because frameworks inspect what they get."""
    assert tool.binder is not None
    binder, reason_parameter = tool.binder, tool.reason_parameter
    bind, body = binder.bind, binder.function
    if tool.injected:
        refuse_unseen_arguments(binder)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> BoundCall:
        reason = kwargs.pop(reason_parameter, None) if reason_parameter else None
        if binder.is_partial:
            args, kwargs = binder.fill(*args, **kwargs)
        # The gate looks for the session too, but need not copy a call that already has it.
        values, session = bind(*args, **kwargs), current_session()
        return BoundCall(tool, tool.settings, values, (args, kwargs), reason, None, session)

    def function(*args: Any, **kwargs: Any) -> Any:
        return bodies.run(begin(args, kwargs), body)

    def over_coroutine(*args: Any, **kwargs: Any) -> Any:
        # A blocking wait would freeze the loop on which the caller is about to await the result.
        return (bodies.arun if is_on_a_loop() else bodies.run)(begin(args, kwargs), body)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await bodies.arun(begin(args, kwargs), body)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from bodies.iterate(begin(args, kwargs), body))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        iteration = bodies.AsyncIteration()
        if instead := await iteration.start(begin(args, kwargs), body):
            yield instead[0]
            return
        sent, thrown = None, None
        while True:
            try:
                item = await iteration.step(sent, thrown)
            except StopAsyncIteration:
                return
            try:
                sent, thrown = (yield item), None
            except BaseException as error:
                thrown = error

    kinds: dict[str, Callable[..., Any]] = {
        "function": over_coroutine if tool.returns_coroutine else function,
        "coroutine": coroutine,
        "generator": generator,
        "async generator": async_generator,
    }
    wrapper = kinds[tool.kind]
    _impersonate(wrapper, tool)
    _tools[wrapper] = ref(tool)
    return wrapper


def _impersonate(wrapper: Any, tool: GuardedTool) -> None:
    original, binder = tool.function, tool.binder
    assert original is not None and binder is not None
    is_routine = inspect.isroutine(original)
    # The attributes of a callable object are its state, and a copy of that would go stale.
    update_wrapper(wrapper, original, updated=["__dict__"] if is_routine else [])
    # A decorator's own way into the function, such as tenacity's `retry_with`, would skip the
    # guard.
    if inner := getattr(original, "__wrapped__", None):
        for name, value in list(vars(wrapper).items()):
            if name != "__wrapped__" and inspect.isfunction(value) and _holds(value, inner):
                delattr(wrapper, name)
    if not hasattr(original, "__name__"):
        wrapper.__name__ = wrapper.__qualname__ = tool.name
    if isinstance(original, partial):
        wrapper.__doc__ = vars(original).get("__doc__", binder.function.__doc__)
    if is_routine and not tool.reason_parameter:
        # `update_wrapper` loses annotations that were assigned to a function.
        if not getattr(original, "__annotate__", None) and hasattr(original, "__annotations__"):
            set_annotations(wrapper, original.__annotations__)
        return
    signature = signature_of(original)
    parameters = [
        parameter.replace(annotation=binder.resolved_if_possible(parameter.annotation))
        for parameter in signature.parameters.values()
    ]
    if tool.reason_parameter:
        added = inspect.Parameter(
            tool.reason_parameter, inspect.Parameter.KEYWORD_ONLY, annotation=str
        )
        parameters = sorted([*parameters, added], key=lambda parameter: parameter.kind)
        wrapper.__doc__ = with_reason(
            wrapper.__doc__, added.name, is_only_parameter=len(parameters) == 1
        )
    returns = binder.resolved_if_possible(signature.return_annotation)
    # Some frameworks read the signature, and others the annotations.
    wrapper.__signature__ = signature.replace(parameters=parameters, return_annotation=returns)
    annotations = {**{p.name: p.annotation for p in parameters}, "return": returns}
    set_annotations(wrapper, {n: a for n, a in annotations.items() if a is not signature.empty})


def _holds(function: Callable[..., Any], other: object) -> bool:
    return function is other or any(
        value is other for value in inspect.getclosurevars(function).nonlocals.values()
    )


def in_thread[**P, R](function: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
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
