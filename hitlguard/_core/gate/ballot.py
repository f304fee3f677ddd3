"""Whose vote counts, and for which version of the call. No I/O.

The gate, every confirmer and a reviewer's process all count with this one class.

Invariants:

1. One no decides.
2. An approval is for one version of the call. An edit makes a new version, with no approvals.
3. An approver has standing if the tool's `approvers` accepts them. They need it both before and
   after their edit, or someone who may approve 10 could make it 10,000.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self

from ..arguments.views import to_json
from ..base.clock import Deadline
from ..base.errors import Refusal
from ..base.records import NOT_REDONE, Approvers, Decision, NoAnswer, Request
from ..base.text import fold

Revise = Callable[[Mapping[str, Any]], Request]
"""Gives the request as it reads with these edits, or raises a `Refusal` for a bad edit."""
Obstacle = Literal["unknown", "closed", "stale", "not_counted", "invalid_edit"]

# Approvers who keep undoing each other's edits will never agree.
_MAX_EDITS = 100
_YES, _NO = Decision.approve(), Decision.deny()


@dataclass(frozen=True, slots=True)
class Receipt:
    """What came of a vote. It is true if the vote took effect; otherwise `why` says why not."""

    obstacle: Obstacle | None = None
    why: str | None = None

    def __bool__(self) -> bool:
        return self.obstacle is None


_COUNTED = Receipt()


def to_decision(answer: object) -> Decision | None:
    """Read an answer. Anything but a bool or a `Decision` is no answer at all."""
    if isinstance(answer, bool):
        return _YES if answer else _NO
    return answer if isinstance(answer, Decision) else None


def require_vote(answer: object) -> Decision:
    if (decision := to_decision(answer)) is None:
        raise TypeError(f"an answer is True, False or a Decision, not {type(answer).__name__}")
    return decision


def may_answer(approvers: Approvers, request: Request, name: str) -> bool:
    if approvers is None:
        return True
    if isinstance(approvers, frozenset):
        return name in approvers
    try:
        return approvers(request, name) is True
    except Exception:
        return False


def as_edited(request: Request, changes: Mapping[str, Any]) -> Request:
    """The request with other arguments, for a process that lacks the tool."""
    if not changes:
        return request
    update = {
        "arguments": {**request.arguments, **changes},
        "labels": {name: label for name, label in request.labels.items() if name not in changes},
        "impact": request.impact and NOT_REDONE,
        "preview": request.preview and NOT_REDONE,
        "preview_is_diff": False,
        "remember": None,
    }
    return request.model_copy(update=update)


def _same_version(one: Request, other: Request) -> bool:
    # As JSON, because 1, 1.0 and True are equal and yet are different arguments.
    return one is other or (
        one.labels == other.labels and to_json(one.arguments) == to_json(other.arguments)
    )


class Ballot:
    """The votes on one request. `decision` is set once they settle it. Not thread-safe."""

    def __init__(
        self,
        request: Request,
        approvers: Approvers = None,
        needed: int | None = None,
        revise: Revise | None = None,
    ) -> None:
        self.request = request
        """The current version: the request with the edits so far."""
        self.changes: Mapping[str, Any] = {}
        self.votes: tuple[Decision, ...] = ()
        """Those that took effect. An approval's `arguments` hold every edit that it covers."""
        self.decision: Decision | None = None
        self._approvers, self._needed = approvers, needed or request.approvals
        self._revise = revise or partial(as_edited, request)
        # By folded name, so that one person cannot count twice by spelling it another way.
        self._voters: dict[str, str] = {}
        self._edits = 0

    @property
    def approved_by(self) -> tuple[str, ...]:
        """Whose approval counts for the current version."""
        return tuple(self._voters.values())

    def cast(self, vote: Decision, seen: Request | None = None) -> Receipt:
        """Count a vote on the current version. An approval of another, `seen`, does not count."""
        if vote.approved and seen and not _same_version(seen, self.request):
            return Receipt("stale", "the call was edited after it was shown")
        if vote.approved and self.changes:
            vote = replace(
                vote, arguments={**self.changes, **(vote.arguments or {})}, remember=False
            )
        return self.recount(vote)

    def recount(self, vote: Decision) -> Receipt:
        """Count a vote whose `arguments` hold every edit that it covers, as in `votes`."""
        if self.decision is not None:
            return Receipt("closed", "the request is already decided")
        given = vote.names
        names, objection = self._standing(vote, given, self.request)
        if objection:
            return Receipt("not_counted", objection)
        if not vote.approved:
            self.votes, self.decision = (*self.votes, vote), vote
            return _COUNTED
        request, changes, voters = self.request, vote.arguments or {}, self._voters
        if changes or self.changes:
            try:
                edited = self._revise(changes)
            except Refusal as refusal:
                return Receipt("invalid_edit", refusal.reason)
            if not _same_version(edited, request):
                if self._edits >= _MAX_EDITS:
                    return Receipt("invalid_edit", "the request has been edited too many times")
                names, objection = self._standing(vote, names, edited)
                if objection:
                    return Receipt("not_counted", objection)
                request, voters, self._edits = edited, {}, self._edits + 1
        if names and all(fold(name) in voters for name in names):
            return Receipt("not_counted", f"{', '.join(names)} has already approved")
        self.request, self.changes, self.votes = request, changes, (*self.votes, vote)
        self._voters = {**voters, **{fold(name): name for name in names}}
        if max(len(self._voters), 1) >= self._needed:
            self.decision = vote if len(self.votes) == 1 and names == given else self._summed(vote)
        return _COUNTED

    def settle(self, answer: Decision, deadline: Deadline) -> Decision | NoAnswer:
        """Count an answer that is given once. Raises a `Refusal` unless it decides the request."""
        # A no needs no standing here, and may be late, because the call is refused either way.
        if not answer.approved:
            return answer
        # A late edit is not silence: its author does not want the call as it stands.
        if answer.arguments and deadline.passed():
            return NoAnswer()
        receipt = self.cast(answer)
        if receipt.obstacle == "invalid_edit":
            raise Refusal("invalid_edit", receipt.why)
        if self.decision is None:
            counted = f"it has {len(self._voters)} of {self._needed} approvals"
            raise Refusal("error", receipt.why or counted)
        return NoAnswer(shown=not answer.arguments) if deadline.passed() else self.decision

    def _summed(self, last: Decision) -> Decision:
        by = self.approved_by
        return Decision.approve(
            by[0] if len(by) == 1 else by or None,
            self.changes or None,
            last.reason,
            remember=all(vote.remember for vote in self.votes),
        )

    def _standing(
        self, vote: Decision, names: tuple[str, ...], request: Request
    ) -> tuple[tuple[str, ...], str | None]:
        """Those of `names` whose vote counts for this version, or else why none does."""
        is_quorum = vote.approved and request.approvals > 1
        if self._approvers is None and not is_quorum:
            return names, None
        if not names:
            return (), "the answer has no name, and this tool needs a named approver"
        names = tuple(name for name in names if may_answer(self._approvers, request, name))
        if not names:
            return (), f"{', '.join(vote.names)} may not answer for this tool"
        if is_quorum and request.user is not None:
            names = tuple(name for name in names if fold(name) != fold(request.user))
            if not names:
                return (), f"{request.user} is the session's user, whose approval does not count"
        return names, None


