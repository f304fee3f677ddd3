"""Decides whether a call may run. Every kind of tool, bridge, plan and stored call comes here.

Invariants:

1. `authorize` returns a `Permit` only if the tool may run. Otherwise it raises.
2. Only a rule's `False` exempts a call, and only a counted, timely yes approves one. Nothing that
   a confirmer returns is trusted: `Question` counts it again.
3. A call that has a stored request meets that request, whatever its rules say by then.
4. The request and the answer are on record before the `Permit` is returned.
5. An approval that is kept outside this process is used up, by its `Claim`, before the `Permit`.
6. Nothing is awaited between the last check and the return.

The gate does no I/O of its own. It waits only through a `Waiter`.
"""

from collections.abc import Awaitable
from functools import partial
from typing import Any

from ..asking.caller import ToolCall
from ..asking.confirmer import use
from ..audit.recorder import Recorder
from ..base.clock import Deadline
from ..base.errors import Outdated, Refusal, Suspended, Suspension, TimedOut
from ..base.records import Decision, Request
from ..sessions.history import NO_HISTORY
from ..sessions.locating import located
from ..sessions.reservation import Reservation
from ..tools.proposal import Effects, Proposal
from ..waiting.waiter import Waiter
from . import grants, past
from .assess import Assessment, assess, doubt_from
from .call import BoundCall
from .dry_runs import HeldCall, plan_for
from .permit import Permit
from .question import EarlierRequest, Question
from .rules import Finding, await_findings


