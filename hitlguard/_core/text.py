"""Makes untrusted text safe to encode and safe to show."""

import re
from itertools import groupby
from unicodedata import normalize

_UNUSUAL = re.compile(r"[^\x20-\x7e]+| {9,}")
# Python calls these printable, yet they draw nothing. The brackets are here so that text cannot
# imitate a marker.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef⟨⟩]"
)
# No language stacks this many accents, and a tall stack draws over the neighbouring lines.
_STACKED = re.compile(
    "[\u0300-\u036f\u0483-\u0489\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f]{5,}"
)
# Persian, Indic scripts, Japanese and emoji need these between their own characters.
_JOINERS = "\u200c\u200d\u3000"
_EMOJI_STYLE = "\ufe0f"
_NAMES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def wellformed(text: str) -> str:
    """Spell out lone surrogates, which UTF-8, JSON and OTLP cannot carry."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def fold(name: str) -> str:
    """A form that is equal for names that differ only in letter case, accent encoding or edges."""
    return normalize("NFKC", name).strip().casefold()


def visible(text: str) -> str:
    """Return one line in which control, bidi and invisible characters and padding are markers."""
    if text.isascii() and text.isprintable() and " " * 9 not in text:
        return text
    return _STACKED.sub(lambda stack: _markers(stack[0]), _UNUSUAL.sub(_reveal, text))


def _reveal(match: re.Match[str]) -> str:
    run = match[0]
    if run[0] == " ":
        return f"⟨{len(run)} spaces⟩"
    if _draws(run):
        return run
    pieces = []
    for shown, indexes in groupby(range(len(run)), lambda index: _is_ordinary(run, index)):
        piece = "".join(run[index] for index in indexes)
        pieces.append(piece if shown else _markers(piece))
    return "".join(pieces)


def _draws(text: str) -> bool:
    return text != "" and text.isprintable() and not _BLANK.search(text)


def _is_ordinary(run: str, index: int) -> bool:
    char = run[index]
    if char == _EMOJI_STYLE:
        return _draws(run[index - 1 : index])
    if char in _JOINERS:
        before = run[max(index - 2, 0) : index].removesuffix(_EMOJI_STYLE)[-1:]
        return _draws(before) and _draws(run[index + 1 : index + 2])
    return _draws(char)


def _markers(text: str) -> str:
    markers = []
    for char, repeats in groupby(text):
        name = _NAMES.get(char) or f"U+{ord(char):04X}"
        count = sum(1 for _ in repeats)
        markers.append(f"⟨{name}⟩" if count == 1 else f"⟨{name} x{count}⟩")
    return "".join(markers)
