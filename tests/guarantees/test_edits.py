"""An edit is valid or not by one rule, wherever it is checked, and runs as it was written."""

import dataclasses
import datetime as dt
import enum
import json
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, RootModel, create_model

from hitlguard import Decision, Denied, Guard
from hitlguard.store import ApprovalQueue
from hitlguard.testing import FakeConfirmer
from tests.store.support import bare
from tests.support import Tools


class Payment(BaseModel, frozen=True):
    to: str
    amount: int = 5000


class Batch(BaseModel):
    payments: list[Payment] = Field(default_factory=list)


class Tagged(BaseModel):
    model_config = ConfigDict(extra="allow")
    sender: str = Field("me", alias="from")


@dataclasses.dataclass
class Order:
    to: str
    amount: int = 5000


class Pair(NamedTuple):
    to: str
    amount: int = 5000


class Options(TypedDict):
    to: str
    amount: NotRequired[int]


Price = Annotated[Decimal, Field(ge=Decimal("0.1"), decimal_places=2)]
Words = Annotated[list[str], BeforeValidator(str.split)]
WHOLE, MISSPELT, SHORT = {"to": "a", "amount": 1}, {"to": "a", "amout": 1}, {"to": "a"}
PAID = Payment(**WHOLE)


@pytest.fixture(scope="module")
def queue(tmp_path_factory):
    queue = ApprovalQueue(tmp_path_factory.mktemp("edits") / "q.db")
    yield queue
    queue.close()


def edited_to(annotation, value):
    """A tool whose approver makes this edit, and the confirmer that it asks."""

    def act(x):
        return x

    act.__annotations__["x"] = annotation
    tools, fake = Tools("sync"), FakeConfirmer(Decision.approve("ann", {"x": value}))
    return tools, tools.make(act, editable=True, confirmer=fake), fake


def vote(queue, schemas, value):
    id = queue.submit(bare(arguments={"x": "old"}, editable=("x",), schemas=schemas)).id
    return queue.vote(id, Decision.approve("ann", {"x": value}))


@pytest.mark.parametrize(
    ("annotation", "written", "runs"),
    [
        (int, "3", 3),
        (int, 3.0, 3),
        (float | None, "1.5", 1.5),
        (bool, "yes", True),
        (int | str, "3", "3"),
        (list[int], ["3"], [3]),
        (dict[int, Payment], {"1": WHOLE}, {1: PAID}),
        (dt.timedelta, 90, dt.timedelta(seconds=90)),
        (Price, "0.10", Decimal("0.10")),
        (Price, "123456789.01", Decimal("123456789.01")),
        (Price | None, 5, Decimal(5)),
        (Words, "a b", ["a", "b"]),
        (Batch, {"payments": [{"to": "a", "amount": "1"}]}, Batch(payments=[PAID])),
        (frozenset[Payment], [WHOLE], frozenset([PAID])),
        (Tagged, {"sender": "a", "more": 1}, Tagged(**{"from": "a", "more": 1})),
        (Tagged, {"from": "a"}, Tagged(**{"from": "a"})),
        (Order, WHOLE, Order("a", 1)),
        (Pair, WHOLE, Pair("a", 1)),
        (Pair, ["a", 1], Pair("a", 1)),
        (Options, SHORT, SHORT),
    ],
)
def test_what_the_tool_accepts_a_reviewer_may_write(queue, annotation, written, runs):
    _, tool, fake = edited_to(annotation, written)
    assert repr(tool("old")) == repr(runs)
    receipt = vote(queue, fake.requests[0].schemas, written)
    assert receipt, receipt.why
    assert repr(edited_to(annotation, receipt.entry.changes["x"])[1]("old")) == repr(runs)


