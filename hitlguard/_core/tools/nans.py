"""Finds a NaN in an argument, about which a rule's `False` means nothing."""

import array
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from math import isfinite
from numbers import Number
from types import NoneType
from typing import Any

from ..arguments.arrays import is_missing, items_of, least_size
from ..arguments.columns import MANY, Irregular, Visits, by_type, columns_of, flat, states_of
from ..arguments.shapes import Shape, field_names, fields_of, shape_of
from ..arguments.views import MAX_BYTES

# float() and Decimal() read these as NaN.
_NAN_TEXT = re.compile(r"\s*[+-]?s?nan\d*\s*$", re.IGNORECASE).match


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
