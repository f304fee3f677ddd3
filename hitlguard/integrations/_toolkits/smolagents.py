"""Guards a smolagents tool at `forward`."""

import copy
import inspect
import traceback
from concurrent.futures import thread
from functools import wraps
from itertools import pairwise
from typing import Any, NoReturn

from smolagents import Tool  # type: ignore[import-untyped]

from ... import Denied, Guard
from ...ext import Origin, register_context, value_at
from .._catalog import Options
from .gates import Invocation, ToolGate, is_gated, refuse_overrides

_EXECUTOR = "smolagents.local_python_executor"


class _Smolagents(ToolGate):
    def deny(self, denied: Denied) -> Any:
        # After a returned denial, the rest of the model's code would run as after a success.
        raise denied

    def add_note(self, result: Any, note: str, call: Invocation) -> Any:
        if call.context.printed is not None:
            # The model reads what its code prints, and that code goes on to use the result.
            call.context.printed.append(f"{note}\n")
            return result
        is_plain = isinstance(result, str | int | float | list | dict | None)
        return f"{result}\n{note}" if is_plain else result


class CodeStep:
    """The model's code that is calling a tool, if any. smolagents passes a tool no context.

    The executor's timeout neither stops nor tells the code's thread. It only shuts the pool down.
    """

    def __init__(self) -> None:
        frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
        is_timed = any(
            inner.f_globals.get("__name__") == _EXECUTOR
            and outer.f_globals.get("__name__") == "concurrent.futures.thread"
            for inner, outer in pairwise(frames)
        )
        workers = (frame for frame in frames if frame.f_code is thread._worker.__code__)
        self._pool = next(workers).f_locals["executor_reference"]() if is_timed else None
        states = (
            f.f_locals.get("state") for f in frames if f.f_globals.get("__name__") == _EXECUTOR
        )
        self.printed = value_at(next(filter(None, states), None), "_print_outputs")

    def has_ended(self) -> bool:
        return self._pool is not None and bool(self._pool._shutdown)


register_context("hitlguard", "CodeStep", lambda step: Origin(has_ended=step.has_ended))


def adapt(tool: Any, guard: Guard, options: Options) -> Any:
    # The `forward` that `@tool` makes claims a `self` which it does not take.
    is_simple = type(tool).__name__ == "SimpleTool" and "forward" not in vars(tool)
    function = tool.forward.__wrapped__ if is_simple else tool.forward
    if is_gated(function, guard, options):
        return tool
    refuse_overrides(tool, [Tool], "__call__")
    schema = {"properties": {name: _schema_of(input) for name, input in tool.inputs.items()}}
    gate = _Smolagents(guard, options, tool.name, tool.description, schema)

    def body(*args: Any, **kwargs: Any) -> Any:
        if not tool.is_initialized:
            tool.setup()
        return tool.forward(*args, **kwargs)

    @wraps(function)
    def forward(*args: Any, **kwargs: Any) -> Any:
        call = gate.bind(body, args, kwargs, like=function)
        return gate.run(call._replace(context=CodeStep()))

    def to_dict() -> NoReturn:
        raise TypeError(
            f"the source of {tool.name} would run without its guard, so it cannot be saved or "
            "sent to a remote executor"
        )

    guarded = copy.copy(tool)
    guarded.forward, guarded.to_dict = gate.mark(forward), to_dict
    guarded.is_initialized = True
    return guarded


def _schema_of(input: dict[str, Any]) -> dict[str, Any]:
    """An input as JSON Schema, which has no `nullable`, and no type for "any" or for media."""
    schema = {key: value for key, value in input.items() if key not in ("type", "nullable")}
    types = [input["type"]] if isinstance(input["type"], str) else list(input["type"])
    if {"any", "image", "audio"}.isdisjoint(types):
        schema["type"] = [*types, "null"] if input.get("nullable") else input["type"]
    return schema
