"""A deferred call is made again exactly, with the same tool, or not at all."""

import asyncio
import dataclasses
import datetime as dt
import functools
import gc
import io
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from hitlguard import Denied, Guard, session
from tests.store.support import defer, sql, yes
from tests.support import Tools, any_value


def test_an_edit_is_given_its_annotated_type(local, tools):
    def pay(amount: Decimal):
        return amount

    tool = tools.make(pay, confirmer=local.deferred, editable=True)
    assert local.decide(id := defer(tools, tool, Decimal(9)), yes(amount=Decimal("1.50")))
    assert repr(local.execute_if_approved(id)) == "Decimal('1.50')"


class Patch(BaseModel):
    name: str | None = None
    tags: set[int] = set()


@dataclasses.dataclass
class Point:
    x: float
    when: dt.datetime


def test_values_are_rebuilt_exactly(local, tools):
    def save(patch: Patch, at: list[Point], path: Path, blob, rate: float, /, *rest, **more):
        return patch.model_dump(exclude_unset=True), at, path, blob, rate, rest, more

    tool = tools.make(save, confirmer=local.deferred)
    at = [Point(1.5, dt.datetime(2030, 1, 2, tzinfo=dt.UTC))]
    values = at, Path("/a"), b"\0\xff", 5, (1, "é\0"), {"k": [None, 10**30]}
    id = defer(tools, tool, Patch(tags={2, 1}), *values[:4], *values[4], **values[5])
    local.decide(id, True)
    result = local.execute_if_approved(id)
    assert result == ({"tags": {1, 2}}, *values)
    assert type(result[4]) is int


def untyped(value):
    return value


def timed(value: dt.datetime):
    return value


def daily(value: dt.time):
    return value


def paired(value: set[tuple[float, float]]):
    return value


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (untyped, io.StringIO()),
        (untyped, iter([1])),
        (untyped, (1, 2)),
        (untyped, {1: "a"}),
        (untyped, Decimal(1)),
        (untyped, float("nan")),
        (timed, dt.datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Berlin"))),
        (timed, dt.datetime(2030, 10, 27, 2, 30, fold=1)),
        (daily, dt.time(9, tzinfo=ZoneInfo("Europe/Berlin"))),
        (paired, {(1, 2)}),
        (untyped, {"text": "***", "data": b"x"}),
        (untyped, ["a *** b", float("inf")]),
    ],
)
def test_a_value_that_could_not_be_rebuilt_is_refused_at_once(local, tools, function, value):
    denied = tools.refusal(tools.make(function, confirmer=local.deferred), value)
    assert denied.outcome == "error"
    assert "annotate its type" in denied.reason
    assert local.list() == []


def test_any_value_comes_back_exactly_or_is_refused_when_it_is_deferred(local):
    tools = Tools("sync")
    tool = tools.make(untyped, name="any_value", confirmer=local.deferred)

    @given(any_value | st.tuples(st.just("***"), any_value).map(list))
    def check(value):
        denied = tools.refusal(tool, value)
        if denied.outcome == "pending":
            assert local.decide(denied.request.id, True)
            assert repr(local.execute_if_approved(denied.request.id)) == repr(value)
        else:
            assert "cannot be deferred" in denied.reason

    check()


def test_a_method_can_be_deferred_only_bound_and_named(local):
    guard, ran = Guard(confirmer=local.deferred), []

    class Client:
        def post(self, text):
            ran.append(text)

        send = guard.requires_confirmation(post, name="unbound_post")

    with pytest.raises(Denied, match="guard the bound method"):
        Client().send("a")
    with pytest.raises(Denied, match="its own name="):
        guard.requires_confirmation(Client().post)("b")
    named = guard.requires_confirmation(Client().post, name="post_to_sales")
    with pytest.raises(Denied) as pending:
        named("c")
    local.decide(pending.value.request.id, True)
    local.run_approved()
    assert ran == ["c"]


def test_a_partial_keeps_its_hidden_value_and_a_generator_gives_a_list(local, tools):
    def rows(db, count: int):
        yield from [db] * count

    db = object()
    tool = tools.guard.requires_confirmation(
        functools.partial(rows, db), hide=["db"], confirmer=local.deferred
    )
    local.decide(id := defer(tools, list, tool(2)), True)
    assert local.execute_if_approved(id) == [db, db]


def test_a_placeholder_is_no_default_for_a_hidden_value(local, tools):
    def count(db, table: str):
        return db, table

    tool = tools.guard.requires_confirmation(
        functools.partial(count, functools.Placeholder, "users"),
        hide=["db"],
        confirmer=local.deferred,
    )
    local.decide(id := defer(tools, tool, db := object()), True)
    assert "pass it again" in tools.refusal(local.execute_if_approved, id).reason
    assert local.execute_if_approved(id, db=db) == (db, "users")


UNSET, OTHER = sentinel("UNSET"), sentinel("OTHER")


def test_a_sentinel_comes_back_if_it_is_the_default_and_its_name_stays_text(local, tools):
    def rename(name=UNSET):
        return name

    tool = tools.make(rename, confirmer=local.deferred)
    with session("chat"):
        ids = [defer(tools, tool), defer(tools, tool, "UNSET")]
        assert all(local.decide(id, True) for id in ids)
        assert [local.execute_if_approved(id) for id in ids] == [UNSET, "UNSET"]
    assert "could not be rebuilt" in tools.refusal(tool, OTHER).reason


