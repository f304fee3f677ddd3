"""Confirmers as someone else would write them: what the guard forgives, and what a suite finds."""

import asyncio
import dataclasses
import subprocess
import sys
import threading
from concurrent.futures import Future

import pytest
from freezegun import freeze_time

from hitlguard import Decision, Total, session
from hitlguard.ext import (
    Ballot,
    Confirmer,
    DurableConfirmer,
    DurableListener,
    NoAnswer,
    Refusal,
    StoredRequest,
    Suspension,
)
from hitlguard.testing import DurableConfirmerContract, TypedEditContract
from tests.contracts import test_confirmers as built_in
from tests.contracts.support import PATIENCE, text_of
from tests.store.support import bare


class Held(DurableConfirmer):
    """Sound, with plain sync methods."""

    def __init__(self):
        self.rows, self.finished = {}, []

    def key(self, call):
        return call.identify_sync()

    def find(self, call):
        return self.rows.get(self.key(call))

    def hold(self, call, prompt):
        self.request, key = prompt.request, self.key(call)
        shown = self.request.model_dump(include={"id", "created_at", "preview_digest"})
        new = StoredRequest(**shown, expires_at=None, identity=call.identify_sync(), handle=key)
        return self.rows.setdefault(key, new)

    def claim(self, call, stored):
        return self.rows.pop(stored.handle, None) is not None

    def finish(self, call, stored, outcome):
        self.finished.append(outcome)

    def answer(self, decision):
        for key, row in self.rows.items():
            self.rows[key] = dataclasses.replace(row, answer=decision)


class AsyncHeld(Held):
    async def find(self, call):
        await asyncio.sleep(0)
        return self.rows.get(await call.identify())

    async def hold(self, call, prompt):
        return await asyncio.to_thread(super().hold, call, prompt)

    async def claim(self, call, stored):
        await asyncio.sleep(0)
        return super().claim(call, stored)


class TestPlainSyncMethods(DurableConfirmerContract):
    keeps_bad_edits_open = False
    kind = Held

    def make_confirmer(self):
        self.held = self.kind()
        return self.held

    def see(self):
        return text_of(self.held.request)

    def answer(self, decision):
        self.held.answer(decision)


class TestPlainAsyncMethods(TestPlainSyncMethods):
    kind = AsyncHeld


@pytest.mark.parametrize("returned", [True, None, Decision.approve()])
def test_a_hold_that_returns_no_stored_request_refuses_the_call(tools, returned):
    class SaysItWasStored(Held):
        def hold(self, call, prompt):
            return returned

    denied = tools.refusal(tools.make(confirmer=SaysItWasStored()), 5)
    assert denied.outcome == "error" and "StoredRequest" in denied.reason


def test_a_hold_that_hangs_refuses_the_call_after_the_tools_timeout(tools):
    done = threading.Event()

    class Hangs(Held):
        def hold(self, call, prompt):
            done.wait(PATIENCE)
            return super().hold(call, prompt)

    denied = tools.refusal(tools.make(confirmer=Hangs(), timeout=0.05), 5)
    done.set()
    assert denied.reason == "Hangs does not answer"


def test_an_async_finish_runs_although_the_confirmer_never_blocks(tools):
    class Quick(Held):
        never_blocks = True

        async def finish(self, call, stored, outcome):
            super().finish(call, stored, outcome)

    tools.refusal(tools.make(confirmer=(held := Quick())), 5)
    assert held.finished == ["pending"]


def test_a_call_in_the_place_of_one_that_was_asked_about_asks_although_its_rule_exempts_it(tools):
    class ByPlace(Held):
        def find(self, call):
            other = next(iter(self.rows.values()), None)
            return other and dataclasses.replace(other, is_for_other_call=True)

    tool = tools.make(confirmer=ByPlace(), rule=lambda amount: amount > 100)
    tools.refusal(tool, 5000)
    assert tools.refusal(tool, 5).request.triggers == ("it was put to a person earlier",)


@pytest.mark.parametrize("ending", ["error", "expired"])
def test_an_open_requests_amount_counts_until_the_request_itself_ends(tools, ending):
    class Ends(Held):
        def claim(self, call, stored):
            raise Refusal(ending)

    tool = tools.make(confirmer=(held := Ends()), rule=Total("amount", over=100))
    with session("s"):
        tools.refusal(tool, 500)
        held.answer(Decision.approve())
        assert tools.refusal(tool, 500).outcome == ending
        if ending == "error":
            assert tools.refusal(tool, 1).outcome == "pending"
        else:
            assert tool(1)


