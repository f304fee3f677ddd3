"""Finds the values about which a rule's `False` means nothing."""

import array
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from inspect import Parameter
from math import isfinite
from numbers import Number
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from pydantic.fields import FieldInfo

# Unlike the one in `typing`, it knows the `TypedDict` of both modules.
from typing_extensions import is_typeddict

from ..arguments.arrays import is_missing, items_of, least_size, python_value
from ..arguments.columns import MANY, Irregular, Visits, by_type, columns_of, flat, states_of
from ..arguments.shapes import Shape, field_names, fields_of, shape_of
from ..arguments.views import MAX_BYTES

# float() and Decimal() read these as NaN.
_NAN_TEXT = re.compile(r"\s*[+-]?s?nan\d*\s*$", re.IGNORECASE).match

# What a model can send. A tuple is how its values reach `*args`.
_JSON: dict[type, str] = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "a bool",
    list: "a list",
    tuple: "a list",
    dict: "a dict",
}
_SCALARS: dict[type, frozenset[type]] = {
    NoneType: frozenset(),
    str: frozenset([str]),
    bool: frozenset([bool]),
    **dict.fromkeys([int, float, Decimal], frozenset([int, float])),
}
_LISTS = (list, tuple, set, frozenset, deque, Sequence, Collection, Iterable)

Check = Callable[[Any], str | None]


class Expected(NamedTuple):
    """What an annotation admits, among the things that a model can send.

    A rule is written for the annotated type. Given "prod" where it expects `Env.PROD`, it says
    `False`, and then the body or a validator beneath the guard converts the text.
    """

    always: frozenset[type] = frozenset()
    check: Check | None = None
    """Judges a value of any other JSON type."""
    default: object = None

    def mismatch_in(self, value: Any) -> str | None:
        """Words for what does not fit, if anything."""
        if value is self.default:
            # A `Field` stands for a value that only a validator beneath the guard will fill in.
            return "no value" if isinstance(value, FieldInfo) else None
        value = python_value(value)
        kind = type(value)
        if kind in self.always or kind not in _JSON:
            return None
        return self.check(value) if self.check else _JSON[kind]

    def mismatch_among(self, values: Collection[Any]) -> str | None:
        if self.always.issuperset(map(type, values)):
            return None
        # By identity, so that a list which is referenced many times is searched once.
        return _first(map(self.mismatch_in, {id(value): value for value in values}.values()))


ANYTHING = Expected(frozenset(_JSON))


def expected_of(parameter: Parameter, annotation: Any) -> Expected:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        annotation = list[annotation]
    elif parameter.kind is Parameter.VAR_KEYWORD:
        annotation = dict[str, annotation]
    always, check, _ = _expected(annotation, ())
    return Expected(always, check, parameter.default)


def _expected(annotation: Any, within: tuple[Any, ...]) -> Expected:
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)

    def inner(part: Any) -> Expected:
        return _expected(part, (*within, annotation))

    if any(annotation is outer for outer in within):  # A type that refers to itself.
        return ANYTHING
    if kind is Annotated:
        return inner(arguments[0])
    if kind is Union:
        return _either([inner(argument) for argument in arguments])
    if kind is Literal:
        admitted = [(type(value), value) for value in arguments]
        return Expected(check=lambda v: None if (type(v), v) in admitted else _JSON[type(v)])
    if not isinstance(kind, type):
        return inner(meant) if (meant := _meaning_of(kind)) else ANYTHING
    if kind in _SCALARS:
        return Expected(_SCALARS[kind])
    if kind is tuple and arguments and arguments[-1] is not ...:
        places = [inner(argument) for argument in arguments]
        return _holder(
            (list, tuple), lambda v: _first(map(Expected.mismatch_in, places, v, strict=False))
        )
    if kind in _LISTS:
        return _holder((list, tuple), inner(arguments[0] if arguments else Any).mismatch_among)
    if kind is dict or kind is Mapping:
        keys, items = map(inner, arguments if len(arguments) == 2 else (Any, Any))
        return _holder(
            (dict,), lambda v: keys.mismatch_among(v) or items.mismatch_among(v.values())
        )
    if is_typeddict(kind):
        fields = [(name, inner(hint)) for name, hint in _hints_of(kind).items()]
        return _holder((dict,), lambda v: _first(e.mismatch_in(v.get(name)) for name, e in fields))
    return Expected() if shape_of(kind) in ("enum", "record", "time", "text") else ANYTHING


