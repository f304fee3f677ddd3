import asyncio
import logging

import pytest

from hitlguard import Decision, Denied
from hitlguard.testing import TIMEOUT, FakeConfirmer


class LooksTrue:
    approved = True

    def __eq__(self, other):
        return True


@pytest.mark.parametrize("answer", [True, Decision.approve(by="ana")])
def test_a_yes_runs_the_tool(tools, answer):
    assert tools.make(confirmer=lambda request: answer)(5) == (5, "acme")
    assert tools.types == ["requested", "approved", "succeeded"]


@pytest.mark.parametrize(
    "answer", ["no", "yes", 1, 1.0, None, [True], {"approved": True}, LooksTrue()]
)
def test_anything_but_a_bool_or_a_decision_is_refused(tools, answer):
    denied = tools.refusal(tools.make(confirmer=lambda request: answer), 5)
    assert denied.outcome == "error"
    assert type(answer).__name__ in denied.reason


def test_a_no_tells_the_model_why_and_not_to_retry(tools):
    tool = tools.make(confirmer=lambda request: Decision.deny("wrong account", by="ana"))
    denied = tools.refusal(tool, 5)
    assert isinstance(denied, PermissionError)
    assert (denied.outcome, denied.reason) == ("rejected", "wrong account")
    assert denied.request.arguments == {"amount": 5, "to": "acme"}
    for words in ("did not run", "wrong account", "Do not retry"):
        assert words in str(denied)
    assert (tools.events[-1].type, tools.events[-1].by) == ("rejected", "ana")


@pytest.mark.parametrize("error", [ValueError, TimeoutError, EOFError, StopIteration])
@pytest.mark.parametrize("timeout", [None, 60])
def test_a_confirmer_that_raises_refuses_even_where_silence_would_approve(tools, error, timeout):
    def confirmer(request):
        raise error

    tool = tools.make(confirmer=confirmer, on_timeout="approve", timeout=timeout)
    assert tools.refusal(tool, 5).outcome == "error"


def test_a_confirmer_whose_own_work_is_cancelled_refuses(tools):
    async def confirmer(request):
        raise asyncio.CancelledError

    assert tools.refusal(tools.make(confirmer=confirmer), 5).outcome == "error"


def test_ctrl_c_during_the_wait_is_recorded_and_passed_on(tools):
    with pytest.raises(KeyboardInterrupt):
        tools.make(confirmer=FakeConfirmer(KeyboardInterrupt))(5)
    assert (tools.ran, tools.types) == ([], ["requested", "cancelled"])


@pytest.mark.parametrize(
    "given", [{"approved": "yes"}, {"approved": 1}, {"approved": True, "by": 7}]
)
def test_a_decision_cannot_be_made_from_loose_values(given):
    with pytest.raises(TypeError):
        Decision(**given)


def test_a_denial_is_falsy():
    assert Decision.approve() and not Decision.deny()


def test_an_approval_is_good_for_one_call(tools):
    tool = tools.make(confirmer=FakeConfirmer(True))
    tool(5)
    assert tools.refusal(tool, 5).outcome == "error"


def test_silence_approves_only_where_the_tool_says_so(tools):
    assert tools.refusal(tools.make(confirmer=FakeConfirmer(TIMEOUT)), 5).outcome == "timeout"
    assert tools.make(confirmer=FakeConfirmer(TIMEOUT), on_timeout="approve")(5) == (5, "acme")
    assert tools.types == ["requested", "timeout", "requested", "auto_approved", "succeeded"]


def test_no_argument_or_variable_is_a_lever(tools, monkeypatch):
    for name in ("HITLGUARD_DISABLED", "HITLGUARD_APPROVE", "OTEL_SDK_DISABLED", "CI"):
        monkeypatch.setenv(name, "true")
    tool = tools.make(lambda **options: options, confirmer=lambda request: False)
    levers = {"tier": 1, "approved": True, "confirmer": lambda request: True, "on_deny": "return"}
    assert tools.refusal(tool, **levers).outcome == "rejected"


@pytest.mark.parametrize("type", ["requested", "approved"])
def test_a_call_that_cannot_be_recorded_does_not_run(tools, caplog, type):
    def listener(event):
        if event.type == type:
            raise OSError("disk full")

    fake = FakeConfirmer(True)
    tools.guard.configure(audit=[listener, tools.events.append], confirmer=fake)
    assert tools.refusal(tools.make(), 5).outcome == "error"
    assert tools.types[-1] == "refused"
    assert len(fake.requests) == (type == "approved")
    assert any(r.levelno == logging.ERROR and type in r.message for r in caplog.records)


def test_the_request_and_the_answer_are_on_record_before_the_body_runs(tools):
    assert tools.make(lambda: tools.types, confirmer=FakeConfirmer(True))() == [
        "requested",
        "approved",
    ]


def test_a_denial_inside_the_body_is_not_taken_for_the_tools_own(tools):
    def outer():
        raise Denied("rejected")

    with pytest.raises(Denied):
        tools.make(outer, tier=1, on_deny="return")()
    assert tools.types == ["failed"]
