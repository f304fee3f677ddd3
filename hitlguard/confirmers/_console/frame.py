"""Lays a request out as lines for a terminal. No I/O.

Invariants:

1. All text is drawn through `Text` or `Line`, so it holds no control character.
2. No line is wider than the terminal, so the terminal never starts a line with untrusted text.
3. Untrusted text follows a label, an indent or the gutter, and so cannot pose as a label.
4. Whatever is left out is counted on the screen.
"""

from collections.abc import Iterable, Iterator, Sequence

from ..._core.base.records import Request
from ..._core.base.text import MARKER, RETURN, TAB
from ..._display import Argument, Fact, Layout, Line, Preview, Text, counted, duration, layout

_MIN_COLUMNS, _MAX_COLUMNS = 20, 100
_LABEL_COLUMNS = 10
_USUAL_ROWS = 24
# Two rows for the frame, and three for the keys and the question.
_FIXED_ROWS = 5
# The rows that a text gets before it is folded, on even the fullest screen.
_LEAST_ROOM = 8
_ROOM_BESIDE_PREVIEW = 3
# A fold takes a row and a key press, so it must hide more than this.
_NOT_WORTH_FOLDING = 2
_MAX_ARGUMENTS = 30
_MAX_DENIALS = 3
_SUMMARY = ("tool", "server", "impact")
# A longer text is folded without first being laid out whole.
_MAX_LAID_OUT = 100_000
_PLAIN_MARKERS = str.maketrans({"⟨": "<", "⟩": ">", TAB: ">", RETURN: "^M"})
_NARROW = f"⟨⟩{TAB}{RETURN}"
_BOLD_RED = "1;31"
_REVERSED = "\x1b[7m\\g<0>\x1b[27m"
_COLOURS = {"+": "32", "-": "31"}


