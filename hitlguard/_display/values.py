"""Untrusted text, values and diffs as lines that are safe to draw."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from .._core.arguments.views import to_json
from .._core.base.text import visible, visible_code
from .._core.tools.previews import unified_diff

# Past these, a line for each item takes seconds to write and to lay out.
_MAX_LINES = 10_000
_MAX_NESTED_CHARACTERS = 200_000
# More blank lines in a row are padding.
_MAX_BLANK_LINES = 3
_LINE_BREAKS = re.compile(r"(\n+)")
_LINE_WITH_BREAKS = re.compile(r"[^\n]+\n*|\n+")
_DIFF_HEADER = re.compile(r"--- (.*)\n\+\+\+ (.*)\n")
_UNNAMED = ("before", "after")
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})")

Sign = Literal["", " ", "+", "-"]
_SIGNS: dict[str, Sign] = {" ": " ", "+": "+", "-": "-"}


class Line(NamedTuple):
    """A line of a listing. `str(line)` is safe, keeps its indentation and has no line end.

    Draw it behind a gutter, so that it cannot pass for a fact, and so that a new line looks
    different from a wrapped one.
    """

    raw: str
    """For measuring. Never draw it."""
    number: int | None
    """None for a diff's own remarks. A removed line has the number that it had."""
    sign: Sign = ""
    """Its prefix in a diff, which `str(line)` leaves out."""

    def __str__(self) -> str:
        return visible_code(self.raw)

    @property
    def span(self) -> int:
        """How many lines it stands for: blank padding is one `Line`, and so is a huge rest."""
        return _count_lines(self.raw)

    @property
    def is_change(self) -> bool:
        return self.sign in ("+", "-")


@dataclass(frozen=True, slots=True)
class Text:
    """Untrusted text. In `str(text)` and `lines()`, hidden characters and padding are markers.

    Markers are made on demand, so that a long text can be sliced first. A display must still
    escape its own markup, such as HTML.
    """

    raw: str
    """For measuring and joining. Never draw it."""
    is_json: bool = False

    def __str__(self) -> str:
        return visible(self.raw)

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, part: slice) -> Text:
        return Text(self.raw[part], self.is_json)

    @property
    def has_lines(self) -> bool:
        return "\n" in self.raw

    @property
    def extent(self) -> str:
        """A caption for `listing()`, which does not show whether the last line ends."""
        lines = counted(_count_lines(self.raw), "line")
        if self.is_json:
            return f"{lines} of JSON"
        return f"{lines} of text" + ("" if self.raw.endswith("\n") else ", with no final line end")

    def lines(self) -> list[str]:
        """Prose, broken after each line break's marker. Indent each line after the first."""
        # By line, since `visible` is many times quicker on a text that needs no marker.
        parts = _LINE_BREAKS.split(self.raw)
        ends = {breaks: visible(breaks) for breaks in {"", *parts[1::2]}}
        pairs = zip(parts[::2], [*parts[1::2], ""], strict=True)
        return [visible(line) + ends[breaks] for line, breaks in pairs]

    def listing(self) -> list[Line]:
        """Code or a record, as numbered lines that keep its shape."""
        return _unpadded(Line(raw, number) for number, raw in enumerate(_split(self.raw), 1))

    def ends(self, head: int, tail: int) -> tuple[Text, Text, Text]:
        """The start, middle and end, for a fold. It cuts between lines where there are any."""
        start, end = head, len(self) - tail
        start = self.raw.rfind("\n", 0, start) + 1 or start
        end = self.raw.find("\n", end, len(self) - 2) + 1 or end
        return self[:start], self[start:end], self[end:]

    def quoted(self) -> Text:
        """As a JSON string, which shows on one line where the text ends."""
        return Text(to_json(self.raw), True)