def test_an_open_requests_amount_outlasts_its_totals_window(tools):
    tools.guard.configure(store="memory")
    tool = tools.make(confirmer=Held(), rule=Total("amount", over=100, window=60))
    with session("s"), freeze_time(real_asyncio=True) as clock:
        tools.refusal(tool, 500)
        clock.tick(120)
        assert tools.refusal(tool, 1).outcome == "pending"


def test_an_open_requests_amount_outlasts_a_cancelled_retry(tools):
    class Interrupted(BaseException):
        pass

    class Interrupts(Held):
        def hold(self, call, prompt):
            if prompt.stored:
                raise Interrupted
            return super().hold(call, prompt)

    tool = tools.make(confirmer=Interrupts(), rule=Total("amount", over=100))
    with session("s"):
        tools.refusal(tool, 500)
        with pytest.raises(Interrupted):
            tool(500)
        assert tools.refusal(tool, 1).outcome == "pending"


def test_a_waiting_calls_claim_is_finished_only_once_its_ending_is_on_record(tools):
    writes, was_safe = [], []

    class Slow(DurableListener):
        def submit(self, event):
            writes.append(write := Future())
            threading.Timer(0.05, write.set_result, [None]).start()
            return write

    class Attaches(Confirmer):
        def ask(self, prompt):
            prompt.attach(self)
            return False

        def finish(self, outcome):
            was_safe.append(writes[-1].done())

    tools.guard.configure(audit=[Slow()])
    tools.refusal(tools.make(confirmer=Attaches()), 5)
    assert was_safe == [True]


def test_each_of_several_stored_votes_is_in_the_record(tools):
    tool = tools.make(confirmer=(held := Held()), approvals=2)
    tools.refusal(tool, 5)
    votes = [Decision.approve("ann"), Decision.approve("bob")]
    held.rows = {key: dataclasses.replace(row, votes=votes) for key, row in held.rows.items()}
    assert tool(5) and tools.events[-2].votes == ("ann approved", "bob approved")


def test_an_approval_that_was_asked_in_this_calls_place_does_not_run_it(tools):
    class ByPlace(Held):
        checks_identity = True

        def find(self, call):
            other = next(iter(self.rows.values()), None)
            return other and dataclasses.replace(other, is_for_other_call=True)

    tool = tools.make(confirmer=(held := ByPlace()))
    tools.refusal(tool, 5)
    held.answer(Decision.approve())
    assert tools.refusal(tool, 5000).outcome == "pending"


def test_every_claim_that_is_attached_beside_a_stored_request_is_taken_too(tools):
    class Ticket:
        async def take(self, caller):
            taken.append(self)

        def finish(self, outcome): ...

    class Attaches(Held):
        def hold(self, call, prompt):
            for ticket in tickets:
                prompt.attach(ticket)
            return dataclasses.replace(super().hold(call, prompt), answer=Decision.approve())

    tickets, taken = [Ticket(), Ticket()], []
    assert tools.make(confirmer=Attaches())(5) and taken == tickets


def test_a_paused_call_still_counts_towards_its_total(tools):
    class Pauses(Held):
        def hold(self, call, prompt):
            held = super().hold(call, prompt)
            return dataclasses.replace(held, suspension=Suspension(result="paused"))

    rules = [lambda to: to == "stranger", Total("amount", over=1000)]
    pay = tools.make(confirmer=Pauses(), rule=rules)
    assert (pay(600, "stranger"), pay(600), tools.ran) == ("paused", "paused", [])


def test_a_prompt_that_failed_is_not_silence(tools):
    class Fails(Confirmer):
        def ask(self, prompt):
            prompt.fail(OSError())

    tool = tools.make(confirmer=Fails(), timeout=5, on_timeout="approve")
    assert tools.refusal(tool, 5).outcome == "error"


def test_a_bad_edit_is_not_silence_whatever_follows_it(tools):
    class HearsABadEdit(Confirmer):
        def ask(self, prompt):
            prompt.vote(Decision.approve("ann", {"amount": "many"}))
            prompt.vote(Decision.approve("eve"))
            return NoAnswer(shown=True)

    options = {"approvers": ["ann"], "editable": True, "on_timeout": "approve"}
    assert tools.refusal(tools.make(confirmer=HearsABadEdit(), **options), 5).outcome == "timeout"