def test_an_ambiguous_name_is_refused(local, tools):
    twins = [tools.make(each, name="twin", confirmer=local.deferred) for each in (untyped, timed)]
    assert "give each its own name=" in tools.refusal(twins[0], 1).reason


def test_a_namesake_never_runs_in_place_of_the_tool(local, tools):
    namesake = tools.make(timed, name="namesake")
    tool = tools.make(untyped, name="namesake", confirmer=local.deferred)
    local.decide(id := defer(tools, tool, "2030-01-01"), True)
    del tool
    gc.collect()
    assert "not decorated in this process" in str(tools.refusal(local.execute_if_approved, id))
    assert namesake and local.get(id).state == "approved"


def deploy(tools, queue, function, module="billing", doc="Delete a draft.", named=False):
    """Decorate a function as another release or another service would."""
    # Other tests' tools may still be alive.
    name = Path(queue.database.name).parent.name
    function.__name__, function.__module__, function.__doc__ = name, module, doc
    options = {"name": name} if named else {}
    return tools.make(function, confirmer=queue.deferred, **options)


def approved_elsewhere(tools, queue, function, *args, **options):
    id = defer(tools, deploy(tools, queue, function, **options), *args)
    queue.decide(id, True)
    gc.collect()
    return id


def test_another_modules_tool_of_the_same_name_is_not_run(local, tools):
    id = approved_elsewhere(tools, local, lambda id: "draft", 7)
    other = deploy(tools, local, lambda id: "account", module="users")
    assert "billing" in tools.refusal(local.execute_if_approved, id).reason
    assert (local.run_approved(), tools.ran) == ([], [])
    own = deploy(tools, local, lambda id: "draft")
    assert other and own and local.execute_if_approved(id) == "draft"


@pytest.mark.parametrize("moved", [{"module": "__main__"}, {"module": "b", "named": True}])
def test_a_script_or_a_named_tool_is_found_by_its_name_alone(local, tools, moved):
    id = approved_elsewhere(tools, local, lambda id: id, 7)
    tool = deploy(tools, local, lambda id: id, **moved)
    assert tool and local.execute_if_approved(id) == 7


def test_a_tool_that_is_now_described_otherwise_is_not_run(local, tools):
    id = approved_elsewhere(tools, local, lambda id: id, 7, module="__main__")
    tool = deploy(tools, local, lambda id: id, module="__main__", doc="Delete an account.")
    assert "description" in tools.refusal(local.execute_if_approved, id).reason
    assert tool and local.get(id).state == "approved"


@pytest.mark.slow
def test_a_tool_whose_parameters_or_types_have_changed_is_not_run(local, tools):
    def exact(amount: Decimal): ...

    def rounded(amount: float): ...

    def dated(amount: dt.date): ...

    id = approved_elsewhere(tools, local, exact, Decimal("1.10"))
    for release in (rounded, dated, lambda total: None, lambda amount, force=True: None):
        tool = deploy(tools, local, release)
        assert tools.refusal(local.execute_if_approved, id).outcome == "changed"
        del tool
        gc.collect()
    assert local.get(id).state == "approved"


def test_a_damaged_request_does_not_hide_what_ran_or_hold_up_the_rest(local, tools):
    tool = tools.make(confirmer=local.deferred)
    ids = [defer(tools, tool, amount) for amount in range(4)]
    assert all(local.decide(id, True) for id in ids)
    for column, id in zip(("request", "recipe"), ids[1:], strict=False):
        sql(local.database.name, f"UPDATE hitlguard_requests SET {column} = '[' WHERE id = '{id}'")
    assert [run.result for run in local.run_approved() if not run.error] == [
        (0, "acme"),
        (3, "acme"),
    ]
    assert "damaged" in tools.refusal(local.execute_if_approved, ids[1]).reason


@pytest.mark.parametrize("tools", ["async"], indirect=True)
def test_an_async_tool_inside_a_loop_needs_the_async_method(local, tools):
    tool = tools.make(confirmer=local.deferred)
    local.decide(id := defer(tools, tool, 5), True)

    async def main():
        assert "aexecute_if_approved" in tools.refusal(local.execute_if_approved, id).reason
        return await local.aexecute_if_approved(id)

    assert asyncio.run(main()) == (5, "acme")


class Archive(BaseModel):
    id: int


class Erase(BaseModel):
    id: int


def test_a_model_is_not_rebuilt_as_another_with_the_same_fields(local, tools):
    def before(action: Archive): ...

    def after(action: Erase): ...

    id = approved_elsewhere(tools, local, before, Archive(id=1))
    tool = deploy(tools, local, after)
    assert tool and "type that was approved" in tools.refusal(local.execute_if_approved, id).reason


def test_a_retry_that_only_looks_the_same_does_not_get_the_approval(local, tools):
    def update(patch: Patch): ...

    tools.guard.configure(confirmer=local.deferred)
    tool, check = tools.make(update), functools.partial(tools.guard.check, "act")
    with session("s"):
        for call, approved, other in [
            (check, {"actions": [Archive(id=1)]}, {"actions": [Erase(id=1)]}),
            (tool, Patch(), Patch(name=None)),
        ]:
            local.decide(id := defer(tools, call, approved), True)
            assert defer(tools, call, other) != id
            call(approved)
            assert local.get(id).state != "approved"
