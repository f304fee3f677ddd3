"""A call as it is put to a person: its request, its edits, and whether it is still that call."""

from collections.abc import Mapping
from inspect import isawaitable
from typing import Any, Literal, NamedTuple

from ..arguments.views import MAX_BYTES, View
from ..base.clock import Deadline, now
from ..base.errors import Refusal
from ..base.records import NOT_REDONE, Request
from ..waiting.waiter import Waiter
from .impact import Template
from .inputs import CallInput, bounded
from .previews import PreviewText, preview_of
from .readers import discard

_Option = Literal["impact", "preview"]

# The model chooses the secrets, so it must not be able to hide a line unremarked.
_MASKED = "note: the preview has *** for a secret of this call, or what looks like a credential"


class Effects(NamedTuple):
    """What a call would do, by its tool's `impact` and `preview`."""

    impact: str | None
    preview: PreviewText | None

    def fields(self) -> dict[str, Any]:
        text, is_diff, digest = self.preview[:3] if self.preview else (None, False, None)
        previewed = {"preview": text, "preview_is_diff": is_diff, "preview_digest": digest}
        return {"impact": self.impact, **previewed}


class Proposal:
    """Notes the state of a call's values when it is made, so that it can tell if they change."""

    __slots__ = ("_shown_after_edit", "call", "quoted")

    def __init__(self, call: CallInput) -> None:
        self.call = call
        self.quoted: str | None = None
        """What a format impact quotes from `self`."""
        self._shown_after_edit: Mapping[str, str | None] = {}
        if call.view.mutable:
            call.view.freeze()
            self.quoted = self._quoted_from_self()

    def has_changed(self) -> bool:
        call, before = self.call, self.call.view
        if not before.mutable:
            return False
        if self.quoted is not None and self.quoted != self._quoted_from_self():
            return True
        return not View(call.values, call.tool.treatments).matches(before)

    async def effects(self, waiter: Waiter, deadline: Deadline) -> Effects | None:
        call, settings = self.call, self.call.settings
        if not (settings.impact or settings.preview) or call.view.flaw:
            return None
        impact = await self._work_out("impact", waiter, deadline)
        return Effects(self._impact(impact, call.view), await self.preview(waiter, deadline))

    async def preview(self, waiter: Waiter, deadline: Deadline) -> PreviewText | None:
        preview = self._preview(await self._work_out("preview", waiter, deadline), self.call.view)
        if preview and len(preview.text) > MAX_BYTES:
            raise Refusal("too_large", f"its preview is over {MAX_BYTES >> 20} MiB")
        return preview

    def previews_after(self, edited: View) -> list[str | None]:
        """The digest of the preview that was first shown for an edit, if one was."""
        shown = self._shown_after_edit
        return [shown[edited.fingerprint()]] if edited.fingerprint() in shown else []

    def request(
        self, triggers: tuple[str, ...], effects: Effects | None, terms: Mapping[str, Any]
    ) -> Request:
        """`terms` are the fields that do not come from the call or its settings."""
        call, tool, view, settings = self.call, self.call.tool, self.call.view, self.call.settings
        is_masked = effects and effects.preview and effects.preview.is_masked
        fields = {
            **terms,
            "created_at": terms.get("created_at") or now(),
            "description": tool.description,
            "server": tool.server,
            "call_id": call.call_id,
            "triggers": (*triggers, *view.notes(), *[_MASKED] * bool(is_masked)),
            "reason": call.redact(call.reason),
            "approvals": settings.approvals,
            "is_plan": bool(call.steps),
        }
        if isinstance(settings.approvers, frozenset):
            fields["approvers"] = tuple(sorted(settings.approvers))
        if call.session:
            fields.update(session_id=call.session.id, user=call.session.user)
        if settings.editable:
            fields["editable"] = editable = self._editable_names()
            fields["schemas"] = tool.editor.schemas(editable)
        if view.mutable:
            fields["labels"] = view.labels()
        if effects:
            fields.update(effects.fields())
        # Empty fields are left to their defaults, which halves what a waiting request holds.
        given = {name: value for name, value in fields.items() if value}
        return Request(tool=tool.name, arguments=view.arguments, **given)

    def revised(self, request: Request, changes: Mapping[str, Any]) -> Request:
        """The request as it would read after an edit. Raises a `Refusal` for a bad one."""
        typed, view = self._checked(changes)
        call, values = self.call, {**self.call.values, **typed}
        impact, given = self._work_out_now("impact", values), self._work_out_now("preview", values)
        preview = self._preview(given, view)
        if call.settings.preview and given is not NOT_REDONE:
            shown = {view.fingerprint(): preview.digest if preview else None}
            self._shown_after_edit = {**shown, **self._shown_after_edit}
        update = {"arguments": view.arguments, "labels": view.labels(), "remember": None}
        effects = Effects(self._impact(impact, view), preview)
        return request.model_copy(update=update | effects.fields())

    def approved_edit(self, changes: Mapping[str, Any]) -> tuple[dict[str, Any], View]:
        """The arguments of the call's `edited`. Raises a `Refusal` if the edit cannot be used."""
        typed, view = self._checked(changes)
        # After the new view is taken, so that it cannot absorb a change that nobody approved.
        if self.has_changed():
            raise Refusal("changed")
        return typed, view

    def _checked(self, changes: Mapping[str, Any]) -> tuple[dict[str, Any], View]:
        """An edit's values in their annotated types, and the view of the edited call."""
        tool = self.call.tool
        typed = tool.editor.validate(changes, self._editable_names(), self.call.values)
        view = View({**self.call.values, **typed}, tool.treatments)
        if view.flaw:
            raise Refusal("invalid_edit", view.flaw[1])
        return typed, view

    def _editable_names(self) -> tuple[str, ...]:
        view, allowed = self.call.view, self.call.settings.editable
        return tuple(
            name
            for name in self.call.values
            if (allowed is True or name in (allowed or ()))
            and name in view.arguments
            and name not in view.inexact
        )

    def _impact(self, given: object, view: View) -> str | None:
        is_masked = isinstance(self.call.settings.impact, Template)
        secrets = () if is_masked else self.call.secrets(view)
        try:
            return None if given is None else bounded(str(given), secrets)
        except Exception as error:
            return _failed("impact", error)

    def _preview(self, given: object, view: View) -> PreviewText | None:
        try:
            return preview_of(given, self.call.secrets(view), view.arguments)
        except Exception as error:
            return preview_of(_failed("preview", error), ())

    def _quoted_from_self(self) -> str | None:
        impact = self.call.settings.impact
        return impact.quoted_from_self(self.call) if isinstance(impact, Template) else None

    async def _work_out(self, option: _Option, waiter: Waiter, deadline: Deadline) -> object:
        given = self._start(option, self.call.values)
        try:
            return await waiter.resolve(given, deadline) if isawaitable(given) else given
        except Exception as error:
            return _failed(option, error)

    def _work_out_now(self, option: _Option, values: Mapping[str, Any]) -> object:
        """For an edit, whose vote is counted on a thread that cannot await."""
        if isawaitable(given := self._start(option, values)):
            discard(given)
            return NOT_REDONE
        return given

    def _start(self, option: _Option, values: Mapping[str, Any]) -> object:
        function = getattr(self.call.settings, option)
        try:
            return function(self.call, values) if function else None
        except Exception as error:
            return _failed(option, error)


def _failed(option: _Option, error: Exception) -> str:
    return f"unknown: working out the {option} failed ({type(error).__name__})"
