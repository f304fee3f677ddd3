"""A call as it is put to a person: its request, its edits, and whether it is still that call."""

from collections.abc import Collection, Mapping
from inspect import isawaitable
from typing import Any

from ..arguments.views import MAX_BYTES, View
from ..base.clock import Deadline
from ..base.errors import Refusal
from ..base.records import NOT_REDONE, Request
from ..waiting.waiter import Waiter
from .impact import Impact, Template, impact_failed
from .inputs import CallInput, bounded
from .previews import Preview
from .previews import tool_preview as preview_of
from .readers import discard


class Proposal:
    """Notes the state of a call's values when it is made, so that it can tell if they change."""

    __slots__ = ("_editable", "_impact", "_preview", "_quoted", "_shown_after_edit", "call")

    def __init__(
        self,
        call: CallInput,
        impact: Impact | None,
        preview: Impact | None,
        editable: bool | Collection[str],
    ) -> None:
        self.call, self._impact, self._editable = call, impact, editable
        self._preview = preview
        self._quoted: str | None = None
        self._shown_after_edit: dict[str, str | None] | None = None
        if call.view.mutable:
            call.view.freeze()
            self._quoted = self._quoted_from_owner()

    @property
    def quoted(self) -> str | None:
        """What a format impact quotes from `self`."""
        return self._quoted

    def has_changed(self) -> bool:
        call, before = self.call, self.call.view
        if not before.mutable:
            return False
        if self._quoted is not None and self._quoted != self._quoted_from_owner():
            return True
        return not View(call.values, call.tool.treatments).matches(before)

    async def impact(self, waiter: Waiter, deadline: Deadline) -> str | None:
        if self._impact is None or self.call.view.flaw:
            return None
        impact = self._predict(self.call.values)
        if isawaitable(impact):
            try:
                impact = await waiter.resolve(impact, deadline)
            except Exception as error:
                impact = impact_failed(error)
        return self._impact_text(impact, self.call.view)

    async def preview(self, waiter: Waiter, deadline: Deadline) -> Preview | None:
        if self._preview is None or self.call.view.flaw:
            return None
        try:
            given = self._preview(self.call, self.call.values)
            given = await waiter.resolve(given, deadline) if isawaitable(given) else given
            preview = preview_of(given, self.call.secrets())
        except Exception as error:
            return _preview_failed(error)
        if preview and len(preview.text) > MAX_BYTES:
            raise Refusal("too_large", f"its preview is over {MAX_BYTES >> 20} MiB")
        return preview

    def previews_after(self, edited: View) -> list[str | None]:
        """The digest of the preview that was first shown for an edit, if one was."""
        shown = self._shown_after_edit or {}
        return [shown[edited.fingerprint()]] if edited.fingerprint() in shown else []

    def request(self, preview: Preview | None, **terms: Any) -> Request:
        """`terms` are the fields that do not come from the call itself."""
        call, tool, view = self.call, self.call.tool, self.call.view
        terms.update(description=tool.description, server=tool.server, call_id=call.call_id)
        if call.session:
            terms.update(session_id=call.session.id, user=call.session.user)
        if self._editable:
            terms["editable"] = editable = self._editable_names()
            terms["schemas"] = tool.editor.schemas(editable)
        if view.mutable:
            terms["labels"] = view.labels()
        if preview:
            terms.update(_fields_of(preview))
        terms.update(reason=call.redact(call.reason), is_plan=bool(call.steps))
        # Empty fields are left to their defaults, which halves what a waiting request holds.
        given = {name: value for name, value in terms.items() if value}
        return Request(tool=tool.name, arguments=view.arguments, **given)

    def revised(self, request: Request, changes: Mapping[str, Any]) -> Request:
        """The request as it would read after an edit. Raises a `Refusal` for a bad one."""
        typed, view = self.checked(changes)
        impact = self._predict({**self.call.values, **typed})
        if isawaitable(impact):
            discard(impact)
            impact = NOT_REDONE
        update: dict[str, Any] = {
            "arguments": view.arguments,
            "labels": view.labels(),
            "remember": None,
        }
        if self._preview:
            update |= _fields_of(self._preview_now({**self.call.values, **typed}, view))
        return request.model_copy(update={**update, "impact": self._impact_text(impact, view)})

    def checked(self, changes: Mapping[str, Any]) -> tuple[dict[str, Any], View]:
        """An edit's values in their annotated types, and the view of the edited call."""
        tool = self.call.tool
        typed = tool.editor.validate(changes, self._editable_names(), self.call.values)
        view = View({**self.call.values, **typed}, tool.treatments)
        if view.flaw:
            raise Refusal("invalid_edit", view.flaw[1])
        return typed, view

    def _preview_now(self, values: Mapping[str, Any], view: View) -> Preview | None:
        assert self._preview is not None
        try:
            if isawaitable(given := self._preview(self.call, values)):
                discard(given)
                return preview_of(NOT_REDONE, ())
            preview = preview_of(given, self.call.secrets(view))
        except Exception as error:
            preview = _preview_failed(error)
        self._shown_after_edit = self._shown_after_edit or {}
        self._shown_after_edit.setdefault(view.fingerprint(), preview.digest if preview else None)
        return preview

    def _editable_names(self) -> tuple[str, ...]:
        view, allowed = self.call.view, self._editable
        return tuple(
            name
            for name in self.call.values
            if (allowed is True or name in (allowed or ()))
            and name in view.arguments
            and name not in view.inexact
        )

    def _predict(self, values: Mapping[str, Any]) -> Any:
        try:
            impact = self._impact and self._impact(self.call, values)
            return impact if impact is None or isawaitable(impact) else str(impact)
        except Exception as error:
            return impact_failed(error)

    def _impact_text(self, impact: object, view: View) -> str | None:
        if impact is None:
            return None
        is_masked = isinstance(self._impact, Template)
        return bounded(str(impact), () if is_masked else self.call.secrets(view))

    def _quoted_from_owner(self) -> str | None:
        return self._impact.owner_state(self.call) if isinstance(self._impact, Template) else None


def _preview_failed(error: Exception) -> Preview | None:
    return preview_of(f"unknown: working out the preview failed ({type(error).__name__})", ())


def _fields_of(preview: Preview | None) -> dict[str, Any]:
    text, is_diff, digest = preview[:3] if preview else (None, False, None)
    return {"preview": text, "preview_is_diff": is_diff, "preview_digest": digest}
