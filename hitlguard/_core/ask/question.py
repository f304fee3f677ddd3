"""The interface between the gate and a confirmer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from copy import copy
from functools import partial
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, Protocol

from ..bind.signature import check_takes, is_async
from ..clock import Deadline, now
from ..errors import Denied, Refusal, TimedOut
from ..records import Decision, Request
from .votes import Approvers, Tally, to_decision
from .waiting import BLOCKING, Waiter, complete

if TYPE_CHECKING:
    from ..passage import Passage

AnyConfirmer = Callable[[Request], Decision | bool | Awaitable[Decision | bool]]


class Claim(Protocol):
    """An approval kept outside this call, which must be used up before the tool runs."""

    async def take(self, waiter: Waiter) -> None:
        """Use up the approval, once the gate has verified it. Raise a `Refusal` if it is gone."""

    def close(self, outcome: str) -> Future[Any] | None:
        """Learn how the call ended, taken or not. Must not block: return a future for slow work.

        `outcome` is "succeeded", "failed", "cancelled", "allowed" (by `check`) or a denial's.
        """


class Question:
    """A request on its way to a confirmer, with the terms under which it is answered."""

    __slots__ = ("approvers", "changes", "deadline", "needed", "passage", "request", "waiter")

    def __init__(
        self, request: Request, deadline: Deadline, waiter: Waiter, passage: Passage | None = None
    ) -> None:
        self.request = request
        self.deadline = deadline
        self.waiter = waiter
        self.passage = passage
        """None if the user's own code called the confirmer with a bare request."""
        self.approvers: Approvers = passage.settings.approvers if passage else None
        self.needed = request.approvals
        self.changes: Mapping[str, Any] | None = None
        """Earlier approvers' edits, which `request` already shows."""

    def tally(self) -> Tally:
        return Tally(self.request, self.approvers, self.needed)

    def note(self, vote: Decision, ignored_because: str | None = None) -> None:
        """Keep one of several answers for the record that closes the request."""
        verb = "denied" if not vote.approved else "edited" if vote.arguments else "approved"
        aside = f" (not counted: {ignored_because})" if ignored_because else ""
        self._keep(f"{', '.join(vote.names) or 'someone'} {verb}{aside}")

    def note_failure(self, confirmer: Confirmer, error: Exception) -> None:
        why = error if isinstance(error, Refusal) else type(error).__name__
        self._keep(f"{type(confirmer).__name__} gave no answer ({why})")

    def _keep(self, line: str) -> None:
        if self.passage:
            self.passage.votes = (*self.passage.votes[-99:], self.passage.view.scrub(line))

    def is_open(self) -> bool:
        """Whether an answer could still run the tool. Any thread may ask."""
        return not self.deadline.passed() and not self.waiter.is_cancelled()

    def consult(self, function: Callable[[Request], Any]) -> Awaitable[object]:
        """Hand the request to a user's function, sync or async, within the deadline."""
        if is_async(function):
            return self.waiter.resolve(function(self.request), self.deadline)
        return self._consult_blocking(function)

    async def _consult_blocking(self, function: Callable[[Request], object]) -> object:
        answer = await self.waiter.call(partial(function, self.request), self.deadline)
        if answer is not True and isawaitable(answer):
            return await self.waiter.resolve(answer, self.deadline)
        return answer

    def resume(self, request: Request) -> None:
        """Continue an earlier request, which is then not recorded or counted as a new one."""
        self.request = request
        if self.passage:
            self.passage.id, self.passage.request, self.passage.resumed = request.id, request, True

    def for_stage(self) -> Question:
        """A copy for one of several confirmers, so that it cannot alter what the next one sees."""
        question = copy(self)
        question.request = self.request.model_copy(deep=True)
        return question

    def within(self, seconds: float) -> Question:
        """The same question, with at most `seconds` left."""
        if seconds >= self.deadline.remaining():
            return self
        question = copy(self)
        question.deadline = Deadline(seconds)
        question.request = self.request.model_copy(update={"expires_at": question.deadline.at})
        return question

    def edited(self, changes: Mapping[str, Any]) -> Question:
        """The same question about the edited call. Raises a `Refusal` for a bad edit."""
        question = copy(self)
        question.changes = {**(self.changes or {}), **changes}
        if self.passage:
            update = self.passage.preview(question.changes)
        else:
            update = {"arguments": {**self.request.arguments, **changes}, "impact": None}
        question.request = self.request.model_copy(update=update)
        return question


class Confirmer(ABC):
    """The base of the built-in confirmers. The gate verifies whatever one of them returns."""

    defers = False
    """Whether the request outlives the call. It then counts as no prompt and has no timeout."""

    pauses = False
    """Whether it defers by pausing the agent's run. Each new request then counts as a prompt."""

    def has_asked(self, call: Passage) -> bool:
        """Whether a confirmer that pauses put this very call to a person before the pause."""
        return False

    async def holds(self, question: Question) -> bool:
        """Whether a confirmer that defers has an earlier request that this call would join."""
        return False

    async def recall(self, question: Question) -> None:  # noqa: B027
        """Called on a deferring confirmer before anything is recorded.

        To continue an earlier request, pass it to `question.resume`.
        """

    @abstractmethod
    async def ask(self, question: Question) -> Decision:
        """Return one decision, waiting only through `question.waiter`.

        Raise `TimedOut` at the deadline, and a `Refusal` for a failure whose text is safe to show.
        """

    def __call__(self, request: Request) -> Decision:
        """Ask and block, for use inside a confirmer of your own. Raises `Denied` if unanswered."""
        left = None if request.expires_at is None else (request.expires_at - now()).total_seconds()
        try:
            return complete(self.ask(Question(request, Deadline(left), BLOCKING)))
        except Refusal as refusal:
            raise Denied(refusal.outcome, refusal.reason, request) from refusal


class CallbackConfirmer(Confirmer):
    """Asks a function, sync or async. A plain callable given as `confirmer` becomes one.

    A sync function runs on a daemon thread, so it cannot hold the caller past the deadline, stall
    an event loop or delay exit. With `timeout=None` on a sync tool it runs in the caller's thread.
    """

    def __init__(self, fn: AnyConfirmer) -> None:
        if not callable(fn) or isinstance(fn, type):
            raise TypeError(
                "a confirmer must be a function or an instance that takes a Request, "
                f"such as ConsoleConfirmer(), not {fn!r}"
            )
        check_takes("a confirmer", fn, ["request"])
        self.fn = fn

    async def ask(self, question: Question) -> Decision:
        try:
            return require_decision(await question.consult(self.fn))
        except TimedOut:
            raise TimedOut(ignored=True) from None


def require_decision(answer: object) -> Decision:
    if (decision := to_decision(answer)) is None:
        kind = type(answer).__name__
        raise Refusal("error", f"the confirmer returned {kind}, not True, False or a Decision")
    return decision


def to_confirmer(confirmer: AnyConfirmer) -> Confirmer:
    return confirmer if isinstance(confirmer, Confirmer) else CallbackConfirmer(confirmer)


def identity_of(option: object) -> object:
    """What to compare to learn whether two confirmers, or any two options, are the same."""
    return option.fn if isinstance(option, CallbackConfirmer) else option
