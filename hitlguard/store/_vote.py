"""A stored vote."""

import datetime as dt
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

from .._core.arguments.audit_copy import audit_text
from .._core.arguments.secrets import scrub
from .._core.base.records import Decision
from ._db.driver import to_micros, to_moment


@dataclass(frozen=True, slots=True)
class Vote:
    """One answer that took effect. An approval's `arguments` hold every edit that it covers."""

    decision: Decision
    at: dt.datetime
    is_revoked: bool = False
    """Whether it no longer counts, because its reviewer lost access before the call ran."""

    def event_fields(self, asked_at: dt.datetime, secrets: Collection[str] = ()) -> dict[str, Any]:
        """What an audit event says of this vote."""
        decision = self.decision
        return {
            "type": "voted" if decision.approved else "rejected",
            "time": self.at,
            "outcome": None if decision.approved else "rejected",
            "by": audit_text(", ".join(decision.names)) or None,
            "reason": decision.reason and audit_text(scrub(decision.reason, secrets)),
            "response_ms": max((self.at - asked_at).total_seconds(), 0.0) * 1000,
        }

    def dump(self) -> dict[str, Any]:
        decision = self.decision
        return {
            "approved": decision.approved,
            "by": decision.names,
            "reason": decision.reason,
            "arguments": decision.arguments,
            "stop": decision.stop,
            **({"remember": True} if decision.remember else {}),
            "at": to_micros(self.at),
            **({"revoked": True} if self.is_revoked else {}),
        }

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        names = stored["by"]
        by = names[0] if len(names) == 1 else names or None
        flags = stored["stop"], stored.get("remember", False)
        decision = Decision(stored["approved"], by, stored["reason"], stored["arguments"], *flags)
        return cls(decision, to_moment(stored["at"]), "revoked" in stored)
