"""What another process needs, beside the request, to make exactly the same call.

The values come from the approved request itself. An encoding only says how to read each one.
"""

import base64
import datetime as dt
import json
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import Placeholder
from typing import Any

from pydantic import BaseModel

from .._core.arguments.contexts import is_context
from .._core.arguments.shapes import field_names, fields_of, shape_of
from .._core.arguments.views import View
from .._core.base.errors import Refusal
from .._core.base.records import Request
from .._core.tools.inputs import CallInput
from .._core.tools.tool import Tool
from ._db.driver import key_of

Encoding = dict[str, Any]
"""How to get one parameter's value. "how" is json, typed, bytes, default, secret or hidden."""

_SCALARS = frozenset([str, int, float, bool, type(None)])


def cannot_defer(why: str, remedy: str) -> Refusal:
    return Refusal("error", f"the call cannot be deferred, because {why}; {remedy}")


def encodings_for(call: CallInput) -> dict[str, Encoding]:
    """Work out how to rebuild each value, and prove it by doing so. Raises if one cannot be."""
    return {name: _encoding_for(call, name, value) for name, value in call.values.items()}


def _encoding_for(call: CallInput, name: str, value: Any) -> Encoding:
    tool, view = call.tool, call.view
    if tool.treatments[name] == "hidden" or is_context(type(value)):
        defaults = _defaults(tool)
        return {"how": "hidden", "optional": name in defaults and defaults[name] is value}
    if tool.treatments[name] == "self":
        raise cannot_defer(
            f"another process cannot know which object {name} is",
            "guard the bound method and give it a name, as in "
            "requires_confirmation(client.send, name='send')",
        )
    shown = view.arguments[name]
    if name not in view.inexact:
        if _same(shown, value):
            return {"how": "json"}
        encoding = {
            "how": "typed",
            "set": [sorted(each.model_fields_set) for each in _models(value)],
        }
        with suppress(Exception):
            if _same(_read(tool, name, encoding, shown), value):
                return encoding
    # The view is asked, because an ordinary text may hold the same stars as a mask.
    elif (alone := View({name: value}, tool.treatments)).conceals:
        # An object that prints its address would never match its hash in another process.
        if not alone.contains(" at 0x"):
            return {"how": "secret"}
    elif type(value) is bytes:
        return {"how": "bytes", "data": base64.b64encode(value).decode()}
    elif type(value) is sentinel and _defaults(tool).get(name) is value:
        return {"how": "default"}
    raise cannot_defer(
        f"{name} (a {type(value).__name__}) could not be rebuilt exactly from JSON",
        "annotate its type, pass an id in its place, or name it in hide= and pass it again",
    )


def rebuild(
    tool: Tool, request: Request, encodings: Mapping[str, Encoding], again: Mapping[str, Any]
) -> dict[str, Any]:
    """The values of a stored call. Raises a `Refusal` unless they look as they were approved."""
    assert tool.binder is not None
    if list(encodings) != list(tool.binder.parameters):
        raise Refusal("changed", "the tool's parameters are not those that it was deferred with")
    for name in again.keys() - needed_again(encodings):
        raise Refusal("error", f"{name} is not a secret or hidden argument, so it cannot be passed")
    values, defaults = {}, _defaults(tool)
    for name, encoding in encodings.items():
        if name in again:
            values[name] = again[name]
        elif encoding["how"] not in ("secret", "hidden"):
            try:
                values[name] = _read(tool, name, encoding, request.arguments[name])
            except Exception:
                raise Refusal("changed", f"{name} no longer fits its annotation") from None
        elif name in defaults and encoding.get("optional", True):
            values[name] = defaults[name]
        else:
            raise Refusal("error", f"{name} was not stored; pass it again, as {name}=...")
    visible = {name: value for name, value in values.items() if encodings[name]["how"] != "hidden"}
    view = View(visible, tool.treatments)
    for name, _ in view.labels().items() ^ request.labels.items():
        raise Refusal("changed", f"{name} is no longer of the type that was approved")
    if key_of(view.arguments) != key_of(request.arguments):
        raise Refusal("changed", "the rebuilt arguments differ from those that were approved")
    return values


def needed_again(encodings: Mapping[str, Encoding]) -> set[str]:
    return {name for name, encoding in encodings.items() if encoding["how"] in ("secret", "hidden")}


def _read(tool: Tool, name: str, encoding: Encoding, shown: Any) -> Any:
    if encoding["how"] == "bytes":
        return base64.b64decode(encoding["data"])
    if encoding["how"] == "default":
        return _defaults(tool)[name]
    if encoding["how"] == "json":
        return shown if type(shown) in _SCALARS else json.loads(json.dumps(shown))
    value = tool.editor.adapter(name).validate_json(json.dumps(shown), by_name=True)
    # The view lists every field, and a tool may act only on those that its caller set.
    for model, names in zip(_models(value), encoding["set"], strict=True):
        model.model_fields_set.intersection_update(names)
    return value


def _defaults(tool: Tool) -> dict[str, Any]:
    """The values that a caller need not pass: defaults, and what a partial has fixed."""
    assert tool.binder is not None
    parameters, fill = tool.binder.parameters, tool.binder.fill
    declared = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    positional = [name for name, p in parameters.items() if p.kind < p.VAR_POSITIONAL]
    fixed = zip(positional, fill.args, strict=False)
    return declared | {n: v for n, v in fixed if v is not Placeholder} | fill.keywords


def _parts(value: Any) -> list[Any] | None:
    if shape_of(type(value)) == "record":
        return [item for fields in fields_of(value) for item in fields.values()]
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    return list(value) if isinstance(value, list | tuple | deque) else None


def _models(value: Any) -> Iterator[BaseModel]:
    if isinstance(value, BaseModel):
        yield value
    for part in _parts(value) or ():
        if type(part) not in _SCALARS:
            yield from _models(part)


def _same(one: Any, other: Any) -> bool:
    """Stricter than `==`, for which 1 is 1.0 and a time is itself in any zone."""
    if type(one) is not type(other):
        return False
    if type(one) in _SCALARS:
        return bool(one == other)
    if (parts := _parts(one)) is not None:
        others = _parts(other) or []
        return (
            len(parts) == len(others)
            and all(map(_same, parts, others, strict=True))
            and (type(one) in (dict, list) or _hidden_state(one) == _hidden_state(other))
        )
    if isinstance(one, set | frozenset):
        members = {item: item for item in other}
        return one == other and all(_same(item, members[item]) for item in one)
    if isinstance(other, dt.datetime | dt.time):
        # Only the offset is stored: not a zone's daylight-saving rules, nor a repeated hour's fold.
        has_rules = other.tzinfo is not None and other.tzinfo.utcoffset(None) is None
        return not has_rules and one.fold == other.fold and one.isoformat() == other.isoformat()
    return bool(one == other)


def _hidden_state(value: Any) -> object:
    declared = field_names(type(value)) or ()
    undeclared = {k: v for k, v in getattr(value, "__dict__", {}).items() if k not in declared}
    # A model is slow to say that it lacks an attribute.
    is_model = isinstance(value, BaseModel)
    names = ("__pydantic_private__",) if is_model else ("maxlen", "default_factory")
    return undeclared, [getattr(value, name, None) for name in names]
