"""Annotations that name something defined later, or only for a type checker."""

import inspect
import typing
from functools import partial, wraps

import pytest

from hitlguard import Decision, Denied, Guard
from hitlguard.inbox import create_app
from hitlguard.integrations._pausing import PausingConfirmer
from hitlguard.testing import FakeConfirmer


@pytest.fixture(params=["", "from __future__ import annotations\n"], ids=["deferred", "as text"])
def define(request):
    """Runs a module whose `guarded` is a guard's decorator, and returns its names."""

    def define(source, **options):
        guard = Guard(audit=[len], confirmer=options.pop("confirmer", lambda request: True))
        names = {"guarded": partial(guard.requires_confirmation, **options), "__name__": __name__}
        exec(request.param + source, names)
        return names

    return define


def passed_on(function):
    return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@pytest.mark.parametrize("options", [{}, {"reason_parameter": "why"}])
def test_a_method_may_name_its_own_class(define, options):
    source = """
class Account:
    @guarded
    def pay(self, to: Account, others: list[Account] | None = None) -> Account:
        return to
"""
    Account = define(source, **options)["Account"]
    assert Account().pay(to := Account()) is to
    for method in (Account.pay, passed_on(Account.pay)):
        hints = typing.get_type_hints(method)
        assert (hints["to"], hints["return"]) == (Account, Account)
        assert hints["others"] == list[Account] | None


def test_a_tool_a_rule_and_a_confirmer_may_name_what_is_never_imported(define):
    source = """
def is_large(amount: Money) -> Answer:
    return amount > 5

def refuse(request: Request) -> Answer:
    return False

ran = []

@guarded(rule=is_large, confirmer=refuse)
def pay(amount: Money):
    ran.append(amount)
"""
    names = define(source)
    names["pay"](1)
    with pytest.raises(Denied, match="rejected"):
        names["pay"](9)
    assert names["ran"] == [1]


def test_an_edit_is_checked_against_a_type_that_is_defined_after_the_tool(define):
    source = """
ran = []

@guarded
def pay(amount: Amount):
    ran.append(amount)

Amount = int
"""
    edits = iter([7, "many"])
    names = define(
        source,
        editable=True,
        confirmer=lambda request: Decision.approve(arguments={"amount": next(edits)}),
    )
    names["pay"](1)
    with pytest.raises(Denied) as caught:
        names["pay"](2)
    assert (caught.value.outcome, names["ran"]) == ("invalid_edit", [7])


def test_a_decorator_above_the_guard_copies_the_reason_parameter(define):
    tool = define("@guarded\ndef send(to: str): ...", reason_parameter="why")["send"]
    assert typing.get_type_hints(passed_on(tool)) == {"to": str, "why": str}
    assert list(inspect.signature(passed_on(tool)).parameters) == ["to", "why"]


def test_annotations_that_were_assigned_to_a_function_are_kept():
    def send(to): ...

    send.__annotations__ = {"to": str}
    tool = Guard().requires_confirmation(send)
    assert typing.get_type_hints(tool) == typing.get_type_hints(passed_on(tool)) == {"to": str}


def test_a_rule_is_held_to_a_type_that_is_defined_after_the_tool(define):
    source = """
from enum import Enum

@guarded
def deploy(stages: list[Stage]): return "ran"

class Stage(Enum):
    DEV, PROD = "dev", "prod"
"""
    names = define(source, rule=lambda stages: False, confirmer=lambda request: False)
    assert names["deploy"]([names["Stage"].DEV]) == "ran"
    with pytest.raises(Denied) as denied:
        names["deploy"](["prod"])
    assert "against its annotation" in denied.value.request.triggers[0]


def test_an_injected_value_stays_hidden_if_its_type_is_defined_after_the_tool(define):
    source = """
from typing import Annotated

Injected = type("InjectedToolArg", (), {"__module__": "langchain_core.tools"})

@guarded
def query(text: str, db: Annotated[Database, Injected]): ...

class Database(dict): ...
"""
    names = define(source, confirmer=(person := FakeConfirmer(True)))
    names["query"]("select", {"dsn": "hunter2"})
    assert person.requests[0].arguments == {"text": "select"}


@pytest.mark.parametrize(("show", "seen"), [([], {}), (["db"], {"db": "hunter2"})])
def test_an_injected_value_stays_hidden_if_its_marker_is_defined_after_the_tool(define, show, seen):
    source = """
from typing import Annotated

@guarded
def query(db: Database): ...

Database = Annotated[str, type("InjectedToolArg", (), {"__module__": "langchain_core.tools"})]
"""
    define(source, show=show, confirmer=(person := FakeConfirmer(True)))["query"]("hunter2")
    assert person.requests[0].arguments == seen


def test_an_edit_is_checked_against_a_type_parameter_and_past_a_sentinel(define):
    source = """
UNSET = sentinel("UNSET")

@guarded
def scale[T: int](replicas: T, limit: int | UNSET = UNSET): return replicas, limit
"""
    edit = Decision.approve(arguments={"replicas": "3", "limit": "5"})
    assert define(source, editable=True, confirmer=FakeConfirmer(edit))["scale"](1, 2) == (3, 5)


@pytest.mark.parametrize("function", [create_app, PausingConfirmer])
def test_the_librarys_own_signatures_can_be_read(function):
    assert "queue" in inspect.signature(function).parameters
