""" "Allow for this session"."""

import pytest
from freezegun import freeze_time

from hitlguard import Decision, Policy, Rule, Total, dry_run, session
from hitlguard.confirmers import AllOf
from hitlguard.store import ApprovalQueue
from hitlguard.testing import FakeConfirmer
from tests.store.support import defer
from tests.support import in_background

ALWAYS = Decision.approve(by="ana", remember=True)


def write(path: str, text: str = "", password: str = ""):
    return path


@pytest.fixture
def person(tools):
    tools.guard.configure(confirmer=(fake := FakeConfirmer()))
    with session("chat", user="uma"):
        yield fake


def asks(person, tool, *args, answer=True):
    before = len(person.requests)
    person.answers.append(answer)
    assert tool(*args)
    person.answers.clear()
    return len(person.requests) > before


def test_the_same_call_runs_unasked_for_an_hour_and_each_use_is_recorded(tools, person):
    tool = tools.make(write, remember=True)
    with freeze_time(real_asyncio=True) as clock:
        assert asks(person, tool, "a", "1", answer=ALWAYS)
        assert "exactly these arguments" in person.requests[0].remember
        clock.tick(3599)
        assert not asks(person, tool, "a", "1")
        use = tools.events[-2]
        assert (use.type, use.by, use.tier) == ("remembered", "ana", 3)
        assert person.requests[0].id in use.reason
        assert asks(person, tool, "a", "2")
        clock.tick(1)
        assert asks(person, tool, "a", "1")


@pytest.mark.slow
def test_a_call_that_differs_only_in_a_secret_is_not_covered(tools, person):
    tool = tools.make(write, remember=True)
    asks(person, tool, "a", "", "first", answer=ALWAYS)
    assert not asks(person, tool, "a", "", "first") and asks(person, tool, "a", "", "second")


def test_a_grant_for_an_object_does_not_cover_the_text_that_it_is_shown_as(tools, person):
    tool, keep = tools.make(write, remember=True), sentinel("KEEP")
    assert asks(person, tool, "a", keep, answer=ALWAYS)
    assert not asks(person, tool, "a", keep)
    assert asks(person, tool, "a", "KEEP")


def test_named_parameters_cover_calls_that_agree_on_them(tools, person):
    tool = tools.make(write, remember=["path"])
    asks(person, tool, "a", "1", answer=ALWAYS)
    assert "for this path, whatever its other arguments" in person.requests[0].remember
    assert not asks(person, tool, "a", "2") and asks(person, tool, "b", "1")
    assert asks(person, tools.make(write, remember=["path"], name="other"), "a", "1")
    with session("another", user="uma"):
        assert asks(person, tool, "a", "1")


def test_a_name_that_a_declared_call_lacks_grants_nothing(tools, person):
    def tool():
        return tools.guard.check("write", {"file": "a"}, remember=["path"])

    assert asks(person, tool, answer=ALWAYS) and asks(person, tool)
    assert person.requests[0].remember is None


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ({}, ALWAYS),
        ({"remember": True}, True),
        ({"remember": True, "rule": lambda amount: 1 / 0}, ALWAYS),
        ({"remember": True, "rule": Total("amount", over=1)}, ALWAYS),
        ({"remember": True, "approvals": 2}, Decision.approve(["ana", "bo"], remember=True)),
    ],
    ids=["off by default", "a plain yes", "a failing rule", "a total", "a quorum"],
)
def test_what_is_never_covered(tools, person, options, answer):
    tool = tools.make(**options)
    assert asks(person, tool, 5, answer=answer) and asks(person, tool, 5, answer=answer)


def test_it_needs_a_session(tools):
    tool = tools.make(remember=True, confirmer=(person := FakeConfirmer()))
    assert asks(person, tool, 5, answer=ALWAYS) and asks(person, tool, 5)
    assert person.requests[0].remember is None


def test_one_stage_of_several_cannot_grant(tools, person):
    tool = tools.make(remember=True, confirmer=AllOf(person, lambda request: ALWAYS))
    assert asks(person, tool, 5, answer=ALWAYS) and asks(person, tool, 5)
    assert person.requests[0].remember is None


def test_a_grant_does_not_cover_a_call_that_a_policys_rule_stops(tools, person):
    tools.guard.configure(policy=Policy(rules=[Rule(lambda call: call.arguments["text"] == "rm")]))
    tool = tools.make(write, remember=["path"])
    asks(person, tool, "a", "ls", answer=ALWAYS)
    assert not asks(person, tool, "a", "cat") and asks(person, tool, "a", "rm")


def test_whoever_granted_it_must_have_standing_for_the_later_call(tools, person):
    def may(request, name):
        return name == "boss" or request.arguments["amount"] < 100

    tool = tools.make(remember=["to"], approvers=may)
    asks(person, tool, 5, answer=ALWAYS)
    assert not asks(person, tool, 6) and asks(person, tool, 5000, answer=Decision.approve("boss"))


@pytest.mark.parametrize(("rejected", "stop"), [("write", False), ("grouped", False), ("x", True)])
def test_a_rejection_or_a_stop_ends_the_tools_grants_for_good(tools, person, rejected, stop):
    tool = tools.make(write, remember=True, group="files")
    asks(person, tool, "a", answer=ALWAYS)
    person.answers.append(Decision.deny(stop=stop))
    tools.refusal(tools.make(write, name=rejected, group=None if stop else "files"), "b")
    session("chat", user="uma").forget_denials()
    assert asks(person, tool, "a")


