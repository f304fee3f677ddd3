"""Turns untrusted values into HTML.

Whatever a template prints passes through `visible` and is then escaped, unless it is `Markup`.
Only this module makes `Markup`.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from .._core.arguments.views import to_json
from .._core.base.text import MARKER, visible, wellformed
from .._display import Argument, Line, Text, counted, duration
from ..store import STATE_LABELS
from ._security import form_of, root_of

# A text of more characters is folded, between a head and a tail of these lengths.
_LONG, _HEAD, _TAIL = 3000, 1500, 500
_BLOCK_CHARACTERS = 20_000
_EXCERPT = 200
# Past this many characters, an element for each marker would be more than a browser can lay out.
_MAX_HIGHLIGHTED = 100_000
# A listing's lines count as rows of about this many characters.
_ROW = 100
_ROWS, _ROWS_BESIDE_DIFF = 400, 12
_TAGS = {"+": "ins", "-": "del"}
_BLOCK = Markup("<span class=block>{}</span>")
_FOLDED = Markup("{}<details class=fold><summary>{}</summary>{}</details>{}")


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    usual = {"root": root_of(request), "form": form_of(request), "context": None, "problem": None}
    return HTMLResponse(_templates.get_template(template).render({**usual, **values}), status)


def redirect(request: Request, page: str) -> Response:
    return RedirectResponse(root_of(request) + page, 303)


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def field_key(number: int, text: str) -> str:
    """Names a field after its first text, so that any page can tell whether it was changed."""
    return f"edit.{number}.{digest(text)[:8]}"


def _edited(form: Mapping[str, str]) -> list[str]:
    fields = [(key, text) for key, text in form.items() if key.startswith("edit.")]
    return [text for number, (key, text) in enumerate(fields) if key != field_key(number, text)]


def _stacked(items: Sequence[Argument | Text]) -> Text:
    """A line for each item, where an element for each would be too many."""
    lines = (item.line() if isinstance(item, Argument) else item.quoted() for item in items)
    return Text("\n".join(line.raw for line in lines), is_json=True)


def _whole(value: object) -> Markup:
    """All of a text. The middle of a long one opens on request, so that its end can be seen."""
    text = value if isinstance(value, Text) else Text(str(value))
    if len(text) <= _LONG:
        return _prose(text)
    head, middle, tail = text.ends(_HEAD, _TAIL)
    more = counted(len(middle), "more character")
    return _FOLDED.format(_prose(head), more, _prose(middle), _prose(tail))


def _prose(text: Text) -> Markup:
    return _marked("\n".join(text.lines()))


def _listing(lines: Sequence[Line], is_beside_diff: bool = False) -> Markup:
    """Numbered lines. Of too many, those in the middle open on request."""
    room = _ROWS_BESIDE_DIFF if is_beside_diff else _ROWS
    if _fitting(lines, room) == len(lines):
        return _numbered(lines)
    start, end = _fitting(lines, room // 2), len(lines) - _fitting(lines[::-1], room // 6)
    hidden = lines[start:end]
    more = counted(sum(line.span for line in hidden), "more line")
    return _FOLDED.format(_numbered(lines[:start]), more, _numbered(hidden), _numbered(lines[end:]))


def _fitting(lines: Sequence[Line], room: int) -> int:
    return sum(rows <= room for rows in accumulate(len(line.raw) // _ROW + 1 for line in lines))


def _numbered(lines: Iterable[Line]) -> Markup:
    rows = []
    for line in lines:
        tag = _TAGS.get(line.sign, "div")
        number = "" if line.number is None else f" data-number={line.number}"
        sign = f' data-sign="{line.sign}"' if line.sign else ""
        rows.append(f"<{tag} class=code{number}{sign}>{_marked(str(line))}</{tag}>")
    return Markup("".join(rows))


def _marked(safe: str) -> Markup:
    """Visible text as HTML. A huge one is in blocks, of which a browser lays out those in view."""
    if len(safe) <= _BLOCK_CHARACTERS:
        return _highlighted(safe)
    blocks = []
    for start in range(0, len(safe), _BLOCK_CHARACTERS):
        block = safe[start : start + _BLOCK_CHARACTERS]
        blocks.append(_BLOCK.format(_highlighted(block) if start < _MAX_HIGHLIGHTED else block))
    return Markup().join(blocks)


def _highlighted(safe: str) -> Markup:
    return Markup(MARKER.sub(r"<mark>\g<0></mark>", escape(safe)))


def _excerpt(value: object) -> str:
    """The start of a text or of some arguments, for one line of a list."""
    if isinstance(value, Mapping):
        text = ""
        for name, item in value.items():
            start = item[:_EXCERPT] if isinstance(item, str | list) else item
            text += f"{', ' if text else ''}{name[:_EXCERPT]}={to_json(start)}"
            if len(text) > _EXCERPT:
                break
    else:
        text = value.raw if isinstance(value, Text) else str(value)
    return text if len(text) <= _EXCERPT else f"{text[:_EXCERPT]}…"


def _typed(text: str) -> Markup:
    """The content of a form's field, which must come back as it is."""
    return escape(wellformed(text))


def _shown(value: object) -> str:
    return value if isinstance(value, Markup) else visible(str(value))


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    duration=duration,
    edited=_edited,
    excerpt=_excerpt,
    listing=_listing,
    stacked=_stacked,
    typed=_typed,
    whole=_whole,
)
_templates.globals["STATES"] = STATE_LABELS