@dataclass(frozen=True, slots=True)
class Preview:
    """What a call would do, as plain text or as a unified diff."""

    text: Text
    is_diff: bool

    @classmethod
    def between(cls, before: Text, after: Text) -> Preview:
        """The lines that differ, with a few around them."""
        # JSON has no final line end, which a diff would remark on.
        old, new = (side.raw + "\n" * side.is_json for side in (before, after))
        return cls(Text(unified_diff(old, new)), True)

    @property
    def changes(self) -> int:
        """How many lines are added or removed."""
        return self._count("+") + self._count("-")

    @property
    def caption(self) -> Text:
        """For a diff, its name and size. `listing()` leaves the name out."""
        if not self.is_diff:
            return Text(counted(_count_lines(self.text.raw), "line"))
        size = f"{counted(self._count('+'), 'line')} added, {self._count('-'):,} removed"
        header = _DIFF_HEADER.match(self.text.raw)
        if not header or header.groups() == _UNNAMED:
            return Text(size)
        return Text(f"{size}, in {' and '.join(dict.fromkeys(header.groups()))}")

    def listing(self) -> list[Line]:
        return _unpadded(self._diff_lines()) if self.is_diff else self.text.listing()

    def _hunks(self) -> str:
        header = _DIFF_HEADER.match(self.text.raw)
        return self.text.raw[header.end() if header else 0 :]

    def _count(self, sign: str) -> int:
        return f"\n{self._hunks()}".count(f"\n{sign}") if self.is_diff else 0

    def _diff_lines(self) -> Iterator[Line]:
        old = new = 1
        for raw in _split(self._hunks().removesuffix("\n") + "\n"):
            if (sign := _SIGNS.get(raw[0])) and _count_lines(raw) == 1:
                yield Line(raw[1:], old if sign == "-" else new, sign)
                old, new = old + (sign != "+"), new + (sign != "-")
            else:
                if hunk := _HUNK.match(raw):
                    old, new = map(int, hunk.groups())
                yield Line(raw, None)


def spell(value: object, width: int = 60, *, breaks_strings: bool = False) -> Text:
    """A string as the tool gets it. Anything else as JSON, indented if it is over `width`.

    With `breaks_strings`, a string inside it keeps its lines, so the JSON is only for reading.
    """
    if isinstance(value, str):
        return Text(value)
    whole = to_json(value)

    def indented(value: object, indent: str, room: int) -> str:
        text, inner = to_json(value) if indent else whole, f"{indent}  "
        if indent and len(whole) > _MAX_NESTED_CHARACTERS:
            return text
        if isinstance(value, str) and breaks_strings and "\n" in value.rstrip("\n"):
            lines = _LINE_WITH_BREAKS.findall(value)
            return '"' + "".join(f"\n{inner}{to_json(line)[1:-1]}" for line in lines) + '"'
        if not isinstance(value, list | dict) or not 0 < len(value) <= _MAX_LINES:
            return text
        items = list(value.values()) if isinstance(value, dict) else value
        if len(text) <= room and not any(item and isinstance(item, list | dict) for item in items):
            return text
        keys = [f"{to_json(key)}: " if isinstance(value, dict) else "" for key in value]
        rows = (
            inner + key + indented(item, inner, width - len(inner + key))
            for key, item in zip(keys, items, strict=True)
        )
        return "\n".join([text[0], ",\n".join(rows), indent + text[-1]])

    return Text(whole if len(whole) <= width else indented(value, "", width), True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _count_lines(text: str) -> int:
    return text.count("\n") + (text[-1:] not in ("", "\n"))


def _split(text: str) -> list[str]:
    """Lines with their ends. Past the limit, the last item is all the rest."""
    *lines, rest = text.split("\n", _MAX_LINES)
    return [f"{line}\n" for line in lines] + ([rest] if rest else [])


def _unpadded(lines: Iterable[Line]) -> list[Line]:
    """Join each long run of blank lines, which could push the next line out of sight."""
    kept: list[Line] = []
    for (_, is_blank), group in groupby(lines, lambda line: (line.sign, line.raw.isspace())):
        run = list(group)
        if is_blank and len(run) > _MAX_BLANK_LINES:
            run = [run[0]._replace(raw="".join(line.raw for line in run))]
        kept += run
    return kept
