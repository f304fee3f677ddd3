"""Checks an edit against a JSON Schema, where there is no annotation to check it against.

Scalars are read by pydantic, as the tool's annotations would read them, so "3" is an integer. A
keyword that is not known here refuses nothing: the tool's own validators have the last word.
"""

import datetime as dt
import operator
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from typing import Annotated, Any
from uuid import UUID

from pydantic import AnyUrl, Field, FiniteFloat, TypeAdapter, ValidationError
from pydantic_core import SchemaError

from ..base.records import Request
from .schemas import ALIAS, CONVERTS, Schema, parts_of
from .secrets import marks_credential
from .views import Treatments, View, to_json

_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float, Decimal),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}
_CONVERSIONS: dict[str, Any] = {"boolean": bool, "integer": int, "number": FiniteFloat}
_FORMATS: dict[str, Any] = {
    "date": dt.date,
    "date-time": dt.datetime,
    "decimal": Decimal,
    "duration": dt.timedelta,
    "ipv4": IPv4Address,
    "ipv6": IPv6Address,
    "time": dt.time,
    "uri": AnyUrl,
    "uuid": UUID,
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
# A schema may come from an agent, and references can make a small one take for ever.
_MAX_STEPS = 500_000


class Mismatch(ValueError):
    """A value does not fit a schema, though it may fit another choice of an `anyOf`."""


class WrongKeys(Mismatch):
    """The tool would get other keys than the approver saw."""

    @classmethod
    def check(cls, path: str, unknown: Collection[Any], missing: Collection[str]) -> None:
        for key in unknown:
            raise cls(f"{path} has no field {key!r:.100}")
        if missing:
            raise cls(f"{path} must have {', '.join(missing):.200}")


def checked_edit(request: Request, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The values that differ, as JSON that may be stored. A `ValueError` says what is wrong."""
    for name in changes:
        if name not in request.editable:
            allowed = ", ".join(request.editable) or "nothing"
            raise ValueError(f"{name!r:.100} is not editable; this request lets you edit {allowed}")
    differing = {}
    for name, given in changes.items():
        # Where a credential was left empty, the request has no mask to show that it is one.
        if not request.arguments.get(name):
            _refuse_credential(name, given, name)
        value = checked_value(name, given, request.schemas.get(name, True), stored=True)
        if name not in request.arguments or to_json(value) != to_json(request.arguments[name]):
            differing[name] = value
    return differing


def checked_value(name: str, value: Any, schema: Any, *, stored: bool = False) -> Any:
    """A copy of `value` in the schema's JSON types. One that will be `stored` holds no secret."""
    view = View({name: value}, Treatments({name: "shown"}))
    if view.flaw:
        raise ValueError(view.flaw[1])
    if view.inexact:
        raise ValueError(f"{name} cannot be used: it is a secret, or has no exact JSON form")
    (copy,) = view.arguments.values()
    try:
        return _Check(schema, stored).fit(copy, [schema], name)
    except LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, SchemaError:
        raise ValueError(f"{name} cannot be checked against its schema") from None


class _Check:
    def __init__(self, root: Any, stored: bool) -> None:
        self._root, self._stored, self._steps = root, stored, 0
        # A value that is left to the tool's own code is not searched for secrets.
        self._lenient = not (stored and any(map(marks_credential, to_json(root).split('"'))))

    def fit(self, value: Any, schemas: list[Any], path: str) -> Any:
        """The value as all of `schemas` read it. Raises a `Mismatch` if one of them cannot."""
        self._spend(1)
        parts = []
        for part in parts_of(schemas, self._root):
            self._spend(1 + len(part.get("properties", ())))
            parts.append(part)
        try:
            return self._fit_parts(value, parts, path)
        except Mismatch as mismatch:
            converts = self._lenient and any(CONVERTS in part for part in parts)
            if converts and not isinstance(mismatch, WrongKeys):
                return value
            raise

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise ValueError("the edit is too large to check against its schema")

    def _fit_parts(self, value: Any, parts: list[Schema], path: str) -> Any:
        for index, part in enumerate(parts):
            for keyword in {"anyOf", "oneOf"} & part.keys():
                beside = {key: term for key, term in part.items() if key != keyword}
                rest = [*parts[:index], beside, *parts[index + 1 :]]
                return self._choose(value, [[*rest, choice] for choice in part[keyword]], path)
        for part in parts:
            if self._stored and part.get("format") == "password" and value is not None:
                raise _secret(path)
            value = _converted(value, part, path)
            for need in _unmet(value, part):
                raise Mismatch(f"{path} must {need}")
        if isinstance(value, dict):
            return self._object(value, parts, path)
        if isinstance(value, list) and parts:
            return [
                self.fit(item, [_item_schema(part, index) for part in parts], f"{path}[{index}]")
                for index, item in enumerate(value)
            ]
        return value

    def _choose(self, value: Any, choices: list[list[Any]], path: str) -> Any:
        """As in pydantic, a choice that fits as it is beats one that must convert."""
        fitted, mismatches = [], []
        for choice in choices:
            try:
                fitted.append(self.fit(value, choice, path))
            except Mismatch as mismatch:
                mismatches.append(mismatch)
        if not fitted:
            kind = (
                WrongKeys if any(isinstance(each, WrongKeys) for each in mismatches) else Mismatch
            )
            raise kind(", or ".join(dict.fromkeys(map(str, mismatches)))[:500])
        return value if to_json(value) in map(to_json, fitted) else fitted[0]

    def _object(self, value: dict[str, Any], parts: list[Schema], path: str) -> dict[str, Any]:
        fields = [field for part in parts for field in part.get("properties", {}).items()]
        names = {term[ALIAS]: name for name, term in fields if _has(term, ALIAS)}
        names.update((name, name) for name, _ in fields)
        # A record drops a key that it does not list, unless it says that it takes others.
        is_open = not fields or any(
            p.get("additionalProperties", False) is not False for p in parts
        )
        fitted, seen, unknown = {}, set(), []
        for key, item in value.items():
            name, where = names.get(key, key), f"{path}.{key[:100]}"
            if self._stored and key in names:
                _refuse_credential(name, item, where)
            listed = [_key_schemas(part, name) for part in parts]
            schemas = [
                schema
                for part, own in zip(parts, listed, strict=True)
                for schema in own or [part.get("additionalProperties", True)]
            ]
            if name in seen or False in schemas or not (is_open or any(listed)):
                unknown.append(key)
            else:
                seen.add(name)
                fitted[key] = self.fit(item, schemas, where)
        needed = [name for part in parts for name in part.get("required", ())]
        needed += [name for name, term in fields if _has(term, "default")]
        WrongKeys.check(path, unknown, [name for name in dict.fromkeys(needed) if name not in seen])
        return fitted


def _has(schema: Any, keyword: str) -> bool:
    return not isinstance(schema, bool) and keyword in schema


def _key_schemas(part: Schema, key: str) -> list[Any]:
    named = [part["properties"][key]] if key in part.get("properties", ()) else []
    patterns = part.get("patternProperties", {}).items()
    return named + [term for pattern, term in patterns if _passes(key, str, pattern=pattern)]


def _item_schema(part: Schema, index: int) -> Any:
    leading, others = part.get("prefixItems", ()), part.get("items", True)
    if isinstance(others, list):  # How drafts before 2020 write a tuple.
        leading, others = others, part.get("additionalItems", True)
    return leading[index] if index < len(leading) else others


def _refuse_credential(name: str, value: Any, path: str) -> None:
    if marks_credential(name) and View({name: value}, Treatments()).inexact:
        raise _secret(path)


def _secret(path: str) -> ValueError:
    return ValueError(f"{path} cannot be stored: it is a secret")


def _converted(value: Any, part: Schema, path: str) -> Any:
    kinds = [part["type"]] if isinstance(part.get("type"), str) else part.get("type")
    if not kinds or any(type(value) in _TYPES[kind] for kind in kinds):
        return value
    if value is None and part.get("nullable"):  # OpenAPI's way to allow null.
        return None
    # A duration, for one, is a string that pydantic also reads from a number.
    targets = {**_CONVERSIONS, "string": _FORMATS.get(part.get("format", ""))}
    for kind in kinds:
        if target := targets.get(kind):
            with suppress(ValidationError):
                adapter = _adapter(target)
                return adapter.dump_python(adapter.validate_python(value), mode="json")
    raise Mismatch(f"{path} must be of type {' or '.join(kinds)}")


def _unmet(value: Any, part: Schema) -> Iterator[str]:
    choices = [part["const"]] if "const" in part else part.get("enum")
    if choices is not None and value not in choices:
        yield f"be one of {to_json(choices):.200}"
    if isinstance(value, str):
        if not _passes(value, _FORMATS.get(part.get("format", ""), str)):
            yield f"be a valid {part['format']}"
        elif "pattern" in part and not _passes(value, str, pattern=part["pattern"]):
            yield f"match {part['pattern']:.200}"
        elif part.get("format") == "decimal":
            value = Decimal(value)

    def exact(term: Any) -> Any:
        # Decimal("0.1") is below the float 0.1.
        return Decimal(str(term)) if isinstance(value, Decimal) else term

    for keyword, (kind, holds, need) in _BOUNDS.items():
        # Draft 4 writes `exclusiveMinimum` as a flag, which is not a bound.
        bound = part.get(keyword, False)
        applies = type(value) in _TYPES[kind] and not isinstance(bound, bool)
        if applies and not holds(value if kind == "number" else len(value), exact(bound)):
            yield need.format(bound)
    if "multipleOf" in part and type(value) in _TYPES["number"]:
        number = Decimal if isinstance(value, Decimal) else float
        if not _passes(value, number, multiple_of=exact(part["multipleOf"])):
            yield f"be a multiple of {part['multipleOf']}"


def _passes(value: Any, kind: Any, **constraint: Any) -> bool:
    try:
        _adapter(kind, **constraint).validate_python(value)
    except ValidationError:
        return False
    return True


@lru_cache(maxsize=256)
def _adapter(kind: Any, **constraint: Any) -> TypeAdapter[Any]:
    """Pydantic's own check, which the tool uses too. Its patterns take linear time."""
    try:
        return TypeAdapter(Annotated[kind, Field(**constraint)])
    except SchemaError:
        if "pattern" not in constraint:
            raise
        # The pattern looks around, which only Python's engine can do, in unbounded time.
        return TypeAdapter(kind)
