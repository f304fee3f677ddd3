"""A request as a Slack message, and the dialog behind its Deny button. No I/O.

Untrusted text goes only into the text elements of rich text. Slack parses nothing there, whereas
in mrkdwn it makes mentions and links.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ... import Decision, Request
from ...ext import mask_credentials, visible
from ...store import Entry
from .._form import LITERAL, plain_lines

Block = dict[str, Any]

# Slack states no limit for a whole message, but refuses one of about 11,000 characters or more.
_MAX_BYTES = 8000
_MAX_TEXT = 3000
_MAX_STATUS_LINE = 300
# The description is left out: it is the tool's author's, and "a bearer token" there is no secret.
_TEXTS = ("tool", "server", "impact", "reason", "user", "session_id", "preview", "remember")
_MASKED = "A likely credential is masked"
_TOO_LONG = "The request does not fit in a message"
# For the states whose labels do not say whether the call ran.
_RUNS = {
    **dict.fromkeys(["rejected", "expired", "abandoned"], "The call did not run."),
    # Another confirmer may have approved the same call.
    "withdrawn": "The call did not run on this request.",
    "delivered": "Its agent has the approval, and has not said whether the call ran.",
}


class Target(NamedTuple):
    """What a button or a dialog answers. Slack hands it back, so a click needs no look-up."""

    id: str
    version: str
    channel: str
    has_session: bool


class Body(NamedTuple):
    text: str
    omission: str | None = None
    """Why `text` is not all that an approver must see, if it is not."""


OMITTED = Body("", _TOO_LONG)


def body(request: Request) -> Body:
    try:
        masked = _masked(request)
        text, is_masked = "\n".join(plain_lines(masked, is_short=False)), masked != request
    except RecursionError:
        return OMITTED
    if len(text.encode()) > _MAX_BYTES:
        start = text.encode()[:_MAX_TEXT].decode(errors="ignore")
        return Body(f"{start}\n[The rest is left out.]", _TOO_LONG)
    return Body(text, _MASKED if is_masked else None)


def _masked(request: Request) -> Request:
    parts = {name: mask_credentials(getattr(request, name)) for name in _TEXTS}
    parts["triggers"] = tuple(map(mask_credentials, request.triggers))
    parts["labels"] = {name: mask_credentials(text) for name, text in request.labels.items()}
    parts["arguments"] = _masked_arguments(request.arguments)
    parts["denied_before"] = tuple(
        denial.model_copy(
            update={
                "arguments": _masked_arguments(denial.arguments),
                "reason": mask_credentials(denial.reason),
            }
        )
        for denial in request.denied_before
    )
    return request.model_copy(update=parts)


def _masked_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """As in records, an argument such as `password=None` or `use_token=True` is left as it is."""
    flags = {name: value for name, value in arguments.items() if isinstance(value, bool | None)}
    return {name: flags.get(name, value) for name, value in mask_credentials(arguments).items()}


def status(entry: Entry) -> list[str]:
    """Where the request stands, who decided and whether the call ran."""
    has_note = entry.note and entry.state != "abandoned"  # That note only repeats the label.
    lines = [f"{entry.label}: {entry.note}" if has_note else entry.label]
    if entry.state == "rejected" and (denial := entry.decision) is not None:
        lines.append(f"Denied by {', '.join(denial.names) or 'an unnamed reviewer'}")
        lines += [f"Reason: {denial.reason}"] if denial.reason else []
        lines += ["The session was stopped."] * denial.stop
    elif names := entry.approved_by:
        count = f" ({len(names)} of {entry.needed})" if entry.needed > 1 else ""
        lines.append(f"Approved by {', '.join(names)}{count}")
    if entry.changes:
        lines.append(f"Edited by a reviewer: {', '.join(entry.changes)}")
    if entry.state in _RUNS:
        lines.append(_RUNS[entry.state])
    if entry.state == "pending":
        lines.append(f"Expires {entry.request.expires_at:%Y-%m-%d %H:%M:%S} UTC")
    return [_short(line) for line in lines]


def _short(line: str) -> str:
    line = visible(mask_credentials(line))
    return line if len(line) <= _MAX_STATUS_LINE else f"{line[:_MAX_STATUS_LINE]}..."


def marker(id: str) -> str:
    """The id of a message's first block, by which the message can be found again."""
    return f"hitlguard:{id}"


