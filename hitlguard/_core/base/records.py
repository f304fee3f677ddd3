"""The records that users receive and return."""

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from .scopes import Session
from .text import wellformed

EventType = Literal[
    "requested",
    "approved",
    "rejected",
    "voted",
    "expired",
    "withdrawn",
    "timeout",
    "auto_approved",
    "remembered",
    "allowed",
    "refused",
    "cancelled",
    "succeeded",
    "failed",
    "paused",
    "planned",
    "alert",
]


NOT_REDONE = "unknown: it was not worked out again after the edit"


class Call(NamedTuple):
    """A call as rules see it. `arguments` holds the caller's own objects, defaults included."""

    tool: str
    arguments: Mapping[str, Any]
    session: Session | None
    server: str | None = None


class Rejection(BaseModel):
    """A call that a person turned down earlier in the session, with its audit arguments."""

    model_config = ConfigDict(frozen=True)

    tool: str
    arguments: dict[str, Any]
    by: str | None = None
    reason: str | None = None


class Request(BaseModel):
    """What an approver is asked. `arguments` is a full JSON copy with declared secrets masked.

    `reason` holds the agent's own words, which nothing has verified.
    """

    model_config = ConfigDict(frozen=True)

    id: str
    tool: str
    description: str | None = None
    tier: int = 3
    arguments: dict[str, Any]
    labels: dict[str, str] = Field(default_factory=dict)
    """By argument, what its JSON leaves out: the classes of models, and enum members' names."""
    triggers: tuple[str, ...] = ()
    impact: str | None = None
    reason: str | None = None
    session_id: str | None = None
    user: str | None = None
    server: str | None = None
    call_id: str | None = None
    created_at: AwareDatetime
    expires_at: AwareDatetime | None = None
    editable: tuple[str, ...] = ()
    schemas: dict[str, Any] = Field(default_factory=dict)
    """A JSON Schema for each editable parameter that has one."""
    approvers: tuple[str, ...] | None = None
    """Whose answer counts, if the tool lists them by name."""
    approvals: int = 1
    denied_before: tuple[Rejection, ...] = ()
    is_plan: bool = False
    """Whether this asks for a dry-run plan, whose steps are in `arguments["steps"]`."""
    preview: str | None = None
    """What the call would do, from the tool's `preview`."""
    preview_is_diff: bool = False
    preview_digest: str | None = None
    remember: str | None = None
    """If the approver may answer with `remember=True`, what that would cover."""


Approvers = frozenset[str] | Callable[[Request, str], bool] | None
"""Whose answer counts: these names, those that a function accepts, or anyone's."""


@dataclass(frozen=True, slots=True)
class Decision:
    """An approver's answer. Make one with `approve` or `deny`."""

    approved: bool
    by: str | Sequence[str] | None = None
    reason: str | None = None
    arguments: Mapping[str, Any] | None = None
    stop: bool = False
    remember: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(flag, bool) for flag in (self.approved, self.stop, self.remember)):
            raise TypeError("approved, stop and remember must be True or False")
        if self.remember and (self.arguments or not self.approved):
            raise ValueError("only an approval with no edit can be remembered")
        if self.approved and self.stop:
            raise ValueError("only a denial can stop a session; use Decision.deny(stop=True)")
        if not isinstance(self.reason, str | None):
            raise TypeError(f"reason must be text, not {type(self.reason).__name__}")
        if isinstance(self.by, list):
            object.__setattr__(self, "by", tuple(self.by))
        if not isinstance(self.by, str | tuple | None) or not all(
            isinstance(name, str) for name in self.by or ()
        ):
            raise TypeError("by must be a name or a list of names")
        if self.arguments is not None:
            if not isinstance(self.arguments, Mapping):
                raise TypeError("arguments must map parameter names to their new values")
            # Whoever answered must not be able to alter the edit afterwards.
            object.__setattr__(self, "arguments", deepcopy(dict(self.arguments)))

    @classmethod
    def approve(
        cls,
        by: str | Sequence[str] | None = None,
        arguments: Mapping[str, Any] | None = None,
        reason: str | None = None,
        *,
        remember: bool = False,
    ) -> Decision:
        """Let the call run. `arguments` holds only the values that the approver changed.

        `remember` also grants what the request's own `remember` describes, if it has that.
        """
        return cls(True, by, reason, arguments, remember=remember)

    @classmethod
    def deny(
        cls, reason: str | None = None, by: str | Sequence[str] | None = None, stop: bool = False
    ) -> Decision:
        """Refuse the call. `stop` also refuses the session's later calls to tier-2 and -3 tools."""
        return cls(False, by, reason, None, stop)

    @property
    def names(self) -> tuple[str, ...]:
        """Who answered. Empty if the answer is anonymous."""
        if self.by is None:
            return ()
        given = (self.by,) if isinstance(self.by, str) else self.by
        return tuple(wellformed(name) for name in given if name.strip())

    def __bool__(self) -> bool:
        # Without this, `if decision:` would take a denial for a yes.
        return self.approved


@dataclass(frozen=True, slots=True)
class NoAnswer:
    """Time ran out.

    `shown` says that a person could see the request throughout, and that nobody reacted to it.
    Only then may a tool's `on_timeout="approve"` apply.
    """

    shown: bool = False


class AuditEvent(NamedTuple):
    """One line of the audit trail. Its arguments and texts are shortened and masked."""

    type: EventType
    time: dt.datetime
    request_id: str
    tool: str
    tier: int
    arguments: dict[str, Any]
    session_id: str | None = None
    user: str | None = None
    server: str | None = None
    call_id: str | None = None
    promoted_by: str | None = None
    outcome: str | None = None
    by: str | None = None
    reason: str | None = None
    response_ms: float | None = None
    triggers: tuple[str, ...] = ()
    impact: str | None = None
    summary: str | None = None
    error: str | None = None
    arguments_before: dict[str, Any] | None = None
    votes: tuple[str, ...] = ()
    preview_digest: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The event as a dict that `json.dumps` accepts."""
        return {**self._asdict(), "time": self.time.isoformat()}


# pydantic-core finishes setting itself up on first use, under a lock. Have that done now, or a
# child that is forked during another thread's first request would wait for the lock forever.
Request(id="id", tool="tool", arguments={"a": 1}, created_at=dt.datetime.now(dt.UTC))
