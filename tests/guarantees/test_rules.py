import asyncio
from collections import abc
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Literal,
    NewType,
    NotRequired,
    TypeAliasType,
    TypedDict,
    TypeVar,
    Unpack,
)

import pytest
from pydantic import Field, validate_call

from hitlguard import Denied, Guard, Policy, Rule
from hitlguard.testing import TIMEOUT, FakeConfirmer

NAN = float("nan")


@dataclass
class Order:
    total: float


class Env(Enum):
    DEV = "dev"
    PROD = "prod"


class Target(TypedDict):
    env: NotRequired[Env]
    next: NotRequired["Target"]


class Stages(TypedDict, extra_items=Env):
    count: int


class MoreStages(Stages):
    last: NotRequired["NeverImported"]  # noqa: F821


class Box[T](TypedDict):
    item: T


class Staged[T](Box[Env]):
    note: T


class Failure(TypedDict):
    stages: "Result[Env]"


type Many[T] = list[T]
type Flipped[V, K] = dict[K, V]
type Tree[T] = T | list[Tree[T]]
type Result[T] = list[T] | Failure
type Defaulted[T = Env] = list[T]
type Quoted = list["Env"]
type Nothing = None
UNSET = sentinel("UNSET")


@pytest.fixture(autouse=True)
def refusing(request):
    if "tools" in request.fixturenames:
        request.getfixturevalue("tools").guard.configure(confirmer=lambda request: False)


def test_false_exempts_a_call_as_tier_1(tools):
    tool = tools.make(rule=lambda amount: amount > 1000)
    assert tool(1000) == (1000, "acme")
    assert [(event.type, event.tier) for event in tools.events] == [("succeeded", 1)]
    assert tools.refusal(tool, 1001).request.triggers == ("rule on amount matched",)


@pytest.mark.parametrize("tier", [2, 3])
@pytest.mark.parametrize("verdict", [None, 0, "", [], "False", 1])
def test_any_other_verdict_asks_and_says_why(tools, tier, verdict):
    request = tools.refusal(tools.make(tier=tier, rule=lambda: verdict), 5).request
    assert request.tier == 3
    assert f"returned {type(verdict).__name__}" in request.triggers[0]


@pytest.mark.parametrize("tier", [2, 3])
def test_a_rule_that_raises_asks(tools, tier):
    tool = tools.make(tier=tier, rule=lambda amount: amount > 1000)
    assert "raised TypeError" in tools.refusal(tool, "5000").request.triggers[0]


def test_text_where_the_annotation_allows_none_asks_even_if_the_rule_copes(tools):
    def wipe(ids: list[int] | None, force: bool = False):
        return ids

    tool = tools.make(wipe, rule=lambda ids, force: len(ids) > 100 or force is True)
    assert tool([1, 2]) == [1, 2]
    assert "text for ids" in tools.refusal(tool, "all").request.triggers[0]
    assert "text for force" in tools.refusal(tool, [1], "true").request.triggers[0]


@pytest.mark.parametrize(
    ("annotation", "fitting", "raw"),
    [
        (Env, Env.DEV, "prod"),
        (Annotated[Env | None, "doc"], None, "prod"),
        (Path, Path("/tmp"), "/"),
        (date, date(2027, 1, 1), "2027-01-01"),
        (bool, False, 1),
        (float, 5, "5"),
        (int, Decimal(5), [5]),
        (str, Path("/tmp"), ["drop table"]),
        (Order, Order(1), {"total": 1}),
        (list[Env], (Env.DEV,), [Env.DEV, "prod", Env.DEV]),
        (tuple[Env, ...] | None, (Env.DEV,), ("prod",)),
        (tuple[str, int], ("a", 1), "a1"),
        (dict[str, list[int]], {"a": [1]}, {"a": [1], "b": ["2"]}),
        (int | str, "5", [5]),
        (list[str], ["prod"], "prod"),
        (dict, {"a": 1}, [1]),
        (tuple[Env], [Env.DEV], ["prod"]),
        (Env | Literal["all"], "all", "prod"),
        (tuple[str, Env], ["a", Env.DEV], ["a", "prod"]),
        (dict[Env, int], {Env.DEV: 1}, {"prod": 1}),
        (NewType("Stage", Env), Env.DEV, "prod"),
        (TypeAliasType("Stages", list[Env]), [Env.DEV], ["prod"]),
        (Target, {"env": Env.DEV, "next": {}}, {"env": "prod"}),
        (Stages, {"count": 1, "web": Env.DEV}, {"count": 1, "web": "prod"}),
        (MoreStages, {"count": 1, "last": Env.DEV}, {"count": "1"}),
        (MoreStages, {"count": 1, "web": Env.DEV}, {"count": 1, "web": "prod"}),
        (Box[Env], {"item": Env.DEV}, {"item": "prod"}),
        (Staged[str], {"item": Env.DEV, "note": "a"}, {"item": "prod", "note": "a"}),
        (Result[str], {"stages": [Env.DEV]}, {"stages": ["prod"]}),
        (Defaulted, [Env.DEV], ["prod"]),
        (Quoted, [Env.DEV], ["prod"]),
        (Env | Nothing, None, "prod"),
        (dict[Env, "NeverImported"], {Env.DEV: 1}, {"prod": 1}),  # noqa: F821
        (tuple[Env, *tuple[int, ...]], [Env.DEV, 1, 2], [Env.DEV, 1, "2"]),
        (Many[Env], [Env.DEV], ["prod"]),
        (Many[Many[Env]], [[Env.DEV]], [["prod"]]),
        (Flipped[Env, str], {"web": Env.DEV}, {"web": "prod"}),
        (Tree[Env], [[Env.DEV]], [[Env.DEV, ["prod"]]]),
        (Target, {"next": {"next": {"env": Env.DEV}}}, {"next": {"next": {"env": "prod"}}}),
        (TypeVar("Bounded", bound=Env), Env.DEV, "prod"),
        (TypeVar("Either", int, Env), 5, "prod"),
        (Env | UNSET, UNSET, "prod"),
        (frozendict[str, Env], frozendict(web=Env.DEV), {"web": "prod"}),
        (abc.MutableMapping[str, Env], {"web": Env.DEV}, {"web": "prod"}),
        (abc.MutableSequence[Env], [Env.DEV], ["prod"]),
        (abc.Set[Env], {Env.DEV}, ["prod"]),
    ],
)
def test_a_value_that_the_body_has_yet_to_convert_asks(tools, annotation, fitting, raw):
    def act(x: annotation):
        return "ran"

    tool = tools.make(act, rule=lambda x: False)
    assert tool(fitting) == "ran"
    assert "against its annotation" in tools.refusal(tool, raw).request.triggers[0]


