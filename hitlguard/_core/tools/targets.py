"""Tells apart tools of one name, such as the same method of two objects."""

import inspect
import os
import weakref

from .inputs import CallInput

# By `id`, because an object need not be hashable, and two that are equal may be different things.
_tokens: dict[int, str] = {}


def target_of(call: CallInput) -> list[str] | None:
    """What the call acts on, beside its arguments. None if that cannot be told.

    A function at the top of a module, or a tool with a `name`, is the same in every process. An
    object or a closure is the same only as itself.
    """
    tool, names = call.tool, []
    things = [call.values[tool.self_parameter]] if tool.self_parameter else []
    if tool.binder and not tool.options.get("name"):
        function = tool.binder.function
        if inspect.isfunction(function) and "<locals>" not in function.__qualname__:
            names.append(f"{function.__module__}.{function.__qualname__}")
        else:
            things.append(getattr(function, "__self__", function))
    try:
        return [*names, *map(_token_of, things)]
    except TypeError:  # It allows no weak reference, so its `id` could pass to another object.
        return None


def _token_of(thing: object) -> str:
    if id(thing) not in _tokens:
        weakref.finalize(thing, _tokens.pop, id(thing), None)
    return _tokens.setdefault(id(thing), os.urandom(16).hex())
