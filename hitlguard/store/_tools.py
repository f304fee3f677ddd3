"""Finds the tool that a stored request names, only ever among those decorated here."""

import gc
import inspect
from functools import partial

from .._core.errors import Refusal
from .._core.tool import Tool, decorated
from ._recipes import cannot_defer


def find_tool(name: str, server: str | None, location: str, origin: str | None) -> Tool | None:
    """Raises a `Refusal` if the name is ambiguous."""
    tools = _candidates(name, server, location, origin)
    if len(tools) > 1:
        del tools
        gc.collect()  # A tool that has been replaced lingers until then.
        tools = _candidates(name, server, location, origin)
    if len(tools) > 1:
        raise Refusal("error", f"{len(tools)} tools are called {name}; give each its own name=")
    return tools[0] if tools else None


def pin(tool: Tool, location: str) -> str | None:
    """Check that the tool can be found again. If it has namesakes, return what tells it apart."""
    function = tool.function
    while isinstance(function, partial):
        function = function.func
    owner = function.__self__ if inspect.ismethod(function) else function
    if not (inspect.isroutine(owner) or inspect.isclass(owner) or tool.options.get("name")):
        raise cannot_defer(
            f"another process cannot know which {type(owner).__name__} it belongs to",
            "give this instance's tool its own name=",
        )
    if find_tool(tool.name, tool.server, location, None) is not tool:
        raise cannot_defer(f"another tool is also called {tool.name}", "give each its own name=")
    origins = {_origin(each) for each in _namesakes(tool.name, tool.server)}
    return _origin(tool) if len(origins) > 1 else None


def _namesakes(name: str, server: str | None) -> list[Tool]:
    return [tool for tool in list(decorated.get(name, ())) if tool.server == server]


def _candidates(name: str, server: str | None, location: str, origin: str | None) -> list[Tool]:
    tools = [tool for tool in _namesakes(name, server) if origin in (None, _origin(tool))]
    return [tool for tool in tools if _may_defer_to(tool, location)] or tools


def _may_defer_to(tool: Tool, location: str) -> bool:
    confirmer = tool.settings.confirmer
    return getattr(confirmer, "location", None) == location or getattr(
        confirmer, "may_defer", False
    )


def _origin(tool: Tool) -> str:
    assert tool.binder is not None
    function = tool.binder.function
    module = str(getattr(function, "__module__", "")).replace("__mp_main__", "__main__")
    return f"{module}.{getattr(function, '__qualname__', type(function).__qualname__)}"


def names() -> list[str]:
    return [name for name, tools in list(decorated.items()) if tools]
