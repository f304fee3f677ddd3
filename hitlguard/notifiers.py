"""Sends tier-2 actions and alerts to people."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from ._core.bind.views import to_json
from ._core.clock import to_seconds
from ._core.errors import needs_extra
from ._core.records import AuditEvent
from ._core.text import visible

__all__ = ["AppriseNotifier"]

_IN_FULL = 10
_MAX_TEXT = 300
_VERBS = {
    "requested": "is waiting for approval",
    "succeeded": "ran",
    "allowed": "was allowed",
    "cancelled": "was interrupted",
}
# Each service has its own markup, and most turn any address into a link. No escape works in all
# of them, so whatever could start one is swapped for a character that only looks like it.
_ACTIVE = re.compile(r"[<>@#&*`~|\\\[\]]|(?<![^\W_])_|_(?![^\W_])|(?<!\d):(?=\S)|:(?=[^\s\d])")
_HOST_DOT = re.compile(r"(?<=\w)[.\u3002\uff0e\uff61](?=[^\W\d]|\d+\.\d|\d+[^\W\d])")
_FULL_WIDTH = 0xFEE0


class AppriseNotifier:
    """Notifies every apprise URL given: Slack, Teams, e-mail and the rest.

    After each message it rests for `gap` seconds, and merges what came meanwhile into one digest.
    With `waiting=True` it also says when an approval is waiting. `link` is the address of a
    request, with `{id}` for its id; giving it turns `waiting` on.
    """

    def __init__(
        self,
        *urls: str,
        waiting: bool = False,
        link: str | None = None,
        gap: float | timedelta = 5,
    ) -> None:
        with needs_extra("notify"):
            import apprise
        if not urls:
            raise ValueError("AppriseNotifier needs a URL, such as 'slack://...' or 'mailto://...'")
        if link is not None and not re.fullmatch(r"https?://\S+", link):
            raise ValueError("link must be a web address, such as https://host/requests/{id}")
        self._apprise = apprise.Apprise()
        for number, url in enumerate(urls, 1):
            # The URL itself is a credential, so the error gives only its place.
            if not isinstance(url, str) or not self._apprise.add(url):
                raise ValueError(f"apprise does not understand URL number {number}")
        self._link = link
        self.waiting = waiting or link is not None
        self.gap = to_seconds("gap", gap)

    def __call__(self, event: AuditEvent) -> None:
        self.send_all([event])

    def send_all(self, events: Sequence[AuditEvent]) -> None:
        """Send one message about the events. Raises if any service did not take it."""
        # What needs a person comes first, so that a burst of routine actions cannot bury it.
        ordered = sorted(events, key=lambda event: event.type not in ("alert", "requested"))
        parts = [self._paragraph(event) for event in ordered[:_IN_FULL]]
        rest = Counter(_headline(event) for event in ordered[_IN_FULL:])
        counted = rest.most_common(_IN_FULL)
        parts += [f"{count} more: {headline}" for headline, count in counted]
        if others := rest.total() - sum(count for _, count in counted):
            parts.append(f"{others} more of other kinds")
        title = _headline(events[0]) if len(events) == 1 else f"{len(events)} events"
        calm = all(event.type in ("succeeded", "allowed") for event in events)
        if not self._apprise.notify(
            title=f"hitlguard: {title}",
            body="\n\n".join(parts),
            body_format="text",
            notify_type="info" if calm else "warning",
        ):
            raise ConnectionError("a notification service did not take the message")

    def _paragraph(self, event: AuditEvent) -> str:
        asks = event.type == "requested"
        arguments = ", ".join(f"{name} = {to_json(v)}" for name, v in event.arguments.items())
        details = {
            "Impact": event.impact,
            "Result": event.summary,
            "Error": event.error,
            "Agent says (unverified)" if asks else "Reason": event.reason,
            "Arguments": arguments,
            "User": event.user,
            "Session": event.session_id,
            "Promoted by": event.promoted_by,
        }
        lines = [f"{label}: {_inert(text)}" for label, text in details.items() if text]
        if asks and self._link:
            lines.append(f"Review: {self._link.replace('{id}', event.request_id)}")
        return "\n".join([_headline(event), *lines])


def _headline(event: AuditEvent) -> str:
    tool = _inert(event.tool)
    if event.type == "alert":
        return f"{event.outcome} alert" + (f" for {tool}" if tool else "")
    return f"{tool} {_VERBS.get(event.type, event.type)}"


def _inert(text: str) -> str:
    """One line that no service reads as a mention, a link or markup."""
    if len(text) > _MAX_TEXT:
        text = f"{text[:_MAX_TEXT]}... ({len(text)} characters)"
    text = _ACTIVE.sub(lambda match: chr(ord(match[0]) + _FULL_WIDTH), visible(text))
    return _HOST_DOT.sub("(.)", text)
