"""What the core knows about agent frameworks. It recognises them by name and imports none."""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

_CONTEXT_CLASSES = {
    ("pydantic_ai", "RunContext"),
    ("agents", "RunContextWrapper"),
    ("langgraph", "ToolRuntime"),
    ("mcp", "Context"),
    ("fastmcp", "Context"),
    ("google", "ReadonlyContext"),
}


class Origin(NamedTuple):
    """What a framework's injected context says about a call."""

    call_id: str | None = None
    session_id: str | None = None
    user: str | None = None


def _is_context(kind: type) -> bool:
    """Whether instances are injected context, which may hold the application's secrets."""
    return any(
        (str(base.__module__).partition(".")[0], base.__name__) in _CONTEXT_CLASSES
        for base in kind.__mro__
    )


is_context: Callable[[type], bool] = lru_cache(maxsize=1024)(_is_context)


def is_injected(parameter: inspect.Parameter, annotation: Any) -> bool:
    """Whether the signature says that a framework fills this parameter, and not the model."""
    return isinstance(annotation, type) and is_context(annotation)


def origin_of(values: Mapping[str, Any], injected: frozenset[str]) -> Origin | None:
    """Read the ids from a call's context. `injected` names what `is_injected` recognised."""
    for value in values.values():
        if is_context(type(value)):
            return Origin(getattr(value, "tool_call_id", None))
    return None
