import asyncio
import subprocess
import sys

import pytest

from hitlguard import Decision, Denied, Guard, Limits, Policy, Rule, Total, dry_run
from hitlguard.confirmers import EventConfirmer
from hitlguard.testing import FakeConfirmer
from tests.support import transfer


async def coroutine(amount): ...


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"teir": 2}, "did you mean 'tier'"),
        ({"audit": []}, "pass it to configure"),
        *[({"tier": tier}, "tier must be") for tier in (0, 4, "3", True, None)],
        ({"tier": 1, "rule": lambda: True}, "no effect with tier=1"),
        ({"rule": lambda amuont=0: False}, "'amuont', which is not a parameter"),
        ({"rule": lambda *args: False}, "must name the parameters"),
        ({"rule": []}, "would exempt every call"),
        ({"rule": False}, "must be callable"),
        ({"rule": coroutine}, "cannot be async"),
        ({"rule": Total("sum", over=1)}, "'sum', which is not a parameter"),
        ({"impact": "{amuont}"}, "'amuont'"),
        ({"impact": "{"}, "not a format string"),
        *[({name: ["nope"]}, "'nope'") for name in ("secret", "show", "hide", "editable")],
        ({"secret": ["to"], "show": ["to"]}, "only one of"),
        ({"secret": ["to"], "editable": ["to"]}, "cannot see 'to'"),
        ({"reason_parameter": "to"}, "already has a parameter"),
        ({"reason_parameter": "a b"}, "valid parameter name"),
        ({"confirmer": True}, "a confirmer must be"),
        ({"confirmer": None}, "a confirmer must be"),
        ({"confirmer": EventConfirmer}, "a confirmer must be"),
        *[
            ({"timeout": t}, "timeout must be")
            for t in (0, -1, float("nan"), float("inf"), "5", True)
        ],
        ({"on_timeout": True}, "'deny' or 'approve'"),
        ({"on_timeout": "approve", "approvals": 2}, "would skip"),
        ({"approvals": 0}, "1 or above"),
        ({"approvals": 2, "approvers": ["ana"]}, "name more approvers"),
        ({"approvers": []}, "name more approvers"),
        ({"approvers": coroutine}, "never awaited"),
        ({"on_deny": "ignore"}, "on_deny must be"),
        ({"name": ""}, "non-empty string"),
    ],
)
def test_a_mistake_raises_at_decoration_and_names_the_fix(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Guard().requires_confirmation(**options)(transfer)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Guard(tier=1), "pass it to requires_confirmation"),
        (lambda: Guard(audit=print), "must be a list"),
        (lambda: Guard(audit=[coroutine]), "never awaited"),
        (lambda: Guard(policy="policy.yaml"), "Policy.load"),
        (lambda: Guard(policy=Policy(rules=[Rule(lambda amount: True)])), "takes call"),
        (lambda: Guard().requires_confirmation(2), "by keyword"),
        (lambda: Guard().protect(transfer), "a list or a dict"),
        (lambda: Guard(approvers=lambda name: True), "must take .request, name."),
        (lambda: Guard(on_edit=lambda result: result), "must take .result, changes."),
        (lambda: Guard(confirmer=lambda: True), "must take .request."),
        (lambda: Guard(audit=[lambda: None]), "must take .event."),
        (lambda: Guard().requires_confirmation(dict), "leave its methods unguarded"),
        (lambda: Guard(on_deny=coroutine).requires_confirmation(transfer), "cannot be async"),
        (lambda: Guard().check("tool", '{"a": 1}'), "parse JSON first"),
        (lambda: Limits(prompts=0), "above 0"),
        (lambda: Total("amount", over=float("nan")), "finite"),
    ],
)
def test_other_misuse_names_the_fix(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_configure_reaches_earlier_tools_keeps_other_options_and_yields_to_a_tools_own(tools):
    tool, own = tools.make(), tools.make(confirmer=FakeConfirmer(False))
    tools.guard.configure(confirmer=FakeConfirmer(True))
    assert tool(5) == (5, "acme") and len(tools.events) == 3
    assert tools.refusal(own, 5).outcome == "rejected"


def test_a_configure_that_does_not_fit_a_tool_raises_and_changes_nothing(tools):
    tools.guard.configure(confirmer=FakeConfirmer(True))
    plain, _lenient = tools.make(), tools.make(on_timeout="approve")
    with pytest.raises(ValueError, match="would skip"):
        tools.guard.configure(approvals=2)
    assert plain(5) == (5, "acme")


class TestOnDeny:
    def test_return_gives_the_message(self, tools):
        assert "did not run" in tools.make(confirmer=FakeConfirmer(False), on_deny="return")(5)
        assert tools.ran == []

    def test_a_class_is_raised_with_the_message(self, tools):
        with pytest.raises(LookupError, match="did not run"):
            tools.make(confirmer=FakeConfirmer(False), on_deny=LookupError)(5)

    def test_a_function_gets_the_denial(self, tools):
        tool = tools.make(confirmer=FakeConfirmer(False), on_deny=lambda denied: [denied.outcome])
        assert (tool(5), tools.ran) == (["rejected"], [])

    def test_an_async_function_is_awaited(self):
        async def outcome(denied):
            return denied.outcome

        guard = Guard(confirmer=FakeConfirmer(False), on_deny=outcome)
        assert asyncio.run(guard.requires_confirmation(coroutine)(5)) == "rejected"


class TestApprovers:
    @pytest.mark.parametrize("approvers", [["ana"], "ana", lambda request, name: name == "ana"])
    def test_only_a_named_approver_counts(self, tools, approvers):
        answers = [True, *(Decision.approve(by=name) for name in ("an", " ", "bob", "ana"))]
        tool = tools.make(approvers=approvers, confirmer=FakeConfirmer(*answers))
        assert [tools.refusal(tool, 5).outcome for _ in range(4)] == ["error"] * 4
        assert "bob may not answer" in tools.events[-1].reason
        assert tool(5) == (5, "acme")

    @pytest.mark.parametrize("check", [lambda request, name: "yes", lambda request, name: 1 / 0])
    def test_a_check_that_does_not_return_true_admits_nobody(self, tools, check):
        tool = tools.make(approvers=check, confirmer=FakeConfirmer(Decision.approve(by="ana")))
        assert tools.refusal(tool, 5).outcome == "error"

    @pytest.mark.parametrize("by", [None, "ana", ["ana", "ana"], ["ana", " Ana"], ["ana", "eve"]])
    def test_two_approvals_need_two_approvers(self, tools, by):
        fake = FakeConfirmer(Decision.approve(by=by), Decision.approve(by=["ana", "eve", "bob"]))
        tool = tools.make(approvals=2, approvers=["ana", " Ana", "bob"], confirmer=fake)
        assert tools.refusal(tool, 5).outcome == "error"
        assert tool(5) == (5, "acme") and tools.events[-2].by == "ana, bob"


@pytest.fixture(params=["check", "acheck"])
def check(request):
    if request.param == "check":
        return Guard.check
    return lambda guard, *args, **options: asyncio.run(guard.acheck(*args, **options))


class TestCheck:
    def test_it_returns_the_arguments_to_run_with(self, check):
        events, fake = [], FakeConfirmer(Decision.approve(arguments={"to": "bob"}))
        guard = Guard(confirmer=fake, audit=[events.append], editable=True)
        given = {"to": "eve", "api_key": "k", "why": "asked"}
        ran_with = check(guard, "send", given, server="mail", call_id="c1", reason_parameter="why")
        assert ran_with == {"to": "bob", "api_key": "k"} and given["to"] == "eve"
        request = fake.requests[0]
        assert (request.server, request.call_id, request.reason) == ("mail", "c1", "asked")
        assert request.arguments == {"to": "eve", "api_key": "***"}
        assert [event.type for event in events] == ["requested", "approved"]

    def test_it_raises_whatever_on_deny_says_and_in_a_dry_run(self, check):
        guard = Guard(confirmer=FakeConfirmer(False), on_deny="return")
        with pytest.raises(Denied, match="rejected"):
            check(guard, "send", {})
        with dry_run(), pytest.raises(Denied, match="dry run"):
            check(guard, "send", {})

    @pytest.mark.parametrize("tier", [1, 2])
    def test_lower_tiers_leave_one_record(self, check, tier):
        events = []
        assert check(Guard(audit=[events.append]), "read", {"a": 1}, tier=tier) == {"a": 1}
        assert [(event.type, event.tier) for event in events] == [("allowed", tier)]

    def test_the_model_cannot_dodge_a_rule_by_choosing_names(self, check):
        guard = Guard(confirmer=lambda request: False)
        assert check(guard, "pay", {"amount": 1}, rule=[lambda amount: amount > 5]) == {"amount": 1}
        with pytest.raises(Denied):
            check(guard, "pay", {"Amount": 9}, rule=lambda amount: amount > 5)
        with pytest.raises(Denied):
            check(guard, "pay", {"call": "x"}, rule=lambda call: getattr(call, "tool", "") == "pay")


def test_the_default_guard_can_be_configured_after_decoration():
    program = """
from hitlguard import configure, requires_confirmation
tool = requires_confirmation(lambda: "ran")
configure(confirmer=lambda request: True)
print(tool())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "ran\n"
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == [
        "hitlguard requested",
        "hitlguard approved",
        "hitlguard succeeded",
    ]
