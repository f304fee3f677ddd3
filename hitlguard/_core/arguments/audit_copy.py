"""The audit copies of a call: the approver's view with likely credentials masked, then cut.

Masking comes first, so that a cut cannot leave half a credential, and no digest covers one.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from pydantic_core import to_json

from ..base.text import wellformed
from .redaction import may_hold_credential, redact, redact_start, redact_value
from .secrets import FEW, scrub
from .views import Treatments, View, digest

MAX_AUDIT_TEXT = 1000
MAX_ITEMS = 50
MAX_VALUES = 500
# Well inside what collectors and JSON parsers accept.
MAX_DEPTH = 20
_MAX_INT_BITS = 600
# Up to this length a text is masked whole, and so always has a digest.
_MAX_MASKED_WHOLE = 20_000


class Size(NamedTuple):
    """How many characters are kept from each end of a long text."""

    head: int
    tail: int


_SHORTEST_CUT = 200
SHORT = Size(_SHORTEST_CUT, 0)
LONG = Size(1000, 1000)


class AuditCopy:
    """One call's masked arguments, in the size that each reader gets."""

    __slots__ = ("_long", "_short", "_treatments", "_view", "_whole")

    def __init__(self, view: View, treatments: Treatments) -> None:
        self._view, self._treatments = view, treatments
        self._short: dict[str, Any] | None = None
        self._long: dict[str, Any] | None = None
        self._whole: dict[str, Any] | None = None

    @property
    def whole(self) -> dict[str, Any]:
        """For the journal."""
        if self._whole is None:
            arguments = self._view.arguments
            self._whole = {name: self._masked(name, value) for name, value in arguments.items()}
        return self._whole

    @property
    def short(self) -> dict[str, Any]:
        """For notifications, and for the rejections that a session remembers."""
        return self.at_tier(1)

    def at_tier(self, tier: int) -> dict[str, Any]:
        """For listeners, OpenTelemetry and the log."""
        if tier > 1:
            self._long = self._long or self._cut(LONG)
            return self._long
        self._short = self._short or self._cut(SHORT)
        return self._short

    def _masked(self, name: str, value: Any) -> Any:
        masks_keys = self._treatments.get(name) != "shown"
        return redact_value(value, self._view.secrets, masks_keys=masks_keys)

    def _cut(self, size: Size) -> dict[str, Any]:
        view = self._view
        if len(view.arguments) > MAX_VALUES:
            return {"*": _cut_text(_json(self.whole), size)}
        copy = {}
        for name, value in view.arguments.items():
            if type(value) is int:
                value = _cut_text(str(value), size) if value.bit_length() > _MAX_INT_BITS else value
            elif isinstance(value, str) and len(value) <= _MAX_MASKED_WHOLE:
                value = redact(scrub(value, view.secrets) if view.secrets else value)
                value = _cut_text(value, size) if len(value) > _SHORTEST_CUT else value
            elif isinstance(value, (str, list, dict)):
                value = self._cut_large(name, size)
            copy[_cut_text(name, SHORT) if len(name) > _SHORTEST_CUT else name] = value
        return copy

    def _cut_large(self, name: str, size: Size) -> Any:
        """Masks no more of a collection or a long text than it must, since masking is slow."""
        value, secrets = self._view.arguments[name], self._view.secrets
        if isinstance(value, str):
            text = scrub(value, secrets)
            if not may_hold_credential(text):
                return _cut_text(text, size)
            if size is SHORT and (start := redact_start(text, size.head)):
                return _start_only(start, text)
        elif not _may_hold_secret(text := _json(value), secrets):
            is_long = len(value) > MAX_ITEMS
            if not may_hold_credential(text):
                return _cut_text(text, size) if is_long else _cut_argument(value, size)
            if size is SHORT and is_long and type(value) is list and len(text) > _MAX_MASKED_WHOLE:
                # Each item takes at least two characters.
                first = self._masked(name, value[: size.head // 2])
                if len(start := _json(first)) > size.head:
                    return _start_only(start[: size.head], text)
        return _cut_argument(self._whole[name] if self._whole else self._masked(name, value), size)


def audit_text(text: str) -> str:
    """Mask the credentials in a text, and keep the start of a long one."""
    return _cut_text(redact(text), Size(MAX_AUDIT_TEXT, 0))


def _json(value: Any) -> str:
    return to_json(value).decode()


def _may_hold_secret(json: str, secrets: Collection[str]) -> bool:
    # Each secret costs one search of the JSON, so many are left to `scrub`.
    return len(secrets) > FEW or any(_json(wellformed(form))[1:-1] in json for form in secrets)


def _start_only(start: str, text: str) -> str:
    """With no digest, from which a credential in the unmasked rest could be guessed."""
    return f"{start}... <{len(text)} characters>"


def _cut_text(text: str, size: Size) -> str:
    if len(text) <= size.head + size.tail:
        return text
    start = f"{text[: size.head]}... <{len(text)} characters, {digest(text.encode())}>"
    return f"{start} ...{text[-size.tail :]}" if size.tail else start


class _TooMany(Exception):
    pass


def _cut_argument(argument: Any, size: Size) -> Any:
    """A collection that is too large to keep its form is kept as JSON text, and cut as text is."""
    room = MAX_VALUES

    def cut(value: Any, depth: int) -> Any:
        nonlocal room
        room -= 1
        if room < 0:
            raise _TooMany
        if isinstance(value, str):
            return _cut_text(value, size)
        if isinstance(value, int) and value.bit_length() > _MAX_INT_BITS:
            return _cut_text(str(value), size)
        if not isinstance(value, list | dict):
            return value
        if len(value) > MAX_ITEMS or depth >= MAX_DEPTH:
            return _cut_text(_json(value), size)
        if isinstance(value, list):
            return [cut(item, depth + 1) for item in value]
        return {_cut_text(key, size): cut(item, depth + 1) for key, item in value.items()}

    try:
        return cut(argument, 0)
    except _TooMany:
        return _cut_text(_json(argument), size)
