"""Finds the secrets that a tool's author declared, wherever they lie in an argument.

The search is apart from the view, which stops at its limits: a secret past them is still one.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, get_args, get_origin

from .arrays import items_of, least_size
from .hints import hints_of, meanings_of
from .secrets import marks_credential
from .shapes import field_names, fields_of, shape_of

# Other collections may make up their items as they are read, without end.
_IN_MEMORY = (dict, frozendict, list, tuple, set, frozenset, deque)
_MAX_MADE_UP = 100_000
_MAX_ARRAY = 2**24
_MAX_BYTES_AS_TEXT = 10_000


def secrets_in(argument: Any, treatment: str) -> Iterator[str]:
    """The text of each secret in an argument that has this treatment."""
    stack: list[tuple[Iterable[Any], str]] = [([argument], treatment)]
    seen: dict[tuple[int, str], Any] = {}
    room = _MAX_MADE_UP
    while stack:
        values, treatment = stack.pop()
        for value in values:
            kind = type(value)
            if value is None or kind is bool or (kind in (int, float) and treatment != "secret"):
                continue
            if (id(value), treatment) in seen:
                continue
            seen[id(value), treatment] = value
            # One value that cannot be read must not end the search for the others.
            with suppress(Exception):
                match shape := shape_of(kind):
                    case "secret":
                        stack.append(([value.get_secret_value()], "secret"))
                    case "enum":
                        stack.append(([value.value], treatment))
                    case "record":
                        fields, extra = fields_of(value)
                        stack.append((list(extra.values()), treatment))
                        for name, item in fields.items():
                            masked = treatment == "plain" and marks_credential(name)
                            stack.append(([item], "credential" if masked else treatment))
                    case "mapping" | "list" | "set":
                        limit = None if isinstance(value, _IN_MEMORY) else room
                        items = list(islice(value.values() if shape == "mapping" else value, limit))
                        room -= 0 if limit is None else len(items)
                        if shape == "mapping":
                            stack.append((list(islice(value, len(items))), "plain"))
                        stack.append((items, treatment))
                    case "array":
                        if least_size(value) <= _MAX_ARRAY:
                            stack.append(([items_of(value)], treatment))
                    case "int" | "float" if treatment != "secret":
                        pass
                    case _ if treatment in ("secret", "credential") and shape != "context":
                        yield from _texts(value)


def masked_fields(annotation: Any) -> list[str]:
    """The fields, as `Class.field`, that their names mask in the records that a type can hold."""
    found, stack = [], [annotation]
    seen: dict[int, Any] = {}
    while stack:
        kind = stack.pop()
        stack += get_args(kind)
        kind = get_origin(kind) or kind
        if id(kind) in seen:
            continue
        seen[id(kind)] = kind
        stack += meanings_of(kind)
        if isinstance(kind, type) and (names := field_names(kind)):
            found += [f"{kind.__name__}.{name}" for name in names if marks_credential(name)]
            stack += [hint for name, hint in hints_of(kind).items() if name in names]
    return found


def _texts(value: Any) -> list[str]:
    match shape_of(type(value)):
        case "str":
            return [str.__str__(value)]
        case "time":
            return [value.isoformat(), str(value)]
        case "binary":
            data = bytes(value) if len(value) < _MAX_BYTES_AS_TEXT else b""
            return [repr(data)[2:-1], data.decode(errors="replace")]
        case "opaque":
            return [repr(value)]
    return [str(value)]
