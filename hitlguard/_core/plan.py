"""Dry runs: collect the calls that an agent would make, ask once, then run exactly those."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, Self

from . import drivers, gate
from .ask.question import Confirmer, Question, identity_of
from .ask.votes import may_answer
from .ask.waiting import BLOCKING, Suspending, Waiter, complete, is_on_a_loop
from .bind.secrets import spellings
from .bind.views import to_json
from .classify import oversight
from .classify.ledger import Key
from .classify.sessions import entered, open_plans, planning
from .classify.totals import Reservation
from .errors import Denied, Refusal
from .options import stricter
from .passage import Passage
from .record import trail
from .records import Decision
from .text import visible
from .tool import Tool

# In every placeholder, so that one is noticed even inside a longer text or in another plan.
_MARK = f"dry-run-{os.urandom(4).hex()}"


class Step:
    """One planned call. `arguments` is the approver's view of it."""

    def __init__(self, number: int, call: Passage) -> None:
        assert call.request is not None
        self._call = call
        self.number = number
        self.tool = call.request.tool
        self.tier = call.request.tier
        self.arguments = call.request.arguments
        self.labels = call.request.labels
        self.triggers = call.request.triggers
        self.impact = call.request.impact
        self.reason = call.request.reason
        self.uses_placeholder = call.view.contains(_MARK)
        self.state: Literal["planned", "succeeded", "failed", "refused"] = "planned"
        self.result: Any = None

    def __str__(self) -> str:
        named = {name: f"{name} ({label})" for name, label in self.labels.items()}
        lines = [f"{named.get(n, n)} = {to_json(value)}" for n, value in self.arguments.items()]
        if self.impact:
            lines.insert(0, f"impact: {self.impact}")
        if self.reason:
            lines.append(f"agent says (unverified): {to_json(self.reason)}")
        if self.uses_placeholder:
            lines.append("cannot run: it was passed the placeholder for another step's result")
        head = visible(f"{self.number}. {self.tool} (tier {self.tier})")
        return "\n".join([head, *(f"   {visible(line)}" for line in lines)])

    def __getstate__(self) -> dict[str, Any]:
        # A copy only reports. The call holds the caller's objects and secrets.
        return {name: value for name, value in vars(self).items() if name != "_call"}

    def __repr__(self) -> str:
        return f"<Step {self.number} {visible(self.tool)} {self.state}>"


class PlanFailed(Exception):
    """A step raised or was refused, and the plan stopped there. `__cause__` is the step's error."""

    def __init__(self, ran: list[Step], failed: Step, not_run: list[Step]) -> None:
        super().__init__(
            f"Step {failed.number} ({failed.tool}) "
            f"{'was refused' if failed.state == 'refused' else 'failed'}. "
            f"The {len(ran)} step(s) before it ran, and the {len(not_run)} after it did not."
        )
        self.ran, self.failed, self.not_run = ran, failed, not_run

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.ran, self.failed, self.not_run)


class Plan:
    """The calls held back inside `with dry_run() as plan:`. `print(plan)` shows them."""

    def __init__(self) -> None:
        self.sessions: set[Key] = set()
        self._steps: list[Step] = []
        self._reserved: list[tuple[Passage, tuple[Reservation, ...]]] = []
        self._state: Literal["new", "open", "ready", "used"] = "new"
        self._lock = threading.Lock()

    @property
    def steps(self) -> list[Step]:
        return list(self._steps)

    def __enter__(self) -> Self:
        if self._state != "new":
            raise RuntimeError("a plan is recorded once; call dry_run() again for a new one")
        self._state, self._token = "open", planning.set(self)
        if block := entered.get():
            self.sessions.add(block[0].key)
        open_plans.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._state = "ready"
        open_plans.remove(self)
        planning.reset(self._token)
        for call, reservations in self._reserved:
            call.reservations = reservations
            oversight.release(call)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __str__(self) -> str:
        return "\n".join([f"Plan of {len(self._steps)} step(s)", *map(str, self._steps)])

    def add(self, call: Passage) -> str:
        """List a call that the gate held back, and return its placeholder."""
        if call.view.flaw:
            raise Refusal(*call.view.flaw)
        with self._lock:
            # A task that was started in the block may outlive it.
            if self._state != "open":
                raise Refusal("dry_run", "the dry run that this call belongs to has ended")
            step = Step(len(self._steps) + 1, call)
            self._steps.append(step)
            # Counted until the block ends, so that the plan shows where a total is passed.
            self._reserved.append((call, call.reservations))
            call.reservations = ()
        return f"[{_MARK}: {step.tool} has not run. It is step {step.number} of a plan.]"

    def run(self) -> list[Any]:
        """Ask for the plan, run its steps in order, and return their results.

        Raises `Denied` if nothing ran, and `PlanFailed` if it stopped at a step.
        """
        if any(step._call.tool.is_async for step in self._steps):
            if is_on_a_loop():
                raise RuntimeError("this plan has async steps; use await plan.arun()")
            return asyncio.run(self.arun())
        return complete(self._run(BLOCKING))

    async def arun(self) -> list[Any]:
        """Like `run`. Sync steps run in a thread."""
        return await self._run(Suspending())

    async def _run(self, waiter: Waiter) -> list[Any]:
        with self._lock:
            if self._state in ("new", "open"):
                raise RuntimeError("run the plan after its `with dry_run()` block has ended")
            if self._state == "used":
                raise Denied("used", "a plan runs once")
            self._state = "used"
        asked: list[Passage] = []
        failure = None
        try:
            grants = await self._seek_approval(waiter, asked)
            for step in self._steps:
                call = _approved_call(step._call, grants[step._call])
                with self._noting(step, call):
                    sync = waiter is BLOCKING
                    step.result = drivers.replay(call) if sync else await drivers.areplay(call)
            return [step.result for step in self._steps]
        except BaseException as error:
            failure = error
            raise
        finally:
            for call in asked:
                gate.finish(call, None, failure)
                if isinstance(failure, Exception | None):
                    await trail.settle(call, waiter)

    async def _seek_approval(self, waiter: Waiter, asked: list[Passage]) -> dict[Passage, Decision]:
        grants: dict[Passage, Decision] = {}
        try:
            for calls in _by_confirmer(self._steps):
                call = _whole_plan(self._steps, calls)
                if not gate.classify(call):
                    await gate.admit(call, waiter)
                asked.append(call)
                assert isinstance(call.imposed, _Reviewer) and call.imposed.decision is not None
                grants.update(dict.fromkeys(calls, call.imposed.decision))
        except BaseException:
            self._state = "ready"  # Nothing ran, so it may be asked for again.
            raise
        return grants

    @contextmanager
    def _noting(self, step: Step, call: Passage) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            refused = isinstance(error, Denied) and error.request is call.request
            step.state = "refused" if refused else "failed"
            if not isinstance(error, Exception):
                raise
            ran, not_run = self._steps[: step.number - 1], self._steps[step.number :]
            raise PlanFailed(ran, step, not_run) from error
        step.state = "succeeded"


