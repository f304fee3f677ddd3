import asyncio
import gc
import inspect
import os
import pickle
import subprocess
import sys
import typing
import weakref
from functools import Placeholder, lru_cache, partial, wraps

import pytest

from hitlguard import Decision, Denied, Guard, Pending, requires_confirmation


@requires_confirmation(impact="Sends {amount}")
def transfer(amount: int, *, to: str = "acme") -> str:
    """Send money."""
    return f"{amount} to {to}"


class Bank:
    def __init__(self):
        self.password = "hunter2"

    def __repr__(self):
        return f"Bank({self.password})"

    @requires_confirmation
    def method(self, amount):
        return self, amount

    @requires_confirmation
    @classmethod
    def class_above(cls, amount):
        return cls, amount

    @classmethod
    @requires_confirmation
    def class_below(cls, amount):
        return cls, amount

    @requires_confirmation
    @staticmethod
    def static(amount):
        return amount

    @staticmethod
    @requires_confirmation
    def classify(cls):
        return cls


def test_name_docstring_signature_and_pickling_are_kept():
    assert (transfer.__name__, transfer.__doc__) == ("transfer", "Send money.")
    assert str(inspect.signature(transfer)) == "(amount: int, *, to: str = 'acme') -> str"
    assert pickle.loads(pickle.dumps(transfer)) is transfer


def test_the_tools_own_exception_reaches_the_caller(tools):
    error = KeyError("mine")

    def fail():
        raise error

    with pytest.raises(KeyError) as caught:
        tools.make(fail, tier=2)()
    assert caught.value is error
    assert (tools.events[-1].type, tools.events[-1].error) == ("failed", "KeyError")


@pytest.mark.parametrize("answer", ["deny", "defer"])
def test_a_denial_can_cross_a_process_boundary(hitl, answer):
    getattr(hitl, answer)()
    with pytest.raises(Denied) as caught:
        transfer(5)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.request) == (str(caught.value), caught.value.request)
    assert isinstance(copy, Pending) == (answer == "defer")


def test_methods_of_every_kind_show_self_as_its_class(hitl):
    bank = Bank()
    for _ in range(5):
        hitl.approve()
    results = [
        bank.method(1),
        Bank.class_above(2),
        bank.class_below(3),
        bank.static(4),
        Bank.classify("a"),
    ]
    assert results == [(bank, 1), (Bank, 2), (Bank, 3), 4, "a"]
    assert [request.arguments for request in hitl.requests] == [
        {"self": "<Bank>", "amount": 1},
        {"cls": "<Bank>", "amount": 2},
        {"cls": "<Bank>", "amount": 3},
        {"amount": 4},
        {"cls": "a"},
    ]


def test_show_reveals_self(hitl):
    class Table:
        def __repr__(self):
            return "Table(users)"

        @requires_confirmation(show=["self"])
        def drop(self): ...

    hitl.approve()
    Table().drop()
    assert hitl.requests[0].arguments == {"self": "Table(users)"}


def test_a_partials_placeholders_are_filled_before_the_rule_and_the_approver_see_them(hitl):
    def send(amount, bank, to, memo=""):
        return amount, bank, to, memo

    inner = partial(send, Placeholder, Placeholder, "bob")
    inner.note = "With an attribute, Python does not merge it into the outer one."
    tool = requires_confirmation(
        partial(inner, Placeholder, "acme"), rule=lambda amount: amount > 10, editable=True
    )
    assert tool(5) == (5, "acme", "bob", "")
    hitl.approve(arguments={"amount": 9})
    assert tool(5000, "rent") == (9, "acme", "bob", "rent")
    (request,) = hitl.requests
    assert request.arguments == {"amount": 5000, "bank": "acme", "to": "bob", "memo": "rent"}


def test_a_partial_shows_the_values_it_fixed(hitl):
    def send(amount, to, memo=""):
        """Send."""
        return amount, to, memo

    tool = requires_confirmation(
        partial(send, 5000, memo="rent"), rule=lambda amount: amount > 10, editable=True
    )
    hitl.approve(arguments={"amount": 9})
    assert tool("bob") == (9, "bob", "rent")
    assert hitl.requests[0].arguments == {"amount": 5000, "to": "bob", "memo": "rent"}
    assert (tool.__name__, tool.__doc__, str(inspect.signature(tool))) == (
        "send",
        "Send.",
        "(to, *, memo='rent')",
    )


def test_builtins_with_and_without_a_signature(hitl, tmp_path):
    (file := tmp_path / "a").touch()
    hitl.deny().approve().approve()
    with pytest.raises(Denied):
        requires_confirmation(os.remove)(file)
    assert file.exists()
    requires_confirmation(os.remove)(file)
    assert not file.exists()
    assert requires_confirmation(max)(1, 2) == 2
    assert hitl.requests[0].arguments["path"] == str(file)
    assert hitl.requests[2].arguments == {"args": [1, 2], "kwargs": {}}


def test_callable_objects_bound_methods_and_cached_functions(hitl):
    class Mailer:
        async def __call__(self, to: "str") -> "str":
            return to

    mailer = requires_confirmation(Mailer())
    hitl.approve().approve().approve()
    assert inspect.iscoroutinefunction(mailer) and asyncio.run(mailer("ana")) == "ana"
    assert typing.get_type_hints(mailer) == {"to": str, "return": str}
    assert requires_confirmation("a-b".split)("-") == ["a", "b"]
    assert requires_confirmation(lru_cache(lambda n: n + 1))(1) == 2
    assert hitl.requests[0].tool == "Mailer"


