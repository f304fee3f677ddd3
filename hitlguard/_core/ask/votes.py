"""Counts answers. The gate, the event confirmer and the queue all count with this one class."""

from collections.abc import Callable
from typing import Any

from ..records import Decision, Request
from ..text import fold

Approvers = frozenset[str] | Callable[[Request, str], bool] | None

_YES, _NO = Decision.approve(), Decision.deny()


def to_decision(answer: object) -> Decision | None:
    """Read a confirmer's answer. Anything but a bool or a `Decision` is no answer at all."""
    if answer is True:
        return _YES
    if answer is False:
        return _NO
    return answer if isinstance(answer, Decision) else None


def may_answer(approvers: Approvers, request: Request, name: str) -> bool:
    if approvers is None:
        return True
    if isinstance(approvers, frozenset):
        return name in approvers
    try:
        return approvers(request, name) is True
    except Exception:
        return False


class Tally:
    """The votes on one request. `decision` is set once they settle it. Not thread-safe."""

    __slots__ = ("_approvers", "_needed", "_request", "changes", "decision", "voters")

    def __init__(self, request: Request, approvers: Approvers, needed: int | None = None) -> None:
        self._request = request
        self._approvers = approvers
        self._needed = needed or request.approvals
        # By folded name, so that one person cannot count twice by spelling it another way.
        self.voters: dict[str, str] = {}
        self.changes: dict[str, Any] = {}
        self.decision: Decision | None = None

    def add(self, vote: Decision) -> str | None:
        """Count a vote. If it does not count, return why."""
        if self.decision is not None:
            return "the request is already decided"
        request, names = self._request, vote.names
        several = vote.approved and request.approvals > 1
        if self._approvers is not None or several:
            if not names:
                return "the answer has no name, and this tool needs a named approver"
            names = tuple(name for name in names if may_answer(self._approvers, request, name))
            if not names:
                return f"{', '.join(vote.names)} may not answer for this tool"
        if not vote.approved:
            self.decision = vote
            return None
        if several and request.user is not None:
            names = tuple(name for name in names if fold(name) != fold(request.user))
            if not names:
                return f"{request.user} is the session's user, whose approval does not count"
        changes = {**self.changes, **(vote.arguments or {})}
        # By `repr`, because 1, 1.0 and True are equal and yet are different edits.
        if repr(changes) != repr(self.changes):
            self.changes, self.voters = changes, {}
        elif names and all(fold(name) in self.voters for name in names):
            return f"{', '.join(names)} has already approved"
        self.voters.update((fold(name), name) for name in names)
        if max(len(self.voters), 1) >= self._needed:
            by = tuple(self.voters.values())
            self.decision = Decision.approve(
                by[0] if len(by) == 1 else by or None, self.changes or None, vote.reason
            )
        return None