def test_a_rejection_of_another_tool_leaves_the_grant(tools, person):
    tool = tools.make(write, remember=True)
    asks(person, tool, "a", answer=ALWAYS)
    person.answers.append(False)
    tools.refusal(tools.make(), 5)
    assert not asks(person, tool, "a")


def test_a_rejection_in_the_users_other_session_outranks_an_earlier_grant(tools, person):
    tool = tools.make(write, remember=True)
    asks(person, tool, "a", answer=ALWAYS)
    person.answers.append(False)
    with session("another", user="uma"):
        tools.refusal(tool, "b")
    assert asks(person, tool, "a")


def test_a_rejection_elsewhere_outranks_a_grant_of_the_same_instant(tools, person):
    tool = tools.make(write, remember=True)
    with freeze_time("2030-01-01", real_asyncio=True):
        asks(person, tool, "a", answer=ALWAYS)
        person.answers.append(False)
        with session("another", user="uma"):
            tools.refusal(tool, "b")
        assert asks(person, tool, "a")


def test_a_dry_run_still_holds_a_granted_call(tools, person):
    tool = tools.make(write, remember=True)
    asks(person, tool, "a", answer=ALWAYS)
    with dry_run() as plan:
        tool("a")
    assert (len(plan.steps), tools.ran) == (1, ["a"])


def test_the_same_answer_gives_a_tool_its_rule_back_after_a_rejection(tools, person):
    shell = tools.make(
        lambda command: 1, name="sh", rule=lambda command: "rm" in command, group="g"
    )
    other = tools.make(name="other", tier=2, group="g")
    person.answers.append(False)
    tools.refusal(shell, "rm a")
    assert asks(person, shell, "ls") and asks(person, shell, "ls", answer=ALWAYS)
    assert "earlier rejection" in person.requests[-1].remember
    assert not asks(person, shell, "pwd") and asks(person, other, 5)
    assert tools.refusal(shell, "rm a").outcome == "repeat"
    assert asks(person, shell, "rm b", answer=ALWAYS) and person.requests[-1].remember is None
    person.answers.append(False)
    tools.refusal(shell, "rm c")
    assert asks(person, shell, "ls")


def test_a_reviewer_can_grant_through_the_queue(tools, tmp_path):
    queue = ApprovalQueue(tmp_path / "q.db")
    tool = tools.make(write, remember=["path"], confirmer=queue.deferred)
    with session("chat"):
        assert queue.decide(id := defer(tools, tool, "a", "1"), ALWAYS)
        assert queue.execute_if_approved(id) == "a"
        assert tool("a", "2") == "a"
        defer(tools, tool, "b")


def test_mistakes_are_named(tools):
    with pytest.raises(ValueError, match="every call"):
        tools.make(remember=[])
    with pytest.raises(ValueError, match="not a parameter"):
        tools.make(remember=["nope"])
    with pytest.raises(ValueError, match="no edit"):
        Decision.approve(arguments={"a": 1}, remember=True)


def test_a_rule_that_matches_does_not_bring_a_passed_total_under_a_grant(tools, person):
    tool = tools.make(remember=True, rule=[Total("amount", over=10), lambda: True])
    asks(person, tool, 5, answer=ALWAYS)
    assert not asks(person, tool, 5) and asks(person, tool, 5)


def test_a_grant_ends_when_what_the_impact_quoted_from_self_changes(tools, person):
    class Client:
        host = "staging"

        @tools.guard.requires_confirmation(remember=True, impact="Wipes {self.host}")
        def wipe(self):
            return self.host

    client = Client()
    assert asks(person, client.wipe, answer=ALWAYS) and not asks(person, client.wipe)
    client.host = "production"
    assert asks(person, client.wipe)


def test_a_stop_that_comes_as_the_approval_is_recorded_leaves_no_grant(tools, person):
    def stop_once(event):
        if event.type == "approved" and len(person.requests) == 1:
            person.answers.append(Decision.deny(stop=True))
            in_background(tools.refusal, tools.make(), 5).result()

    tools.guard.configure(audit=[stop_once])
    tool = tools.make(write, remember=True)
    person.answers.append(ALWAYS)
    assert tools.refusal(tool, "a").outcome == "stopped"
    session("chat", user="uma").forget_denials()
    assert asks(person, tool, "a")


def test_a_stop_also_ends_a_restored_rule_for_good(tools, person):
    tool = tools.make(rule=lambda amount: amount > 1000)
    person.answers.append(False)
    with session("another", user="uma"):
        tools.refusal(tool, 5000)
    assert asks(person, tool, 5, answer=ALWAYS) and not asks(person, tool, 5)
    person.answers.append(Decision.deny(stop=True))
    tools.refusal(tools.make(write), "a")
    session("chat", user="uma").forget_denials()
    assert asks(person, tool, 5)


def test_a_call_that_its_rule_stops_cannot_give_the_tool_its_rule_back(tools, person):
    tool = tools.make(rule=lambda amount: amount > 1000)
    person.answers.append(False)
    tools.refusal(tool, 5000)
    assert asks(person, tool, 2000, answer=ALWAYS) and asks(person, tool, 5)
