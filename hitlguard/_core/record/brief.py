"""The audit copy of a call: the approver's view, shortened, with likely credentials masked.

Records outlive the call and reach more people, so they guess at secrets that nobody declared.
"""

import re
from collections.abc import Collection
from typing import Any

from ..bind.secrets import MASK, marks_credential, scrub
from ..bind.views import Treatments, View, digest, to_json

MAX_STRING = 200
MAX_SENTENCE = 1000
MAX_ITEMS = 50
MAX_VALUES = 500
# Well inside what collectors and JSON parsers accept.
MAX_DEPTH = 20

_URL_PASSWORD = re.compile(r"(://[^/\s:]*:)[^/\s]*(?=@)")
_TOKEN = re.compile(r"(?i)(\bbearer\s+|\bauthorization[\"']?\s*[:=]\s*[\"']?\w+\s+)[^\s\"']+")
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)(?:=|[\"']: ?|: )")
_VALUE = re.compile(r"\"[^\"]*\"|'[^']*'|[^\s&;\"']+")


class _TooMany(Exception):
    pass


def shorten(view: View, treatments: Treatments) -> dict[str, Any]:
    arguments = view.arguments
    if len(arguments) > MAX_VALUES:
        return {"*": _outline(arguments)}
    brief, secrets = arguments.copy(), view.secrets
    for name, value in arguments.items():
        kind = type(value)
        if kind is str:
            if secrets or len(value) > MAX_STRING or not value.isidentifier():
                brief[name] = sentence(value, secrets, MAX_STRING)
        elif kind is dict or kind is list or (kind is int and value.bit_length() > 600):
            try:
                brief[name] = _Cutter(secrets, treatments[name] != "shown").cut(value, 0)
            except _TooMany:
                brief[name] = _outline(value)
        if len(name) > MAX_STRING:
            brief[_outline(name)] = brief.pop(name)
    return brief


def sentence(text: str, secrets: Collection[str] = (), limit: int = MAX_SENTENCE) -> str:
    """Mask the credentials in a text, or replace a long one with its size and digest."""
    if len(text) > limit:
        return _outline(text)
    if secrets:
        text = scrub(text, secrets)
    if "=" in text or ":" in text or "bearer" in text.lower():
        text = _TOKEN.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}", text))
        pieces: list[str] = []
        done = 0
        for name in _ASSIGNMENT.finditer(text):
            is_new = name.end() >= done and marks_credential(name[1])
            if is_new and (value := _VALUE.match(text, name.end())):
                pieces += text[done : value.start()], MASK
                done = value.end()
        text = "".join(pieces) + text[done:]
    return text


class _Cutter:
    def __init__(self, secrets: Collection[str], masks_keys: bool) -> None:
        self._secrets, self._masks_keys = secrets, masks_keys
        self._room = MAX_VALUES

    def cut(self, value: Any, depth: int) -> Any:
        self._room -= 1
        if self._room < 0:
            raise _TooMany
        if isinstance(value, str):
            return sentence(value, self._secrets, MAX_STRING)
        if isinstance(value, int) and value.bit_length() > 600:
            return _outline(str(value))
        if not isinstance(value, list | dict):
            return value
        if len(value) > MAX_ITEMS or depth >= MAX_DEPTH:
            return _outline(value)
        if isinstance(value, list):
            return [self.cut(item, depth + 1) for item in value]
        return {
            sentence(key, self._secrets, MAX_STRING): (
                MASK if self._masks_keys and marks_credential(key) else self.cut(item, depth + 1)
            )
            for key, item in value.items()
        }


def _outline(value: str | list[Any] | dict[str, Any]) -> str:
    unit, text = ("characters", value) if isinstance(value, str) else ("items", to_json(value))
    return f"<{len(value)} {unit}, {digest(text.encode())}>"
