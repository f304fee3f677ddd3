import asyncio
import gc
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from freezegun import freeze_time

from hitlguard import Decision, Denied, Guard, Limits, session
from hitlguard.confirmers import EventConfirmer
from hitlguard.ext import MemoryStore, Refusal
from hitlguard.testing import TIMEOUT, FakeConfirmer
from tests.support import in_background


def large(amount):
    return amount > 1000


def answers(tools, *script):
    tools.guard.configure(confirmer=(fake := FakeConfirmer(*script)))
    return fake


def alerts(tools):
    return [event.outcome for event in tools.events if event.type == "alert"]


def test_a_rejected_call_is_not_asked_again_until_the_application_forgets(tools):
    fake = answers(tools, Decision.deny("no budget"), True)
    tool = tools.make(lambda order, note="": 1, reason_parameter="why")
    with session("s"):
        tools.refusal(tool, {"a": 1, "b": 2}, why="one")
    with session("s") as again:
        denied = tools.refusal(tool, note="", order={"b": 2, "a": 1}, why="two")
        assert (denied.outcome, denied.reason, len(fake.requests)) == ("repeat", "no budget", 1)
        again.forget_denials()
        assert tool({"a": 1, "b": 2}) == 1


def test_a_call_that_differs_only_in_a_secret_is_another_call(tools):
    answers(tools, False, True)
    tool = tools.make(lambda password: 1)
    with session("s"):
        tools.refusal(tool, "first")
        assert tool("second") == 1


@pytest.mark.parametrize("answer", [TIMEOUT, OSError])
def test_only_a_persons_no_is_held_against_a_call(tools, answer):
    answers(tools, answer, True)
    tool = tools.make(rule=large)
    with session("s"):
        tools.refusal(tool, 5000)
        assert tool(5) and tool(5000)


def test_a_refused_amount_cannot_return_in_pieces_or_through_the_group(tools):
    fake = answers(tools, Decision.deny("too much", by="ana"), False, False)
    pay = tools.make(name="pay", rule=large, group="money")
    refund = tools.make(name="refund", tier=2, group="money")
    note = tools.make(name="note", tier=2)
    with session("s"):
        tools.refusal(pay, 5000)
        assert tools.refusal(pay, 900).outcome == tools.refusal(refund, 1).outcome == "rejected"
        assert note(1)
    (earlier,) = fake.requests[1].denied_before
    assert (earlier.tool, earlier.arguments["amount"], earlier.by) == ("pay", 5000, "ana")
    assert "rejected earlier" in fake.requests[1].triggers[0]


def test_silence_does_not_approve_after_any_rejection_in_the_session(tools):
    answers(tools, False, TIMEOUT)
    with session("s"):
        tools.refusal(tools.make(name="other"), 1)
        assert tools.refusal(tools.make(on_timeout="approve"), 1).outcome == "timeout"


def test_deny_and_stop_refuses_every_tool_above_tier_1(tools):
    answers(tools, Decision.deny(stop=True))
    with session("s") as conversation:
        tools.refusal(tools.make(), 1)
        for options in ({"tier": 3}, {"tier": 2}, {"rule": large}):
            assert tools.refusal(tools.make(name="other", **options), 1).outcome == "stopped"
        assert tools.make(name="read", tier=1)(1)
        conversation.forget_denials()
        assert tools.make(tier=2)(1)


def test_a_stop_also_ends_calls_that_were_already_waiting(tools):
    asked = threading.Semaphore(0)
    confirmer = EventConfirmer(on_request=lambda request: asked.release())
    tool = tools.make(confirmer=confirmer)
    with session("s"):
        calls = {amount: in_background(tool, amount) for amount in (1, 2)}
    assert asked.acquire(timeout=30) and asked.acquire(timeout=30)
    ids = {request.arguments["amount"]: request.id for request in confirmer.pending}
    confirmer.respond(ids[1], Decision.deny(stop=True))
    assert calls[1].exception().outcome == "rejected"
    confirmer.respond(ids[2], True)
    assert calls[2].exception().outcome == "stopped" and tools.ran == []