@pytest.mark.parametrize(
    "annotation", [Any, object, bytes, Literal["a"], list | str, "Missing", TypeVar("T")]
)
def test_an_annotation_that_rules_nothing_out_causes_no_prompt(tools, annotation):
    def act(x: annotation):
        return "ran"

    assert tools.make(act, rule=lambda x: False)("a") == "ran"


@pytest.mark.parametrize("rule", [lambda call: False, lambda **given: False])
def test_a_rule_that_takes_every_argument_is_held_to_every_annotation(tools, rule):
    def deploy(**stages: Env):
        return "ran"

    tool = tools.make(deploy, rule=rule)
    assert tool(web=Env.DEV) == "ran"
    assert "text for stages" in tools.refusal(tool, web="prod").request.triggers[0]


def test_a_rule_is_held_to_what_star_parameters_unpack(tools):
    def deploy(*where: *tuple[str, Env], **target: Unpack[Target]):
        return "ran"

    tool = tools.make(deploy, rule=lambda where, target: False)
    assert tool("web", Env.DEV, env=Env.DEV) == "ran"
    assert "text for where" in tools.refusal(tool, "web", "prod").request.triggers[0]
    assert "text for target" in tools.refusal(tool, env="prod").request.triggers[0]


def test_a_deep_value_is_judged_at_once_under_a_union_that_could_take_it_two_ways(tools):
    type Nested = Env | list[Nested] | tuple[Nested, ...]

    def act(x: Nested):
        return "ran"

    tool, fitting, raw = tools.make(act, rule=lambda x: False), Env.DEV, "prod"
    for _ in range(50):
        fitting, raw = [fitting], [raw]
    assert tool(fitting) == "ran"
    assert "against its annotation" in tools.refusal(tool, raw).request.triggers[0]


def test_neither_a_tools_own_default_nor_a_policys_rule_makes_a_loose_type_ask(tools):
    def ls(folder: Path = "."):
        return folder

    assert tools.make(ls, rule=lambda folder: False)() == "."
    tools.guard.configure(policy=Policy(rules=[lambda call: False]))
    assert tools.make(ls, tier=1)("docs") == "docs"


def test_a_validator_beneath_the_guard_cannot_turn_an_exempt_call_into_a_dangerous_one(tools):
    @validate_call
    def deploy(*envs: Env, force: bool = Field(True)):
        return envs

    tool = tools.make(deploy, rule=lambda envs, force: Env.PROD in envs or force is True)
    assert tool(Env.DEV, force=False) == (Env.DEV,)
    assert "text for envs" in tools.refusal(tool, "prod", force=False).request.triggers[0]
    assert "no value for force" in tools.refusal(tool, Env.DEV).request.triggers[0]


@pytest.mark.parametrize(
    "value",
    [NAN, Decimal("NaN"), Decimal("sNaN"), " -NaN ", [1, [NAN]], {"a": NAN}, Order(NAN), {NAN}],
)
@pytest.mark.parametrize("rule", [lambda x: False, lambda call: False, lambda **all: False])
def test_a_nan_that_the_rule_reads_asks(tools, value, rule):
    assert (
        "NaN in x" in tools.refusal(tools.make(lambda x: x, rule=rule), value).request.triggers[0]
    )