@pytest.mark.parametrize(
    ("annotation", "written", "why"),
    [
        *((kind, MISSPELT, "x has no field 'amout'") for kind in (Payment, Order, Options)),
        *((kind, SHORT, "x must have amount") for kind in (Payment, Order, Pair, Payment | None)),
        (Pair, ["a"], "x must have"),
        (Batch, {}, "x must have payments"),
        (Batch, {"payments": [WHOLE, SHORT]}, "x.payments[1] must have amount"),
        (dict[int, list[Order]], {"1": [MISSPELT]}, "x.1[0] has no field 'amout'"),
        (frozenset[Payment], [WHOLE, SHORT], "must have amount"),
        (RootModel[list[Payment]], [SHORT], "x[0] must have amount"),
        (Annotated[Payment, BeforeValidator(lambda x: x)], SHORT, "x must have amount"),
        (Tagged, {"more": 1}, "x must have sender"),
        *((Price, text, "x") for text in ("1,000", "abc", "-50", -50, "NaN", "1.001", "")),
    ],
)
def test_what_would_not_run_as_written_is_refused_in_both_processes(
    queue, annotation, written, why
):
    tools, tool, fake = edited_to(annotation, written)
    denied = tools.refusal(tool, "old")
    assert denied.outcome == "invalid_edit" and why in denied.reason
    receipt = vote(queue, fake.requests[0].schemas, written)
    assert (receipt.obstacle, receipt.entry.state) == ("invalid_edit", "pending")
    assert why in receipt.why


def test_a_reviewer_sees_the_value_as_the_tool_will_read_it(queue):
    assert vote(queue, {"x": {"type": "integer"}}, "3").entry.request.arguments == {"x": 3}


class Login(BaseModel):
    user: str = "ann"
    password: str = "hunter22"


def declared_edit(schema, name, value):
    """Edit a declared tool's argument. Returns what may run, and the schemas in the request."""
    fake = FakeConfirmer(Decision.approve(arguments={name: value}))
    tool = Guard(confirmer=fake, audit=[]).declare("tool", schema=schema, editable=True)
    with tool.authorize({name: "old"}) as permit:
        return permit.arguments, fake.requests[0].schemas


def test_a_schema_holds_no_default():
    _, tool, fake = edited_to(Login | None, None)
    tool("old")
    declared = create_model("Arguments", x=(Login, Login())).model_json_schema()
    for schemas in (
        fake.requests[0].schemas,
        declared_edit(declared, "x", {"user": "a", "password": "b"})[1],
    ):
        assert "password" in json.dumps(schemas) and "hunter22" not in json.dumps(schemas)


def test_a_tools_own_validator_lets_no_secret_into_the_store(queue):
    _, tool, fake = edited_to(Annotated[Login | None, BeforeValidator(lambda x: x)], None)
    tool("old")
    assert not vote(queue, fake.requests[0].schemas, {"user": 5, "password": "hunter22"})


DECLARED = {
    "type": "object",
    "properties": {
        "replicas": {"type": "integer", "minimum": 1, "default": 1},
        "spare": {"$ref": "#/properties/replicas"},
        "tree": {"$ref": "#/definitions/Node"},
        "both": {"allOf": [{"$ref": "#/$defs/A"}, {"properties": {"b": {"type": "boolean"}}}]},
        "free": {"type": "object"},
        "remote": {"$ref": "other.json"},
    },
    "$defs": {"A": {"properties": {"a": {"type": "number"}}}},
    "definitions": {
        "Node": {
            "type": "object",
            "properties": {
                "default": {"type": "integer", "default": 5},
                "children": {"type": "array", "items": {"$ref": "#/definitions/Node"}},
            },
        }
    },
}


@pytest.mark.parametrize(
    ("name", "written", "runs", "bad"),
    [
        ("replicas", "3", 3, 0),
        ("spare", "3", 3, "x"),
        ("tree", {"default": "1"}, {"default": 1}, {"default": 1, "children": [{}]}),
        ("both", {"a": "1.5", "b": "no"}, {"a": 1.5, "b": False}, {"c": 1}),
        ("free", {"any": ["3"]}, {"any": ["3"]}, []),
    ],
)
def test_a_tool_without_a_function_is_checked_by_its_schema(queue, name, written, runs, bad):
    arguments, schemas = declared_edit(DECLARED, name, written)
    assert repr(arguments) == repr({name: runs})
    with pytest.raises(Denied, match=f"edit could not be used.*{name}"):
        declared_edit(DECLARED, name, bad)
    schemas = {"x": schemas[name]}
    assert vote(queue, schemas, written).entry.changes == {"x": runs}
    assert vote(queue, schemas, bad).obstacle == "invalid_edit"


def test_a_reference_out_of_the_schema_is_never_followed():
    with pytest.raises(Denied, match="cannot be checked"):
        declared_edit(DECLARED, "remote", 1)