def test_a_generator_asks_before_its_first_item_and_is_a_full_generator(hitl):
    @requires_confirmation
    def echo():
        try:
            sent = yield "first"
            yield sent
        except KeyError:
            yield "caught"
        return "done"

    items = echo()
    assert inspect.isgeneratorfunction(echo) and hitl.requests == []
    hitl.approve()
    assert [next(items), items.send("hi"), items.throw(KeyError)] == ["first", "hi", "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(items)
    assert [event.type for event in hitl.events] == ["requested", "approved", "succeeded"]


def test_an_async_generator_does_too(hitl):
    @requires_confirmation
    async def echo():
        try:
            sent = yield "first"
            yield sent
        except KeyError:
            yield "caught"

    async def main():
        items = echo()
        got = [await anext(items), await items.asend("hi"), await items.athrow(KeyError)]
        return got + [item async for item in items]

    hitl.approve()
    assert inspect.isasyncgenfunction(echo) and asyncio.run(main()) == ["first", "hi", "caught"]
    assert hitl.events[-1].type == "succeeded"


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_generators_that_are_denied_or_closed_early(hitl, kind):
    steps = []

    def rows():
        try:
            steps.append("started")
            yield from (1, 2)
        finally:
            steps.append("closed")

    async def async_rows():
        try:
            steps.append("started")
            yield 1
            yield 2
        finally:
            await asyncio.sleep(0)
            steps.append("closed")

    async def first(**options):
        items = requires_confirmation(rows if kind == "sync" else async_rows, **options)()
        item = next(items) if kind == "sync" else await anext(items)
        items.close() if kind == "sync" else await items.aclose()
        return item

    hitl.deny().deny().approve()
    with pytest.raises(Denied):
        asyncio.run(first())
    assert "did not run" in asyncio.run(first(on_deny="return")) and steps == []
    assert asyncio.run(first()) == 1 and steps == ["started", "closed"]
    assert hitl.events[-1].type == "cancelled"


def test_reason_parameter_is_in_the_signature_but_never_reaches_the_body(hitl):
    def send(to: "str", **extra):
        return to, extra

    tool = requires_confirmation(send, reason_parameter="why")
    assert str(inspect.signature(tool)) == "(to: str, *, why: str, **extra)"
    assert typing.get_type_hints(tool) == {"to": str, "why": str}
    assert send.__annotations__ == {"to": "str"}
    hitl.approve().approve()
    assert tool("ana", why="she asked") == tool("ana") == ("ana", {})
    assert [request.reason for request in hitl.requests] == ["she asked", None]


@pytest.mark.slow
def test_static_types_pass_through(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "use.py").write_text("""
from collections.abc import Callable
from typing import assert_type
from hitlguard import Guard, requires_confirmation

@requires_confirmation
def bare(amount: int) -> str: return ""

class Bank:
    @Guard().requires_confirmation(tier=2, rule=lambda amount: amount > 1)
    async def pay(self, amount: int) -> int: return amount

async def main() -> None:
    assert_type(bare(amount=1), str)
    assert_type(await Bank().pay(1), int)
    bare("1")  # type: ignore[arg-type]
    requires_confirmation(teir=2)  # type: ignore[call-overload]

class Tool: ...
class Toolset: ...

def agent(tools: list[Tool | Toolset | Callable[[int], str]]) -> None:
    assert_type(Guard().protect(tools), list[Tool | Toolset | Callable[[int], str]])
    assert_type(Guard().protect({"one": Tool()}), dict[str, Tool])
    agent(Guard().protect([Tool(), Toolset(), bare], tier=2))
    agent(Guard().protect([Tool(), 5]))  # type: ignore[list-item]
""")
    root = os.path.dirname(os.path.dirname(inspect.getfile(Guard)))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "use.py"]
    environment = (
        {**os.environ, "MYPYPATH": root} if os.path.exists(f"{root}/pyproject.toml") else None
    )
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_an_async_tool_under_a_plain_decorator_is_recorded_once_it_has_run():
    async def fail():
        raise KeyError

    events = []
    guard = Guard(confirmer=lambda request: True, audit=[events.append])
    tool = guard.requires_confirmation(wraps(fail)(lambda: fail()))
    with pytest.raises(KeyError):
        asyncio.run(tool())
    assert [event.type for event in events] == ["requested", "approved", "failed"]


def test_an_async_on_edit_that_fails_does_not_hide_the_result():
    async def broken(result, changes):
        raise KeyError

    guard = Guard(confirmer=lambda request: Decision.approve(arguments={"x": 2}), audit=[len])

    @guard.requires_confirmation(editable=True, on_edit=broken)
    async def double(x):
        return x * 2

    assert asyncio.run(double(1)) == 4


def test_a_toolbox_that_holds_its_own_guarded_methods_is_freed():
    class Toolbox:
        def wipe(self): ...

    guard, box = Guard(), Toolbox()
    box.tools = guard.protect([box.wipe])
    alive = weakref.ref(box)
    del box
    gc.collect()
    assert alive() is None
