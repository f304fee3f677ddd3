"""Decides which facts of a request are shown, and in what order. A display decides their look."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypedDict

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from .._core.arguments.views import to_json
from .._core.base.clock import now
from .._core.base.records import Rejection, Request
from .values import Preview, Text, spell

Kind = Literal[
    "tool",
    "server",
    "impact",
    "trigger",
    "note",
    "reason",
    "denial",
    "user",
    "session",
    "description",
    "approvers",
]

_LABELS: dict[Kind, str] = {
    "tool": "Tool",
    "server": "Server",
    "impact": "Impact",
    "trigger": "Trigger",
    "note": "Note",
    "reason": "The agent says (unverified)",
    "denial": "Denied",
    "user": "User",
    "session": "Session",
    "description": "About",
    "approvers": "Needs",
}
# Starts a trigger that says what a value does not show, and not why the call asks.
_NOTE = "note: "


@dataclass(frozen=True, slots=True)
class Fact:
    """One thing to tell the approver. Draw a kind that you do not know as its label and text."""

    kind: Kind
    text: Text

    @property
    def label(self) -> str:
        return _LABELS[self.kind]

    @property
    def is_minor(self) -> bool:
        """Whether a short display may leave it out."""
        return self.kind in ("session", "description")

    def __str__(self) -> str:
        return f"{self.label}: {self.text.quoted() if self.kind == 'reason' else self.text}"


@dataclass(frozen=True, slots=True)
class Denial(Fact):
    """A call that was rejected earlier in the session, with the parts that `text` is made of."""

    tool: Text
    arguments: Text
    by: Text
    reason: Text


@dataclass(frozen=True, slots=True)
class Argument:
    """One argument. `str(argument)` is all of it on one line."""

    name: Text
    note: Text | None
    """What the value leaves out, such as its class. Two calls may differ in nothing else."""
    _value: Any

    @property
    def heading(self) -> Text:
        """The name and the note."""
        name = self.name if self.name.raw.isidentifier() else self.name.quoted()
        note = f" ({to_json(self.note.raw)[1:-1]})" if self.note else ""
        return Text(name.raw + note)

    def value(self, width: int = 60) -> Text:
        """Draw it with `listing()` if it `has_lines`."""
        return spell(self._value, width, breaks_strings=True)

    def line(self) -> Text:
        return Text(f"{self.heading.raw} = {to_json(self._value)}", True)

    def __str__(self) -> str:
        return str(self.line())


@dataclass(frozen=True, slots=True)
class CallLayout:
    """Draw `before`, `arguments` and `after`, in that order."""

    before: tuple[Fact, ...]
    arguments: tuple[Argument, ...]
    after: tuple[Fact, ...]

    def texts(self, kind: Kind) -> list[Text]:
        """The facts of one kind, for a display that gives them a place of their own."""
        return [fact.text for fact in (*self.before, *self.after) if fact.kind == kind]


@dataclass(frozen=True, slots=True)
class StepLayout(CallLayout):
    """One step of a plan. `str(step)` is a short form of it, as plain lines."""

    number: int
    tool: Text
    tier: int

    @property
    def heading(self) -> Text:
        return Text(f"{self.number}. {self.tool.raw} (tier {self.tier})")

    def __str__(self) -> str:
        lines = [f"impact: {text}" for text in self.texts("impact")]
        lines += map(str, self.arguments)
        lines += [f"agent says (unverified): {text.quoted()}" for text in self.texts("reason")]
        return "\n".join([str(self.heading), *(f"   {line}" for line in lines)])


@dataclass(frozen=True, slots=True)
class Layout(CallLayout):
    """A whole request. A plan has `steps`, which are drawn in place of its `arguments`."""

    steps: tuple[StepLayout, ...]
    seconds_left: float | None
    preview: Preview | None
    """What the call would do. Give it room before a long argument."""
    remember: Text | None
    """What `Decision.approve(remember=True)` would cover. Never offer it with an edit."""


@with_config(ConfigDict(strict=True, extra="forbid"))
class StepData(TypedDict):
    """An item of `arguments["steps"]` in a plan's request. Queues hold it, so it cannot change."""

    number: int
    tool: str
    tier: int
    impact: str | None
    arguments: dict[str, Any]
    labels: dict[str, str]
    triggers: Sequence[str]
    unverified_reason: str | None


