"""Knows the frameworks' tool objects, and notices a guard that one of them would bypass."""

import gc
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from ..arguments.contexts import class_named, has_dependency, is_one_of, nearest
from ..arguments.signature import Binder

Adapter = Callable[[Any, Any, Any], Any]

_adapters: dict[tuple[str, str], Adapter] = {}

_TOOL_OBJECTS = (
    ("agents", "FunctionTool"),
    ("claude_agent_sdk", "SdkMcpTool"),
    ("fastmcp", "Tool"),
    ("google", "BaseTool"),
    ("langchain_core", "BaseTool"),
    ("mcp", "Tool"),
    ("pydantic_ai", "Tool"),
    ("smolagents", "Tool"),
)
# Their decorators register a function and hand it back unchanged.
_REGISTRARS = ("fastmcp", "mcp", "pydantic_ai")
_REGISTERING = frozenset(["tool", "tool_plain"])
_LONGEST_HEADER = 500

_RIGHT_ORDER = """Put the guard nearest to the def, under the framework's decorator:

    @the_frameworks_tool_decorator
    @requires_confirmation
    def my_tool(...): ...

Without decorators, guard the function first, and give the framework the result."""


def register_adapter(package: str, class_name: str, adapt: Adapter) -> None:
    """Let `Guard.protect` take instances of a framework's class, and of its subclasses.

    `package` is the top-level package that defines the class, and is not imported.
    `adapt(tool, guard, options)` returns a guarded object and leaves `tool` as it is, or raises a
    `TypeError`. `options` are for `guard.declare`. A later adapter replaces an earlier one.
    """
    name = class_named(package, class_name)
    if not callable(adapt):
        raise TypeError("adapt must be a function that takes the tool, the guard and the options")
    _adapters[name] = adapt


def adapter_for(tool: object) -> Adapter | None:
    return nearest(type(tool), _adapters)


def refuse_unknown(tool: object) -> None:
    """Raise if `protect` has no way to guard this, which has no adapter."""
    if not callable(tool) and not isinstance(tool, classmethod):
        refuse_bypass(tool)
        raise TypeError(
            f"a {type(tool).__name__} cannot be guarded: it is not callable, and not a kind of "
            "tool that protect knows. For a toolkit, pass the list of its tools. A hosted tool "
            "runs at the model's provider, out of any guard's reach"
        )


def refuse_bypass(function: object) -> None:
    """Raise if a framework already holds this, and so would call it unguarded."""
    if not inspect.isfunction(function):
        if not isinstance(function, type) and is_one_of(function, _TOOL_OBJECTS):
            kind = type(function).__name__
            fix = "Pass it to guard.protect, or guard its function. " * bool(adapter_for(function))
            raise TypeError(f"a {kind} is a framework's tool, not a function. {fix}{_RIGHT_ORDER}")
    elif any(map(sys.modules.__contains__, _REGISTRARS)) and _is_registered(function):
        raise TypeError(
            f"{function.__name__} is already registered with a framework, which would call it "
            f"unguarded. {_RIGHT_ORDER}"
        )


def refuse_unseen_arguments(binder: Binder) -> None:
    """Raise if FastMCP would take an argument from the model and give it only to a dependency."""
    # FastMCP's reader raises on a name that is defined later, so it gets only its own tools.
    if not any(has_dependency(p, binder.annotation(name)) for name, p in binder.parameters.items()):
        return
    find = getattr(sys.modules.get("uncalled_for"), "get_call_argument_parameters", None)
    for parameter in find(binder.function) if find else ():
        raise TypeError(
            f"a dependency reads the model's argument {parameter.name!r}, which the approver "
            f"would not see; add {parameter.name} to the tool's own parameters"
        )


def _is_registered(function: Any) -> bool:
    if hasattr(function, "__fastmcp__"):
        return True
    layers = [function]
    while inspect.isfunction(inner := getattr(layers[-1], "__wrapped__", None)) and (
        inner not in layers
    ):
        layers.append(inner)
    if not _may_be_registered(layers[-1], wrappers=len(layers) - 1):
        return False
    # The frameworks leave no mark on the function, so the only proof is a tool that holds it.
    # Looking takes a pass over the whole heap, which is why the source is consulted first.
    holders = gc.get_referrers(*layers)
    if attributes := [holder for holder in holders if type(holder) is dict]:
        holders += gc.get_referrers(*attributes)
    return any(is_one_of(type(holder), _TOOL_OBJECTS) for holder in holders)


def _may_be_registered(function: Any, wrappers: int) -> bool:
    """Whether some decorator has been applied that added no wrapper."""
    code = function.__code__
    lines = _decorator_lines(code, function.__globals__)
    if lines is None:  # A REPL or a frozen application.
        return any(not _REGISTERING.isdisjoint(frame.f_code.co_names) for frame in _frames(code))
    if not lines:
        return False
    # While decorators are applied, the defining frame is on the line of the current one.
    running = (frame.f_lineno for frame in _frames(code))
    guard = next((line for line in running if lines[0] <= line <= lines[-1]), 0)
    return sum(line > guard for line in lines) > wrappers


def _decorator_lines(code: CodeType, scope: dict[str, Any]) -> list[int] | None:
    """The numbers of the lines on which a function's decorators start. None without source."""
    if code.co_name == "<lambda>":
        return []
    first, found = code.co_firstlineno, []
    source = linecache.getlines(code.co_filename, scope)
    for number in range(first, min(first + _LONGEST_HEADER, len(source) + 1)):
        line = source[number - 1].lstrip()
        if line.startswith("@"):
            found.append(number)
        elif line.startswith((f"def {code.co_name}", f"async def {code.co_name}")):
            return found
        elif not found:
            break
    return None


def _frames(code: CodeType) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_filename == code.co_filename:
            yield frame
        frame = frame.f_back
