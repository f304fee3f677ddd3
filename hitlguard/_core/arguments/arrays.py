"""Reads arrays, data frames and numpy's scalars as plain values, without importing a library."""

import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from ..base.text import free_key
from .contexts import cache_by_class

# The kinds of numpy's dtypes.
_PLAIN_KINDS = "biufcSU"
_TIME_KINDS = ("M", "m")
_WIDE_KINDS = ("S", "U", "V")


def python_value(value: Any) -> Any:
    """The Python value of a numpy number, bool or string. Anything else comes back as it is."""
    if is_scalar(type(value)) and value.dtype.kind in _PLAIN_KINDS:
        return value.item()
    return value


@cache_by_class
def is_scalar(kind: type) -> bool:
    return _is_a(kind, "numpy", "generic")


def is_numpy_time(value: Any) -> bool:
    return is_scalar(type(value)) and value.dtype.kind in _TIME_KINDS


def is_missing(value: Any) -> bool:
    """Whether a value is pandas' `NA` or `NaT`, which compare as a NaN does."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def is_array(kind: type) -> bool:
    """True for the frames of pandas and polars, and for whatever reads as a numpy array does."""
    return (
        _is_a(kind, "pandas", "DataFrame")
        or _is_a(kind, "polars", "DataFrame", "Series")
        or all(hasattr(kind, name) for name in ("__array__", "shape", "tolist"))
    )


def label_of(array: Any) -> str:
    """What its items leave out, as in `ndarray 3x2 int64`."""
    size = "x".join(map(str, array.shape))
    dtype = str(array.dtype) if hasattr(type(array), "dtype") else ""
    return " ".join(filter(None, [type(array).__name__, size, dtype]))


def least_size(array: Any) -> int:
    """About the fewest bytes that its items take as JSON.

    Check this before `items_of`: a broadcast array of any size takes no memory until it is read.
    """
    count = math.prod(max(length, 1) for length in array.shape)
    return count * max(array.itemsize // 4, 2) if _kind_of(array) in _WIDE_KINDS else count * 2


def items_of(array: Any) -> Any:
    """Nested lists, or for a frame one dict a row."""
    kind = type(array)
    if _is_a(kind, "pandas", "Series"):
        return items_of(array.to_frame("value" if array.name is None else array.name))
    if _is_a(kind, "pandas", "DataFrame"):
        names = [*array.columns, array.index.name or "index"]
        return _rows(names, ((*row[1:], row[0]) for row in array.itertuples(name=None)))
    if _is_a(kind, "polars", "DataFrame"):
        return _rows(array.columns, array.iter_rows())
    if _is_a(kind, "polars", "Series"):
        return array.to_list()
    # `tolist` would turn a time in nanoseconds into a bare number.
    if _kind_of(array) in _TIME_KINDS:
        return _unconverted(array)
    return array.tolist()


def _rows(columns: Sequence[Any], rows: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    names: dict[str, None] = {}
    for column in columns:
        names[free_key(str(column), names)] = None
    return [dict(zip(names, row, strict=True)) for row in rows]


def _unconverted(array: Any) -> Any:
    return [_unconverted(part) for part in array] if array.ndim else array[()]


def _kind_of(array: Any) -> str | None:
    return array.dtype.kind if _is_a(type(array), "numpy", "ndarray") else None


def _is_a(kind: type, library: str, *names: str) -> bool:
    # If the library was never imported, no value can be of its classes.
    module = sys.modules.get(library)
    return module is not None and any(issubclass(kind, getattr(module, n, ())) for n in names)
