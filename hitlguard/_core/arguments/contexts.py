"""What the core knows about agent frameworks. It recognises them by name and imports none.

A model sends only JSON, so nothing here goes by a parameter's name or a value's shape. It goes by
a value's class, or by a marker that the developer put in the signature. Context classes and pauses
are registered: the built-in ones by `hitlguard._frameworks`.
"""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from ..base.errors import Refusal

Names = tuple[tuple[str, str], ...]
"""Classes, each as its top-level package and its name."""


class Origin(NamedTuple):
    """What a framework says about a call."""

    call_id: str | None = None
    session_id: str | None = None
    user: str | None = None
    has_ended: Callable[[], bool] | None = None
    """Whether the run that made the call is over. A thread gets no cancellation to say so.

    It is called just before an approved tool runs, from any thread, and must not block.
    """
    is_generated: bool = True
    """Whether the framework may have made up `session_id`, so that it does not say whose call this
    is. False only for an id that the application is known to have chosen."""


OriginReader = Callable[[Any], Origin]

_readers: dict[tuple[str, str], OriginReader] = {}
_pauses: set[tuple[str, str]] = set()
_cache_clearers: list[Callable[[], None]] = []

# In `Annotated`. Any other FastMCP dependency there only watches a value that the model chose.
_MARKERS = (("langchain_core", "InjectedToolArg"), ("mcp", "Resolve"), ("uncalled_for", "Provider"))
_DEFAULTS = (("uncalled_for", "Dependency"),)
_CONFIG = (("langchain_core", "RunnableConfig"),)
_CALL_ID = (("langchain_core", "InjectedToolCallId"),)


def register_context(package: str, class_name: str, read: OriginReader) -> None:
    """Treat instances of a class, and of its subclasses, as context that a framework injects.

    Context reaches the tool's body, and is never shown or stored. So register no class whose
    instances a model can supply. `package` is the top-level package that defines the class, and is
    not imported. `read(context)` returns the call's `Origin`; if it raises, the call is refused.

    Register before the framework makes its first call. A later reader replaces an earlier one.
    """
    name = class_named(package, class_name)
    if not callable(read):
        raise TypeError("read must be a function that takes the context and returns an Origin")
    _readers[name] = read
    for clear in _cache_clearers:
        clear()


def register_pause(package: str, class_name: str) -> None:
    """Treat an exception class, and its subclasses, as a framework's control flow."""
    _pauses.add(class_named(package, class_name))


def class_named(package: str, class_name: str) -> tuple[str, str]:
    # Any other form would match no class, and a context's secrets would be shown.
    if not all(isinstance(name, str) and name.isidentifier() for name in (package, class_name)):
        raise ValueError(
            "name the class by its top-level package and its own name, without dots, such as "
            f"'pydantic_ai' and 'RunContext', not {package!r} and {class_name!r}"
        )
    if package == "builtins":
        raise ValueError(f"the built-in {class_name} is not a framework's own class")
    return package, class_name


def cache_by_class[T](function: Callable[[type], T]) -> Callable[[type], T]:
    """Cache a fact about classes, until a new context class could make it untrue."""
    cached = lru_cache(maxsize=1024)(function)
    _cache_clearers.append(cached.cache_clear)
    return cached


@cache_by_class
def _lineage(kind: type) -> Names:
    return tuple((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)


def nearest[T](kind: type, registry: Mapping[tuple[str, str], T]) -> T | None:
    """What is registered for the class, or else for its nearest base."""
    return next((registry[name] for name in _lineage(kind) if name in registry), None)


@cache_by_class
def _reader(kind: type) -> OriginReader | None:
    return nearest(kind, _readers)


@cache_by_class
def is_context(kind: type) -> bool:
    """Whether instances are injected context, which may hold the application's secrets."""
    return _reader(kind) is not None


def is_pause(error: BaseException) -> bool:
    """Whether a body raised this to pause or redirect its framework's run, and not as a failure."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_pause, error.exceptions))
    return not _pauses.isdisjoint(_lineage(type(error)))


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


def has_dependency(parameter: inspect.Parameter, annotation: Any) -> bool:
    """Whether FastMCP fills or watches this parameter through a dependency."""
    return is_one_of(parameter.default, _DEFAULTS) or _is_marked(annotation, _DEFAULTS)


def carries_call_id(annotation: Any) -> bool:
    """Whether an injected parameter's value is the id of the call."""
    return _is_marked(annotation, _CALL_ID)


def origin_of(
    values: Mapping[str, Any], call_id_parameter: str | None, context: Sequence[Any]
) -> Origin | None:
    """Read the ids from a call's context, or else from the LangChain run around it."""
    origin = None
    # A `RunnableConfig` argument is never read: it is a plain dict, which a model could write.
    langchain = sys.modules.get("langchain_core.runnables.config")
    # The module is listed before it has finished loading.
    if (run := langchain and getattr(langchain, "var_child_runnable_config", None)) and (
        config := run.get()
    ):
        call_id = call_id_parameter and values.get(call_id_parameter)
        origin = Origin(
            str(call_id) if call_id else text_at(config, "metadata.lc_tool_call_id"),
            text_at(config, "configurable.thread_id"),
            # LangGraph Server sets this, and makes up a thread for each run that names none.
            is_generated=value_at(config, "configurable.assistant_id") is not None,
        )
    for value in (*values.values(), *context):
        if read := _reader(type(value)):
            own = read(value)
            if not isinstance(own, Origin):
                raise Refusal("error", f"the reader of {type(value).__name__} returned no Origin")
            origin = own if origin is None else _merged(origin, own)
    return origin


def _merged(earlier: Origin, later: Origin) -> Origin:
    """The later one's ids, where it has them. The call has ended once either run has."""
    checks = [origin.has_ended for origin in (earlier, later) if origin.has_ended]
    ids = later if later.session_id else earlier._replace(call_id=later.call_id or earlier.call_id)
    return ids._replace(has_ended=lambda: any(check() for check in checks)) if checks else ids


def _is_marked(annotation: Any, markers: Names) -> bool:
    return any(is_one_of(item, markers) for item in getattr(annotation, "__metadata__", ()))


def value_at(value: Any, path: str) -> Any:
    """Follow a dotted path of attributes and keys. None if it leads nowhere."""
    try:
        return reduce(_step, path.split("."), value)
    except AttributeError, RuntimeError, ValueError:  # MCP's raise outside a request.
        return None


def text_at(value: Any, path: str) -> str | None:
    found = value_at(value, path)
    return None if found is None else str(found)


def _step(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else getattr(value, name)
