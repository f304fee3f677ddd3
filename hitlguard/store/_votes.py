"""Stored votes, and the terms under which any process can count them."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from .._core.ask.votes import Approvers, Tally, may_answer
from .._core.records import Decision, Request
from ._db.driver import to_micros, to_moment


@dataclass(frozen=True, slots=True)
class Vote:
    """One answer that took effect. An approval's `arguments` hold every edit that it covers."""

    decision: Decision
    at: dt.datetime

    def dump(self) -> dict[str, Any]:
        decision = self.decision
        return {
            "approved": decision.approved,
            "by": decision.names,
            "reason": decision.reason,
            "arguments": decision.arguments,
            "stop": decision.stop,
            "at": to_micros(self.at),
        }

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        names = stored["by"]
        by = names[0] if len(names) == 1 else names or None
        decision = Decision(
            stored["approved"], by, stored["reason"], stored["arguments"], stored["stop"]
        )
        return cls(decision, to_moment(stored["at"]))


class Terms(NamedTuple):
    """Whose votes count, and how many are needed, as data.

    An `approvers` function cannot be stored. Its own process reduces it to `barred`: those who
    have voted and whom it turns down.
    """

    needed: int
    approvals: int
    listed: Sequence[str] | None
    named: bool
    barred: Sequence[str] = ()

    @classmethod
    def of(
        cls, request: Request, approvers: Approvers, needed: int, votes: Sequence[Vote] = ()
    ) -> Self:
        barred = {
            name
            for vote in (votes if approvers is not None else ())
            for name in vote.decision.names
            # As edited too, or someone who may approve 10 could make it 10,000.
            for changes in ([{}, vote.decision.arguments] if vote.decision.arguments else [{}])
            if not may_answer(approvers, edited(request, changes), name)
        }
        named = approvers is not None or request.approvers is not None
        return cls(needed, request.approvals, request.approvers, named, sorted(barred))

    def tally(self, request: Request, votes: Sequence[Vote]) -> Tally:
        def fresh() -> Tally:
            return Tally(request, self._allows if self.named else None, self.needed)

        tally = fresh()
        for vote in votes:
            # A vote is for one version of the call. Left to merge edits, a tally that skips one
            # voter would credit the next with a version that they never saw.
            same = repr(vote.decision.arguments or {}) == repr(tally.changes)
            candidate = tally if same else fresh()
            if candidate.add(vote.decision) is None:
                tally = candidate
        return tally

    def _allows(self, request: Request, name: str) -> bool:
        return name not in self.barred and (self.listed is None or name in self.listed)


def edited(request: Request, changes: Mapping[str, Any]) -> Request:
    """The request with other arguments, and without what was true only of the old ones."""
    if not changes:
        return request
    update = {
        "arguments": {**request.arguments, **changes},
        "labels": {name: label for name, label in request.labels.items() if name not in changes},
        "impact": request.impact and "unknown: it was not worked out again after the edit",
    }
    return request.model_copy(update=update)