def test_users_sessions_and_guards_share_nothing(tools):
    answers(tools, Decision.deny(stop=True))
    tool = tools.make(rule=large)
    with session("s", user="ana"):
        tools.refusal(tool, 5000)
        assert Guard().requires_confirmation(lambda: 1, name="transfer", tier=2)() == 1
        assert tools.refusal(tool, 5).outcome == "stopped"
    for other in (session("s", user="bob"), session("s"), session("ana", user="s")):
        with other:
            assert tool(5)


def test_tasks_keep_their_own_sessions_even_when_they_share_the_object():
    events, shared = [], session("shared")

    @Guard(audit=[events.append]).requires_confirmation(tier=1)
    async def tool(expected): ...

    async def work(scope):
        async with scope:
            await asyncio.sleep(0)
            await tool(scope.id)

    async def main():
        await asyncio.gather(work(shared), work(session("own")), work(shared))

    asyncio.run(main())
    assert [e.session_id for e in events] == [e.arguments["expected"] for e in events] != []


def test_prompts_past_the_limit_are_refused_with_one_alert_until_time_passes(tools):
    tools.guard.configure(confirmer=lambda request: True, limits=Limits(prompts=2, per=60))
    tool = tools.make()
    with freeze_time() as clock, session("s"):
        tool(1), tool(2)
        assert [tools.refusal(tool, n).outcome for n in (3, 4)] == ["flood", "flood"]
        assert alerts(tools) == ["flood"]
        with session("other"):
            assert tool(5)
        clock.tick(60)
        assert tool(6)


def test_open_requests_are_capped_in_or_out_of_a_session(tools):
    outcomes = []

    def confirmer(request):
        if request.arguments["amount"] == 1:
            outcomes.extend(in_background(tool, 2).exception().outcome for _ in range(2))
        return True

    tools.guard.configure(confirmer=confirmer, limits=Limits(pending=1))
    tool = tools.make()
    assert tool(1) and tool(3)
    assert (outcomes, alerts(tools)) == (["flood", "flood"], ["flood"])


def test_a_spike_raises_one_alert_and_refuses_nothing(tools):
    tools.guard.configure(limits=Limits(calls_per_minute=3))
    tool = tools.make(tier=1)
    with freeze_time() as clock, session("s"):
        for calls, expected in [(3, 0), (3, 0), (9, 1), (4, 2)]:
            assert all(tool(n) for n in range(calls))
            assert alerts(tools) == ["spike"] * expected
            clock.tick(61)


def test_a_call_that_lost_its_session_raises_one_alert(tools):
    tool = tools.make(tier=1)
    tool(1)
    with session("s"), ThreadPoolExecutor() as pool:
        tool(1)
        assert alerts(tools) == []
        list(pool.map(tool, range(5)))
    assert alerts(tools) == ["no_session"]


def test_the_session_option_reaches_where_a_block_cannot(tools):
    answers(tools, False)
    tools.guard.configure(session=lambda call: session(call.arguments["chat"], user="ana"))
    tool = tools.make(lambda chat, amount: 1, hide=["chat"])
    assert [tools.refusal(tool, "c1", 5).outcome for _ in range(2)] == ["rejected", "repeat"]
    assert (tools.events[0].session_id, tools.events[0].user) == ("c1", "ana")


@pytest.mark.parametrize("find", [lambda call: 1 / 0, lambda call: "id", lambda call: session("")])
def test_a_session_option_that_fails_refuses_the_call(tools, find):
    tools.guard.configure(session=find)
    assert tools.refusal(tools.make(rule=large), 5).outcome == "error"


def test_rejections_outlast_other_sessions_and_their_eviction_raises_an_alert(tools):
    tools.guard.configure(confirmer=lambda request: False, limits=Limits(sessions=2))
    tool = tools.make(rule=large)

    def outcome(id, amount):
        with session(id):
            try:
                return tool(amount) and "ran"
            except Denied as denied:
                return denied.outcome

    outcome("first", 5000)
    assert {outcome(f"short {n}", 1) for n in range(20)} == {"ran"}
    assert (outcome("first", 5000), alerts(tools)) == ("repeat", [])
    for id in ("second", "third", "fourth"):
        outcome(id, 5000)
    assert alerts(tools)[0] == "evicted"


