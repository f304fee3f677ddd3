"""Confirmers made of other confirmers."""

from datetime import timedelta

from .._core.ask.question import AnyConfirmer, Confirmer, Question, to_confirmer
from .._core.ask.votes import Tally
from .._core.bind.views import to_json
from .._core.clock import to_seconds
from .._core.errors import Refusal, TimedOut
from .._core.records import Decision

# Approvers who keep undoing each other's edits will never agree.
_MAX_EDITS = 10


class DenyOnTimeout(Confirmer):
    """Gives one confirmer a shorter deadline. Its timeout never counts as an approval."""

    def __init__(self, confirmer: AnyConfirmer, seconds: float | timedelta) -> None:
        (self._confirmer,) = _waiting("DenyOnTimeout", [confirmer])
        self._seconds = to_seconds("seconds", seconds)

    async def ask(self, question: Question) -> Decision:
        question = question.within(self._seconds)
        try:
            decision = await self._confirmer.ask(question)
        except TimedOut:
            raise TimedOut from None
        if decision.approved and question.deadline.passed():
            raise TimedOut
        return decision


class AllOf(Confirmer):
    """Asks each confirmer in turn, and needs every one to approve the same call.

    After an edit, all the others are asked about the edited call.
    """

    def __init__(self, *confirmers: AnyConfirmer) -> None:
        self._stages = _waiting("AllOf", list(confirmers))

    async def ask(self, question: Question) -> Decision:
        approvals: dict[int, Decision] = {}
        edits = 0
        while unasked := [i for i in range(len(self._stages)) if i not in approvals]:
            if question.deadline.passed():
                raise TimedOut
            stage = question.for_stage()
            stage.needed = 1
            try:
                decision = await self._stages[unasked[0]].ask(stage)
            except TimedOut as timeout:
                # Silence is only silence once everyone else has approved the original call.
                raise TimedOut(
                    ignored=timeout.ignored and len(unasked) == 1 and not edits
                ) from None
            if not decision.approved:
                return decision
            objection = Tally(question.request, question.approvers, 1).add(decision)
            question.note(decision, objection)
            if objection:
                raise Refusal("error", objection)
            if decision.arguments:
                shown = to_json(question.request.arguments)
                question = question.edited(decision.arguments)
                if to_json(question.request.arguments) != shown:
                    approvals, edits = {}, edits + 1
                if edits > _MAX_EDITS:
                    raise Refusal("invalid_edit", "the approvers keep changing each other's edits")
            approvals[unasked[0]] = decision
        if edits and question.deadline.passed():
            raise TimedOut
        names = list(dict.fromkeys(name for each in approvals.values() for name in each.names))
        reasons = [each.reason for each in approvals.values() if each.reason]
        return Decision.approve(names or None, question.changes, "; ".join(reasons) or None)


class Escalate(Confirmer):
    """Asks the next confirmer when one times out or fails. A person's no is final.

    All share the call's deadline, so give the earlier ones a `DenyOnTimeout`. Only the last may be
    one that defers.
    """

    def __init__(self, *confirmers: AnyConfirmer) -> None:
        if not confirmers:
            raise ValueError("Escalate needs at least one confirmer")
        self._earlier = _waiting("Escalate", list(confirmers[:-1])) if confirmers[1:] else []
        self._last = last = to_confirmer(confirmers[-1])
        # On resume the earlier stages would be asked again, and could overturn a person's no.
        if last.pauses:
            raise TypeError(
                "Escalate cannot end in a confirmer that pauses the run; use that one alone"
            )
        self.may_defer: bool = last.defers or (isinstance(last, Escalate) and last.may_defer)

    async def holds(self, question: Question) -> bool:
        return await self._last.holds(question)

    async def ask(self, question: Question) -> Decision:
        # An earlier stage's yes would run a call whose deferred request can then run it again.
        for stage in [] if await self.holds(question) else self._earlier:
            try:
                decision = await stage.ask(question.for_stage())
            except Exception as error:
                if isinstance(error, Refusal) and error.outcome not in (
                    "error",
                    "timeout",
                    "expired",
                ):
                    raise
                question.note_failure(stage, error)
            else:
                tally = question.tally()
                objection = tally.add(decision)
                if tally.decision is not None or not decision.approved:
                    return decision
                question.note(decision, objection or "too few approvals")
            await question.waiter.check_caller()
            if question.deadline.passed():
                raise TimedOut
        try:
            decision = await self._last.ask(question)
        except TimedOut as timeout:
            raise TimedOut(ignored=timeout.ignored and not self._earlier) from None
        # Left to the gate, a late yes could become an automatic approval after a failed stage.
        if decision.approved and self._earlier and question.deadline.passed():
            raise TimedOut
        return decision


def _waiting(owner: str, confirmers: list[AnyConfirmer]) -> list[Confirmer]:
    stages = [to_confirmer(confirmer) for confirmer in confirmers]
    if not stages:
        raise ValueError(f"{owner} needs at least one confirmer")
    for stage in stages:
        # Its approval would be used later, by a call that skips the other stages and the deadline.
        if stage.defers or (isinstance(stage, Escalate) and stage.may_defer):
            raise TypeError(f"{owner} cannot wait for a confirmer that defers; use one that waits")
    return stages
