"""Put a human between an AI agent and its dangerous tools."""

from . import _frameworks
from ._core.base.errors import Denied, Pending
from ._core.base.records import AuditEvent, Call, Decision, Request
from ._core.base.scopes import Session, session
from ._core.gate.rules import Rule
from ._core.guard import Guard
from ._core.sessions.limits import Limits
from ._core.sessions.totals import Total
from ._core.tools.previews import Diff
from ._plan import Plan, PlanFailed, dry_run
from ._policy.policy import Policy
from .confirmers import ConsoleConfirmer as _ConsoleConfirmer

__all__ = [
    "AuditEvent",
    "Call",
    "Decision",
    "Denied",
    "Diff",
    "Guard",
    "Limits",
    "Pending",
    "Plan",
    "PlanFailed",
    "Policy",
    "Request",
    "Rule",
    "Session",
    "Total",
    "configure",
    "default_guard",
    "dry_run",
    "requires_confirmation",
    "session",
]

_frameworks.register()
Guard.default_confirmer = _ConsoleConfirmer()
_default = Guard()
requires_confirmation = _default.requires_confirmation
configure = _default.configure


def default_guard() -> Guard:
    """The guard behind `requires_confirmation` and `configure`."""
    return _default
