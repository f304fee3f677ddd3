"""Puts a call's request to people, and verifies what comes back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..asking.answers import StoredRequest
from ..asking.caller import ToolCall
from ..asking.confirmer import DurableConfirmer, StoredClaim
from ..asking.prompt import Prompt
from ..base.clock import NEVER, Deadline, now
from ..base.errors import Declined, Outdated, Refusal, Suspended, TimedOut
from ..base.records import Decision, NoAnswer, Request
from ..tools.proposal import Proposal
from .ballot import Ballot, Terms
from .call import Settings


class EarlierRequest(NamedTuple):
    """A request that was put to people earlier. Its `durable` confirmer has it, or else a plan."""

    stored: StoredRequest
    durable: DurableConfirmer | None = None


class Question:
    """One request, from its opening to an answer that counts."""

    request: Request

    def __init__(
        self,
        settings: Settings,
        caller: ToolCall,
        proposal: Proposal,
        earlier: EarlierRequest | None,
    ) -> None:
        self._settings, self._caller, self._proposal = settings, caller, proposal
        self._earlier = earlier and earlier.stored
        self._durable = earlier.durable if earlier else settings.confirmer.durable
        # A request that outlives its call has an expiry in place of a timeout.
        outlives_call = earlier or self._durable is settings.confirmer
        self.created_at = now()
        self.deadline = NEVER if outlives_call else Deadline(settings.timeout, self.created_at)

    async def put(self, request: Request) -> Decision | NoAnswer:
        """Return a counted, timely yes, or `NoAnswer` if a waiting call times out. Else raise."""
        settings, caller, recorder = self._settings, self._caller, self._caller.recorder
        # The end of an `Escalate` may never be reached, so only one that is asked first counts.
        first = self._durable if self._durable is settings.confirmer else None
        self.request, is_new = request, not self._earlier
        if first and is_new:
            first.check(caller)
        settings.sessions.open_request(is_new=is_new)
        recorder.count_waiting(1)
        try:
            if is_new:
                # A deferred request interrupts nobody, so the queue has a limit of its own for it.
                if caller.session and (first is None or first.pauses):
                    await settings.sessions.count_prompt(
                        caller.session, caller.waiter, settings.store_timeout
                    )
                recorder.requested()
                await recorder.flush_or_refuse(caller.waiter, settings.store_timeout)
            with recorder.confirming():
                counted = self._count(self._earlier) if self._earlier else None
                answer = await self._ask() if counted is None else counted
                if isinstance(answer, Decision):
                    ballot = Ballot(self.request, settings.approvers, None, self._revise)
                    answer = ballot.settle(answer, self.deadline)
        finally:
            settings.sessions.close_request()
            recorder.count_waiting(-1)
        if isinstance(answer, NoAnswer):
            if caller.stored:
                raise self.too_late()
        elif not answer.approved:
            raise Declined(answer)
        return answer

    def too_late(self) -> Refusal:
        return Refusal("expired") if self._caller.stored else TimedOut()

    async def _ask(self) -> Decision | NoAnswer:
        settings = self._settings
        # A stored request skips the start of an `Escalate`, whose yes could overturn its no.
        confirmer = self._durable if self._earlier and self._durable else settings.confirmer
        if self.deadline.passed():
            raise self.too_late()
        prompt = Prompt(self.request, self._caller, self.deadline, settings.approvers, self._revise)
        prompt.stored = self._earlier
        given = await prompt.put_to(confirmer)
        if not isinstance(given, StoredRequest):
            return given
        if (decision := self._count(given)) is not None:
            return decision
        raise Suspended("pending", given.suspension) if given.suspension else Refusal("pending")

    def _count(self, stored: StoredRequest) -> Decision | None:
        """Continue a stored request, and count its votes by the tool's terms of today."""
        times = {"id": stored.id, "created_at": stored.created_at, "expires_at": stored.expires_at}
        caller, request = self._caller, self.request.model_copy(update=times)
        self.request = caller.recorder.request = request
        caller.stored = stored
        if self._durable:
            others = [claim for claim in caller.claims if not isinstance(claim, StoredClaim)]
            caller.claims = (*others, StoredClaim(self._durable, caller, stored))
        self.deadline, decision = stored.deadline(), stored.no
        if decision is None:
            if stored.refusal or self.deadline.passed():
                raise stored.refusal or self.too_late()
            if stored.preview_digest != request.preview_digest:
                raise Outdated
            terms = Terms.of(request, self._settings.approvers, request.approvals, stored.votes)
            decision = stored.answer or terms.ballot(request, stored.votes).decision
        if decision is not None and len(stored.votes) > 1:
            for vote in stored.votes:
                caller.note_vote(vote)
        return decision

    def _revise(self, changes: Mapping[str, Any]) -> Request:
        return self._proposal.revised(self.request, changes)
