"""Dry runs: collect the calls that an agent would make, ask once, then run exactly those."""

import asyncio
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, Self

from ._core.arguments.identity import key_of
from ._core.arguments.secrets import spellings
from ._core.asking.answers import StoredRequest
from ._core.asking.confirmer import identity_of
from ._core.audit.telemetry import ToolSignals
from ._core.base.clock import now
from ._core.base.errors import Denied, Refusal, Suspension
from ._core.base.records import Decision
from ._core.base.scopes import (
    DryRun,
    current_session,
    open_plans,
    planning,
    refuse_inherited_context,
)
from ._core.base.text import visible
from ._core.config.options import stricter
from ._core.gate import past
from ._core.gate.authorize import Gate
from ._core.gate.ballot import may_answer
from ._core.gate.call import BoundCall, GuardedTool
from ._core.gate.dry_runs import HeldCall
from ._core.gate.permit import Permit
from ._core.gate.question import EarlierRequest
from ._core.running import bodies
from ._core.running.admission import admit, refuse
from ._core.tools.previews import PreviewText
from ._core.waiting.waiter import BLOCKING, Suspending, Waiter, complete, is_on_a_loop
from ._display import StepData, step_layout

# In every placeholder, so that one is noticed even inside a longer text or in another plan.
_MARK = f"dry-run-{os.urandom(4).hex()}"


class Step:
    """One planned call. `arguments` is the approver's view of it."""

    def __init__(self, number: int, held: HeldCall) -> None:
        self._held, request = held, held.request
        self.number, self.tool, self.tier = number, request.tool, request.tier
        self.arguments, self.labels = request.arguments, request.labels
        self.triggers, self.impact, self.reason = request.triggers, request.impact, request.reason
        self.uses_placeholder = held.call.view.contains(_MARK)
        self.state: Literal["planned", "succeeded", "failed", "refused"] = "planned"
        self.result: Any = None

    def __str__(self) -> str:
        warning = "\n   cannot run: it was passed the placeholder for another step's result"
        return f"{step_layout(self._data())}{warning if self.uses_placeholder else ''}"

    def _data(self) -> StepData:
        return {
            "number": self.number,
            "tool": self.tool,
            "tier": self.tier,
            "impact": self.impact,
            "arguments": self.arguments,
            "labels": self.labels,
            "triggers": self.triggers,
            "unverified_reason": self.reason,
        }

    def __getstate__(self) -> dict[str, Any]:
        # A copy only reports. The call holds the caller's objects and secrets.
        return {name: value for name, value in vars(self).items() if name != "_held"}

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


class Plan(DryRun):
    """The calls held back inside `with dry_run() as plan:`. `print(plan)` shows them."""

    def __init__(self) -> None:
        self.sessions = set()
        self._steps: list[Step] = []
        self._state: Literal["new", "open", "ready", "used"] = "new"
        self._lock = threading.Lock()

    @property
    def steps(self) -> list[Step]:
        return list(self._steps)

    def __enter__(self) -> Self:
        refuse_inherited_context()
        if self._state != "new":
            raise RuntimeError("a plan is recorded once; call dry_run() again for a new one")
        self._state, self._token = "open", planning.set(self)
        if session := current_session():
            self.sessions.add(session.key)
        open_plans.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        complete(self._close(BLOCKING))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await self._close(Suspending())

    async def _close(self, waiter: Waiter) -> None:
        with self._lock:
            self._state = "ready"
        open_plans.remove(self)
        planning.reset(self._token)
        for step in self._steps:
            if held := step._held.reservation:
                await held.release(waiter, held.replaced)

    def __str__(self) -> str:
        return "\n".join([f"Plan of {len(self._steps)} step(s)", *map(str, self._steps)])

    def add(self, held: HeldCall) -> str:
        if flaw := held.call.view.flaw:
            raise Refusal(*flaw)
        with self._lock:
            # A task that was started in the block may outlive it.
            if self._state != "open":
                raise Refusal("dry_run", "the dry run that this call belongs to has ended")
            step = Step(len(self._steps) + 1, held)
            self._steps.append(step)
        return f"[{_MARK}: {step.tool} has not run. It is step {step.number} of a plan.]"

    def run(self) -> list[Any]:
        """Ask for the plan, run its steps in order, and return their results.

        Raises `Denied` if nothing ran, and `PlanFailed` if it stopped at a step.
        """
        if any(step._held.call.tool.is_async for step in self._steps):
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
        permits: list[Permit] = []
        failure = None
        try:
            decisions = await self._seek_approval(waiter, permits)
            for step in self._steps:
                call, approval = _approved(step._held, decisions[step.number])
                with self._noting(step):
                    if waiter is BLOCKING:
                        step.result = bodies.replay(call, approval)
                    else:
                        step.result = await bodies.areplay(call, approval)
            return [step.result for step in self._steps]
        except BaseException as error:
            failure = error
            raise
        finally:
            for permit in permits:
                await bodies.afinish(permit, None, failure, waiter)

    async def _seek_approval(self, waiter: Waiter, permits: list[Permit]) -> dict[int, Decision]:
        """Ask each confirmer, and return its approval by the numbers of its steps."""
        decisions: dict[int, Decision] = {}
        try:
            for steps in _by_confirmer(self._steps):
                gate = Gate(_whole_plan(self._steps, steps), waiter)
                if obstacle := await _obstacle(self._steps, waiter):
                    raise await refuse(gate, obstacle, waiter)
                permit = await admit(gate)
                if isinstance(permit, Denied):
                    raise permit
                if isinstance(permit, Suspension):
                    raise permit.signal or permit
                permits.append(permit)
                assert permit.decision is not None
                decisions.update(dict.fromkeys((step.number for step in steps), permit.decision))
        except BaseException:
            self._state = "ready"  # Nothing ran, so it may be asked for again.
            raise
        return decisions

    @contextmanager
    def _noting(self, step: Step) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # A denial from a tool that the body called is this step's failure.
            request = error.request if isinstance(error, Denied) else None
            step.state = "refused" if request and request.id == step._held.request.id else "failed"
            if not isinstance(error, Exception):
                raise
            ran, not_run = self._steps[: step.number - 1], self._steps[step.number :]
            raise PlanFailed(ran, step, not_run) from error
        step.state = "succeeded"


