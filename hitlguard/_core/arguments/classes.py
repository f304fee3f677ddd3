"""Keeps an edit in the classes that the approver was shown.

JSON names no class, so validation alone reads `{"id": 2}` as the first of `Purge | Archive`.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from functools import lru_cache
from typing import Any

from pydantic import RootModel, TypeAdapter, ValidationError

from .shapes import field_names, fields_of, shape_of

_LISTS = (list, tuple, deque, Set)
_UNKNOWN = sentinel("_UNKNOWN")
_adapter_of: Callable[[type], TypeAdapter[Any]] = lru_cache(maxsize=256)(TypeAdapter)


class WrongClass(ValueError):
    """Its text quotes no value, so it is safe to show."""


def validate_as_shown(adapter: TypeAdapter[Any], given: Any, shown: Any, path: str) -> Any:
    """Validate `given`, which replaces `shown`. Another class is taken only if clearly meant."""
    restorer, place = _ClassRestorer(adapter), _Place([shown])
    typed = adapter.validate_python(given, by_name=True)
    restored = restorer.restore(given, typed, place, path)
    if restorer.has_restored:
        typed = adapter.validate_python(restored, by_name=True)
        restorer.restore(restored, typed, place, path)  # Raises if validation undid it.
    return typed


def match_keys(given: Mapping[Any, Any], typed: Any) -> tuple[dict[Any, Any], Mapping[Any, Any]]:
    """The name that validation gave each key of `given`, and what `typed` holds under each name."""
    fields = typed if isinstance(typed, Mapping) else {}
    renamed: dict[Any, Any] = {}
    if shape_of(type(typed)) == "record":
        fields = _fields(typed)
        renamed = {key: name for key, name in _aliases_of(type(typed)).items() if name not in given}
    # Keys that were converted, as "1" is to 1, can be matched only by their order.
    elif len(given) == len(fields) and not all(type(key) is str for key in (*given, *fields)):
        renamed = dict(zip(given, fields, strict=True))
    return {key: renamed.get(key, key) for key in given}, fields


def _aliases_of(kind: type) -> dict[str, str]:
    """The names of a record's fields, by their aliases."""
    fields = getattr(kind, "__pydantic_fields__", {}).items()
    return {f.validation_alias: name for name, f in fields if isinstance(f.validation_alias, str)}


class _Place:
    """The values that were shown at one place. A list's items share one, since they can move."""

    def __init__(self, values: list[Any]) -> None:
        self._values, self.kinds = values, {type(value) for value in values}
        self._inner: dict[Any, _Place] | None = None

    def at(self, part: str, key: Any = None) -> _Place:
        """The place of a "field", "key" or "item". One that is new may be any of its siblings."""
        if self._inner is None:
            found: dict[Any, list[Any]] = {}
            for value in self._values:
                for where, inner in _parts_of(value):
                    found.setdefault(where, []).append(inner)
            self._inner = {where: _Place(values) for where, values in found.items()}
        return self._inner.get((part, key)) or self._inner.get((part, None)) or _Place([])


def _parts_of(value: Any) -> Iterator[tuple[Any, Any]]:
    if shape_of(type(value)) == "record":
        yield from ((("field", name), item) for name, item in _fields(value).items())
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from [(("key", None), key), (("field", key), item), (("field", None), item)]
    elif isinstance(value, _LISTS):
        for index, item in enumerate(value):
            yield ("item", None), item
            if isinstance(value, tuple):
                yield ("item", (index, len(value))), item


class _ClassRestorer:
    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        nodes = list(_nodes_of(adapter.core_schema))
        has_union = any(node.get("type") == "union" for node in nodes)
        kinds = (node.get("cls") or node.get("function") for node in nodes if has_union)
        self._choices = {kind for kind in kinds if isinstance(kind, type) and _is_named(kind)}
        self.has_restored = False

    def restore(self, given: Any, typed: Any, place: _Place, path: str) -> Any:
        """`given`, with an instance wherever validation made `typed` of the wrong class."""
        kind = type(typed)
        if _is_named(type(given)):
            if _is_named(kind) and kind is not type(given):
                raise WrongClass(f"{path} would become a {kind.__name__}")
            return given
        meant = kind if place.kinds == {kind} else self._meant(given, typed, place, path)
        if meant is kind:
            return self._inside(given, typed, place, path)
        self.has_restored, adapter = True, _adapter_of(meant)
        typed = adapter.validate_python(given, by_name=True)
        return adapter.validate_python(self._inside(given, typed, place, path), by_name=True)

    def _meant(self, given: Any, typed: Any, place: _Place, path: str) -> type:
        kind = type(typed)
        found = {k for k in place.kinds if k is kind or (_is_named(k) and _resembles(given, k))}
        if not found and (_is_named(kind) or typed is _UNKNOWN):
            found = {k for k in self._choices if k is kind or _resembles(given, k)}
        if len(found) > 1 and isinstance(given, Mapping):
            found = {k for k in found if set(field_names(k) or given) == set(given)} or found
        if len(found) > 1:
            names = " or ".join(sorted(k.__name__ for k in found))
            raise WrongClass(f"{path} could be {names}, and the edit does not say which")
        return found.pop() if found else kind

    def _inside(self, given: Any, typed: Any, place: _Place, path: str) -> Any:
        if isinstance(typed, RootModel):
            return self.restore(given, typed.root, place.at("field", "root"), path)
        if isinstance(given, Mapping):
            renamed, fields = match_keys(given, typed)
            restored = {}
            for key, item in given.items():
                name, where = renamed[key], f"{path}.{key!s:.100}"
                item = self.restore(
                    item, fields.get(name, _UNKNOWN), place.at("field", name), where
                )
                restored[self.restore(key, name, place.at("key"), where)] = item
            return restored
        if not isinstance(given, _LISTS):
            return given
        names = field_names(type(typed)) or ()
        results = list(typed) if isinstance(typed, list | tuple | deque) else []
        items = [
            self.restore(
                item,
                results[n] if n < len(results) else _UNKNOWN,
                place.at("field", names[n]) if names[n:] else place.at("item", (n, len(given))),
                f"{path}[{n}]",
            )
            for n, item in enumerate(given)
        ]
        container: type = type(given)
        return container(items) if container in (tuple, deque, set, frozenset) else items


def _is_named(kind: type) -> bool:
    """Whether a request names this class beside the value."""
    return shape_of(kind) in ("record", "enum")


def _fields(record: Any) -> dict[str, Any]:
    fields, extra = fields_of(record)
    return {**extra, **fields}


def _resembles(given: Any, kind: type) -> bool:
    """Whether someone could have meant `given` as a `kind`, even if one of its values is bad."""
    names = field_names(kind)
    is_keyed = isinstance(given, Mapping) and names is not None and not issubclass(kind, RootModel)
    is_open = getattr(kind, "model_config", {}).get("extra") == "allow"
    if is_keyed and not is_open and given.keys() - {*(names or ()), *_aliases_of(kind)}:
        return False
    try:
        _adapter_of(kind).validate_python(given, by_name=True)
    except ValidationError as error:
        return is_keyed and not any(_is_other_tag(each) for each in error.errors())
    return True


def _is_other_tag(error: Any) -> bool:
    """Whether a field that has one possible value, and so names its class, was given another."""
    is_own_literal = error["type"] == "literal_error" and len(error["loc"]) == 1
    return is_own_literal and " or " not in error["ctx"]["expected"]


def _nodes_of(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    for part in schema if isinstance(schema, list | tuple) else ():
        yield from _nodes_of(part)
