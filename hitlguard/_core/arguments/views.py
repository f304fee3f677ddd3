"""The approver's view of a call: a full JSON copy in which declared secrets are masked."""

import hashlib
import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import groupby, islice
from typing import Any, Literal

import pydantic_core

from ..base.text import free_key, wellformed
from .arrays import is_numpy_time, items_of, label_of, least_size, python_value
from .column_copy import ColumnCopy
from .columns import MANY, flat
from .contexts import is_context
from .masked_fields import secrets_in
from .secrets import MASK, marks_credential, scrub, spellings
from .shapes import fields_of, shape_of

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 100
# Python refuses to print much longer integers in decimal.
_PRINTABLE_BITS = 13_000
_SMALL_INT = 2**63
_WORTH_REMEMBERING = 256
_MAX_LABELS = 12
_BY_NAME = "hidden only because the name suggests a credential; the tool's show option reveals it"
_BY_REPR = "shown only by repr, which may leave things out"
# A subclass may override how it prints, so the base type's own value is shown.
_BASE_VALUE: dict[str, Callable[[Any], Any]] = {
    "str": str.__str__,
    "int": int.__int__,
    "float": float.__float__,
}

Treatment = Literal["plain", "shown", "credential", "secret", "hidden", "self"]

to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
canonical_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class Treatments(dict[str, Treatment]):
    """How each declared parameter is shown. A key that the model chose is judged by its name."""

    @classmethod
    def shown(cls, names: Iterable[str]) -> Treatments:
        """For values that were masked before they were stored, or that are only checked."""
        return cls(dict.fromkeys(names, "shown"))

    def __missing__(self, name: str) -> Treatment:
        return "credential" if marks_credential(name) else "plain"


def digest(data: bytes | bytearray) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class _TooLarge(Exception):
    pass


