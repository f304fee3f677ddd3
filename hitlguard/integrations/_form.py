"""A request as an MCP elicitation form, and the filled form as a decision."""

import json
from collections.abc import Mapping
from typing import Any

from .._core.bind.views import to_json
from .._core.errors import Refusal
from .._core.records import Decision, Request
from .._core.text import visible

_EDIT = "new_"


def message(request: Request) -> str:
    """Every argument in full. Each fact is one line, so no text can pose as another."""
    lines = [f"Approve this call to {request.tool}?"]
    if request.impact:
        lines.append(f"Impact: {request.impact}")
    lines += [f"Asked because: {trigger}" for trigger in request.triggers]
    lines.append("Arguments:" if request.arguments else "It has no arguments.")
    lines += [f"  {name} = {to_json(value)}" for name, value in request.arguments.items()]
    if request.reason:
        lines.append(f"The agent says (unverified): {to_json(request.reason)}")
    if request.denied_before:
        tools = dict.fromkeys(rejection.tool for rejection in request.denied_before)
        lines.append(f"Rejected earlier in this session: {', '.join(tools)}")
    return "\n".join(map(visible, lines))


def schema(request: Request) -> dict[str, Any]:
    """A form that approves nothing and edits nothing when it is sent back untouched."""
    fields: dict[str, Any] = {
        "approve": {"type": "boolean", "title": "Approve", "default": False},
        "reason": {"type": "string", "title": "Reason (optional)"},
    }
    # All are text, because a client may send false or 0 for a field that nobody touched.
    for name in request.editable:
        form = "text" if isinstance(request.arguments[name], str) else "JSON"
        fields[_EDIT + name] = {
            "type": "string",
            "title": f"New {visible(name)}",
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
            try:
                is_text = isinstance(request.arguments.get(name), str)
                changes[name] = text if is_text else json.loads(text)
            except (TypeError, ValueError):
                raise Refusal("invalid_edit", f"the new {name!r:.100} is not JSON") from None
    return Decision.approve(arguments=changes or None, reason=reason)