class Gate:
    """One call's way through the gate. Nothing else sets these fields, or makes a `Permit`."""

    def __init__(self, call: BoundCall, waiter: Waiter) -> None:
        self.call, self.waiter, self.history = call, waiter, NO_HISTORY
        self.recorder = Recorder(call, call.settings.listeners, call.settings.signals)
        self.reservation: Reservation | None = None
        self.caller: ToolCall | None = None
        self.proposal: Proposal | None = None
        """Made before the call first waits, so that a later change to its values is noticed."""

    async def authorize(self, replayed: EarlierRequest | None, *, reports_end: bool) -> Permit:
        """`replayed` is the request of a call that a plan or a worker makes again.

        `reports_end` says whether the holder of the permit will say how the call ended.
        """
        call, settings, recorder = self.call, self.call.settings, self.recorder
        if replayed:
            recorder.use_id(replayed.stored.id)
        call = located(call, settings.find_session, keeps_session=replayed is not None)
        self.call = recorder.call = call
        settings.check_process()

        # Read the session, and look for an earlier request.
        nos_heard = settings.sessions.rejections_heard
        has_past = settings.sessions.may_know_any or settings.confirmer.durable
        earlier = await self._look_back(replayed) if has_past else replayed
        was_asked = bool(earlier) and not replayed
        if earlier and earlier.stored.is_for_other_call:  # The arguments differ, so ask anew.
            earlier = None

        # Assess. A no that this process has heard since the session was read counts too.
        findings = await self._reserve(earlier) if settings.totals else []
        unfinished = []
        for rule in settings.rules:
            if isinstance(verdict := rule.judge(call), Finding):
                findings.append(verdict)
            elif verdict is not None:
                unfinished.append(verdict)
        if unfinished or nos_heard != settings.sessions.rejections_heard:
            findings += await self._finish_judging(unfinished)
        assessment = assess(call, findings, self.history, was_asked=was_asked)
        recorder.assessed(assessment.tier, assessment.triggers, assessment.promoted_by)
        for kind, reason in settings.sessions.alerts(call.session, call.tool.name):
            recorder.alert(kind, reason)

        # A stop or a dry run goes by the tool's tier too, so it covers calls that a rule exempts.
        if assessment.tier > 1 or settings.tier > 1 or earlier:
            if self.history.is_stopped:
                raise Refusal("stopped")
            # A plan must not put a call to people again that they have turned down.
            is_refused = earlier and earlier.stored.no is not None
            if not is_refused and (plan := plan_for(call, is_replay=replayed is not None)):
                effects = await self._propose().effects(self.waiter, Deadline(settings.timeout))
                held = HeldCall(call, self._propose(), self.draft(effects), self.reservation)
                raise Suspended("planned", Suspension(result=plan.add(held)))
        if assessment.tier == 3 or earlier:
            return await self._ask(assessment, earlier)

        recorder.allowed(is_last_record=not reports_end)
        if assessment.tier == 2 and recorder.pending_writes:
            self._propose()  # Notes the values, which could change while the record is written.
            await recorder.flush(self.waiter, settings.store_timeout)
            await self.check_again(self.waiter)
        return Permit(call, recorder)

    async def _look_back(self, replayed: EarlierRequest | None) -> EarlierRequest | None:
        """Read the session, and find the request that this call already has."""
        settings = self.call.settings
        try:
            self.history = await past.history_of(self.call, self.waiter)
            if replayed or not (durable := settings.confirmer.durable):
                return replayed
            stored = await use(durable, durable.find, self._caller())
            return stored and EarlierRequest(stored, durable)
        except Refusal:
            # A store that is down need not stop a tool for which nothing could ever ask.
            if settings.tier > 1 or settings.rules or settings.groups or replayed:
                raise
            return None

    async def _reserve(self, earlier: EarlierRequest | None) -> list[Finding]:
        """Add the call's amounts to its totals, in place of those of its open request."""
        call, settings = self.call, self.call.settings
        held = self.reservation = Reservation(settings.sessions, earlier and earlier.stored)
        await held.add(call, settings.totals, settings.groups, self.waiter, settings.store_timeout)
        over = [Finding(t.message, needs_person=False, is_total=True) for t in held.exceeded]
        return [*map(Finding, held.flaws), *over]

    async def _finish_judging(self, unfinished: list[Awaitable[Finding | None]]) -> list[Finding]:
        """Await async rules. Meanwhile the arguments may change, or another call be rejected."""
        proposal, deadline = self._propose(), Deadline(self.call.settings.timeout)
        findings = await await_findings(unfinished, self.waiter, deadline)
        before, history = self.history, await past.history_of(self.call, self.waiter)
        await self.waiter.check_caller()
        if proposal.has_changed():
            raise Refusal("changed")
        if history.was_rejected and not before.was_rejected:
            findings.append(Finding("this tool or its group was rejected while the rule ran"))
        # That finding reports the new rejection, so `assess` must not report it again.
        self.history = history._replace(was_rejected=before.was_rejected)
        return findings

    async def _ask(self, assessment: Assessment, earlier: EarlierRequest | None) -> Permit:
        call, waiter, caller, proposal = self.call, self.waiter, self._caller(), self._propose()
        question = Question(call.settings, caller, proposal, earlier)
        await past.require_askable(call, self.history, waiter)
        offer = grants.offer_for(call, assessment, proposal)
        grant = await grants.find(offer, self.history, waiter) if offer and not earlier else None
        if grant and grants.counts_for(grant, self.draft(), call):
            self.recorder.remembered(grant["by"], grant["request"])
            await self.recorder.flush_or_refuse(waiter, call.settings.store_timeout)
            await self.check_again(waiter)
            return Permit(call, self.recorder)

        request = self.draft(
            await proposal.effects(waiter, question.deadline),
            created_at=question.created_at,
            expires_at=question.deadline.at,
            remember=offer.text if offer else None,
        )
        answer = await question.put(request)
        if isinstance(answer, Decision):
            # Only what the approver was offered, which for a stored request may not be today's.
            offered = (caller.stored or request).remember
            is_granted = answer.remember and offer and offer.text == offered
            return await self._permit(question, answer, offer if is_granted else None)
        if not (answer.shown and assessment.may_auto_approve):
            raise TimedOut
        # Another call may have been rejected during the wait.
        history = await past.history_of(call, waiter)
        if history.has_rejection or doubt_from(history, call.settings):
            raise TimedOut
        return await self._permit(question, None, None)

    async def _permit(
        self, question: Question, yes: Decision | None, offer: grants.Offer | None
    ) -> Permit:
        """Apply an approval. Without one, the tool's own `on_timeout` lets the call run."""
        settings, recorder, waiter = self.call.settings, self.recorder, self.waiter
        asked, caller = self._propose(), self._caller()
        previews = [(asked, question.request.preview_digest)] if settings.preview else []
        if yes and yes.arguments:
            self.call, self.proposal = self.call.edited(*asked.approved_edit(yes.arguments)), None
            edited = self._propose()
            previews += [(edited, digest) for digest in asked.previews_after(self.call.view)]
            if self.reservation:
                await self.reservation.release(waiter, None)
                await self._reserve(None)

        await self.check_again(waiter)
        for claim in caller.claims:
            await claim.take(caller)
        if caller.claims and yes and question.deadline.passed():
            raise question.too_late()
        if offer:
            recorder.note(f"remembered: {offer.text}")
        recorder.approved(yes, self.call)

        # The claim, the record and a preview all take time, so they are followed by a last check.
        if caller.claims or previews or offer or recorder.pending_writes:
            await recorder.flush_or_refuse(waiter, settings.store_timeout)
            for proposal, digest in previews:
                preview = await proposal.preview(waiter, Deadline(settings.timeout))
                if (preview.digest if preview else None) != digest:
                    raise Outdated
            if offer and yes:
                await grants.give(offer, question.request, yes, self.call, waiter)
            await self.check_again(waiter)
        return Permit(self.call, recorder, caller, yes)

    async def check_again(self, waiter: Waiter) -> None:
        """Raise if anything that happened during a wait forbids the call."""
        call = self.call
        if call.session:
            self.history = await past.history_of(call, waiter)
        await waiter.check_caller()
        if self.history.is_stopped or (self.caller and self.caller.is_stopped()):
            raise Refusal("stopped")
        if call.has_ended and call.has_ended():
            raise Refusal("expired", "the run that made this call has ended")
        if self.proposal and self.proposal.has_changed():
            raise Refusal("changed")

    def draft(self, effects: Effects | None = None, **terms: Any) -> Request:
        """Write the call's request. A call that is refused unasked gets one too, for its denial."""
        recorder = self.recorder
        terms.update(id=recorder.id, tier=recorder.tier, denied_before=self.history.denied_before())
        recorder.request = self._propose().request(recorder.triggers, effects, terms)
        return recorder.request

    def _propose(self) -> Proposal:
        self.proposal = self.proposal or Proposal(self.call)
        return self.proposal

    def _caller(self) -> ToolCall:
        if self.caller is None:
            settings, apply_no = self.call.settings, partial(past.apply_no, self.call)
            sessions, state = settings.sessions, self.history.state
            self.caller = ToolCall(
                self.waiter, self.recorder, sessions, state, settings.timeout, apply_no
            )
        return self.caller