def layout(request: Request) -> Layout:
    """The facts that an approver must be able to see."""
    steps, preview = tuple(map(step_layout, _steps_of(request))), request.preview
    return Layout(
        before=(
            *_facts("tool", request.tool),
            *_facts("server", request.server),
            *_facts("impact", request.impact),
            *_triggers(request.triggers),
        ),
        arguments=() if steps else _arguments(request.arguments, request.labels),
        after=(
            *_notes(request.triggers),
            *_facts("reason", request.reason or None),
            *map(_denial, request.denied_before),
            *_facts("user", request.user),
            *_facts("session", request.session_id),
            *_facts("description", request.description),
            *_facts("approvers", _needed(request)),
        ),
        steps=steps,
        seconds_left=(request.expires_at - now()).total_seconds() if request.expires_at else None,
        preview=None if preview is None else Preview(Text(preview), request.preview_is_diff),
        remember=Text(request.remember) if request.remember else None,
    )


def step_layout(step: StepData) -> StepLayout:
    return StepLayout(
        before=(*_facts("impact", step["impact"]), *_triggers(step["triggers"])),
        arguments=_arguments(step["arguments"], step["labels"]),
        after=(*_notes(step["triggers"]), *_facts("reason", step["unverified_reason"] or None)),
        number=step["number"],
        tool=Text(step["tool"]),
        tier=step["tier"],
    )


def duration(seconds: float) -> str:
    minutes, rest = divmod(max(math.ceil(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "min"), (0 if hours else rest, "s")]
    return " ".join(f"{count} {unit}" for count, unit in parts if count) or "0 s"


def _facts(kind: Kind, *texts: str | None) -> tuple[Fact, ...]:
    return tuple(Fact(kind, Text(text)) for text in texts if text is not None)


def _triggers(triggers: Sequence[str]) -> tuple[Fact, ...]:
    return _facts("trigger", *(text for text in triggers if not text.startswith(_NOTE)))


def _notes(triggers: Sequence[str]) -> tuple[Fact, ...]:
    return _facts("note", *(text[len(_NOTE) :] for text in triggers if text.startswith(_NOTE)))


def _arguments(values: Mapping[str, Any], labels: Mapping[str, str]) -> tuple[Argument, ...]:
    return tuple(
        Argument(Text(name), Text(labels[name]) if name in labels else None, value)
        for name, value in values.items()
    )


def _denial(rejection: Rejection) -> Denial:
    by = f" by {rejection.by}" if rejection.by else ""
    why = f": {rejection.reason}" if rejection.reason else ""
    return Denial(
        "denial",
        Text(f"earlier{by}, {rejection.tool} {to_json(rejection.arguments)}{why}"),
        tool=Text(rejection.tool),
        arguments=spell(rejection.arguments),
        by=Text(rejection.by or ""),
        reason=Text(rejection.reason or ""),
    )


def _needed(request: Request) -> str | None:
    if request.approvers is None and request.approvals <= 1:
        return None
    names = f" from {', '.join(request.approvers)}" if request.approvers else ""
    return f"{request.approvals} approval(s){names}"


def _steps_of(request: Request) -> list[StepData]:
    """Any agent may call its request a plan. One of another shape is shown as it is, in full."""
    if not request.is_plan or request.arguments.keys() != {"steps"}:
        return []
    try:
        return _step_list().validate_python(request.arguments["steps"], strict=True)
    except ValidationError:
        return []


@cache
def _step_list() -> TypeAdapter[list[StepData]]:
    return TypeAdapter(list[StepData])
