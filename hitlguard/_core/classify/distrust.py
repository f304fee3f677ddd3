"""Finds the values about which a rule's `False` means nothing."""

import re
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from inspect import Parameter
from numbers import Number
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from ..bind.shapes import Shape, fields_of, shape_of
from ..bind.views import MAX_BYTES

# float() and Decimal() read these as NaN.
_NAN_TEXT = re.compile(r"\s*[+-]?s?nan\d*\s*$", re.IGNORECASE).match

_JSON: dict[type, str] = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "a bool",
    list: "a list",
    dict: "a dict",
}
_ALL = frozenset(_JSON)
_NUMBERS = _ALL - {int, float}
_MISFITS: dict[Any, frozenset[type]] = {
    NoneType: _ALL,
    str: _ALL - {str},
    bool: _ALL - {bool},
    **dict.fromkeys([int, float, Decimal], _NUMBERS),
    **dict.fromkeys([dict, Mapping], _ALL - {dict}),
    **dict.fromkeys(
        [list, tuple, set, frozenset, deque, Sequence, Collection, Iterable], _ALL - {list}
    ),
}


class Expected(NamedTuple):
    """What an annotation rules out, among the things that a model can send.

    A rule is written for the annotated type. Given "prod" where it expects `Env.PROD`, it says
    `False`, and then the body or a validator beneath the guard converts the text.
    """

    misfits: frozenset[type] = frozenset()
    items: "Expected | None" = None

    def misfit_in(self, value: Any) -> str | None:
        kind = type(value)
        if kind in self.misfits:
            return _JSON.get(kind, "no value")
        if self.items and kind in (list, tuple, dict):
            items = value.values() if kind is dict else value
            if self.items.items or not self.items.misfits.isdisjoint(map(type, items)):
                # By identity, so that a list which is referenced many times is searched once.
                distinct = {id(item): item for item in items}.values()
                return next(filter(None, map(self.items.misfit_in, distinct)), None)
        return None


ANYTHING = Expected()


def expected_of(parameter: Parameter, annotation: Any) -> Expected:
    expected = _expected(annotation)
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        return Expected(items=expected)
    # It stands for a default that only a validator beneath the guard will fill in.
    if isinstance(parameter.default, FieldInfo):
        return expected._replace(misfits=expected.misfits | {type(parameter.default)})
    return expected


def _expected(annotation: Any) -> Expected:
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Annotated:
        return _expected(arguments[0])
    if kind is Union or kind is UnionType:
        members = [_expected(argument) for argument in arguments]
        holders = [each for each in members if not each.misfits >= {list, dict}]
        return Expected(
            _ALL.intersection(*[each.misfits for each in members]),
            holders[0].items if len(holders) == 1 else None,
        )
    if not isinstance(kind, type):
        return ANYTHING
    if kind in _MISFITS:
        is_uniform = arguments and (kind is not tuple or arguments[-1] is ...)
        item = arguments[-1 if kind in (dict, Mapping) else 0] if is_uniform else Any
        return Expected(_MISFITS[kind], None if item is Any else _expected(item))
    return Expected(_ALL) if shape_of(kind) in ("enum", "record", "time", "text") else ANYTHING


def holds_nan(value: Any) -> bool:
    """Whether there is a NaN at any depth. Every comparison with one is false."""
    stack: list[Iterable[Any]] = [(value,)]
    seen: dict[int, Any] = {}
    while stack:
        for item in stack.pop():
            kind = type(item)
            if kind is int or item is None or kind is bool:
                continue
            shape = "str" if kind is str else shape_of(kind)
            if shape == "str":
                if _NAN_TEXT(item):
                    return True
            elif shape in ("mapping", "list", "set", "record"):
                if id(item) not in seen:
                    seen[id(item)] = item
                    stack.append(_contents(item, shape))
            elif (kind is float or isinstance(item, Number)) and (
                item.is_nan() if isinstance(item, Decimal) else item != item
            ):
                return True
    return False


def _contents(value: Any, shape: Shape) -> Iterable[Any]:
    if shape == "record":
        return [item for fields in fields_of(value) for item in fields.values()]
    if len(value) > MAX_BYTES:
        raise OverflowError("too many items to search")
    return value.values() if shape == "mapping" else value  # type: ignore[no-any-return]
