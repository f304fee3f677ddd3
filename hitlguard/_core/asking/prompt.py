"""A request in the hands of a confirmer."""

import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from ..base.clock import Deadline
from ..base.errors import Refusal, TimedOut
from ..base.records import Approvers, Decision, NoAnswer, Request
from ..gate.ballot import Ballot, Receipt, Revise, require_vote, to_decision
from ..waiting.waiter import Latch
from .answers import Answer, StoredRequest
from .caller import Caller, Claim

_log = logging.getLogger("hitlguard")


class Prompt:
    """Its plain methods may be called from any thread. Await the others only inside `ask`."""

    def __init__(
        self,
        request: Request,
        caller: Caller,
        deadline: Deadline,
        approvers: Approvers,
        revise: Revise,
        needed: int | None = None,
    ) -> None:
        self.caller, self.deadline, self.approvers = caller, deadline, approvers
        self.needed = needed or request.approvals
        """How many approvals this confirmer must gather. In `AllOf`, each stage needs one."""
        self.has_whole_time = True
        """Whether `deadline` is the call's own, so that no other confirmer can follow a timeout."""
        self.earlier_edits: Mapping[str, Any] = {}
        """What earlier stages changed. `request` shows it already."""
        self.stored: StoredRequest | None = None
        """For a durable confirmer's `hold`: the request that `find` gave, if it is still open."""
        self._revise = revise
        self._ballot = Ballot(request, approvers, self.needed, revise)
        self._lock = threading.RLock()
        self._news = Latch()
        self._closers: tuple[Callable[[], object], ...] = ()
        self._failure: BaseException | None = None
        self._is_closed = self._is_touched = False

    @property
    def request(self) -> Request:
        """The request, with the edits that votes have made so far."""
        return self._ballot.request

    @property
    def decision(self) -> Decision | None:
        """What the votes have settled on."""
        return self._ballot.decision

    def is_open(self) -> bool:
        """Whether a vote could still run the tool."""
        if self._is_closed or self.decision is not None or self._failure:
            return False
        return not self.deadline.passed() and not self.caller.waiter.is_cancelled()

    def vote(self, answer: Decision | bool, *, seen: Request | None = None) -> Receipt:
        """Count an answer. One that does not count leaves the request open, and says why.

        With `seen`, the request that the person looked at, an approval of an older version does not
        count.
        """
        vote = require_vote(answer)
        with self._lock:
            if not self.is_open():
                return Receipt("closed", "the request is closed")
            receipt = self._ballot.cast(vote, seen)
            # Someone who tries to edit a call does not want it as it stands.
            self._is_touched |= bool(receipt) or receipt.obstacle == "invalid_edit"
            if not receipt or self.needed > 1:
                self.caller.note_vote(vote, receipt.why)
            if receipt and not vote.approved:
                self.caller.hear_no(vote)
        self._news.set()
        return receipt

    def check_edit(self, changes: Mapping[str, Any]) -> Request:
        """The request as it would read with these changes. Raises a `Refusal` for a bad edit."""
        return self._revise({**self._ballot.changes, **changes})

    def fail(self, error: BaseException) -> None:
        """Refuse the call, because the request cannot be put to anyone."""
        self._failure = error
        self._news.set()

    def on_close(self, callback: Callable[[], object]) -> None:
        """Have a function called when the prompt closes, answered or not. It must not block."""
        with self._lock:
            if not self._is_closed:
                self._closers += (callback,)
                return
        callback()

    def attach(self, claim: Claim) -> None:
        """Have the gate take a claim before the tool runs, and tell it how the call ended."""
        self.caller.claims += (claim,)

    def call(self, function: Callable[..., Any], *args: Any) -> Awaitable[Any]:
        """Call a function that may block or be async, within the request's deadline."""
        return self.caller.waiter.invoke(function, args, self.deadline)

    async def wait_for_vote(self) -> bool:
        """Wait until someone has voted, and return false if the deadline came first."""
        has_news = await self.caller.waiter.wait(self._news, self.deadline)
        self._news.clear()
        if self._failure and self.decision is None:
            raise self._failure
        return has_news

    async def wait_until_done(self, future: Future[Any], seconds: float | None = None) -> bool:
        """Wait for another thread until the deadline, or else for `seconds`. True if it is done."""
        done = Latch()
        future.add_done_callback(lambda _: done.set())
        return await self.caller.waiter.wait(done, Deadline(seconds) if seconds else self.deadline)

    async def consult(
        self,
        confirmer: Any,
        *,
        seconds: float | None = None,
        needed: int | None = None,
        changes: Mapping[str, Any] | None = None,
    ) -> Answer:
        """Put the request to another `Confirmer`, and return its answer as the gate would count it.

        It may be given less time, need fewer approvals, or see the request with `changes`. An
        approval that does not count raises a `Refusal`.
        """
        await self.caller.waiter.check_caller()
        if self.deadline.passed():
            return NoAnswer()
        edits, deadline = (
            changes or {},
            self.deadline.at_most(seconds) if seconds else self.deadline,
        )

        def revise(more: Mapping[str, Any]) -> Request:
            request = self._revise({**edits, **more}) if edits or more else self.request
            # One of several who must all agree cannot allow later calls.
            update = {"expires_at": deadline.at, "remember": None if needed else request.remember}
            # A deep copy, so that one stage cannot alter what the next one sees.
            return request.model_copy(update=update, deep=True)

        stage = Prompt(
            revise({}), self.caller, deadline, self.approvers, revise, needed or self.needed
        )
        stage.has_whole_time = self.has_whole_time and deadline is self.deadline
        stage.earlier_edits = {**self.earlier_edits, **edits}
        ballot = Ballot(revise({}), self.approvers, stage.needed, revise)
        answer = await stage.put_to(confirmer)
        return ballot.settle(answer, deadline) if isinstance(answer, Decision) else answer

    async def put_to(self, confirmer: Any) -> Answer:
        """Ask a `Confirmer`, and wait for votes if it returns None. Nothing is verified."""
        ask, directly = confirmer.ask, confirmer.never_blocks
        try:
            answer = await self.caller.waiter.invoke(ask, (self,), self.deadline, directly=directly)
            while answer is None and self.decision is None:
                if not await self.wait_for_vote():
                    answer = NoAnswer(shown=True)
        except Exception as error:
            is_no = self.decision is not None and not self.decision.approved
            if not (is_no or isinstance(error, TimedOut)):
                raise
            answer = NoAnswer()
        finally:
            self._close()
        # A vote that came while the confirmer was still busy counts all the same.
        if self.decision is not None and (answer is None or isinstance(answer, NoAnswer)):
            return self.decision
        if isinstance(answer, NoAnswer):
            return NoAnswer(shown=answer.shown is True and not self._is_touched)
        if isinstance(answer, StoredRequest):
            return answer
        given, edits = require_decision(answer), self._ballot.changes
        if not given.approved:
            return given
        # A yes must not undo a no or an edit whose voter was told that it counted.
        if self.decision is not None:
            return self.decision
        return replace(given, arguments={**edits, **(given.arguments or {})}) if edits else given

    def _close(self) -> None:
        with self._lock:
            self._is_closed = True
        for callback in self._closers:
            try:
                callback()
            except Exception as error:
                _log.error("hitlguard: a prompt's on_close raised %s", type(error).__name__)


def require_decision(answer: object) -> Decision:
    if (decision := to_decision(answer)) is None:
        kind = type(answer).__name__
        raise Refusal("error", f"the confirmer returned {kind}, not True, False or a Decision")
    return decision
