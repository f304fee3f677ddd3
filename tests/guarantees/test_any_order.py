"""Calls, answers, edits, cancellations, clock jumps and restarts, in any order.

A plain model, which never asks the library anything, says whether each call has a timely approval.
Every run is checked against it as the body starts.
"""

import asyncio
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from freezegun import freeze_time
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from hitlguard import Decision, Denied, Guard
from hitlguard.confirmers import DenyOnTimeout, Escalate, EventConfirmer
from hitlguard.store import ApprovalQueue

LIFE = 100
APPROVERS = ["ana", "bob"]
CHANNELS = ["event", "escalate", "queue", "deferred"]


@dataclass
class Expected:
    channel: str
    needed: int
    deadline: int
    rows: list
    amount: int = 1
    id: str = ""
    voters: set = field(default_factory=set)
    closed: bool = False
    task: asyncio.Task | None = None
    runs: int = 0

    @property
    def approved(self):
        return len(self.voters) >= self.needed


class AnyOrder(RuleBasedStateMachine):
    def __init__(self, clock):
        super().__init__()
        self.clock, self.now = clock, 0
        self.folder, self.loop = (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True),
            asyncio.new_event_loop(),
        )
        self.calls, self.events, self.faults = [], [], []
        self.guards = {
            channel: Guard(
                audit=[self.events.append], timeout=LIFE, approvers=APPROVERS, editable=["amount"]
            )
            for channel in CHANNELS
        }
        self.start()

        async def pay(number: int, amount: int, rows: list[int]):
            call = self.calls[number]
            call.runs += 1
            record = [
                e.arguments for e in self.events if (e.request_id, e.type) == (call.id, "approved")
            ]
            wanted = {"number": number, "amount": call.amount, "rows": [0]}
            if not (
                call.approved
                and not call.closed
                and self.now < call.deadline
                and call.runs == 1
                and record == [wanted] == [{"number": number, "amount": amount, "rows": rows}]
            ):
                self.faults.append((call, amount, rows, record))

        # Earlier runs' tools may still be alive, and a stored request finds its tool by name.
        self.tools = {
            (channel, needed): guard.requires_confirmation(pay, name=uuid4().hex, approvals=needed)
            for channel, guard in self.guards.items()
            for needed in (1, 2)
        }

    def start(self):
        self.ui = EventConfirmer()
        self.queue = ApprovalQueue(Path(self.folder.name, "queue.db"), ttl=LIFE)
        escalate = Escalate(lambda request: 1 / 0, DenyOnTimeout(self.ui, 2 * LIFE))
        confirmers = [self.ui, escalate, self.queue, self.queue.deferred]
        for channel, confirmer in zip(CHANNELS, confirmers, strict=True):
            self.guards[channel].configure(confirmer=confirmer)

    def stop(self):
        for index in range(len(self.calls)):
            self.cancel(index)
        self.until(lambda: all(call.task.done() for call in self.calls))
        self.queue.close()

    def teardown(self):
        try:
            self.stop()
        finally:
            self.loop.close()
            self.folder.cleanup()
        self.every_run_had_its_own_timely_approval_and_a_record()

    def until(self, condition):
        async def wait():
            while not condition():
                await asyncio.sleep(0.001)

        self.loop.run_until_complete(asyncio.wait_for(wait(), 30))

    def pick(self, index):
        return self.calls[-1 - index % len(self.calls)]

    def source(self, call):
        return self.ui.pending if call.channel in ("event", "escalate") else self.queue.pending()

    @rule(channel=st.sampled_from(CHANNELS), needed=st.sampled_from([1, 2]))
    def call(self, channel, needed):
        number, call = len(self.calls), Expected(channel, needed, self.now + LIFE, [0])
        self.calls.append(call)
        call.task = self.loop.create_task(self.tools[channel, needed](number, 1, call.rows))
        call.task.add_done_callback(lambda task: task.cancelled() or task.exception())

        def found():
            return [r.id for r in self.source(call) if r.arguments["number"] == number]

        self.until(lambda: found() and (channel != "deferred" or call.task.done()))
        (call.id,) = found()

    @precondition(lambda self: self.calls)
    @rule(
        index=st.integers(0, 2),
        votes=st.lists(
            st.tuples(
                st.sampled_from([*APPROVERS, *APPROVERS, "eve", None]),
                st.sampled_from(["yes", "yes", "yes", "no", 2, 3]),
            ),
            min_size=1,
            max_size=3,
        ),
        resume=st.booleans(),
    )
    def answer(self, index, votes, resume):
        call = self.pick(index)
        for name, what in votes:
            edit = {"amount": what} if isinstance(what, int) else None
            decision = Decision.deny(by=name) if what == "no" else Decision.approve(name, edit)
            if (
                name in APPROVERS
                and not (call.closed or call.approved)
                and self.now < call.deadline
            ):
                call.closed = what == "no"
                if edit and what != call.amount:
                    call.amount, call.voters = what, set()
                call.voters.add(name)
            respond = (
                self.ui.respond if call.channel in ("event", "escalate") else self.queue.decide
            )
            respond(call.id, decision)
        # Otherwise the answer races with whatever comes next.
        if resume and call.channel != "deferred" and call.approved and not call.closed:
            self.until(call.task.done)
            assert call.runs == 1 or call.rows != [0] or self.now >= call.deadline

    @precondition(lambda self: self.calls)
    @rule(index=st.integers(0, 2))
    def execute(self, index):
        call = self.pick(index)
        ready = call.channel == "deferred" and call.approved and not (call.closed or call.runs)
        try:
            self.loop.run_until_complete(self.queue.aexecute_if_approved(call.id))
        except Denied:
            assert not ready or self.now >= call.deadline

    @precondition(lambda self: self.calls)
    @rule(index=st.integers(0, 2))
    def cancel(self, index):
        call = self.pick(index)
        if call.task.cancel():
            call.closed = True

    @precondition(lambda self: self.calls)
    @rule(index=st.integers(0, 2))
    def change_an_argument(self, index):
        self.pick(index).rows.append(1)

    @rule(seconds=st.sampled_from([1, LIFE - 1, LIFE]))
    def jump(self, seconds):
        self.now += seconds
        self.clock.tick(seconds)

    @rule()
    def restart(self):
        self.stop()
        self.start()

    @invariant()
    def every_run_had_its_own_timely_approval_and_a_record(self):
        assert self.faults == []


def test_every_run_has_its_own_timely_approval_whatever_the_order():
    with freeze_time("2027-01-01", real_asyncio=True) as clock:
        steps = settings(max_examples=60, stateful_step_count=30)
        run_state_machine_as_test(lambda: AnyOrder(clock), settings=steps)