def test_a_no_that_comes_after_the_tool_has_run_is_not_said_to_count(tools):
    class Keeps(Confirmer):
        def ask(self, prompt):
            self.prompt = prompt
            return True

    assert tools.make(confirmer=(keeps := Keeps()))(5)
    assert keeps.prompt.vote(False).obstacle == "closed"


def test_a_ballot_that_a_no_has_decided_takes_no_more_votes():
    ballot = Ballot(bare())
    assert ballot.cast(Decision.deny())
    assert ballot.cast(Decision.approve()).obstacle == "closed" and not ballot.decision.approved


class VotesAndSaysYes(Confirmer):
    def __init__(self, vote, answer=True):
        self.vote, self.answer = vote, answer

    def ask(self, prompt):
        assert prompt.vote(self.vote)
        return self.answer


def test_a_no_that_was_counted_holds_whatever_ask_returns(tools):
    assert tools.refusal(tools.make(confirmer=VotesAndSaysYes(False)), 5).outcome == "rejected"


def test_a_no_from_ask_holds_whatever_was_counted(tools):
    tool = tools.make(confirmer=VotesAndSaysYes(True, False))
    assert tools.refusal(tool, 5).outcome == "rejected"


@pytest.mark.parametrize("approvals", [1, 2])
def test_a_yes_from_ask_is_for_the_request_as_the_votes_have_edited_it(tools, approvals):
    edit, yes = Decision.approve("ann", {"amount": 1}), Decision.approve(["ann", "bob"])
    tool = tools.make(confirmer=VotesAndSaysYes(edit, yes), editable=True, approvals=approvals)
    assert tool(5000) == (1, "acme")


class ClaimsTwice(TestPlainSyncMethods):
    class kind(Held):
        def claim(self, call, stored):
            self.rows.pop(stored.handle, None)
            return True


class FindsByKey(TestPlainSyncMethods):
    class kind(Held):
        def key(self, call):
            return call.key


def test_the_gate_keeps_an_approval_from_a_call_that_the_confirmer_mistook_for_it():
    FindsByKey().test_an_approval_is_not_for_another_value_class_or_secret()


class IgnoresSecrets(TestPlainSyncMethods):
    class kind(FindsByKey.kind):
        checks_identity = True


class IgnoresTheSession(TestPlainSyncMethods):
    class kind(Held):
        def key(self, call):
            return call.tool


class DropsEdits(built_in.TestEvent):
    def answer(self, decision):
        return super().answer(Decision(decision.approved))


class ShowsBareJson(built_in.TestEvent):
    def see(self):
        super().see()
        return f"{self.request.tool} {self.request.arguments}"


class TakesSilenceForAnError(built_in.TestEvent):
    def around(self, event):
        class Impatient(Confirmer):
            never_blocks = True

            async def ask(self, prompt):
                if isinstance(await prompt.consult(event), NoAnswer):
                    raise Refusal("error")

        return Impatient()


class KeepsTypedQuotes(built_in.TestEvent, TypedEditContract):
    def type_in(self, texts):
        self.answer(Decision.approve(arguments={"tag": texts["tag"], "old": {"id": 7}}))


@pytest.mark.parametrize(
    ("suite", "test"),
    [
        (ClaimsTwice, "test_of_two_calls_that_find_one_approval_only_one_runs"),
        (IgnoresSecrets, "test_an_approval_is_not_for_another_value_class_or_secret"),
        (IgnoresTheSession, "test_an_approval_is_not_for_another_session"),
        (DropsEdits, "test_an_edit_runs_in_the_tools_types"),
        (DropsEdits, "test_a_bad_edit_is_never_taken_for_an_approval"),
        (ShowsBareJson, "test_the_person_sees_each_argument_and_its_class_but_no_secret"),
        (TakesSilenceForAnError, "test_silence_is_a_timeout"),
        (KeepsTypedQuotes, "test_typed_text_means_what_it_means_in_every_display"),
    ],
)
def test_a_broken_confirmer_fails_its_contract(suite, test):
    with pytest.raises(AssertionError, match=r"expected .* but got"):
        getattr(suite(), test)()


@pytest.mark.slow
def test_the_suites_can_be_imported_without_pytest():
    program = "import sys; sys.modules['pytest'] = None; import hitlguard.testing"
    subprocess.run([sys.executable, "-c", program], check=True)
