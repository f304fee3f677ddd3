"""The conditions of `unless`. Each is built from what a policy gives, and tests one value.

A constructor raises a `ValueError` for a mistake in the policy. `holds` raises `Unfit` for a value
that the tool might read otherwise than the condition does.
"""

import json
import os
import re
import shlex
from abc import ABC, abstractmethod
from decimal import Decimal, InvalidOperation
from pathlib import Path, PurePath
from types import NoneType
from typing import Annotated, Any

from pydantic import StringConstraints, TypeAdapter, ValidationError
from pydantic_core import SchemaError

_NUMBERS = (int, float, Decimal)
_MAX_PATH = 4096
_MAX_PATH_PARTS = 100
_MAX_COMMAND = 10_000
# Some tools expand variables, escapes and globs in a path, or read a backslash as a slash.
_EXPANDS = re.compile(r"[$%*?\[{]" if os.name == "nt" else r"[$%*?\[{\\]")
# Lists what is harmless, because each shell has syntax of its own. A shell may expand `~` and `=`
# at the start of a word. The shells of Windows quote in other ways, so no quote is trusted there.
_PLAIN_WORDS = re.compile(
    r"[\w ./:-]*"
    if os.name == "nt"
    else r"""(?: [\w\ @%+:,./-] | (?<=\w)[=~] | '[^'\\]*' | "[^"\\$`!]*" )*""",
    re.VERBOSE,
)


class Unfit(ValueError):
    """Ends a sentence that starts with an argument's name. It never quotes the value."""


class Condition(ABC):
    wanted: str
    """Ends a sentence such as "amount is ..."."""

    def __str__(self) -> str:
        # A policy's digest holds this, so it must be the same in every process.
        return self.wanted

    @abstractmethod
    def holds(self, value: object) -> bool: ...


class Between(Condition):
    def __init__(self, given: object) -> None:
        try:
            low, high = (Decimal(str(end)) for end in _items(given, "[0, 100]"))
            is_in_order = low <= high
        except ValueError, InvalidOperation:
            raise ValueError("needs two numbers, such as [0, 1000], with no separators") from None
        if not is_in_order:
            raise ValueError(f"{low} is above {high}; put the lower number first")
        self._low, self._high, self.wanted = low, high, f"between {low} and {high}"

    def holds(self, value: object) -> bool:
        return self._low <= _number(value) <= self._high


class OneOf(Condition):
    def __init__(self, given: object) -> None:
        items = _items(given, "[dev, staging]")
        try:
            self._choices = {_with_kind(item) for item in items}
        except Unfit as problem:
            raise ValueError(f"an item {problem}; if it is text, put it in quotes") from None
        self._kinds = {kind for kind, _ in self._choices}
        self.wanted = f"one of {_listed(items)}"

    def holds(self, value: object) -> bool:
        kind, value = _with_kind(value)
        if kind not in self._kinds:
            raise Unfit("has another type than the listed values")
        return (kind, value) in self._choices


class Matches(Condition):
    def __init__(self, given: object) -> None:
        if not isinstance(given, str) or not given:
            raise ValueError("needs one regular expression in quotes, such as 'agent/[a-z-]+'")
        try:
            # First alone, or `a)|(b` would break out of the anchors.
            _searcher(given)
            self._whole = _searcher(rf"\A(?:{given})\z")
        except SchemaError as error:
            problem = str(error).rpartition("rror: ")[2]
            raise ValueError(f"is not a usable regular expression: {problem}") from None
        self.wanted = f"a match for {given}"

    def holds(self, value: object) -> bool:
        try:
            self._whole.validate_python(_text(value))
        except ValidationError as invalid:
            if invalid.errors()[0]["type"] != "string_pattern_mismatch":
                raise Unfit("is not valid Unicode") from None
            return False
        return True