def message(entry: Entry, shown: Body, channel: str, link: str | None) -> dict[str, Any]:
    """The arguments that posting and updating share."""
    request, is_open = entry.request, entry.state == "pending"
    headline, *details = status(entry)
    head = [{**_text(headline), "style": {"bold": True}}, *(_text(f"\n{d}") for d in details)]
    blocks = [{**_rich("section", head), "block_id": marker(entry.id)}]
    if shown.text:
        starts = range(0, len(shown.text), _MAX_TEXT)
        blocks.append(_rich("preformatted", [_text(shown.text[i : i + _MAX_TEXT]) for i in starts]))
    consequence = ", so it cannot be approved here" if is_open else ""
    foot = [_text(f"{shown.omission}{consequence}. ")] if shown.omission else []
    if link:
        url = link.replace("{id}", entry.id)
        foot.append({"type": "link", "url": url, "text": "Open it in the inbox"})
    else:
        foot.append(_text(f"To see it in a terminal: hitlguard show {entry.id}"))
    blocks.append(_rich("section", foot))
    if is_open:
        value = json.dumps(Target(entry.id, entry.version, channel, bool(request.session_id)))
        buttons = [] if shown.omission else [_button("approve", "Approve", value, style="primary")]
        if buttons and request.remember:
            buttons.append(_button("remember", "Approve and remember", value))
        buttons.append(_button("deny", "Deny", value, style="danger"))
        blocks.append({"type": "actions", "elements": buttons})
    # Unlike the blocks, the text of a notification is parsed for mentions and links.
    tool = request.tool if len(request.tool) <= 80 and LITERAL.fullmatch(request.tool) else "a tool"
    text = f"Approve a call to {tool}?" if is_open else f"A call to {tool}: {entry.label}"
    return {"channel": channel, "text": text, "blocks": blocks, "parse": "none"}


def notice(text: str) -> dict[str, Any]:
    """A private answer to a click."""
    return {"text": "About your answer", "blocks": [_rich("section", [_text(_short(text))])]}


def deny_dialog(target: Target) -> dict[str, Any]:
    reason = {"type": "plain_text_input", "multiline": True, "max_length": _MAX_TEXT}
    blocks = [_input("reason", "Reason, which the agent is told", reason)]
    if target.has_session:
        option = {"text": _plain("Stop the session"), "value": "stop"}
        blocks.append(_input("stop", "Later calls", {"type": "checkboxes", "options": [option]}))
    return {
        "type": "modal",
        "callback_id": "deny",
        "private_metadata": json.dumps(target),
        "title": _plain("Deny the call"),
        "submit": _plain("Deny"),
        "close": _plain("Cancel"),
        "blocks": blocks,
    }


def denial(view: Mapping[str, Any], by: str) -> Decision:
    """The decision in a submitted `deny_dialog`."""
    values = view["state"]["values"]
    reason = (values["reason"]["reason"].get("value") or "").strip()
    stop = "stop" in values and bool(values["stop"]["stop"].get("selected_options"))
    return Decision.deny(reason or None, by, stop)


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _plain(text: str) -> Block:
    return {"type": "plain_text", "text": text}


def _rich(kind: str, elements: list[Block]) -> Block:
    return {"type": "rich_text", "elements": [{"type": f"rich_text_{kind}", "elements": elements}]}


def _button(action: str, label: str, value: str, **style: str) -> Block:
    return {"type": "button", "action_id": action, "text": _plain(label), "value": value, **style}


def _input(name: str, label: str, element: Block) -> Block:
    field = {"label": _plain(label), "element": {**element, "action_id": name}}
    return {"type": "input", "block_id": name, "optional": True, **field}
