"""A request as an MCP elicitation form, and the filled form as a decision."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from .. import Decision, Request
from ..ext import CallLayout, Fact, Line, Refusal, Text, layout, parse_value, value_at

ROUND_TRIPS = "2026-07-28"
"""From this version of MCP on, a server sends no requests. Versions are dates, so they sort."""
LITERAL = re.compile(r"[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*")
"""A name to which neither Markdown nor Slack gives a meaning."""

_EDIT = "new_"


def require_support(modes: object, advice: str = "") -> None:
    """Refuse the call unless the client's `elicitation` capability covers forms."""
    # A client that names no mode supports forms.
    if modes is None or (value_at(modes, "form") is None and value_at(modes, "url") is not None):
        cause = "this MCP client cannot ask its user: it lacks form elicitation"
        raise Refusal("error", cause + advice)


def message(request: Request) -> str:
    """The request in a code block, which a client that draws Markdown leaves as it is."""
    question = f"Approve this call to {_literal(request.tool)}?"
    return "\n".join([question, "```", *plain_lines(request), "```"])


def plain_lines(request: Request, *, is_short: bool = True) -> list[str]:
    """The facts, and every argument in full. The short form has no tool and no minor fact.

    Each line starts with a label or a gutter, so no text can pose as another or close a code block.
    """

    def facts(given: Iterable[Fact]) -> list[str]:
        return [
            f"Asked because: {fact.text}" if fact.kind == "trigger" else str(fact)
            for fact in given
            if not (is_short and (fact.kind == "tool" or fact.is_minor))
        ]

    shown = layout(request)
    lines = facts(shown.before)
    for step in shown.steps:
        inner = [*facts(step.before), *_arguments(step), *facts(step.after)]
        lines += [f"Step {step.heading}", *(f"  {line}" for line in inner)]
    if not shown.steps:
        lines += _arguments(shown)
    lines += facts(shown.after)
    if shown.preview:
        lines += [f"Preview: {shown.preview.caption}", *_numbered(shown.preview.listing())]
    if shown.remember:
        lines.append(f"Remember: {shown.remember}")
    return lines


def _literal(name: str) -> str:
    if LITERAL.fullmatch(name):
        return name
    return f"`{str(Text(name)).replace('`', '⟨U+0060⟩')}`"


def _arguments(call: CallLayout) -> list[str]:
    lines = ["Arguments:" if call.arguments else "It has no arguments."]
    for argument in call.arguments:
        if (value := argument.value()).has_lines:
            lines += [f"  {argument.heading} = {value.extent}", *_numbered(value.listing())]
        else:
            lines.append(f"  {argument}")
    return lines


def _numbered(lines: Iterable[Line]) -> list[str]:
    return [f"  {line.number or '':>4} │{line.sign} {line}".rstrip(" ") for line in lines]


def schema(request: Request) -> dict[str, Any]:
    """A form that approves nothing and edits nothing when it is sent back untouched."""
    fields: dict[str, Any] = {
        "approve": {"type": "boolean", "title": "Approve", "default": False},
        "reason": {"type": "string", "title": "Reason (optional)"},
    }
    if request.remember:
        fields["remember"] = {
            "type": "boolean",
            "title": "Remember",
            "description": "Also allow what the message lists under Remember. Not with an edit.",
            "default": False,
        }
    # All are text, because a client may send false or 0 for a field that nobody touched.
    for name in request.editable:
        form = "text" if isinstance(request.arguments[name], str) else "JSON"
        fields[_EDIT + name] = {
            "type": "string",
            "title": f"New {_literal(name)}",
            "description": f"As {form}. Leave it empty to keep the value.",
        }
    return {"type": "object", "properties": fields, "required": ["approve"]}


def decision(request: Request, action: str, content: Mapping[str, Any] | None) -> Decision:
    content = content or {}
    if action == "cancel":
        raise Refusal("timeout", "the user closed the form without answering")
    reason = content.get("reason")
    reason = reason if isinstance(reason, str) and reason.strip() else None
    if action == "decline" or content.get("approve") is False:
        return Decision.deny(reason)
    if action != "accept" or content.get("approve") is not True:
        raise Refusal("error", "the client's answer holds neither a yes nor a no")
    changes = {}
    for field, text in content.items():
        if field.startswith(_EDIT) and text not in ("", None):
            name = field.removeprefix(_EDIT)
            if not isinstance(text, str):
                raise Refusal("invalid_edit", f"the new {name!r:.100} did not arrive as text")
            try:
                current, schema = request.arguments.get(name), request.schemas.get(name)
                changes[name] = parse_value(text, current, schema)
            except ValueError as error:
                raise Refusal("invalid_edit", f"the new {name!r:.100}: {error}") from None
    remember = bool(request.remember) and content.get("remember") is True
    if remember and changes:
        raise Refusal("invalid_edit", "an edited call cannot be remembered; choose one of the two")
    return Decision.approve(arguments=changes or None, reason=reason, remember=remember)
