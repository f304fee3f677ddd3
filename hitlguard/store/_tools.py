"""Finds the tool that a stored request names, only ever among those decorated here."""

import gc
import inspect
from collections.abc import Mapping
from typing import Any

from .._core.base.errors import Refusal
from .._core.gate.call import GuardedTool
from .._core.guard import declared_tools, decorated
from ._argument_codec import cannot_defer
from ._sessions import StoredSessions


def find_tool(
    name: str, server: str | None, location: str, reference: Mapping[str, Any]
) -> GuardedTool:
    """Raises a `Refusal` unless exactly one tool fits."""
    tools = candidates(name, server, location, reference)
    if len(tools) > 1:
        del tools
        gc.collect()  # A tool that has been replaced lingers until then.
        tools = candidates(name, server, location, reference)
    if len(tools) > 1:
        raise Refusal("error", f"{len(tools)} tools are called {name}; give each its own name=")
    if not tools:
        full_name = reference.get("origin") or ".".join(
            filter(None, [reference.get("module"), name])
        )
        raise Refusal("error", f"{full_name} is not decorated in this process; import it first")
    return tools[0]


def reference_to(tool: GuardedTool, location: str) -> dict[str, str | None]:
    """Check that the tool can be found again, and return what tells it from its namesakes."""
    assert tool.binder is not None
    function = tool.binder.function
    owner = function.__self__ if inspect.ismethod(function) else function
    if not (inspect.isroutine(owner) or inspect.isclass(owner) or tool.options.get("name")):
        raise cannot_defer(
            f"another process cannot know which {type(owner).__name__} it belongs to",
            "give this instance's tool its own name=",
        )
    if find_tool(tool.name, tool.server, location, {}) is not tool:
        raise cannot_defer(f"another tool is also called {tool.name}", "give each its own name=")
    origins = {_origin(each) for each in _namesakes(tool.name, tool.server)}
    return {"origin": _origin(tool) if len(origins) > 1 else None, "module": _home(tool)}


def _namesakes(name: str, server: str | None) -> list[GuardedTool]:
    return [tool for tool in list(decorated.get(name, ())) if tool.server == server]


def candidates(
    name: str, server: str | None, location: str, reference: Mapping[str, Any]
) -> list[GuardedTool]:
    origin, module = reference.get("origin"), reference.get("module")
    tools = [
        tool
        for tool in _namesakes(name, server)
        if (origin is None or origin == _origin(tool))
        and (module is None or _home(tool) in (None, module))
    ]
    here = [tool for tool in tools if asks_through(tool, location)]
    return [tool for tool in here if _defers(tool)] or here or tools


def asks_through(tool: GuardedTool, location: str) -> bool:
    """Whether the tool's calls wait, pause or are deferred in this database."""
    confirmer = tool.settings.confirmer
    stores = (each.session_store for each in (confirmer, confirmer.durable) if each)
    return any(isinstance(it, StoredSessions) and it.database.location == location for it in stores)


def _defers(tool: GuardedTool) -> bool:
    durable = tool.settings.confirmer.durable
    return durable is not None and not durable.pauses


def _origin(tool: GuardedTool) -> str:
    assert tool.binder is not None
    function = tool.binder.function
    return f"{_module(tool)}.{getattr(function, '__qualname__', type(function).__qualname__)}"


def _home(tool: GuardedTool) -> str | None:
    """The module that tells a tool from another service's of the same name, if one does.

    A script has another name where it is imported, and `name=` lets a function move.
    """
    module = _module(tool)
    return None if module == "__main__" or tool.options.get("name") else module


def _module(tool: GuardedTool) -> str:
    assert tool.binder is not None
    return str(getattr(tool.binder.function, "__module__", "")).replace("__mp_main__", "__main__")


def declared_on(location: str) -> dict[tuple[str, str | None], GuardedTool]:
    """By name and server, the tools with no function whose requests go to this database."""
    tools = [tool for tool in declared_tools() if asks_through(tool, location)]
    return {(tool.name, tool.server): tool for tool in tools}


def names() -> list[str]:
    return [name for name, tools in list(decorated.items()) if tools]


def injected_names() -> set[str]:
    """The parameters that a framework fills, among the tools that can be deferred."""
    tools = [tool for namesakes in list(decorated.values()) for tool in list(namesakes)]
    durable = [tool for tool in tools if tool.settings.confirmer.durable]
    for tool in durable:
        tool.read_late_markers()
    return {name for tool in durable for name in tool.injected}
