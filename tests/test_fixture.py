import asyncio
import subprocess
import sys
from contextlib import closing

import pytest
from freezegun import freeze_time

from hitlguard import Decision, Denied, Guard, Pending, Total, session
from hitlguard.store import ApprovalQueue, Journal
from hitlguard.testing import TIMEOUT, FakeConfirmer, Hitl
from hitlguard.testing._takeover import take_over

APPLICATION = """
import pytest
from hitlguard import Denied, Guard, session

heard = []
guard = Guard(confirmer=lambda request: False, audit=[heard.append], notify=heard.append)

@guard.requires_confirmation(on_deny="return", confirmer=lambda request: False)
def tool():
    return "ran"
"""


def test_a_fake_answers_in_order_and_then_refuses(tools):
    fake = FakeConfirmer(True, False, TIMEOUT, OSError("down"))
    tool = tools.make(confirmer=fake, timeout=None)
    assert tool(0)
    outcomes = [tools.refusal(tool, number).outcome for number in range(1, 5)]
    assert outcomes == ["rejected", "timeout", "error", "error"]
    assert [request.arguments["amount"] for request in fake.requests] == [0, 1, 2, 3, 4]


def test_the_fixture_answers_in_every_way(hitl, tools):
    tool = tools.make(editable=True)
    hitl.approve(by="ana", arguments={"amount": 1}).time_out().defer().deny("no", stop=True)
    with session("s"):
        assert tool(5) == (1, "acme")
        assert tools.refusal(tool, 5).outcome == "timeout"
        pending = tools.refusal(tool, 5)
        assert [tools.refusal(tool, 6).outcome for _ in range(2)] == ["rejected", "stopped"]
    assert isinstance(pending, Pending) and pending.request.id in str(pending)
    assert len(hitl.requests) == 4 and hitl.events[1].by == "ana" and tools.events == []


def test_it_takes_over_a_guard_that_is_made_or_configured_in_the_test(hitl):
    guard = Guard()
    guard.configure(confirmer=lambda request: pytest.fail("asked"))
    hitl.approve()
    assert guard.check("tool", {"a": 1}) == {"a": 1}


class Shop:
    """An application that defers refunds over 100 to a queue."""

    def __init__(self, path):
        self.queue, self.paid = ApprovalQueue(path), []
        guard = Guard(confirmer=self.queue.deferred, audit=[Journal(path)])

        @guard.requires_confirmation(rule=Total("amount", over=100))
        def refund(amount: int):
            self.paid.append(amount)

        self.refund = refund

    def defer(self, amount):
        with session("chat"), pytest.raises(Pending) as pending:
            self.refund(amount)
        return pending.value.request.id

    def retry(self, amount):
        with session("chat"):
            self.refund(amount)


@pytest.fixture
def shop(tmp_path):
    yield Shop(tmp_path / "real.db")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "run",
    [
        lambda shop, id: shop.queue.run_approved(),
        lambda shop, id: asyncio.run(shop.queue.arun_approved()),
        lambda shop, id: shop.queue.execute_if_approved(id),
        lambda shop, id: shop.retry(500),
    ],
)
def test_the_application_runs_a_deferred_call_once_it_is_approved(shop, hitl, run):
    hitl.defer()
    id = shop.defer(500)
    assert shop.defer(500) == id and shop.queue.run_approved() == [] and shop.paid == []
    assert hitl.queue.decide(id, Decision.approve(by="ana"))
    run(shop, id)
    assert shop.queue.run_approved() == [] and shop.paid == [500]
    assert [event.type for event in hitl.events] == ["requested", "approved", "succeeded"]


def test_a_namesake_that_was_not_deferred_is_not_in_the_way(shop, hitl, tmp_path):
    other = Shop(tmp_path / "other.db")
    hitl.defer()
    hitl.queue.decide(shop.defer(500), True)
    other.queue.run_approved()
    assert (shop.paid, other.paid) == ([500], [])


def test_a_later_no_holds_at_once_and_reaches_the_retry(shop, hitl):
    hitl.defer().deny()
    shop.queue.decide(shop.defer(500), Decision.deny("too much"))
    with pytest.raises(Denied):
        shop.retry(1)
    with pytest.raises(Denied) as denied:
        shop.retry(500)
    assert (denied.value.outcome, denied.value.reason, shop.paid) == ("rejected", "too much", [])


def test_what_a_session_did_before_the_first_deferral_still_counts(shop, hitl):
    shop.retry(60)
    hitl.defer()
    assert shop.defer(60) and shop.paid == [60]


def test_a_deferred_request_expires_in_frozen_time(shop, hitl):
    with freeze_time() as clock:
        hitl.defer()
        hitl.queue.decide(id := shop.defer(500), True)
        clock.tick(7201)
        with pytest.raises(Denied) as denied:
            shop.queue.execute_if_approved(id)
    assert (denied.value.outcome, shop.paid) == ("expired", [])


@pytest.mark.slow
def test_the_parts_that_load_on_first_use_do_so_in_frozen_time():
    program = """
import importlib, pkgutil, freezegun, hitlguard

with freezegun.freeze_time("2030-01-01"):
    promotion = {"tool": "restart", "by": "ops", "until": "2030-01-02"}
    hitlguard.Policy(tools={"restart": {"tier": 3}}, promotions=[promotion])
    for module in pkgutil.walk_packages(hitlguard.__path__, "hitlguard."):
        if not module.name.startswith(("hitlguard.__main__", "hitlguard.integrations.")):
            importlib.import_module(module.name)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_real_queue_is_hidden_during_a_test_and_whole_after_it(tmp_path):
    with take_over(Hitl()):
        shop = Shop(tmp_path / "real.db")  # As when a test is the first to import the application.
    with closing(shop.queue) as queue:
        queue.decide(id := shop.defer(500), True)
        with take_over(hitl := Hitl()):
            hitl.defer()
            assert queue.run_approved() == [] and queue.get(shop.defer(700)).state == "pending"
        assert [entry.id for entry in queue.list()] == [id] and (tmp_path / "real.db").exists()
        assert len(queue.run_approved()) == 1 and shop.paid == [500]


@pytest.mark.slow
def test_it_gives_fresh_sessions_and_puts_everything_back(pytester):
    pytester.makepyfile(
        APPLICATION
        + """
def test_before():
    with session("s"):
        assert "rejected it" in tool()

@pytest.mark.parametrize("again", [1, 2])
def test_during(hitl, again):
    heard.clear()
    hitl.approve().deny()
    with session("s"):
        assert tool() == "ran" != tool()
    assert heard == []

def test_after():
    with session("s"):
        assert "already rejected" in tool() and heard
"""
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=4)


@pytest.mark.slow
def test_an_unexpected_prompt_or_an_unused_answer_fails_the_test(pytester):
    pytester.makepyfile(
        APPLICATION
        + """
def test_unexpected(hitl):
    tool()

def test_unused(hitl):
    hitl.approve()
"""
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*unexpected prompt for tool*", "*unused answer*"])