def _either(members: list[Expected]) -> Expected:
    def check(value: Any) -> str | None:
        mismatches = [member.mismatch_in(value) for member in members]
        return mismatches[0] if all(mismatches) else None

    return Expected(frozenset().union(*[member.always for member in members]), check)


def _holder(kinds: tuple[type, ...], check: Check) -> Expected:
    return Expected(check=lambda v: check(v) if type(v) in kinds else _JSON[type(v)])


def _meaning_of(name: Any) -> Any:
    """What a `NewType` or a type alias stands for."""
    try:
        return getattr(name, "__supertype__", None) or name.__value__
    except AttributeError, NameError:
        return None


def _hints_of(kind: type) -> dict[str, Any]:
    try:
        return get_type_hints(kind)
    except Exception:  # A postponed annotation names something out of reach.
        return {}


def _first(mismatches: Iterable[str | None]) -> str | None:
    return next(filter(None, mismatches), None)


def holds_nan(value: Any) -> bool:
    """Whether there is a NaN at any depth. Every comparison with one is false."""
    stack: list[Iterable[Any]] = [(value,)]
    seen: dict[int, Any] = {}
    visits: Visits | None = None
    tries_columns = True
    while stack:
        items = stack.pop()
        if tries_columns and type(items) is list and len(items) >= MANY:
            visits, tries_columns = visits or Visits(), False
            with suppress(Exception):  # The loop below then meets the cause, item by item.
                items, tries_columns = flat(_left_to_search(items, visits)), True
        for item in items:
            kind = type(item)
            if kind is int or item is None or kind is bool:
                continue
            shape = "str" if kind is str else shape_of(kind)
            if shape == "str":
                if _NAN_TEXT(item):
                    return True
            elif shape in ("mapping", "list", "set", "record", "array") or kind is array.array:
                if id(item) not in seen:
                    seen[id(item)] = item
                    stack.append(_contents(item, shape))
            elif kind is float or shape == "scalar" or isinstance(item, Number):
                if item.is_nan() if isinstance(item, Decimal) else item != item:
                    return True
            elif is_missing(item):
                return True
    return False


def _left_to_search(column: Sequence[Any], visits: Visits) -> Iterator[Sequence[Any]]:
    """What is left of a long list without the columns that plainly hold no NaN."""
    for kind, values in by_type(column).items():
        if kind is list or kind is tuple:
            if visits.count_items(values) > MAX_BYTES:
                raise Irregular
            yield from _left_to_search(flat(values), visits)
        elif kind is dict or shape_of(kind) == "record":
            if kind is dict:
                rows, size = values, visits.count_items(values)
            else:
                visits.note(values, size := len(values) * len(field_names(kind) or ()))
                rows = states_of(values)
            if size > MAX_BYTES:
                raise Irregular
            for _, _, inner in columns_of(rows, size):
                yield from _left_to_search(inner, visits)
        elif kind is str:
            if sum(map(len, values)) > MAX_BYTES or "nan" in "".join(values).lower():
                yield list(filter(_NAN_TEXT, values))
        elif not (kind in (int, bool, NoneType) or (kind is float and isfinite(sum(values)))):
            yield values


def _contents(value: Any, shape: Shape) -> Iterable[Any]:
    if shape == "record":
        return [item for fields in fields_of(value) for item in fields.values()]
    if (least_size(value) if shape == "array" else len(value)) > MAX_BYTES:
        raise OverflowError("too many items to search")
    if shape == "array":
        return [items_of(value)]
    return value.values() if shape == "mapping" else value  # type: ignore[no-any-return]
