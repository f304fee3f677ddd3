"""Sends tier-2 actions and alerts to people."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from ._core.arguments.views import to_json
from ._core.audit.notify_queue import Notifier
from ._core.base.clock import to_seconds
from ._core.base.errors import needs_extra
from ._core.base.records import AuditEvent
from ._core.base.text import visible

__all__ = ["AppriseNotifier"]

_IN_FULL = 10
_MAX_TEXT = 300
# Room for what apprise puts between a title and a body when it joins them.
_JOIN_BYTES = 16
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


class _Paragraph(NamedTuple):
    text: str
    link: str = ""
    """The last line, with the break before it. It is never cut."""


class AppriseNotifier(Notifier):
    """Notifies every apprise URL given: Slack, Teams, e-mail and the rest.

    After each message it rests for `gap` seconds, and merges what came meanwhile into one digest.
    A digest that is too long for a service goes to it as several messages.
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

    def send_all(self, events: Sequence[AuditEvent]) -> None:
        """Send a digest of the events. Raises if any service did not take all of it."""
        paragraphs = self._digest(events)
        title = _headline(events[0]) if len(events) == 1 else f"{len(events)} events"
        is_routine = all(event.type in ("succeeded", "allowed") for event in events)
        kind = "info" if is_routine else "warning"
        # A list, so that one service's failure does not keep the digest from the next.
        taken = [_send(service, title, paragraphs, kind) for service in self._apprise]
        if not all(taken):
            raise ConnectionError("a notification service did not take the message")

    def _digest(self, events: Sequence[AuditEvent]) -> list[_Paragraph]:
        # What needs a person comes first, so that a burst of routine actions cannot bury it.
        ordered = sorted(events, key=lambda event: event.type not in ("alert", "requested"))
        paragraphs = [_Paragraph(self._details(e), self._link_to(e)) for e in ordered[:_IN_FULL]]
        rest: Counter[str] = Counter()
        for event in ordered[_IN_FULL:]:
            if link := self._link_to(event):
                paragraphs.append(_Paragraph(_headline(event), link))
            else:
                rest[_headline(event)] += 1
        counted = rest.most_common(_IN_FULL)
        paragraphs += [_Paragraph(f"{count} more: {headline}") for headline, count in counted]
        if others := rest.total() - sum(count for _, count in counted):
            paragraphs.append(_Paragraph(f"{others} more of other kinds"))
        return paragraphs

    def _link_to(self, event: AuditEvent) -> str:
        if event.type != "requested" or not self._link:
            return ""
        return f"\nReview: {self._link.replace('{id}', event.request_id)}"

    def _details(self, event: AuditEvent) -> str:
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
        return "\n".join([_headline(event), *lines])


def _send(service: Any, title: str, paragraphs: list[_Paragraph], kind: str) -> bool:
    """Apprise's own splitting is off unless the URL asks for it, and may cut through a link."""
    from apprise import Apprise

    if service.title_maxlen > 0:
        title = _cut(f"hitlguard: {title}", lambda text: len(text.encode()) <= service.title_maxlen)
    else:
        # Such a service, as for SMS, puts the title in the body, where room is short.
        title = "hitlguard"
    send = partial(Apprise(service).notify, title=title, body_format="text", notify_type=kind)
    return all(send(body) for body in _bodies(paragraphs, partial(_fits, service, title)))


def _fits(service: Any, title: str, body: str) -> bool:
    """Counts bytes after escaping, which is safe whichever way the service counts."""
    from apprise.conversion import convert_between

    if service.title_maxlen <= 0 or service.overflow_amalgamate_title:
        body = f"{title}\n{body}"
    sent = convert_between("text", service.resolve_format("text"), body)  # type: ignore[no-untyped-call]
    too_long = 0 < service.body_maxlen < len(sent.encode()) + _JOIN_BYTES
    return not (too_long or 0 < service.body_max_line_count <= body.count("\n"))


def _bodies(paragraphs: list[_Paragraph], fits: Callable[[str], bool]) -> Iterator[str]:
    """Fill each message with whole paragraphs. One that is too long by itself is cut."""
    body = ""
    for text, link in paragraphs:
        paragraph = _cut(text, fits, link)
        if body and not fits(f"{body}\n\n{paragraph}"):
            yield body
            body = ""
        body = f"{body}\n\n{paragraph}" if body else paragraph
    yield body


def _cut(text: str, fits: Callable[[str], bool], end: str = "") -> str:
    whole = text + end
    while text and not fits(whole):
        text = text[: len(text) * 9 // 10]
        whole = f"{text}...{end}" if text else end.lstrip()
    return whole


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
