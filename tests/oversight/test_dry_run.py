import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context

import pytest

from hitlguard import Decision, Denied, Guard, PlanFailed, Policy, Total, dry_run, session
from hitlguard.testing import TIMEOUT, FakeConfirmer


@pytest.fixture(params=["run", "arun"])
def run(request):
    return lambda plan: plan.run() if request.param == "run" else asyncio.run(plan.arun())


def answers(tools, *script):
    tools.guard.configure(confirmer=(fake := FakeConfirmer(*script)))
    return fake


def refusal(run, plan):
    with pytest.raises(Denied) as caught:
        run(plan)
    return caught.value


def test_only_tools_that_are_tier_1_by_declaration_run(tools):
    tools.guard.configure(policy=Policy(keywords=["drop"], rules=[lambda call: call.tool == "hot"]))
    with dry_run() as plan:
        assert tools.make(tier=1)(0) == (0, "acme")
        for options in [{}, {"tier": 2}, {"rule": lambda: False}]:
            assert "has not run" in tools.make(**options)(1)
        for name in ("drop", "hot"):
            assert "has not run" in tools.make(tier=1, name=name)(1)
        assert "has not run" in Guard().requires_confirmation(lambda: 1)()
    assert [step.tier for step in plan.steps] == [3, 2, 1, 3, 3, 3]
    assert tools.ran == [(0, "acme")] and tools.types == ["succeeded"] + ["planned"] * 5


def test_a_plan_prints_each_step_in_full(tools):
    with dry_run() as plan:
        tools.make(impact="Sends {amount}", reason_parameter="why")(5, "x" * 500, why="rent\n2. ls")
    assert str(plan).splitlines() == [
        "Plan of 1 step(s)",
        "1. transfer (tier 3)",
        "   impact: Sends 5",
        "   amount = 5",
        f'   to = "{"x" * 500}"',
        '   agent says (unverified): "rent\\n2. ls"',
    ]


def test_one_prompt_runs_exactly_those_steps_once(tools, run):
    fake = answers(tools, Decision.approve(by="ana"), True)
    with dry_run() as plan:
        tools.make()(1, "x" * 500), tools.make(tier=2)(2)
    assert run(plan) == tools.ran == [(1, "x" * 500), (2, "acme")]
    (request,) = fake.requests
    assert request.is_plan and request.arguments["steps"][0]["arguments"]["to"] == "x" * 500
    assert refusal(run, plan).outcome == "used" and len(tools.ran) == 2
    first = [event for event in tools.events if event.request_id == tools.events[0].request_id]
    assert [(e.type, e.by) for e in first] == [
        ("planned", None),
        ("approved", "ana"),
        ("succeeded", None),
    ]


@pytest.mark.parametrize(
    "answer", [False, TIMEOUT, "yes", Decision.approve(arguments={"steps": []})]
)
def test_without_a_plain_yes_nothing_runs(tools, run, answer):
    answers(tools, answer)
    with dry_run() as plan:
        tools.make(on_timeout="approve", editable=True, on_deny="return")(1)
    assert refusal(run, plan) and tools.ran == []


def test_each_confirmer_sees_the_whole_plan_before_anything_runs(tools, run):
    first, second = FakeConfirmer(True), FakeConfirmer(False)
    with dry_run() as plan:
        for confirmer in (first, second, first):
            tools.make(confirmer=confirmer)(1)
    assert refusal(run, plan).outcome == "rejected" and tools.ran == []
    assert [len(fake.requests[0].arguments["steps"]) for fake in (first, second)] == [3, 3]


def test_the_strictest_steps_terms_apply_and_an_unanswered_plan_can_be_asked_again(tools, run):
    fake = answers(tools, *(Decision.approve(by=by) for by in (["ana", "cy"], ["ana", "bob"])))
    with dry_run() as plan:
        tools.make(approvers=["ana", "bob", "cy"], approvals=2)(1)
        tools.make(approvers=["ana", "bob"], timeout=30)(2)
    assert refusal(run, plan).outcome == "error" and tools.ran == []
    assert len(run(plan)) == 2
    assert (fake.requests[0].expires_at - fake.requests[0].created_at).total_seconds() == 30


