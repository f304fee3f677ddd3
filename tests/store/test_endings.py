"""Whatever becomes of a stored request, the listeners, the journal and the agent learn it once."""

import asyncio
import datetime as dt
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from hitlguard import Decision, Guard, Pending, Total, session
from hitlguard.ext import DurableListener, layout
from hitlguard.store import Tokens
from tests.store.support import age, asked, bare, defer, sql, yes
from tests.support import Tools, in_background


@pytest.fixture
def heard(journal):
    """Tools whose events also go to the queue's journal."""
    tools = Tools("sync")
    tools.guard = Guard(audit=[tools.events.append, journal])
    return tools


def story(events, id):
    return sorted(event.type for event in events if event.request_id == id)


def lose_agent(url):
    """Make the waiting requests look like those of a process on a machine that has gone silent."""
    sql(url, "UPDATE hitlguard_requests SET runner = 'elsewhere:1:a', alive_until = asked_at")


def test_each_vote_and_ending_is_reported_once_by_racing_workers(url, queue, journal, heard):
    tool = heard.make(confirmer=queue.deferred)
    rejected, unused, ignored, withdrawn = (defer(heard, tool, amount) for amount in range(4))
    queue.decide(rejected, Decision.deny("too much", "bob"))
    queue.decide(unused, yes())
    queue.withdraw(withdrawn)
    age(url, 7200)
    with ThreadPoolExecutor(3) as workers:
        assert list(workers.map(lambda _: queue.run_approved(), range(3))) == [[]] * 3
    assert heard.refusal(queue.execute_if_approved, rejected).outcome == "rejected"
    assert heard.refusal(queue.execute_if_approved, ignored).outcome == "expired"

    for events in (heard.events, list(journal.events())):
        assert story(events, rejected) == ["rejected", "requested"]
        assert story(events, unused) == ["expired", "requested", "voted"]
        assert story(events, ignored) == ["expired", "requested"]
        assert story(events, withdrawn) == ["requested", "withdrawn"]
        (no,) = (event for event in events if event.type == "rejected")
        assert (no.by, no.reason, no.arguments["amount"]) == ("bob", "too much", 0)
    figures = queue.stats().tools["transfer"]
    assert (figures.approved, figures.rejected, bool(journal.verify())) == (1, 1, True)


def test_a_report_under_way_is_left_to_its_reporter_until_that_falls_silent(url, queue):
    def listener(event):
        heard.append(event.type)
        if heard == ["requested", "voted"]:
            in_background(queue.run_approved).result()
            heard.append("a second worker has passed")
            lose_agent(url)
            assert (queue.get(id).state, queue.count("pending")) == ("pending", 1)
            in_background(queue.run_approved).result()

    heard, tools = [], Tools("sync")
    tools.guard = Guard(audit=[listener])
    tool = tools.make(confirmer=queue.deferred, approvals=2)
    queue.decide(id := defer(tools, tool, 5), yes())
    queue.run_approved()
    queue.run_approved()
    assert heard == ["requested", "voted", "a second worker has passed", "voted"]


def test_a_cancelled_report_is_made_again(local):
    class Stuck(DurableListener):
        def submit(self, event):
            asyncio.current_task().cancel()
            return Future()

    tools = Tools("sync")
    tool = tools.make(confirmer=local.deferred)
    local.withdraw(defer(tools, tool, 5))
    tools.guard.configure(audit=[Stuck()])
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(local.arun_approved())
    local.close()
    tools.guard.configure(audit=[tools.events.append])
    local.run_approved()
    assert tools.types == ["requested", "withdrawn"]


def test_a_rejection_that_a_retry_met_is_not_reported_again(queue, journal, heard):
    tool = heard.make(confirmer=queue.deferred)
    with session("chat"):
        queue.decide(id := defer(heard, tool, 5), False)
        assert heard.refusal(tool, 5).outcome == "rejected"
    queue.run_approved()
    assert story(heard.events, id) == story(journal.events(), id) == ["rejected", "requested"]


def test_a_vote_that_is_not_yet_enough_is_reported_and_the_last_comes_with_the_run(queue, heard):
    tool = heard.make(confirmer=queue.deferred, approvals=2)
    id = defer(heard, tool, 5)
    for name in ("ann", "bob"):
        queue.decide(id, yes(name))
        queue.run_approved()
        queue.run_approved()
    assert [(event.type, event.by) for event in heard.events[1:]] == [
        ("voted", "ann"),
        ("approved", "ann, bob"),
        ("succeeded", None),
    ]


def test_a_report_masks_the_copy_of_a_secret_in_another_argument(local, tools):
    def log_in(password: str, remark: str):
        pass

    tool = tools.make(log_in, confirmer=local.deferred)
    local.decide(defer(tools, tool, "correct horse", "it is correct horse"), False)
    local.run_approved()
    requested, rejected = tools.events
    assert rejected.arguments == requested.arguments
    assert "horse" not in repr(rejected)


