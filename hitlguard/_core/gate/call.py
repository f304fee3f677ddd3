"""What the gate is given: a tool's settings, and one call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..asking.confirmer import Confirmer
from ..audit.listeners import Listeners
from ..audit.telemetry import ToolSignals
from ..base.records import Call
from ..sessions.totals import Total
from ..sessions.tracker import SessionTracker
from ..tools.inputs import CallInput, RequestSettings
from ..tools.tool import Tool
from .rules import Judge


class Promotion(Protocol):
    """A policy's leave for a tier-3 tool to run at tier 2, until a date."""

    @property
    def by(self) -> str: ...
    @property
    def until(self) -> object: ...
    def is_active(self) -> bool: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings(RequestSettings):
    """A tool's options, combined with its guard's and the policy's."""

    tier: int
    """The highest tier that the tool's declaration or the policy gives it."""
    base_tier: int
    """The tier of a call that no rule matches."""
    why: str
    """Where `tier` comes from, for the approver."""
    totals: tuple[Total, ...]
    rules: tuple[Judge, ...]
    """The tool's own, then the policy's."""
    promotion: Promotion | None
    groups: tuple[str, ...]
    scopes: tuple[str, ...]
    """What a rejection of this tool casts doubt on: the tool and its groups."""
    remember: bool | frozenset[str]
    confirmer: Confirmer
    timeout: float | None
    store_timeout: float
    """Seconds for which a call waits for a store or a journal."""
    on_timeout: str
    on_edit: Callable[[Any, dict[str, Any]], Any] | None
    on_deny: Any
    find_session: Callable[[Call], object] | None
    check_process: Callable[[], None]
    """Raises a `Refusal` in a worker that lacks its parent's policy."""
    sessions: SessionTracker
    listeners: Listeners
    signals: ToolSignals


class GuardedTool(Tool):
    guard: object
    """Kept alive, so that the test fixture can still find it."""
    settings: Settings
    """Replaced whole whenever the guard is configured."""


class BoundCall(CallInput):
    """One call: its values, session and ids. `CallInput` lists the fields."""

    __slots__ = ()

    tool: GuardedTool
    settings: Settings
    steps: Sequence[BoundCall]