@dataclasses.dataclass(frozen=True)
class Purge:
    id: int


@dataclasses.dataclass(frozen=True)
class Archive:
    id: Annotated[int, Field(gt=0)]


@dataclasses.dataclass(frozen=True)
class SoftPurge(Purge):
    pass


Action = Purge | Archive
Job = create_model("Job", action=(Action, Field(alias="do")))
Task = create_model("Task", action=(Action, ...))
Move = create_model("Move", to=(str, ...))
Start = create_model("Start", kind=(Literal["start"], ...))
Halt = create_model("Halt", kind=(Literal["halt"], ...))
Actions = RootModel[list[Action]]
Step = NamedTuple("Step", [("action", Action)])  # noqa: UP014
Undo = NamedTuple("Undo", [("action", Action)])  # noqa: UP014
Live, Trial = enum.Enum("Live", {"A": "a", "B": "b"}), enum.Enum("Trial", {"A": "a", "B": "b"})
ONE, TWO, ID_2 = Archive(1), Archive(2), {"id": 2}


@pytest.mark.parametrize(
    ("annotation", "shown", "written", "runs"),
    [
        (Action, ONE, ID_2, TWO),
        (Action, Purge(1), ID_2, Purge(2)),
        (Annotated[Action, Field(union_mode="left_to_right")], ONE, ID_2, TWO),
        (Purge, SoftPurge(1), ID_2, SoftPurge(2)),
        (Any, ONE, ID_2, TWO),
        (dict | Archive, ONE, ID_2, TWO),
        (dict | Archive, {"id": 1}, ID_2, ID_2),
        (list[Action], [ONE], [{"id": 1}, ID_2], [ONE, TWO]),
        (list[Purge] | list[Archive], [ONE], [ID_2], [TWO]),
        (tuple[Action, Action], (Purge(1), ONE), [ID_2, ID_2], (Purge(2), TWO)),
        (frozenset[Action], frozenset([ONE]), [ID_2], frozenset([TWO])),
        (dict[int, Action], {1: ONE, 2: Purge(1)}, {"1": ID_2}, {1: TWO}),
        (dict[str, Action], {"a": ONE}, {"renamed": ID_2}, {"renamed": TWO}),
        (Job, Job(do=ONE), {"do": ID_2}, Job(do=TWO)),
        (Job | Task, Task(action=ONE), {"action": ID_2}, Task(action=TWO)),
        (Actions, Actions([ONE]), [ID_2], Actions([TWO])),
        (Step | Undo, Undo(ONE), [ID_2], Undo(TWO)),
        (Live | Trial, Trial.A, "b", Trial.B),
        (dict[Live | Trial, int], {Trial.A: 1}, {"b": 1}, {Trial.B: 1}),
        # Here the approver leaves no doubt that they want another class.
        (Action, ONE, Purge(2), Purge(2)),
        (Action | Move, ONE, {"to": "a"}, Move(to="a")),
        (Start | Halt, Start(kind="start"), {"kind": "halt"}, Halt(kind="halt")),
        (Action | None, ONE, None, None),
    ],
)
def test_an_edit_keeps_the_class_that_was_shown(annotation, shown, written, runs):
    assert repr(edited_to(annotation, written)[1](shown)) == repr(runs)


@pytest.mark.parametrize(
    ("annotation", "shown", "written", "why"),
    [
        (Action, ONE, {"id": -1}, "greater than 0"),
        (Action | None, None, ID_2, "x could be Archive or Purge"),
        (Action | Move, Move(to="a"), ID_2, "x could be Archive or Purge"),
        (list[Action], [], [ID_2], "x[0] could be Archive or Purge"),
        (list[Action], [Purge(1), TWO], [ID_2], "x[0] could be Archive or Purge"),
        (frozenset[Action], frozenset(), [ID_2], "could be Archive or Purge"),
        (Step | Undo | None, None, [ID_2], "x could be Step or Undo"),
        (Step, Undo(ONE), [ID_2], "x would become a Step"),
    ],
)
def test_an_edit_is_refused_if_it_could_run_as_a_class_that_was_not_meant(
    annotation, shown, written, why
):
    tools, tool, _ = edited_to(annotation, written)
    denied = tools.refusal(tool, shown)
    assert denied.outcome == "invalid_edit" and why in denied.reason
