"""Copies a long list for a view, a column at a time.

The copy, its size and its labels are exactly those that `View` arrives at item by item, two to five
times as slowly. Anything that is masked, replaced or refused is left to `View`, which alone has the
rules for it.
"""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain, islice, repeat
from math import isfinite
from operator import add, attrgetter, countOf, floordiv, setitem
from types import NoneType
from typing import Any, NamedTuple

from .columns import Irregular, Row, Visits, by_type, columns_of, flat, states_of
from .secrets import marks_credential
from .shapes import field_names, shape_of

_MAX_INT_BITS = 1000

Labels = Sequence[tuple[str, ...]]


class Copied(NamedTuple):
    values: Sequence[Any]
    """The column itself, if its values need no copy."""
    labels: Labels | None = None
    """For each value, the classes in it."""


class ColumnCopy:
    """Copies one list. `room` is the bytes that are left, and is spent as it goes."""

    def __init__(self, room: int) -> None:
        self.room, self._visits = room, Visits()

    def copy(self, column: Sequence[Any], levels: int) -> Copied:
        """`levels` is how much deeper the values may go."""
        if levels <= 0:
            raise Irregular
        groups = by_type(column)
        parts = {kind: self._alike(kind, group, levels) for kind, group in groups.items()}
        if len(parts) == 1:
            return parts[type(column[0])]

        def merged(streams: dict[type, Any]) -> list[Any]:
            return list(map(next, map(streams.__getitem__, map(type, column))))

        values, labels = column, None
        if any(part.values is not groups[kind] for kind, part in parts.items()):
            values = merged({kind: iter(part.values) for kind, part in parts.items()})
        if any(part.labels for part in parts.values()):
            labels = merged({kind: iter(part.labels or repeat(())) for kind, part in parts.items()})
        return Copied(values, labels)

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise Irregular

    def _alike(self, kind: type, column: Sequence[Any], levels: int) -> Copied:
        if kind is str:
            # Before the join, which would expand a long text that many rows share.
            self._spend(sum(map(len, column)) + 2 * len(column))
            if not (joined := "".join(column)).isascii():
                self._spend(len(joined.encode()) - len(joined))
        elif kind is int:
            bits = list(map(int.bit_length, column))
            if max(bits) > _MAX_INT_BITS:
                raise Irregular
            self._spend(sum(map(floordiv, bits, repeat(3))) + len(column))
        elif kind is float and isfinite(sum(column)):
            self._spend(8 * len(column))
        elif kind is NoneType or kind is bool:
            self._spend(4 * len(column))
        elif kind is list or kind is tuple:
            return self._lists(column, levels - 1)
        elif kind is dict:
            return self._dicts(column, levels - 1)
        else:
            return self._objects(kind, column, levels)
        return Copied(column)

    def _objects(self, kind: type, column: Sequence[Any], levels: int) -> Copied:
        match shape_of(kind):
            case "record":
                return self._records(kind, column, levels - 1)
            case "time":
                return self.copy(list(map(kind.isoformat, column)), levels)  # type: ignore[attr-defined]
            case "text":
                return self.copy(list(map(str, column)), levels)
            case "enum":
                values = list(map(attrgetter("value"), column))
                if (kinds := set(map(type, values))) == {str}:
                    return self.copy(values, levels)
                if kinds == {int}:
                    labels = [(f"{kind.__name__}.{member.name}",) for member in column]
                    return Copied(self.copy(values, levels).values, labels)
        raise Irregular

    def _lists(self, lists: Sequence[Sequence[Any]], levels: int) -> Copied:
        self._spend(self._visits.count_items(lists) + 2 * len(lists))
        items = flat(lists)
        values, labels = self.copy(items, levels)

        def regrouped(make: Callable[[Any], Any], flattened: Sequence[Any]) -> list[Any]:
            return list(map(make, map(islice, repeat(iter(flattened)), map(len, lists))))

        return Copied(
            list(map(list, lists)) if values is items else regrouped(list, values),
            labels and regrouped(lambda group: tuple(chain.from_iterable(group)), labels),
        )

    def _dicts(self, rows: Sequence[Row], levels: int) -> Copied:
        size = self._visits.count_items(rows)
        self._spend(4 * size + 2 * len(rows))
        if countOf(map(type, chain.from_iterable(rows)), str) != size:
            raise Irregular
        copies = list(map(dict.copy, rows))
        for key, holders, column in columns_of(copies, size):
            self._spend((len(key) if key.isascii() else len(key.encode()) + 2) * len(holders))
            # Labels follow the order of the keys, which may differ from row to row.
            if self._fill(holders, key, column, levels):
                raise Irregular
        return Copied(copies)

    def _records(self, kind: type, records: Sequence[Any], levels: int) -> Copied:
        names = field_names(kind) or ()
        if any(map(marks_credential, names)):
            raise Irregular
        self._spend((2 + sum(len(name) + 4 for name in names)) * len(records))
        self._visits.note(records, len(names) * len(records))
        copies = list(map(dict.copy, states_of(records)))
        labels: Labels = [(kind.__name__,)] * len(records)
        for name in names:
            if inner := self._fill(copies, name, [copy[name] for copy in copies], levels):
                labels = list(map(add, labels, inner, strict=True))
        return Copied(copies, labels)

    def _fill(self, rows: Sequence[Row], key: str, column: list[Any], levels: int) -> Labels | None:
        """Replace one key's values with their copies."""
        values, labels = self.copy(column, levels)
        if values is not column:
            deque(map(setitem, rows, repeat(key), values), maxlen=0)
        return labels