class Terms(NamedTuple):
    """Whose votes count, and how many are needed, as JSON that any process can count by.

    An `approvers` function cannot be stored. Its own process reduces it to `barred`: those who
    have voted and whom it turns down.
    """

    needed: int
    """How many approvals this confirmer must gather, of the tool's `approvals`."""
    approvals: int
    listed: Sequence[str] | None
    named: bool
    """Whether a vote counts only with a name."""
    barred: Sequence[str] = ()

    @classmethod
    def of(
        cls, request: Request, approvers: Approvers, needed: int, votes: Sequence[Decision] = ()
    ) -> Self:
        barred = {
            name
            for vote in (votes if approvers is not None else ())
            for version in (request, as_edited(request, vote.arguments or {}))
            for name in vote.names
            if not may_answer(approvers, version, name)
        }
        named = approvers is not None or request.approvers is not None
        return cls(needed, request.approvals, request.approvers, named, sorted(barred))

    def ballot(self, request: Request, votes: Sequence[Decision]) -> Ballot:
        ballot = Ballot(request, self._allows if self.named else None, self.needed)
        for vote in votes:
            # If more approvals were needed when these were cast, a later vote may hold an edit.
            # So counting goes on past a decision.
            decided, ballot.decision = ballot.decision, None
            if not ballot.recount(vote):
                ballot.decision = decided
        return ballot

    def _allows(self, request: Request, name: str) -> bool:
        return name not in self.barred and (self.listed is None or name in self.listed)