def test_a_nan_is_found_after_other_arguments_and_beside_a_cycle(tools):
    tool = tools.make(lambda n, context, x: "ran", rule=lambda call: False, hide=["context"])
    cycle = []
    cycle.append(cycle)
    assert tool(1, NAN, cycle) == "ran"
    assert "NaN in x" in tools.refusal(tool, 1, None, [[1], [NAN], [2]]).request.triggers[0]


def test_a_nan_that_the_rule_does_not_read_is_no_reason_to_ask(tools):
    assert tools.make(lambda x, y: x, rule=lambda x: False)("Nancy", NAN) == "Nancy"


def test_a_rule_sees_positional_keyword_default_and_caught_arguments(tools):
    def deploy(app, /, env="prod", *hosts, force=False, **extra):
        return app

    seen = []
    rules = [
        lambda env, *, force: bool(seen.append((env, force))),
        lambda app, **rest: bool(seen.append((app, rest["hosts"], rest["replicas"]))),
        lambda call: bool(seen.append((call.tool, call.arguments["replicas"], call.session))),
    ]
    tools.make(deploy, rule=rules)("web", replicas=3)
    assert seen == [("prod", False), ("web", (), 3), ("deploy", 3, None)]


def test_a_caught_keyword_cannot_shadow_a_parameter(tools):
    tool = tools.make(lambda amount, /, **extra: 1, rule=lambda **given: given["amount"] > 10)
    assert tools.refusal(tool, 50, amount=1).outcome == "rejected"


def test_a_tool_parameter_named_call_wins(tools):
    assert tools.make(lambda call: call, rule=lambda call: call != "home")("home") == "home"
    tool = tools.make(lambda call, to: to, rule=lambda call, to: call == "abroad")
    assert tools.refusal(tool, "abroad", "x").outcome == "rejected"


def test_any_rule_of_a_list_may_match_and_each_match_is_named(tools):
    def foreign(to):
        return to != "acme"

    big = Rule(lambda amount: amount > 1000, name="big", message="Over the limit")
    tool = tools.make(rule=[big, foreign, partial(lambda amount, cap: amount > cap, cap=9999)])
    assert tools.refusal(tool, 5, "x").request.triggers == ("rule foreign matched",)
    assert tools.refusal(tool, 5000, "x").request.triggers[0] == "big: Over the limit"


def test_a_matching_rule_gives_the_declared_tier(tools):
    tool = tools.make(tier=2, rule=lambda amount: amount > 10)
    tool(5), tool(50)
    assert [(e.type, e.tier) for e in tools.events] == [
        ("succeeded", 1),
        ("allowed", 2),
        ("succeeded", 2),
    ]


def test_an_awaitable_that_is_interrupted_or_fails_asks(tools):
    async def broken():
        raise KeyError

    tool = tools.make(rule=lambda: broken(), tier=2)
    assert "raised KeyError" in tools.refusal(tool, 5).request.triggers[0]


def test_async_tools_take_async_rules_and_impacts():
    async def large(amount):
        await asyncio.sleep(0)
        return amount > 10

    async def count(amount):
        return f"deletes {amount} rows"

    fake = FakeConfirmer(True, False)

    @Guard(confirmer=fake).requires_confirmation(rule=large, impact=count)
    async def purge(amount):
        return amount

    assert [asyncio.run(purge(5)), asyncio.run(purge(50))] == [5, 50]
    with pytest.raises(Denied):
        asyncio.run(purge(NAN))
    assert [request.impact for request in fake.requests] == ["deletes 50 rows", "deletes nan rows"]


def test_a_value_that_changes_while_an_async_rule_runs_is_refused():
    async def rule(ids):
        verdict = len(ids) > 3
        ids.extend(range(100))
        return verdict

    @Guard().requires_confirmation(rule=rule)
    async def purge(ids):
        pytest.fail("ran")

    with pytest.raises(Denied) as caught:
        asyncio.run(purge([1]))
    assert caught.value.outcome == "changed"


@pytest.mark.parametrize(
    ("impact", "text"),
    [
        ("Sends {amount:,} EUR to {to}", "Sends 5,000 EUR to {amount}"),
        (lambda amount: amount * 2, "10000"),
        (lambda amount: 1 / 0, "unknown: working out the impact failed (ZeroDivisionError)"),
        ("{amount.missing}", "unknown: working out the impact failed (AttributeError)"),
    ],
)
def test_the_request_gives_the_impact_or_says_that_it_failed(tools, impact, text):
    assert tools.refusal(tools.make(impact=impact), 5000, "{amount}").request.impact == text


@pytest.mark.parametrize("order", [list, reversed])
def test_silence_does_not_approve_a_call_that_one_of_its_rules_failed_on(tools, order):
    rules = list(order([lambda: 1 / 0, lambda: True]))
    tool = tools.make(rule=rules, confirmer=FakeConfirmer(TIMEOUT), on_timeout="approve")
    assert tools.refusal(tool, 5).outcome == "timeout"
