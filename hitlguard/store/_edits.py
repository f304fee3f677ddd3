"""Checks a reviewer's edit in a process that has the request but not the tool.

This catches mistakes while they can still be put right. It reads the JSON Schema keywords that
pydantic writes. The tool's process has the last word, and alone runs the tool's own validators.
"""

import datetime as dt
import operator
from collections.abc import Iterator, Mapping
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from typing import Annotated, Any
from uuid import UUID

from pydantic import AnyUrl, Field, TypeAdapter, ValidationError
from pydantic_core import SchemaError

from .._core.bind.secrets import marks_credential
from .._core.bind.views import Treatments, View, to_json
from .._core.records import Request

_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}
_BOUNDS = {
    "minimum": ("number", operator.ge, "be at least {}"),
    "maximum": ("number", operator.le, "be at most {}"),
    "exclusiveMinimum": ("number", operator.gt, "be above {}"),
    "exclusiveMaximum": ("number", operator.lt, "be below {}"),
    "minLength": ("string", operator.ge, "have at least {} character(s)"),
    "maxLength": ("string", operator.le, "have at most {} character(s)"),
    "minItems": ("array", operator.ge, "have at least {} item(s)"),
    "maxItems": ("array", operator.le, "have at most {} item(s)"),
    "minProperties": ("object", operator.ge, "have at least {} key(s)"),
    "maxProperties": ("object", operator.le, "have at most {} key(s)"),
}
_FORMATS: dict[str, Any] = {
    "date": dt.date,
    "date-time": dt.datetime,
    "duration": dt.timedelta,
    "ipv4": IPv4Address,
    "ipv6": IPv6Address,
    "time": dt.time,
    "uri": AnyUrl,
    "uuid": UUID,
}
_PARSED = {
    "format": ("string", "be a valid {}"),
    "pattern": ("string", "match {:.200}"),
    "multipleOf": ("number", "be a multiple of {}"),
}
# A schema may come from an agent, and references can make a small one take for ever.
_MAX_STEPS = 200_000


def checked_edit(request: Request, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that differ, as JSON. Raises a `ValueError` that says what is wrong."""
    if not changes:
        return {}
    for name in changes:
        if name not in request.editable:
            allowed = ", ".join(request.editable) or "nothing"
            raise ValueError(f"{name!r:.100} is not editable; this request lets you edit {allowed}")
    # Where a credential was left empty, the request has no mask to show that it is one.
    masked = [
        name for name in changes if marks_credential(name) and not request.arguments.get(name)
    ]
    view = View(changes, Treatments({name: "shown" for name in changes if name not in masked}))
    if view.flaw:
        raise ValueError(view.flaw[1])
    for name in view.inexact:
        raise ValueError(f"{name} cannot be stored: it is a secret, or has no exact JSON form")
    for name, value in view.arguments.items():
        schema = request.schemas.get(name, True)
        try:
            problem = _Check(schema).first(value, schema, name)
        except (LookupError, TypeError, AttributeError, RecursionError, SchemaError):
            problem = f"{name} cannot be checked against its schema"
        if problem:
            raise ValueError(problem)
    return {
        name: value
        for name, value in view.arguments.items()
        if name not in request.arguments or to_json(value) != to_json(request.arguments[name])
    }


class _Check:
    def __init__(self, root: Any) -> None:
        self._root, self._steps = root, 0

    def first(self, value: Any, schema: Any, path: str) -> str | None:
        return next(self._problems(value, schema, path), None)

    def _problems(self, value: Any, schema: Any, path: str) -> Iterator[str]:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise ValueError("the edit is too large to check against its schema")
        if isinstance(schema, bool):
            if not schema:
                yield f"{path} is not allowed"
            return
        if "$ref" in schema:
            target = self._root["$defs"][schema["$ref"].removeprefix("#/$defs/")]
            yield from self._problems(value, target, path)
        for part in schema.get("allOf", ()):
            yield from self._problems(value, part, path)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            found = [self.first(value, option, path) for option in options]
            if all(found):
                yield ", or ".join(map(str, dict.fromkeys(found)))[:500]
        if schema.get("format") == "password" and value is not None:
            raise _secret(path)
        yield from (f"{path} must {need}" for need in _unmet(value, schema))
        if isinstance(value, list):
            leading = schema.get("prefixItems", ())
            for index, item in enumerate(value if leading or schema.get("items") else ()):
                part = leading[index] if index < len(leading) else schema.get("items", True)
                yield from self._problems(item, part, f"{path}[{index}]")
        elif isinstance(value, dict):
            known, other = schema.get("properties", {}), schema.get("additionalProperties", True)
            for key, item in value.items():
                if key in known and marks_credential(key) and _is_masked(key, item):
                    raise _secret(f"{path}.{key[:100]}")
                yield from self._problems(item, known.get(key, other), f"{path}.{key[:100]}")


def _is_masked(name: str, value: Any) -> bool:
    return bool(View({name: value}, Treatments()).inexact)


def _secret(path: str) -> ValueError:
    return ValueError(f"{path} cannot be stored: it is a secret")


def _unmet(value: Any, schema: Mapping[str, Any]) -> Iterator[str]:
    kinds = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type")
    if kinds and not any(type(value) in _TYPES[kind] for kind in kinds):
        yield f"be of type {' or '.join(kinds)}"
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if choices is not None and value not in choices:
        yield f"be one of {to_json(choices):.200}"
    for keyword, (kind, holds, need) in _BOUNDS.items():
        if keyword in schema and type(value) in _TYPES[kind]:
            size = value if kind == "number" else len(value)
            if not holds(size, schema[keyword]):
                yield need.format(schema[keyword])
    for keyword, (kind, need) in _PARSED.items():
        if keyword in schema and type(value) in _TYPES[kind]:
            try:
                _parser(keyword, schema[keyword]).validate_python(value)
            except ValidationError:
                yield need.format(schema[keyword])
    if isinstance(value, dict):
        yield from (f"have {key}" for key in schema.get("required", ()) if key not in value)


@lru_cache(maxsize=256)
def _parser(keyword: str, term: Any) -> TypeAdapter[Any]:
    """Pydantic's own check, which the tool uses too. Its patterns take linear time."""
    if keyword == "format":
        return TypeAdapter(_FORMATS.get(term, Any))
    if keyword == "multipleOf":
        return TypeAdapter(Annotated[float, Field(multiple_of=term)])
    try:
        return TypeAdapter(Annotated[str, Field(pattern=term)])
    except SchemaError:  # It looks around, which only Python's engine can do, in unbounded time.
        return TypeAdapter(Any)