def test_a_session_in_use_is_never_evicted(tools):
    tools.guard.configure(confirmer=lambda request: False, limits=Limits(sessions=1))
    tool = tools.make()
    with session("long"):
        tools.refusal(tool, 1)
        for n in range(3):
            with session(str(n)):
                tools.refusal(tool, 1)
        with session("long"):
            assert tools.refusal(tool, 1).outcome == "repeat"


def test_short_sessions_leave_memory_flat():
    tool = Guard(limits=Limits(sessions=100)).requires_confirmation(lambda: 1, tier=1)

    def size_after(numbers):
        for number in numbers:
            with session(str(number)):
                tool()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -size_after(range(1000)) + size_after(range(1000, 11_000)) < 50_000
    finally:
        tracemalloc.stop()


def test_generators_that_leave_their_sessions_out_of_order_leave_none_behind(tools):
    def chat(name):
        with session(name):
            yield

    tool, first, second = tools.make(tier=1), chat("first"), chat("second")
    next(first), next(second)
    list(first)
    tool(1)
    list(second)
    tool(2)
    assert [e.session_id for e in tools.events if e.type == "succeeded"] == ["second", None]


def test_the_cap_on_open_requests_counts_each_one_in_and_out(tools):
    def nest(request):
        depths.append(depth := request.arguments["amount"])
        with suppress(Denied):
            tool(depth + 1)
        return True

    depths = []
    tools.guard.configure(limits=Limits(pending=3))
    tool = tools.make(confirmer=nest)
    tool(1), tool(1)
    assert depths == [1, 2, 3, 1, 2, 3]
    assert alerts(tools) == ["flood", "flood"]


def test_a_call_whose_session_cannot_be_found_is_put_to_nobody(tools):
    fake = answers(tools, True)
    tools.guard.configure(session=lambda call: 1 / 0)
    denied = tools.refusal(tools.make(), 5)
    assert (denied.outcome, fake.requests) == ("error", [])
    assert isinstance(denied.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("stop", [True, False])
def test_a_denial_says_whether_the_session_is_stopped(tools, stop):
    answers(tools, Decision.deny(stop=stop), Decision.deny(stop=True))
    tool = tools.make()
    with session("s"):
        assert [tools.refusal(tool, 1).stopped for _ in range(2)] == [stop, stop]
    assert not tools.refusal(tool, 1).stopped


def test_calls_that_differ_only_in_a_secret_each_stay_rejected(tools):
    answers(tools, False, False)
    tool = tools.make(lambda password: 1)
    with session("s"):
        outcomes = [tools.refusal(tool, each).outcome for each in ("first", "second", "first")]
    assert outcomes == ["rejected", "rejected", "repeat"]


def test_a_stop_that_a_confirmer_knew_of_reaches_other_workers(tools):
    answers(tools, Refusal("stopped"))
    tools.guard.configure(store=(store := MemoryStore()))
    with session("s"):
        tools.refusal(tools.make(), 1)
        with pytest.raises(Denied) as caught:
            Guard(store=store, audit=[len]).check("note", {}, tier=2)
    assert caught.value.outcome == "stopped"


def test_a_guard_that_is_given_a_store_keeps_its_own_rejections_and_the_stores(tools):
    answers(tools, False)
    tool, store = tools.make(), MemoryStore()
    other = Guard(confirmer=FakeConfirmer(False), store=store, audit=[len])
    with session("s"):
        tools.refusal(tool, 1)
        with pytest.raises(Denied):
            other.check("wipe", {})
        tools.guard.configure(store=store)
        assert tools.refusal(tool, 1).outcome == "repeat"
        with pytest.raises(Denied) as caught:
            other.check("wipe", {})
    assert caught.value.outcome == "repeat"


@pytest.mark.parametrize("block", ["session('chat')", "dry_run()"])
def test_no_block_opens_where_a_pools_threads_would_inherit_it(block):
    program = f"import hitlguard\nwith hitlguard.{block}: print('entered')"
    command = [sys.executable, "-X", "thread_inherit_context=1", "-c", program]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "" and done.stderr.endswith("-X thread_inherit_context=0\n")
