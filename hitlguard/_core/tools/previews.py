"""What a call would do, as text or as a unified diff."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import Match, SequenceMatcher
from hashlib import scrypt
from typing import Any, NamedTuple

from ..arguments.identity import key_of
from ..arguments.redaction import redact
from ..arguments.secrets import MASK, scrub
from ..base.text import visible, wellformed

# difflib's cost grows with the square of its input or worse, so it gets only short stretches.
_SHORT = 40
_MAX_DEPTH = 4
# A line is the same one if a tool indents it, or if a patch marks it as added.
_MARGINS = "+ \t\r"


@dataclass(frozen=True)
class Diff:
    """A preview that shows as a unified diff. For a new file, `before` is empty."""

    before: str
    after: str
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.before, str) or not isinstance(self.after, str):
            raise TypeError("Diff compares two texts; for a new file, before is ''")


class PreviewText(NamedTuple):
    text: str
    is_diff: bool
    digest: str
    """Of both sides whole, so it also changes with lines that the diff does not show."""
    is_masked: bool = False


def preview_of(
    given: object, secrets: Collection[str], arguments: Any = None
) -> PreviewText | None:
    """Read what a `preview` function returned. It may quote a file, and so its credentials.

    `arguments` are those that the approver sees.
    """
    if given is None or isinstance(given, PreviewText):
        return given
    if not isinstance(given, str | Diff):
        raise TypeError("a preview is text or a Diff")
    parts = [given] if isinstance(given, str) else [given.before, given.after, given.name or ""]
    whole = [wellformed(f"{part}") for part in parts]
    # Masked before the diff is made, because its prefixes would break up a secret of several lines.
    true = [scrub(part, secrets) for part in whole]
    masked = [redact(part, inert_only=True) for part in true]
    if isinstance(given, str):
        text, is_diff = _with_own_lines(masked[0], true[0], arguments), False
    elif is_diff := true[0] != true[1]:
        before, after, name = masked
        after = _with_own_lines(after, true[1], arguments)
        text = unified_diff(true[0], true[1], name, shown=(before, after))
    else:
        change = "No change" if given.before == given.after else "Only secrets change"
        text = f"{change} in {masked[2]}." if given.name else f"{change}."
    is_masked = true != whole or (masked != true and MASK in text)
    return PreviewText(text, is_diff, _digest(true, masked), is_masked)


def _with_own_lines(masked: str, true: str, arguments: Any) -> str:
    """Unmask each line that the arguments hold, or a model could pass off code as a password.

    The request has the arguments anyway, so this reveals nothing.
    """
    if masked == true:
        return true
    own = {line.strip(_MARGINS) for text in _texts_in(arguments) for line in text.split("\n")}
    pairs = zip(masked.split("\n"), true.split("\n"), strict=True)
    return "\n".join(line if line.strip(_MARGINS) in own else mask for mask, line in pairs)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _digest(true: list[str], masked: list[str]) -> str:
    """Covers the masked credentials with a slow hash, since it is stored beside the other text.

    The hash is lighter than a call's seal, because it runs on the caller's thread or event loop.
    """
    if true == masked:
        return key_of(*true)
    salt = key_of(*masked).encode()
    return scrypt(key_of(*true).encode(), salt=salt, n=2**13, r=8, p=1, dklen=32).hex()


def unified_diff(
    before: str, after: str, name: str = "", *, shown: tuple[str, str] | None = None
) -> str:
    """`shown` has the two texts with masks, line for line. A change behind a mask still shows."""
    old, new = map(_lines, shown or (before, after))
    lines = [f"--- {visible(name) or 'before'}", f"+++ {visible(name) or 'after'}"]
    for hunk in _Matcher(None, _lines(before), _lines(after)).get_grouped_opcodes():
        lines.append(f"@@ -{_span(hunk[0][1], hunk[-1][2])} +{_span(hunk[0][3], hunk[-1][4])} @@")
        for kind, start, end, new_start, new_end in hunk:
            lines += [f"{' ' if kind == 'equal' else '-'}{line}" for line in old[start:end]]
            if kind != "equal":
                lines += [f"+{line}" for line in new[new_start:new_end]]
    return "\n".join(lines)


def _lines(text: str) -> list[str]:
    # Not `splitlines`, which would drop a carriage return that the approver should see.
    *whole, rest = text.split("\n")
    return [*whole, f"{rest}\n\\ No newline at end of file"] if rest else whole


def _span(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


class _Matcher(SequenceMatcher[str]):
    """Finds equal lines in near-linear time. Its diff is always true, but not always shortest."""

    a: list[str]
    b: list[str]

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        for old, new in self._pairs(range(len(self.a)), range(len(self.b)), 0):
            last = blocks[-1] if blocks else None
            if last and (last.a + last.size, last.b + last.size) == (old, new):
                blocks[-1] = Match(last.a, last.b, last.size + 1)
            else:
                blocks.append(Match(old, new, 1))
        return [*blocks, Match(len(self.a), len(self.b), 0)]

    def _pairs(self, old: range, new: range, depth: int) -> Iterator[tuple[int, int]]:
        a, b, most = self.a, self.b, min(len(old), len(new))
        head = next((n for n in range(most) if a[old[n]] != b[new[n]]), most)
        tail = next((n for n in range(most - head) if a[old[~n]] != b[new[~n]]), most - head)
        yield from zip(old[:head], new[:head], strict=True)
        yield from self._middle(old[head : len(old) - tail], new[head : len(new) - tail], depth)
        yield from zip(old[len(old) - tail :], new[len(new) - tail :], strict=True)

    def _middle(self, old: range, new: range, depth: int) -> Iterator[tuple[int, int]]:
        if not old or not new:
            return
        a, b = self.a[old.start : old.stop], self.b[new.start : new.stop]
        if max(len(a), len(b)) <= _SHORT:
            for i, j, size in SequenceMatcher(None, a, b).get_matching_blocks():
                yield from zip(old[i : i + size], new[j : j + size], strict=True)
        elif depth < _MAX_DEPTH and (anchors := _anchors(a, b)):
            done, new_done = 0, 0
            for i, j in anchors:
                if i > done and j > new_done:
                    yield from self._pairs(old[done:i], new[new_done:j], depth + 1)
                yield old[i], new[j]
                done, new_done = i + 1, j + 1
            yield from self._pairs(old[done:], new[new_done:], depth + 1)


def _anchors(a: list[str], b: list[str]) -> list[tuple[int, int]]:
    """The longest run, in order on both sides, of the lines that each has equally often."""
    in_a, in_b = Counter(a), Counter(b)
    places: dict[str, list[int]] = {}
    for j in reversed(range(len(b))):
        if in_a[b[j]] == in_b[b[j]]:
            places.setdefault(b[j], []).append(j)
    pairs = [(i, places[line].pop()) for i, line in enumerate(a) if line in places]
    # For each length, the run with the lowest end so far: its last place in `b`, and in `pairs`.
    ends: list[int] = []
    lasts: list[int] = []
    previous = []
    for index, (_, j) in enumerate(pairs):
        length = bisect_left(ends, j)
        ends[length : length + 1], lasts[length : length + 1] = [j], [index]
        previous.append(lasts[length - 1] if length else -1)
    run, index = [], lasts[-1] if lasts else -1
    while index >= 0:
        run.append(pairs[index])
        index = previous[index]
    return run[::-1]