class View:
    """A copy of a call's values. It never raises: what it cannot copy is named in `flaw`."""

    flaw: tuple[Literal["too_large", "error"], str] | None = None
    inexact: frozenset[str] = frozenset()
    """Parameters that show a mask, a digest or a `repr`, and so cannot be edited or rebuilt."""
    mutable = False
    secrets: Collection[str] = ()
    _concealed: list[Any] | None = None
    _labels: dict[str, list[str]] | None = None
    _fingerprint: str | None = None
    _snapshot: bytes | None = None
    _has_scalar = False
    _notes: dict[str, dict[str, None]] | None = None
    """For each reason why a value is not shown in full, the places of such values."""

    def __init__(self, values: Mapping[str, Any], treatments: Treatments) -> None:
        self.arguments: dict[str, Any] = {}
        self._room = MAX_BYTES
        secrets: list[str] = []
        for name, value in values.items():
            kind = type(value)
            treatment = treatments[name]
            if treatment == "plain" and name.isascii():
                if kind is str:
                    if as_is := len(value) < self._room and value.isascii():
                        self._room -= len(value)
                elif kind is int or kind is float:
                    as_is = -_SMALL_INT < value < _SMALL_INT
                else:
                    as_is = value is None or kind is bool
                if as_is:
                    self.arguments[name] = value
                    continue
            if treatment != "hidden" and not is_context(kind):
                self._add(name, value, treatment)
                if name in self.inexact and treatment != "self":
                    # A key that the model chose masks only itself, or it could blank any record.
                    secrets += secrets_in(value, treatments.get(name, "plain"))
        if secrets:
            self.secrets = spellings(secrets)
        if self._has_scalar:
            self._fingerprint = _ScalarsByRepr(values, treatments).fingerprint()

    @property
    def conceals(self) -> bool:
        return self._concealed is not None

    def labels(self) -> dict[str, str]:
        """For each argument, what its JSON leaves out: classes and enum members, in order."""
        return {name: _listed(classes) for name, classes in (self._labels or {}).items()}

    def notes(self) -> tuple[str, ...]:
        """What the approver cannot see, and why. Unlike the labels, these are in no stored hash."""
        notes = sorted((self._notes or {}).items())
        return tuple(f"note: {_quoted(places)} {why}" for why, places in notes)

    def fingerprint(self) -> str:
        """Differs whenever a value differs, masked ones included. Never store or show it.

        The queue keeps hashes of it, so a change to how it is made is a change of stored format.
        """
        if self._fingerprint is None:
            whole = json.loads(self._snapshot) if self._snapshot else self._whole()
            self._fingerprint = digest(canonical_json(whole).encode())
        return self._fingerprint

    def freeze(self) -> bytes:
        """Fix what `matches` and `fingerprint` see, since a confirmer could alter `arguments`."""
        if self._snapshot is None:
            self._snapshot = pydantic_core.to_json(self._whole())
        return self._snapshot

    def matches(self, other: View) -> bool:
        """Whether the fingerprints are equal. Equal snapshots say so at a fraction of the cost."""
        if not (self._has_scalar or other._has_scalar) and self.freeze() == other.freeze():
            return True
        return self.fingerprint() == other.fingerprint()

    def _whole(self) -> list[Any]:
        return [self.arguments, self._concealed, self._labels]

    def contains(self, marker: str) -> bool:
        return marker in to_json([self.arguments, self._concealed])

    def scrub(self, text: str) -> str:
        """Make free text about this call encodable and free of the call's secrets."""
        return scrub(wellformed(text), self.secrets)

    def _add(self, name: str, value: Any, treatment: Treatment) -> None:
        self._exact = self._tries_columns = True
        self._place = short = wellformed(name[:100])
        self._seen: dict[tuple[int, int, str], tuple[Any, Any, int, list[str], slice]] = {}
        self._classes: list[str] = []
        room = self._room
        try:
            copy = self._copy(value, 0, treatment)
            self._spend(0)
        except _TooLarge as limit:
            self.flaw = "too_large", f"{short} {limit}"
            copy, self._exact, self._room = "<too large to show>", False, room
        except Exception as error:
            self.flaw = "error", f"{short} cannot be shown ({type(error).__name__})"
            copy, self._exact = "<cannot be shown>", False
        key = free_key(wellformed(name), self.arguments)
        self.arguments[key] = copy
        if self._classes:
            self._labels = self._labels or {}
            self._labels[key] = self._classes
        del self._seen, self._classes
        self.mutable = self.mutable or type(value) not in (str, bytes, int, float)
        if not self._exact:
            self.inexact |= {name}

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _TooLarge(f"takes the call past {MAX_BYTES >> 20} MiB")

    def _copy(self, value: Any, depth: int, treatment: Treatment) -> Any:
        kind = type(value)
        if treatment == "secret":
            return self._conceal(value, depth)
        if kind is str and treatment == "credential":
            self._note(_BY_NAME)
            return self._conceal(value, depth)
        # Scalars are only charged here. The collection around them checks what is left.
        if kind is str:
            if not value.isascii():
                return self._text(value)
            self._room -= len(value) + 2
            return value
        if kind is int:
            self._room -= value.bit_length() // 3 + 1
            return value if value.bit_length() < _PRINTABLE_BITS else self._stand_in(hex(value))
        if kind is float:
            self._room -= 8
            return value if math.isfinite(value) else self._stand_in(repr(value))
        if value is None or kind is bool:
            self._room -= 4
            return value
        if treatment == "self":
            return self._stand_in(f"<{(value if isinstance(value, type) else kind).__name__}>")
        if depth >= MAX_DEPTH:
            raise _TooLarge(f"is cyclic or nested more than {MAX_DEPTH} levels deep")
        # A list that is referenced a billion times is copied once and charged every time.
        key = id(value), depth, treatment
        if key in self._seen:
            _, copy, size, classes, part = self._seen[key]
            self._spend(size)
            self._classes += classes[part]
            return copy
        room, start = self._room, len(self._classes)
        if kind is dict:
            copy = self._mapping(value, depth + 1, treatment)
        elif kind is list:
            copy = self._items(value, depth + 1, treatment)
        else:
            copy = self._object(value, depth, treatment)
        if room - self._room > _WORTH_REMEMBERING:
            self._spend(0)
            part = slice(start, len(self._classes))
            self._seen[key] = value, copy, room - self._room, self._classes, part
        return copy

    def _object(self, value: Any, depth: int, treatment: Treatment) -> Any:
        match shape := shape_of(type(value)):
            case "record":
                return self._record(value, depth + 1, treatment)
            case "mapping":
                return self._mapping(value, depth + 1, treatment)
            case "list":
                return self._items(value, depth + 1, treatment)
            case "set":
                return sorted(self._items(value, depth + 1, treatment), key=canonical_json)
            case "context":
                return self._stand_in(f"<{type(value).__name__}>")
            case "secret":
                return self._conceal(value.get_secret_value(), depth)
            case "enum":
                if not isinstance(value.value, str):
                    self._classes.append(f"{type(value).__name__}.{value.name}")
                return self._copy(value.value, depth + 1, treatment)
            case "str" | "int" | "float":
                return self._copy(_BASE_VALUE[shape](value), depth, treatment)
            case _ if treatment == "credential":
                self._note(_BY_NAME)
                return self._conceal(value, depth)
            case "scalar":
                return self._scalar(value, depth)
            case "array":
                return self._array(value, depth, treatment)
            case "time":
                return self._text(value.isoformat())
            case "text":
                return self._text(str(value))
            case "binary":
                data = value.tobytes() if isinstance(value, memoryview) else value
                return self._stand_in(f"<{len(data)} bytes, {digest(data)}>")
        return self._repr(value)

    def _repr(self, value: Any) -> str:
        self._note(_BY_REPR)
        return self._stand_in(repr(value))

    def _scalar(self, value: Any, depth: int) -> Any:
        if is_numpy_time(value):
            shown = self._text(str(value))
        elif type(plain := python_value(value)) in (bool, int, float):
            shown = self._copy(plain, depth, "plain")
        else:
            return self._repr(value)
        self._has_scalar, self._exact = True, False
        return shown

    def _array(self, value: Any, depth: int, treatment: Treatment) -> Any:
        size = least_size(value)
        self._spend(size)
        self._room += size  # The items are charged as they are copied.
        self._classes.append(label_of(value))
        self._exact = False
        return self._copy(items_of(value), depth + 1, treatment)

    def _record(self, value: Any, depth: int, treatment: Treatment) -> Any:
        fields, extra = fields_of(value)
        # Two classes may have the same fields, and one must not pass for the other.
        self._classes.append(type(value).__name__)
        self._room -= 2
        # The model chooses the names of extra fields, so those names mask nothing.
        copy = self._mapping(extra, depth, treatment) if extra else {}
        place = self._place
        for name, item in fields.items():
            masked = treatment == "plain" and marks_credential(name)
            self._room -= len(name) + 4
            self._place = f"{place}.{name}"
            shown = self._copy(item, depth, "credential" if masked else treatment)
            copy[free_key(name, copy) if extra else name] = shown
        self._place = place
        return copy

    def _items(self, items: Collection[Any], depth: int, treatment: Treatment) -> list[Any]:
        self._spend(len(items) + 2)
        is_long = len(items) >= MANY and treatment != "credential"
        if is_long and self._tries_columns and (type(items) is list or type(items) is tuple):
            columns = ColumnCopy(self._room)
            try:
                values, labels = columns.copy(items, MAX_DEPTH - depth)
            except Exception:
                # Not tried again, or each level of a deep value would start the work afresh.
                self._tries_columns = False
            else:
                self._room = columns.room
                self._classes += flat(labels or ())
                return list(values)
        return [self._copy(item, depth, treatment) for item in items]

    def _mapping(self, items: Mapping[Any, Any], depth: int, treatment: Treatment) -> Any:
        self._spend(4 * len(items) + 2)
        copy: dict[str, Any] = {}
        for key, item in items.items():
            if type(key) is str and key.isascii():
                self._room -= len(key)
            else:
                shown = self._copy(key, depth, "plain")
                key = shown if isinstance(shown, str) else to_json(shown)
            if key in copy:
                key, self._exact = free_key(key, copy), False
            copy[key] = self._copy(item, depth, treatment)
        return copy

    def _text(self, text: str) -> str:
        self._spend(len(text) + 2)
        if text.isascii():
            return text
        safe = wellformed(text)
        self._spend(len(safe.encode()) - len(text))
        self._exact = self._exact and len(safe) == len(text)
        return safe

    def _stand_in(self, text: str) -> str:
        self._exact = False
        return self._text(text)

    def _note(self, why: str) -> None:
        self._notes = self._notes or {}
        self._notes.setdefault(why, {})[self._place] = None

    def _conceal(self, value: Any, depth: int) -> str:
        """Keep the true value aside, so that the fingerprint covers it."""
        if self._concealed is None:
            self._concealed = []
        shown = self._classes, self._notes
        self._classes, self._notes = [], None
        try:
            true_value = self._copy(value, depth, "shown")
        finally:
            self._classes, self._notes = shown
        self._spend(0)
        self._concealed.append(true_value)
        if isinstance(value, bytes | bytearray) and len(value) < 10_000:
            self._concealed.append([repr(bytes(value))[2:-1], value.decode(errors="replace")])
        return self._stand_in(MASK)


class _ScalarsByRepr(View):
    """Stored fingerprints hold numpy's scalars by `repr`, which also tells their types apart."""

    def _scalar(self, value: Any, depth: int) -> Any:
        return self._repr(value)


def masked_json(values: Mapping[str, Any]) -> str:
    """Values by name as JSON, as an approver would see them: with secrets masked."""
    return to_json(View(values, Treatments()).arguments)


def _listed(classes: list[str]) -> str:
    runs = [(name, len(list(run))) for name, run in islice(groupby(classes), _MAX_LABELS + 1)]
    texts = [name if count == 1 else f"{name} x{count}" for name, count in runs]
    return wellformed(", ".join(texts[:_MAX_LABELS] + ["..."] * (len(texts) > _MAX_LABELS)))


def _quoted(names: Collection[str]) -> str:
    # The model may choose a name, so each is quoted and short.
    texts = [to_json(wellformed(name[:100])) for name in islice(names, _MAX_LABELS)]
    return ", ".join(texts + ["..."] * (len(names) > _MAX_LABELS))
