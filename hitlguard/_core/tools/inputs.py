"""What went into one call."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from ..arguments.contexts import is_context
from ..arguments.identity import CallKey, fingerprints
from ..arguments.secrets import scrub, spellings
from ..arguments.shapes import shape_of
from ..arguments.signature import Arguments
from ..arguments.views import Treatments, View
from ..base.records import Approvers, Call
from ..base.scopes import Session
from ..base.text import MAX_TEXT, wellformed
from ..waiting.threads import WorkerQueue
from ..waiting.waiter import Waiter
from .tool import Tool

_MAX_ID = 256

# One at a time, because each takes 16 MiB and a whole core.
_sealing: WorkerQueue[tuple[CallKey, str]] = WorkerQueue(
    lambda jobs: [key.seal(salt) for key, salt in jobs]
)


Impact = Callable[["CallInput", Mapping[str, Any]], Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class RequestSettings:
    """The part of a tool's `Settings` that its requests show."""

    impact: Impact | None
    preview: Impact | None
    editable: bool | frozenset[str]
    approvers: Approvers
    approvals: int


@dataclass(slots=True, eq=False, repr=False)
class CallInput:
    """A `BoundCall`, as rules, records and confirmers know it.

    It is never changed: finding its session or editing it gives another.
    """

    tool: Tool
    settings: RequestSettings
    """The tool's when the call began, so that `configure` cannot change a call under way."""
    values: dict[str, Any]
    """The caller's own objects, by parameter."""
    given: Arguments | None = None
    """The arguments as the caller passed them, if there was a caller."""
    reason: object = None
    """The agent's own words."""
    call_id: str | None = None
    session: Session | None = None
    context: Sequence[Any] = ()
    """What a framework gave a bridge beside the arguments."""
    has_ended: Callable[[], bool] | None = None
    """Says whether the framework's run that made the call is over."""
    steps: Sequence[CallInput] = ()
    """The calls that this one stands for, if it asks for a dry-run plan."""
    changes: dict[str, Any] | None = None
    """The approver's edit, which `values` already has."""
    first_view: View | None = None

    def __post_init__(self) -> None:
        self.tool.read_late_markers()
        if self.call_id is not None:
            self.call_id = wellformed(str(self.call_id)[:_MAX_ID])

    @property
    def view(self) -> View:
        """A copy of the values as they were when it was first asked for."""
        if self.first_view is None:
            self.first_view = View(self.values, self.tool.treatments)
        return self.first_view

    def arguments(self) -> Arguments:
        """What to call the body with."""
        if self.given and not self.changes:
            return self.given
        assert self.tool.binder is not None
        return self.tool.binder.unbind(self.values, len(self.given[0]) if self.given else 0)

    def edited(self, changes: Mapping[str, Any], view: View) -> Self:
        # The records of the edited call must not show a secret that the edit replaced.
        view.secrets = spellings([*view.secrets, *self.view.secrets])
        values = {**self.values, **changes}
        return replace(self, values=values, changes=dict(changes), first_view=view)

    def key(self) -> CallKey:
        parts = [fingerprints(c.values, c.view, c.tool.treatments) for c in (self, *self.steps)]
        secrets = " ".join(masked for _, masked in parts if masked) or None
        return CallKey(self.tool.name, self.tool.server, [shown for shown, _ in parts], secrets)

    def digest(self) -> str:
        """Equal for calls in one session that look the same to an approver."""
        return self.key().digest(self.session and self.session.key)

    async def identify(self, waiter: Waiter, salt: str = "") -> str:
        """The digest, with a seal of any masked values."""
        digest, key = self.digest(), self.key()
        return (
            digest if key.secrets is None else f"{digest}:{await seal(key, digest + salt, waiter)}"
        )

    def injected(self) -> list[Any]:
        """The frameworks' context objects."""
        return [*self.context, *(v for v in self.values.values() if is_context(type(v)))]

    def for_rules(self, values: Mapping[str, Any]) -> Call:
        extras = self.tool.binder and self.tool.binder.extras
        # What `**kwargs` caught is also there by name, or a rule that looks for it would miss it.
        named = {**values[extras], **values} if extras else dict(values)
        return Call(self.tool.name, named, self.session, self.tool.server)

    def secrets(self, view: View | None = None) -> Collection[str]:
        """What free text must not hold: the secrets in the arguments, and those of `self`."""
        own, name = (view or self.view).secrets, self.tool.self_parameter
        if name is None or shape_of(type(self.values[name])) != "record":
            return own
        return spellings([*own, *View({name: self.values[name]}, Treatments()).secrets])

    def redact(self, text: object) -> str | None:
        """Free text about this call, of bounded length and without the call's secrets."""
        return None if text is None else bounded(str(text), self.secrets())


async def seal(key: CallKey, salt: str, waiter: Waiter) -> str | None:
    sealed: str | None = await waiter.result(_sealing.put((key, salt)))
    return sealed


def bounded(text: str, secrets: Collection[str]) -> str | None:
    if len(text) <= MAX_TEXT:
        return scrub(wellformed(text), secrets) or None
    # A cut could leave half a secret, which no search would find.
    head = "" if secrets else f"{wellformed(text[:MAX_TEXT])} "
    return f"{head}<{len(text)} characters in all>"