class Frame:
    """`rows` is the screen's height, if it has one."""

    def __init__(
        self, columns: int, rows: int | None = None, encoding: str = "utf-8", colour: bool = False
    ) -> None:
        self.columns = min(max(columns, _MIN_COLUMNS), _MAX_COLUMNS)
        self._rows, self._encoding, self._colour = rows, encoding, colour
        glyphs = f"┏┃┗━┆│⟨⟩{TAB}{RETURN}"
        self._plain = glyphs.encode(encoding, "replace").decode(encoding) != glyphs
        self._top, self._side, self._bottom, self._rule, self._gutter, self._bar = list(
            "+|+-:|" if self._plain else glyphs[:6]
        )
        self._full = False
        self._folds = 0

    @property
    def folded(self) -> bool:
        """Whether the last drawing left something out."""
        return self._folds > 0

    def draw(
        self,
        request: Request,
        *,
        full: bool = False,
        edited: bool = False,
        title: str | None = None,
    ) -> list[str]:
        """The framed request. `full` folds nothing, and nor is a plan ever folded."""
        self._full, shown = full or request.is_plan, layout(request)
        body = self._fitted(shown)
        if self._rows and len(body) + _FIXED_ROWS > self._rows:
            self._full, folds = False, self._folds
            note = f"{len(body)} lines above: scroll up to read them all"
            summary = self._facts(fact for fact in shown.before if fact.kind in _SUMMARY)
            body += ["", *self._field("Long", note), *summary]
            self._folds = folds
        title = title or ("EDITED CALL" if edited else "APPROVAL NEEDED")
        top = f"{self._top}{self._rule} {title} ".ljust(self.columns, self._rule)
        side = self._paint(self._side, _BOLD_RED)
        return [
            self._paint(top, _BOLD_RED),
            *(f"{side} {self._highlight(line)}".rstrip(" ") for line in body),
            self._paint(self._bottom.ljust(self.columns, self._rule), _BOLD_RED),
        ]

    def remark(self, text: str) -> list[str]:
        """A message outside the frame, which may quote untrusted text."""
        self._full = False
        return self._block("  ", Text(text), 2, _LEAST_ROOM, words=True)

    def _paint(self, text: str, code: str | None) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._colour and code else text

    def _highlight(self, row: str) -> str:
        return MARKER.sub(_REVERSED, row) if self._colour else row

    def _fitted(self, shown: Layout) -> list[str]:
        """The rows that the screen has to spare go to the preview, and then to the long values."""
        rows = self._rows or _USUAL_ROWS
        room = _ROOM_BESIDE_PREVIEW if shown.preview else _LEAST_ROOM
        self._folds = 0
        body, folds = list(self._body(shown, room)), self._folds
        end = self._field("Remember", shown.remember.raw) if shown.remember else []
        spare = rows - _FIXED_ROWS - len(body)
        if shown.preview:
            end[:0] = self._preview(shown.preview, max(spare - len(end), rows // 2, _LEAST_ROOM))
        # Less one, because a value may now fill all of its room, which a folded one does not.
        if folds and (more := (spare - len(end)) // folds - 1) > 0:
            self._folds -= folds
            body = list(self._body(shown, room + more))
        return body + end

    def _body(self, shown: Layout, room: int) -> Iterator[str]:
        yield from self._facts(shown.before)
        for step in shown.steps:
            yield ""
            yield from self._field("Step", step.heading.raw)
            yield from self._facts(step.before)
            yield from self._arguments(step.arguments, room)
            yield from self._facts(step.after)
        yield from [""] if shown.steps else self._arguments(shown.arguments, room)
        yield from self._facts(shown.after if self._full else self._shortened(shown.after))
        if shown.seconds_left is not None:
            yield from self._field("Time left", duration(shown.seconds_left))

    def _shortened(self, facts: Sequence[Fact]) -> list[Fact]:
        kept = [fact for fact in facts if not fact.is_minor]
        denials = [index for index, fact in enumerate(kept) if fact.kind == "denial"]
        if len(older := denials[:-_MAX_DENIALS]) > _NOT_WORTH_FOLDING:
            note = self._fold_note(f"{len(older):,} earlier denials")
            kept[older[0] : older[-1] + 1] = [Fact("denial", Text(note))]
        return kept

    def _facts(self, facts: Iterable[Fact]) -> Iterator[str]:
        for fact in facts:
            if fact.kind == "reason":
                yield from self._field("Agent", f'says (unverified): "{fact.text.raw}"')
            else:
                yield from self._field(fact.label, fact.text.raw)

    def _arguments(self, arguments: Sequence[Argument], room: int) -> Iterator[str]:
        yield "Arguments" if arguments else "Arguments none"
        fits = self._full or len(arguments) <= _MAX_ARGUMENTS + _NOT_WORTH_FOLDING
        for argument in arguments if fits else arguments[:_MAX_ARGUMENTS]:
            label = f"{argument.heading.raw} = "
            value = argument.value(self.columns - 4 - len(label))
            if value.has_lines and (listing := self._listing(value.listing(), room)):
                yield from self._block("  ", Text(label + value.extent), 4, _LEAST_ROOM)
                yield from listing
            else:
                # A string is not drawn as JSON: a command or a path should read as it will be used.
                quote = "" if value.is_json else '"'
                text = Text(label + quote + value.raw + quote)
                yield from self._block("  ", text, 4, max(room, _LEAST_ROOM // 2))
        if not fits:
            more = len(arguments) - _MAX_ARGUMENTS
            yield from self._field("More", self._fold_note(f"{more:,} more arguments"))

    def _preview(self, preview: Preview, room: int) -> list[str]:
        """Of a diff that does not fit, the changed lines come first, in their order."""
        caption, lines = self._field("Preview", preview.caption.raw), preview.listing()
        room, digits = room - len(caption), _digits(lines)
        if not preview.is_diff:
            if preview.text.has_lines and (rows := self._listing(lines, room)):
                return caption + rows
            return self._field("Preview", preview.text.raw, room)
        count, rows = self._fitting(lines, digits, room)
        if count == len(lines):
            return caption + rows
        changes = [line for line in lines if line.is_change or line.raw.startswith("\\")]
        count, rows = self._fitting(changes, digits, room - 1)
        if count < len(changes):
            count, rows = self._fitting(changes, digits, room - _NOT_WORTH_FOLDING)
        more = preview.changes - sum(line.span for line in changes[:count] if line.is_change)
        what = counted(more, "more changed line") if more else "unchanged lines"
        return caption + rows + self._fold_rows(what, 2)

    def _listing(self, lines: Sequence[Line], room: int) -> list[str]:
        """Whole lines from both ends. Nothing if the first is too long to be shown whole."""
        digits = _digits(lines)
        count, rows = self._fitting(lines, digits, room)
        if count == len(lines):
            return rows
        kept = room - _NOT_WORTH_FOLDING
        tail, _ = self._fitting(lines[::-1], digits, kept // 3)
        # Closing brackets tell nothing, so their rows go to the start.
        if not any(line.raw.strip(")]}, \n") for line in lines[len(lines) - tail :]):
            tail = 0
        _, end = self._fitting(lines[len(lines) - tail :], digits, kept)
        head, top = self._fitting(lines, digits, kept - len(end))
        hidden = sum(line.span for line in lines[head : len(lines) - tail])
        return top and [*top, *self._fold_rows(counted(hidden, "line"), 2), *end]

    def _fitting(self, lines: Sequence[Line], digits: int, room: int) -> tuple[int, list[str]]:
        """How many of the first lines fit in `room` rows, and those rows."""
        rows: list[str] = []
        for count, line in enumerate(lines):
            if not self._full and len(line.raw.strip().replace(" ", "")) > _MAX_LAID_OUT:
                return count, rows
            new = self._numbered(line, digits)
            if not self._full and len(rows) + len(new) > room:
                return count, rows
            rows += new
        return len(lines), rows

    def _numbered(self, line: Line, digits: int) -> list[str]:
        number = "" if line.number is None else line.number
        lead = f"  {number:>{digits}} {self._bar}{line.sign or ' '}"
        gutter = f"  {'':>{digits}} {self._gutter}{line.sign or ' '}"
        if line.sign:
            lead, gutter = f"{lead} ", f"{gutter} "
        width = self.columns - 2 - len(lead)
        rows = _wrap(self._encoded(str(line)), width, width, False)
        colour = _COLOURS.get(line.sign)
        return [self._paint((gutter if i else lead) + row, colour) for i, row in enumerate(rows)]

    def _field(self, label: str, text: str, room: int = _LEAST_ROOM) -> list[str]:
        room = max(room, _LEAST_ROOM)
        return self._block(
            label.ljust(_LABEL_COLUMNS), Text(text), _LABEL_COLUMNS - 2, room, words=True
        )

    def _fold_note(self, what: str) -> str:
        self._folds += 1
        return f"[{what} folded; v shows all]"

    def _fold_rows(self, what: str, indent: int) -> list[str]:
        """A note in the gutter's own column, which no text can reach."""
        width = self.columns - 2 - indent
        return [" " * indent + row for row in _wrap(self._fold_note(what), width, width, True)]

    def _block(
        self, lead: str, text: Text, indent: int, room: int, *, words: bool = False
    ) -> list[str]:
        """`text` after `lead`, continued behind a gutter, and folded if it is over `room` rows."""
        gutter = f"{' ' * indent}{self._gutter} "
        first, rest = self.columns - 2 - len(lead), self.columns - 2 - len(gutter)

        def lay_out(part: Text, *, opens: bool = True) -> list[str]:
            rows: list[str] = []
            for line in self._lines(part):
                rows += _wrap(line, first if opens and not rows else rest, rest, words)
            return [(gutter if i or not opens else lead) + row for i, row in enumerate(rows)]

        if self._full or len(text) < _MAX_LAID_OUT:
            whole = lay_out(text)
            if self._full or len(whole) <= room:
                return whole
        tail_rows = max((room - _NOT_WORTH_FOLDING) // 3, 1)
        head_rows = room - _NOT_WORTH_FOLDING - tail_rows
        head, tail = min(head_rows * rest, len(text) // 2), min(tail_rows * rest, len(text) // 3)
        while len(lay_out(text[:head])) > head_rows:
            head = head * 7 // 8
        while len(lay_out(text[len(text) - tail :], opens=False)) > tail_rows:
            tail = tail * 7 // 8
        top, middle, end = text.ends(head, tail)
        note = self._fold_rows(counted(len(middle), "character"), indent)
        return [*lay_out(top), *note, *lay_out(end, opens=False)]

    def _lines(self, text: Text) -> list[str]:
        lines = text.lines()
        # After a final line break, a closing quote gets no row of its own.
        if lines[-1] in ("", '"'):
            lines[-2:] = ["".join(lines[-2:])]
        return self._encoded("\n".join(lines)).split("\n")

    def _encoded(self, safe: str) -> str:
        """Apply this before wrapping, because the escapes take up columns."""
        if self._plain:
            safe = safe.translate(_PLAIN_MARKERS)
        return safe.encode(self._encoding, "backslashreplace").decode(self._encoding)


def _digits(lines: Sequence[Line]) -> int:
    return max([3, *(len(str(line.number)) for line in lines if line.number)])


def _wrap(line: str, width: int, later_width: int, words: bool) -> Iterator[str]:
    start = 0
    while True:
        row = line[start : start + width]
        if not row.isascii():
            row = row[: _characters_in(row, width)]
        if start + len(row) >= len(line):
            yield row
            return
        if words and (space := line.rfind(" ", start + 1, start + len(row) + 1)) > 0:
            row = line[start:space]
            start += 1
        else:
            # A space at the end of a row cannot be seen, and in a command it matters.
            row = row.rstrip(" ") or row
        yield row
        start, width = start + len(row), later_width


def _characters_in(row: str, width: int) -> int:
    """How many characters surely fit. Terminals disagree on widths, so this overestimates them."""
    for index, char in enumerate(row):
        width -= 1 if char < "\u1100" or char in _NARROW else 2
        if width < 0:
            return index
    return len(row)