def dry_run() -> Plan:
    """Hold back every call to a tool above tier 1, with `with` or `async with`."""
    return Plan()


def _by_confirmer(steps: list[Step]) -> list[list[Step]]:
    groups: list[tuple[object, list[Step]]] = []
    for step in steps:
        key = identity_of(step._held.call.settings.confirmer)
        # By equality, because each `obj.method` is a new object.
        group = next((group for known, group in groups if known == key), None)
        if group is None:
            groups.append((key, group := []))
        group.append(step)
    return [group for _, group in groups]


def _whole_plan(steps: list[Step], own: list[Step]) -> BoundCall:
    """A call for the whole plan, under the strictest terms of a confirmer's `own` steps."""
    held = [step._held for step in own]
    distinct = {id(each.call.settings): each.call.settings for each in held}.values()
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
            may_answer(each.call.settings.approvers, each.request, name) for each in held
        )
    impact = f"Runs {len(steps)} step(s) in order, and stops at the first that fails"
    tool = GuardedTool(None, {"name": "plan"})
    tool.settings = replace(
        held[0].call.settings,
        **terms,
        tier=3,
        base_tier=3,
        why="a dry-run plan is approved as a whole",
        totals=(),
        rules=(),
        promotion=None,
        groups=(),
        scopes=("plan",),
        impact=lambda *_: impact,
        preview=lambda *_: _preview_of(steps),
        remember=False,
        on_timeout="deny",
        editable=False,
        signals=ToolSignals(tool.name, None),
    )
    plan = BoundCall(
        tool,
        tool.settings,
        {"steps": [step._data() for step in steps]},
        session=next((each.call.session for each in held if each.call.session), None),
        steps=[step._held.call for step in steps],
    )
    plan.view.secrets = spellings(secret for call in plan.steps for secret in call.view.secrets)
    return plan


def _preview_of(steps: list[Step]) -> PreviewText | None:
    """The steps' own previews, one after another. Each is checked again just before its step."""
    shown = {step.number: step._held.request for step in steps if step._held.request.preview}
    if not shown:
        return None
    is_diff = all(request.preview_is_diff for request in shown.values())
    parts = [f"{'' if is_diff else f'Step {n}: '}{request.preview}" for n, request in shown.items()]
    digest = key_of([request.preview_digest for request in shown.values()])
    return PreviewText("\n".join(parts), is_diff, digest)


async def _obstacle(steps: list[Step], waiter: Waiter) -> Refusal | None:
    """Why the plan could not run to its end, so that nobody is asked in vain."""
    for step in steps:
        call, proposal, _, _ = step._held
        try:
            if step.uses_placeholder:
                raise Refusal("dry_run", "it was passed a placeholder in place of a real result")
            await past.require_askable(call, await past.history_of(call, waiter), waiter)
            if proposal.has_changed():
                raise Refusal("changed")
        except Refusal as refusal:
            return Refusal(refusal.outcome, f"step {step.number}: {refusal}")
    return None


def _approved(held: HeldCall, plans: Decision) -> tuple[BoundCall, EarlierRequest]:
    """A step under its tool's settings of today, and the plan's approval as that of its request.

    The call keeps the view that was approved, so the gate also refuses it if that changes later.
    """
    call = replace(held.call, settings=held.call.tool.settings, has_ended=None)
    answer = Decision.approve(plans.by, reason=plans.reason or "part of a plan")
    id, digest = held.request.id, held.request.preview_digest
    refusal = Refusal("changed") if held.proposal.has_changed() else None
    stored = StoredRequest(id, now(), None, answer, refusal=refusal, preview_digest=digest)
    return call, EarlierRequest(stored)