class Inside(Condition):
    def __init__(self, given: object, base: str) -> None:
        if not isinstance(given, str | PurePath) or not str(given):
            raise ValueError("needs one folder, such as ./work")
        folder = os.path.join(base, os.path.expanduser(_plain_path(given)))
        # Resolved once, so that a link which later replaces the folder does not move it.
        self._folder = Path(os.path.realpath(folder))
        self._spellings = (self._folder, Path(os.path.abspath(folder)))
        self.wanted = f"inside {self._folder}"

    def holds(self, value: object) -> bool:
        path = _plain_path(value)
        if not path.is_absolute():
            raise Unfit("is not an absolute path, and the tool may start from any folder")
        # The system follows a link before it applies `..`, and many tools apply `..` first.
        return all(map(self._stays_inside, {path, Path(os.path.normpath(path))}))

    def _stays_inside(self, path: Path) -> bool:
        """Checks each step: a way out and back, as by /proc/self, may lead a tool elsewhere."""
        start = next(filter(path.is_relative_to, self._spellings), None)
        if start is None or _followed(start) != self._folder:
            return False
        place = self._folder
        for part in path.relative_to(start).parts:
            place = _followed(place.parent if part == ".." else place / part)
            if not place.is_relative_to(self._folder):
                return False
        return True


class Commands(Condition):
    def __init__(self, given: object) -> None:
        items = _items(given, '["git status", "ls *"]')
        self._commands: list[tuple[list[str], bool]] = []
        for item in items:
            try:
                fixed = _text(item).rstrip(" ").removesuffix(" *")
                self._commands.append((_words(fixed), fixed != item.rstrip(" ")))
            except Unfit as problem:
                raise ValueError(
                    f"{item!r} {problem}; give a program, its words, and at most a final *"
                ) from None
        self.wanted = f"one of the commands {_listed(items)}"

    def holds(self, value: object) -> bool:
        words = _words(_text(value))
        for fixed, takes_operands in self._commands:
            if words[: len(fixed)] == fixed:
                rest = words[len(fixed) :]
                if not rest or (takes_operands and not any(w.startswith("-") for w in rest)):
                    return True
        return False


def _items(given: object, example: str) -> list[Any]:
    if not isinstance(given, list | tuple) or not given:
        raise ValueError(f"needs a list, such as {example}")
    return list(given)


def _listed(items: list[Any]) -> str:
    return json.dumps(items, ensure_ascii=False, default=str)


def _text(value: object) -> str:
    if type(value) is not str:
        raise Unfit("is not text")
    return value


def _number(value: Any) -> Decimal:
    # By exact type, because a bool is an int.
    if type(value) not in _NUMBERS:
        raise Unfit("is not a number")
    # A float counts as it is written, so that 99.99 equals Decimal("99.99").
    number = Decimal(repr(value) if type(value) is float else value)
    if not number.is_finite():
        raise Unfit("is not a finite number")
    return number


def _with_kind(value: object) -> tuple[type, object]:
    """Keeps 1 and True apart, which Python calls equal."""
    if type(value) in _NUMBERS:
        return Decimal, _number(value)
    if type(value) not in (str, bool, NoneType):
        raise Unfit("is not text, a number, true, false or null")
    return type(value), value


def _searcher(pattern: str) -> TypeAdapter[str]:
    """Pydantic's engine takes linear time. With `re`, a model's text could stall the process."""
    return TypeAdapter(Annotated[str, StringConstraints(pattern=pattern)])


def _plain_path(value: object) -> Path:
    text = str(value) if isinstance(value, PurePath) else _text(value)
    if len(text) > _MAX_PATH or len((path := Path(text)).parts) > _MAX_PATH_PARTS:
        raise Unfit("is too long a path")
    if not text.isprintable() or any(part != part.strip() for part in path.parts):
        raise Unfit("has an invisible character, or a space at the edge of a name")
    if _EXPANDS.search(text):
        raise Unfit("has a wildcard, a variable or an escape in it")
    return path


def _followed(path: Path) -> Path:
    # Strictly, because otherwise a link that cannot be read passes for a plain name.
    try:
        return Path(os.path.realpath(path, strict=True))
    except FileNotFoundError:
        if os.path.islink(path):
            raise Unfit("leads through a broken link") from None
        return path
    except OSError:
        raise Unfit("cannot be resolved") from None


def _words(command: str) -> list[str]:
    if len(command) > _MAX_COMMAND:
        raise Unfit("is too long a command")
    if not command.isprintable() or not _PLAIN_WORDS.fullmatch(command):
        raise Unfit("has shell syntax beyond plain and quoted words")
    words = shlex.split(command)
    if not words or "=" in words[0]:
        raise Unfit("does not start with a program")
    return words