def dry_run() -> Plan:
    """Hold back every call to a tool above tier 1, with `with` or `async with`."""
    return Plan()


def _by_confirmer(steps: list[Step]) -> list[list[Passage]]:
    groups: list[tuple[object, list[Passage]]] = []
    for step in steps:
        key = identity_of(step._call.settings.confirmer)
        # By equality, because each `obj.method` is a new object.
        calls = next((calls for known, calls in groups if known == key), None)
        if calls is None:
            groups.append((key, calls := []))
        calls.append(step._call)
    return [calls for _, calls in groups]


def _whole_plan(steps: list[Step], calls: list[Passage]) -> Passage:
    """A call that stands for the whole plan, under the strictest terms among `calls`."""
    first = calls[0].settings
    distinct = {id(call.settings): call.settings for call in calls}.values()
    terms: dict[str, Any] = reduce(
        stricter,
        (
            {"timeout": s.timeout, "approvers": s.approvers, "approvals": s.approvals}
            for s in distinct
        ),
    )
    if callable(terms["approvers"]):
        # Such a function was written for its tool's request, so it judges each step's.
        terms["approvers"] = lambda _, name: all(
            call.request and may_answer(call.settings.approvers, call.request, name)
            for call in calls
        )
    impact = f"Runs {len(steps)} step(s) in order, and stops at the first that fails"
    tool = Tool(None, {"name": "plan"}, calls[0].tool.guard)
    tool.settings = replace(
        first,
        **terms,
        tier=3,
        floor=3,
        why="a dry-run plan is approved as a whole",
        rules=(),
        promotion=None,
        labels=frozenset([("plan", "")]),
        impact=lambda *_: impact,
        on_timeout="deny",
        editable=False,
    )
    fields = ("number", "tool", "tier", "impact", "arguments", "labels", "triggers")
    listed = [
        {**{name: getattr(step, name) for name in fields}, "unverified_reason": step.reason}
        for step in steps
    ]
    plan = Passage(tool, {"steps": listed})
    plan.steps = tuple(step._call for step in steps)
    plan.session = next((call.session for call in calls if call.session), None)
    plan.imposed = _Reviewer(first.confirmer)
    plan.view.secrets = spellings(secret for call in plan.steps for secret in call.view.secrets)
    plan.fault = _obstacle(steps)
    return plan


def _obstacle(steps: list[Step]) -> Refusal | None:
    """Why the plan could not run to its end, so that nobody is asked in vain."""
    for step in steps:
        try:
            if step.uses_placeholder:
                raise Refusal("dry_run", "it was passed a placeholder in place of a real result")
            gate.screen(step._call)
            if step._call.has_changed():
                raise Refusal("changed")
        except Refusal as refusal:
            return Refusal(refusal.outcome, f"step {step.number}: {refusal}")
    return None


class _Reviewer(Confirmer):
    """Asks the steps' own confirmer, and keeps its answer for them."""

    decision: Decision | None = None

    def __init__(self, confirmer: Confirmer) -> None:
        self._confirmer, self.defers, self.pauses = confirmer, confirmer.defers, confirmer.pauses

    async def recall(self, question: Question) -> None:
        await self._confirmer.recall(question)

    async def ask(self, question: Question) -> Decision:
        self.decision = await self._confirmer.ask(question)
        return self.decision


class _Grant(Confirmer):
    """Answers for one step with the plan's approval, which the gate verifies for that step."""

    defers = True

    def __init__(self, planned: Passage, decision: Decision) -> None:
        self._planned, self._decision = planned, decision

    async def recall(self, question: Question) -> None:
        question.resume(question.request.model_copy(update={"id": self._planned.id}))

    async def ask(self, question: Question) -> Decision:
        if question.passage is None or question.passage.signature != self._planned.signature:
            raise Refusal("changed")
        return Decision.approve(self._decision.by, reason=self._decision.reason or "part of a plan")


def _approved_call(planned: Passage, decision: Decision) -> Passage:
    call = Passage(planned.tool, planned.values, planned.given)
    call.reason, call.call_id, call.session = planned.reason, planned.call_id, planned.session
    call.imposed = _Grant(planned, decision)
    return call
