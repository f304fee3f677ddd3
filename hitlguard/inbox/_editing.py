"""Arguments as form fields, what was typed there as an edit, and an edit as a diff. No I/O."""

import json
import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from .. import Request
from .._core.arguments.schema_check import checked_edit
from .._core.base.text import visible
from .._display import Preview, Text, parse_value, spell
from ._html import field_key

# Both keep a form within what the server will read back.
_MAX_FIELDS, _MAX_CHARACTERS = 100, 200_000
# Matching takes quadratic time or worse.
_MAX_PIECES = 300
_WORDS = re.compile(r"\w+\s*|\W")


class Field(NamedTuple):
    key: str
    name: str
    text: str
    is_json: bool
    takes_null: bool


class Side(NamedTuple):
    """One side of a diff, as runs of text and whether each differs."""

    is_json: bool
    runs: list[tuple[Text, bool]]


def fields_of(request: Request) -> list[Field]:
    """A field for each editable argument that fits in a form."""
    fields: list[Field] = []
    room, editable = _MAX_CHARACTERS, set(request.editable)
    for name, value in request.arguments.items():
        if name not in editable or len(fields) == _MAX_FIELDS or len(shown := spell(value)) > room:
            continue
        text, is_json, schema = shown.raw, shown.is_json, request.schemas.get(name)
        # A browser would hide or alter some characters, and a text's own quotes would be read as
        # JSON's, so those are edited as escapes.
        if not _is_plain(text) or (not is_json and parse_value(text, value, schema) != value):
            text, is_json = json.dumps(value), True
        if len(text) <= room:
            room -= len(text)
            takes_null = parse_value("null", "", schema) is None
            fields.append(Field(field_key(len(fields), text), name, text, is_json, takes_null))
    return fields


def read_edit(request: Request, form: Mapping[str, str]) -> dict[str, Any]:
    """The values that the reviewer changed. Raises a `ValueError` that says what is wrong."""
    changes = {}
    for field in fields_of(request):
        text = form.get(field.key, field.text)
        if text != field.text:
            try:
                current, schema = request.arguments[field.name], request.schemas.get(field.name)
                changes[field.name] = parse_value(text, current, schema)
            except ValueError as error:
                raise ValueError(f"{field.name}: {error}") from None
    return checked_edit(request, changes)


def diff(before: object, after: object) -> Preview | tuple[Side, Side]:
    """By lines if a value has several, and otherwise by words."""
    old, new = (spell(value, breaks_strings=True) for value in (before, after))
    # Only the sides' quotes tell a string from the JSON that reads the same.
    if (old.has_lines or new.has_lines) and old.is_json == new.is_json:
        return Preview.between(old, new)
    removed, added = [(old, True)], [(new, True)]
    if len(old) + len(new) <= _MAX_CHARACTERS:
        a, b = _WORDS.findall(old.raw), _WORDS.findall(new.raw)
        if max(len(a), len(b)) <= _MAX_PIECES:
            removed, added = [], []
            for step, a_start, a_end, b_start, b_end in SequenceMatcher(None, a, b).get_opcodes():
                removed.append((Text("".join(a[a_start:a_end])), step != "equal"))
                added.append((Text("".join(b[b_start:b_end])), step != "equal"))
    return Side(old.is_json, removed), Side(new.is_json, added)


def _is_plain(text: str) -> bool:
    line = re.sub(r"[ \t\n]+", " ", text)
    return visible(line) == line