def test_an_agent_is_told_that_a_worker_ran_its_call_and_the_next_reviewer_sees_it(queue, tools):
    tool = tools.make(confirmer=queue.deferred)
    with session("chat"):
        queue.decide(first := defer(tools, tool, 5), yes())
        assert [run.result for run in queue.run_approved()] == [(5, "acme")]
        assert tools.refusal(queue.execute_if_approved, first).outcome == "used"
        told = tools.refusal(tool, 5)
        second, other = defer(tools, tool, 5), defer(tools, tool, 6)
    ran = f"the same call already ran at {queue.get(first).started_at:%Y-%m-%d %H:%M:%S} UTC"
    assert (told.outcome, told.reason) == ("used", ran)
    assert second != first
    assert ran in map(str, layout(queue.get(second).request).texts("trigger"))
    assert ran not in queue.get(other).request.triggers


def test_a_call_with_no_session_asks_again_and_both_sides_learn_that_it_ran(queue, tools):
    tool = tools.make(confirmer=queue.deferred)
    queue.decide(first := defer(tools, tool, 5), yes())
    queue.run_approved()
    ran = f"the same call already ran at {queue.get(first).started_at:%Y-%m-%d %H:%M:%S} UTC"
    again = tools.refusal(tool, 5)
    assert isinstance(again, Pending) and ran in str(again)
    assert queue.get(again.request.id).request.triggers[0] == ran
    assert "already ran" not in str(tools.refusal(tool, 6))
    with session("chat"):
        assert ran not in queue.get(defer(tools, tool, 5)).request.triggers


def test_an_agent_that_ran_the_call_itself_may_ask_again_at_once(local, tools):
    tool = tools.make(confirmer=local.deferred)
    with session("chat"):
        local.decide(defer(tools, tool, 5), yes())
        tool(5)
        again = tools.refusal(tool, 5)
    assert isinstance(again, Pending)
    assert "already ran" in local.get(again.request.id).request.triggers[0]


def test_a_request_whose_agent_is_silent_cannot_be_approved_until_it_is_back(url, queue):
    id, watch = queue.submit(bare()).id, queue.watch(timeout=0)
    assert [entry.state for entry in watch] == ["pending"]
    queue.attend(id, dt.timedelta(microseconds=1))
    assert [entry.label for entry in watch] == ["Its agent is gone"]
    assert queue.vote(id, yes()).why == "its agent is no longer waiting"
    assert (queue.count("pending"), queue.count("closed"), queue.count("abandoned")) == (0, 1, 1)
    queue.attend(id, 30)
    assert [entry.state for entry in watch] == ["pending"]
    assert queue.decide(id, yes())


def test_an_agent_that_was_only_cut_off_uses_its_approval(url, queue, tools):
    def allows(request, name):
        lose_agent(url)
        return True

    call = in_background(tools.make(confirmer=queue, approvers=allows), 5)
    queue.decide(id := asked(queue), yes())
    assert (call.result(), queue.get(id).state) == ((5, "acme"), "succeeded")


def test_a_waiting_call_reports_its_own_ending(url, queue, heard):
    tool = heard.make(confirmer=queue, approvals=2)
    call = in_background(heard.refusal, tool, 5)
    queue.decide(id := asked(queue), yes())
    queue.withdraw(id)
    call.result()
    lose_agent(url)
    queue.run_approved()
    assert [(e.type, e.votes) for e in heard.events[1:]] == [("refused", ("ann approved",))]


def test_a_revoked_agents_requests_are_withdrawn(queue):
    Tokens(queue).add("bot", "agent")
    own, other = (queue.submit(bare(), owner=owner).id for owner in ("bot", "other"))
    Tokens(queue).revoke("bot")
    assert "its agent's token was revoked" in queue.vote(own, yes()).why
    assert queue.decide(other, yes())


def test_a_revoked_reviewers_votes_stop_counting(queue, tools):
    Tokens(queue).add("mal", "reviewer")
    tool = tools.make(confirmer=queue.deferred, approvals=2, editable=["amount"])
    id = defer(tools, tool, 5)
    queue.decide(id, yes("ann"))
    queue.decide(id, yes("mal"))
    Tokens(queue).revoke("mal")
    assert tools.refusal(queue.execute_if_approved, id).outcome == "pending"
    assert queue.get(id).approved_by == ("ann",)
    queue.decide(id, yes("bob"))
    assert queue.execute_if_approved(id) == (5, "acme")
    assert tools.events[-2].by == "ann, bob"


@pytest.mark.parametrize(
    ("on_timeout", "label"), [("approve", "Ran without an answer"), ("deny", "Withdrawn")]
)
def test_a_call_that_timed_out_reads_as_what_then_happened(queue, on_timeout, label):
    tool = Guard(audit=[lambda event: None]).requires_confirmation(
        lambda: "ran",
        name="restart",
        confirmer=queue,
        timeout=0.4,
        on_timeout=on_timeout,
        on_deny=lambda denied: "denied",
    )
    queue.pending()
    assert tool() == ("ran" if on_timeout == "approve" else "denied")
    assert [entry.label for entry in queue.list()] == [label]


def test_being_told_of_a_run_does_not_take_its_amount_out_of_a_total(local):
    tools = Tools("sync")
    tool = tools.make(confirmer=local.deferred, rule=Total("amount", over=100))
    with session("chat"):
        local.decide(defer(tools, tool, 150), yes())
        local.run_approved()
        assert tools.refusal(tool, 150).outcome == "used"
        assert tools.refusal(tool, 1).outcome == "pending"