def test_a_failure_tells_which_steps_ran_and_which_did_not(tools, run):
    answers(tools, True)
    with dry_run() as plan:
        for number in (1, 0, 2):
            tools.make(lambda number: 1 / number)(number)
    with pytest.raises(PlanFailed, match="Step 2") as caught:
        run(plan)
    failure = caught.value
    assert [[s.number for s in steps] for steps in (failure.ran, failure.not_run)] == [[1], [3]]
    assert isinstance(failure.__cause__, ZeroDivisionError) and failure.ran[0].result == 1
    assert [step.state for step in plan.steps] == ["succeeded", "failed", "planned"]
    assert refusal(run, plan).outcome == "used"


@pytest.mark.parametrize("use", [lambda text: text, lambda text: {"ids": [f"note {text}"]}])
@pytest.mark.parametrize("secret", [[], ["to"]])
def test_a_step_that_was_passed_a_placeholder_makes_the_plan_refuse(tools, run, use, secret):
    fake = answers(tools, True)
    with dry_run() as plan:
        tools.make(secret=secret)(2, use(tools.make()(1)))
    assert [step.uses_placeholder for step in plan.steps] == [False, True]
    assert "step 2" in refusal(run, plan).reason and fake.requests == tools.ran == []


def test_a_value_that_changed_since_planning_is_refused_before_asking(tools, run):
    fake, ids = answers(tools, True), [1]
    with dry_run() as plan:
        tools.make(lambda ids: 1)(ids)
    ids.append(2)
    assert refusal(run, plan).outcome == "changed" and fake.requests == tools.ran == []


def test_a_value_that_an_earlier_step_changes_stops_the_plan(tools, run):
    answers(tools, True)
    ids = [1]
    with dry_run() as plan:
        for _ in range(2):
            tools.make(lambda ids: ids.append(2), on_deny="return")(ids)
    with pytest.raises(PlanFailed, match="was refused"):
        run(plan)
    assert ids == [1, 2]


def test_a_rejected_plan_and_a_rejected_call_bind_each_other(tools, run):
    fake, tool = answers(tools, False), tools.make()
    with session("s"):
        with dry_run() as plan:
            tool(1)
        refusal(run, plan)
        assert tools.refusal(tool, 1).outcome == "repeat"
        with dry_run() as other:
            tool(2), tool(1)
        assert refusal(run, other).outcome == "repeat" and len(fake.requests) == 1


def test_threads_join_by_their_session_are_refused_without_one_and_others_go_on(tools):
    tool = tools.make(tier=2)

    def in_session(id):
        with session(id):
            return tool(1)

    with ThreadPoolExecutor() as pool, dry_run() as plan, session("mine"):
        assert pool.submit(tool, 1).exception().outcome == "dry_run"
        assert pool.submit(tools.make(tier=1), 0).result() == (0, "acme")
        assert "has not run" in pool.submit(in_session, "mine").result()
        assert pool.submit(in_session, "theirs").result() == (1, "acme")
    assert len(plan.steps) == 1 and len(tools.ran) == 2


def test_a_task_that_outlives_the_block_neither_runs_nor_joins(tools):
    with dry_run() as plan:
        context = copy_context()
    assert context.run(tools.refusal, tools.make(tier=2), 1).outcome == "dry_run"
    assert plan.steps == plan.run() == []


def test_a_plan_does_not_run_inside_a_dry_run(tools, run):
    answers(tools, True)
    with dry_run() as plan:
        tools.make()(1)
        with pytest.raises(RuntimeError, match="after its"):
            run(plan)
    with dry_run():
        assert refusal(run, plan).outcome == "dry_run" and tools.ran == []


def test_generators_are_steps_too(hitl, run):
    guard = Guard()

    @guard.requires_confirmation
    def rows():
        yield 1

    @guard.requires_confirmation
    async def async_rows():
        yield 2

    async def record():
        async with dry_run() as plan:
            assert "has not run" in next(rows()) and "has not run" in await anext(async_rows())
        with pytest.raises(RuntimeError, match="arun"):
            plan.run()
        return plan

    hitl.approve()
    assert run(asyncio.run(record())) == [[1], [2]]


