"""What the core knows about agent frameworks. It recognises them by name and imports none.

A model sends only JSON, so nothing here goes by a parameter's name or a value's shape. It goes by
a value's class, or by a marker that the developer put in the signature.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Annotated, Any, NamedTuple, get_args, get_origin

Names = tuple[tuple[str, str], ...]
"""Classes, each as its top-level package and its name."""

LANGCHAIN = "langchain_core.runnables.config"
"""Once this module is loaded, a call may have an origin though none of its arguments is context."""


class Origin(NamedTuple):
    """What a framework says about a call."""

    call_id: str | None = None
    session_id: str | None = None
    user: str | None = None
    has_ended: Callable[[], bool] | None = None
    """Whether the run that made the call is over. A thread gets no cancellation to say so."""


def _pydantic_ai(context: Any) -> Origin:
    def has_ended() -> bool:
        return _read(context, "deadline") is not None and context.remaining_time() <= 0

    return Origin(*_ids(context, "tool_call_id", "conversation_id", "user_id"), has_ended)


def _adk(context: Any) -> Origin:
    ids = _ids(context, "function_call_id", "session.id", "user_id")
    return Origin(*ids, lambda: _read(context, "is_aborted") is True)


def _openai_agents(context: Any) -> Origin:
    return Origin(*_ids(context, "tool_call_id", "run_config.group_id", None))


def _langgraph(runtime: Any) -> Origin:
    return Origin(*_ids(runtime, "tool_call_id", "execution_info.thread_id", None))


def _mcp(context: Any) -> Origin:
    # No session: the 2026-07-28 protocol has none, and FastMCP invents one for each request.
    return Origin(*_ids(context, "request_id", None, None))


def _silent(context: Any) -> Origin:
    return Origin()


_CONTEXTS: dict[tuple[str, str], Callable[[Any], Origin]] = {
    ("agents", "RunContextWrapper"): _openai_agents,
    ("fastmcp", "Context"): _mcp,
    ("fastmcp", "UserSession"): _silent,
    ("google", "LiveRequestQueue"): _silent,
    ("google", "ReadonlyContext"): _adk,
    ("langchain_core", "BaseCallbackManager"): _silent,
    ("langchain_core", "BaseRunManager"): _silent,
    ("langgraph", "Runtime"): _langgraph,
    ("langgraph", "ToolRuntime"): _langgraph,
    ("mcp", "Context"): _mcp,
    ("pydantic_ai", "RunContext"): _pydantic_ai,
}
# In `Annotated`. Any other FastMCP dependency there only watches a value that the model chose.
_MARKERS = (("langchain_core", "InjectedToolArg"), ("mcp", "Resolve"), ("uncalled_for", "Provider"))
_DEFAULTS = (("uncalled_for", "Dependency"),)
_CONFIG = (("langchain_core", "RunnableConfig"),)
_CALL_ID = (("langchain_core", "InjectedToolCallId"),)


def _read_lineage(kind: type) -> Names:
    return tuple((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)


def _find_reader(kind: type) -> Callable[[Any], Origin] | None:
    return next((_CONTEXTS[name] for name in _lineage(kind) if name in _CONTEXTS), None)


def _is_context(kind: type) -> bool:
    """Whether instances are injected context, which may hold the application's secrets."""
    return _reader(kind) is not None


_lineage: Callable[[type], Names] = lru_cache(maxsize=1024)(_read_lineage)
_reader: Callable[[type], Callable[[Any], Origin] | None] = lru_cache(maxsize=1024)(_find_reader)
is_context: Callable[[type], bool] = lru_cache(maxsize=1024)(_is_context)


def is_one_of(thing: object, classes: Names) -> bool:
    """Whether `thing` is one of these classes, a subclass or an instance."""
    return any(
        map(classes.__contains__, _lineage(thing if isinstance(thing, type) else type(thing)))
    )


def is_injected(parameter: inspect.Parameter, annotation: Any) -> bool:
    """Whether the signature says that a framework fills this parameter, and not the model.

    A context class as the annotation is not enough. Real context is known by its value, and
    whatever else arrives there may have come from the model.
    """
    if parameter.default is not parameter.empty and is_one_of(parameter.default, _DEFAULTS):
        return True
    if type(annotation) is type:
        return False
    if get_origin(annotation) is Annotated:
        return _is_marked(annotation, _MARKERS) or is_one_of(get_args(annotation)[0], _CONFIG)
    return is_one_of(annotation, _CONFIG)


def carries_call_id(annotation: Any) -> bool:
    """Whether an injected parameter's value is the id of the call."""
    return _is_marked(annotation, _CALL_ID)


def origin_of(values: Mapping[str, Any], call_id_parameter: str | None) -> Origin | None:
    """Read the ids from a call's context, or else from the LangChain run around it."""
    origin = None
    # A `RunnableConfig` argument is never read: it is a plain dict, which a model could write.
    langchain = sys.modules.get(LANGCHAIN)
    # The module is listed before it has finished loading.
    if (run := langchain and getattr(langchain, "var_child_runnable_config", None)) and (
        config := run.get()
    ):
        call_id = call_id_parameter and values.get(call_id_parameter)
        origin = Origin(
            _text(call_id or _read(config, "metadata.lc_tool_call_id")),
            _text(_read(config, "configurable.thread_id")),
        )
    for value in values.values():
        if read := _reader(type(value)):
            own = read(value)
            if origin is None or own.session_id:
                origin = own if any(own) else origin
            elif own.call_id:
                origin = origin._replace(call_id=own.call_id)
    return origin


def _is_marked(annotation: Any, markers: Names) -> bool:
    return any(is_one_of(item, markers) for item in getattr(annotation, "__metadata__", ()))


def _ids(
    context: Any, call: str, session: str | None, user: str | None
) -> tuple[str | None, str | None, str | None]:
    return _text(_read(context, call)), _text(_read(context, session)), _text(_read(context, user))


def _read(value: Any, path: str | None) -> Any:
    try:
        return reduce(_step, path.split("."), value) if path else None
    except (AttributeError, RuntimeError, ValueError):  # MCP's raise outside a request.
        return None


def _step(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else getattr(value, name)


def _text(value: object) -> str | None:
    return None if value is None else str(value)