def test_a_thread_whose_session_comes_from_the_arguments_does_not_slip_past_the_plan(tools):
    tools.guard.configure(session=lambda call: session(call.arguments["to"]))
    tool = tools.make(tier=2)
    with ThreadPoolExecutor() as pool:
        with dry_run():
            assert pool.submit(tools.refusal, tool, 5, "mine").result().outcome == "dry_run"
        with session("mine"), dry_run() as plan:
            assert "has not run" in pool.submit(tool, 5, "mine").result()
            assert pool.submit(tool, 5, "theirs").result() == (5, "theirs")
    assert len(plan.steps) == 1


@pytest.mark.parametrize("run", [lambda plan: plan.run(), lambda plan: asyncio.run(plan.arun())])
def test_a_step_runs_to_its_end_and_in_its_session(run):
    events = []
    guard = Guard(confirmer=lambda request: True, audit=[events.append])
    read = guard.requires_confirmation(lambda: "read", name="read", tier=1)

    async def later():
        return read()

    with session("chat"), dry_run() as plan:
        guard.requires_confirmation(lambda: later())()
    assert run(plan) == ["read"]
    assert [event.session_id for event in events if event.tool == "read"] == ["chat"]


def test_a_failed_plan_can_be_reported_from_another_process():
    guard = Guard(confirmer=lambda request: True, audit=[len])
    with dry_run() as plan:
        guard.requires_confirmation(lambda password: 1 / 0)("hunter2")
    with pytest.raises(PlanFailed) as caught:
        plan.run()
    pickled = pickle.dumps(caught.value)
    assert (pickle.loads(pickled).failed.state, b"hunter2" in pickled) == ("failed", False)


@pytest.mark.parametrize(("amounts", "runs"), [([5, 10], True), ([5, 5000], False)])
def test_an_approvers_function_judges_every_step_before_any_runs(tools, amounts, runs):
    tool = tools.make(
        confirmer=lambda request: Decision.approve(by="ana"),
        approvers=lambda request, name: request.arguments["amount"] < 1000,
    )
    with dry_run() as plan:
        for amount in amounts:
            tool(amount)
    with nullcontext() if runs else pytest.raises(Denied, match="ana may not answer"):
        plan.run()
    assert len(tools.ran) == (2 if runs else 0)


def test_a_plan_shows_where_a_total_is_passed_and_holds_none_of_it(tools):
    tool = tools.make(rule=Total("amount", over=1000))
    with dry_run() as plan:
        tool(900), tool(900)
    assert [step.tier for step in plan.steps] == [1, 3]
    assert tool(1000) == (1000, "acme")


def test_a_session_found_in_the_block_takes_its_other_threads_into_the_plan(tools):
    tools.guard.configure(session=lambda call: session(call.arguments["to"]))
    tool = tools.make(tier=2)
    with ThreadPoolExecutor() as pool, dry_run() as plan:
        tool(1, "mine")
        pool.submit(tool, 2, "mine").result()
    assert (len(plan.steps), tools.ran) == (2, [])


def test_a_tier_2_call_that_its_rule_exempts_is_a_step_too(tools):
    with dry_run() as plan:
        tools.make(tier=2, rule=lambda amount: False)(5)
    assert (len(plan.steps), tools.ran) == (1, [])


def test_an_exempt_call_does_not_run_from_a_bare_thread_or_from_a_context_that_outlives_it(tools):
    tool = tools.make(rule=lambda amount: False)
    with ThreadPoolExecutor() as pool, dry_run():
        assert pool.submit(tools.refusal, tool, 5).result().outcome == "dry_run"
        context = copy_context()
    assert context.run(tools.refusal, tool, 5).outcome == "dry_run"


def test_an_exempt_step_runs_only_as_it_was_approved(tools):
    def grow(request):
        hosts.append("prod")
        return True

    hosts = ["dev"]
    with dry_run() as plan:
        tools.make(lambda x: x, rule=lambda x: False, confirmer=grow)(hosts)
    with pytest.raises(PlanFailed, match="was refused"):
        plan.run()
    assert tools.ran == []
