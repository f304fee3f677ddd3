"""Each quick way through a large argument gives what the general way gives."""

import dataclasses
import datetime as dt
import enum
import math
import random
from collections import OrderedDict, deque
from decimal import Decimal
from typing import Any, NamedTuple

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_serializer

from hitlguard._core.arguments import audit_copy, redaction, views
from hitlguard._core.arguments.audit_copy import AuditCopy
from hitlguard._core.arguments.views import Treatments, View
from hitlguard._core.tools import nans

SECRET = 's3"cr3t-Zq9'


class Disguised(BaseModel):
    model_config = ConfigDict(extra="allow", serialize_by_alias=True)
    renamed: Any = Field(None, serialization_alias="other")
    left_out: Any = Field(None, exclude=True)

    @field_serializer("renamed")
    def hide(self, value):
        return "nothing"


class Login(BaseModel):
    api_key: Any


@dataclasses.dataclass
class Box:
    content: Any


class Pair(NamedTuple):
    left: Any
    right: Any


class Text(str):
    pass


class Items(list):
    pass


Speed = enum.Enum("Speed", {"FAST": 1, "SLOW": 2})
Colour = enum.StrEnum("Colour", ["RED", "NAN"])

USUAL = [
    *([0, -7, 2**70], [0.5, -0.0, 1e16, 5e-324], ["", "thé 東京", 'a"\n', "banana"], [None, True]),
    *([dt.date(2030, 1, 2)], [Decimal("9.50")], list(Speed), [Colour.RED], [None, "a", 1, 1.0]),
]
ODD = [
    *(math.nan, math.inf, " -NaN ", Decimal("NaN"), Colour.NAN, 10**400, 10**5000, "\ud800", b"x"),
    *(Text("nan"), Items([math.nan]), OrderedDict(a=1), {1: 2, "1": 3}, {Text("a"): 1}, {1.5}),
    *({"\ud800": 1}, {(1, 2): math.nan}, SecretStr(SECRET), Login(api_key=SECRET), SECRET),
    *(Disguised(more=math.nan), Disguised(left_out=math.nan), Disguised.model_construct()),
    *({"password": "p"}, "token=abc", ["mysql", "-pabc"], 1e308),
]


def maker(rng, depth):
    """A function that makes values of one form, as the rows of a table are."""
    if depth == 0 or rng.random() < 0.2:
        values = rng.choice(USUAL)
        return lambda odd: rng.choice(ODD if rng.random() < odd else values)
    a, b = maker(rng, depth - 1), maker(rng, depth - 1)
    return rng.choice(
        [
            lambda odd: {"a": a(odd), "é": b(odd)},
            lambda odd: {key: a(odd) for key in rng.sample("abc", rng.randrange(4))},
            lambda odd: [a(odd) for _ in range(rng.randrange(3))],
            lambda odd: (a(odd), b(odd)),
            lambda odd: rng.choice([a, b])(odd),
            lambda odd: Disguised(renamed=a(odd), left_out=b(odd)),
            lambda odd: Box(a(odd)),
            lambda odd: Pair(a(odd), b(odd)),
        ]
    )


def tables(count):
    for seed in range(count):
        rng = random.Random(seed)
        make, odd = maker(rng, 3), rng.choice([0, 0.02])
        yield rng, [make(odd) for _ in range(rng.choice([16, 30, 60]))]


def general(patch):
    patch.setattr(views, "MANY", math.inf)
    patch.setattr(nans, "MANY", math.inf)
    for module in (audit_copy, redaction):
        patch.setattr(module, "may_hold_credential", lambda text: True)
    patch.setattr(audit_copy, "_MAX_MASKED_WHOLE", math.inf)


def all_that_is_read_from(values, treatments):
    view = View(values, treatments)
    copy = AuditCopy(view, treatments)
    return [
        *(repr(view.arguments), view.fingerprint(), view.labels(), view.notes(), view.flaw),
        *(view.inexact, set(view.secrets), view._room, nans.holds_nan(values)),
        *(copy.at_tier(2), copy.whole),
    ]


def test_a_table_reads_the_same_by_columns_as_item_by_item(monkeypatch):
    for rng, rows in tables(300):
        treatments = Treatments(rows=rng.choice(["plain"] * 5 + ["shown", "secret", "credential"]))
        monkeypatch.setattr(views, "MAX_BYTES", rng.choice([2**24, 2**24, 1000]))
        monkeypatch.setattr(views, "MAX_DEPTH", rng.choice([100, 100, 2, 3]))
        quick = all_that_is_read_from({"rows": rows}, treatments)
        with monkeypatch.context() as patch:
            general(patch)
            assert quick == all_that_is_read_from({"rows": rows}, treatments)


def test_snapshots_match_exactly_when_fingerprints_do():
    alike = [1, 1.0, True, "1", 0.0, -0.0, [1], (1,), Box(1), {"content": 1}, Speed.FAST, *ODD]
    alike += [{"a": 1, "b": 2}, {"b": 2, "a": 1}, SecretStr("other")]

    def view(value):
        return View({"value": [value]}, Treatments())

    for one in alike:
        for other in alike:
            is_same = view(one).fingerprint() == view(other).fingerprint()
            assert view(one).matches(view(other)) is is_same
    for _, rows in tables(100):
        frozen = view(rows)
        frozen.freeze()
        frozen.arguments.clear()
        assert frozen.fingerprint() == view(rows).fingerprint()


WORDS = [
    *("password", "Token", "apiKey", "API_KEYS", "ssh-key", "pwd", "secret2", "Cookies", "auth"),
    *("authorization", "tokens", "sk-", "AKIA", "y" * 16, "BEGIN PRIVATE KEY-----"),
    *("new", "Hash", "curl", "mysql", "sshpass", "Bearer", "identified", "BY", "x", "é"),
    *("-u", "-p", "--", "-", "_", "://", "@", ":", ": ", "=", " = ", "'", '"', "\\", "\ud800"),
    *(" ", " ", " ", "\n", "\t", "\x1c", "\xa0", "a:b", "db://a:", " 'x'", "identified\nby 'x'"),
]


def phrase(rng, most):
    return "".join(rng.choices(WORDS, k=rng.randint(1, most)))


def test_no_credential_escapes_the_search_for_signs(monkeypatch):
    rng = random.Random(0)
    values = [phrase(rng, 7) for _ in range(4000)]
    values += [{phrase(rng, 3): 1} for _ in range(1500)]
    values += [[rng.choice(["-", ""]) + phrase(rng, 3), "x"] for _ in range(1500)]

    def records():
        treatments = Treatments()
        return [AuditCopy(View({"a": v}, treatments), treatments).short for v in values]

    quick = records()
    general(monkeypatch)
    assert quick == records()


def test_the_start_of_a_long_value_is_masked_as_the_whole_would_be(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(audit_copy, "_MAX_MASKED_WHOLE", 1500)
    fillers = ["y" * 1500, "y " * 750, " " * 1500]
    openings = ["", 'token="', "token='", "db://a:", " -p", " -u a:", "Bearer "]
    values = [
        phrase(rng, 6) + rng.choice(openings) + rng.choice(fillers) + phrase(rng, 6)
        for _ in range(600)
    ]
    values += [[phrase(rng, 20) for _ in range(120)] for _ in range(10)]

    def starts():
        treatments = Treatments()
        return [AuditCopy(View({"a": v}, treatments), treatments).short["a"][:200] for v in values]

    quick = starts()
    general(monkeypatch)
    assert quick == starts()


@pytest.mark.parametrize("make", [" ".join, list])
def test_no_digest_covers_a_secret_or_a_credential(tools, make):
    tool = tools.make(lambda text, password: None, tier=1)
    for word in ("hunter1", "hunter2"):
        tool(make(["filler"] * 5000 + [word]), word)
        tool(make(["filler"] * 5000 + [f"token={word}"]), "")
    first, second, third, fourth = [event.arguments["text"] for event in tools.events]
    assert (first, second) == (third, fourth) and "sha256:" in first


def doubled(make):
    value = [1]
    for _ in range(60):
        value = make(value)
    return [value] * 20


def cyclic():
    rows = [{} for _ in range(20)]
    for row in rows:
        row["all"] = rows
    return rows


@pytest.mark.parametrize(
    "make",
    [
        lambda: doubled(lambda value: [value, value]),
        lambda: doubled(lambda value: {"a": value, "b": value}),
        lambda: doubled(lambda value: Pair(value, deque([value] * 20))),
        lambda: [[0] * 100_000] * 100_000,
        lambda: ["x" * 2**20] * 100_000,
        lambda: [{key: 1} for key in ["x" * 2**20] * 10_000],
        cyclic,
    ],
)
def test_a_shared_or_cyclic_table_is_refused_without_being_expanded(tools, make):
    tool = tools.make(lambda rows: None, rule=lambda rows: True, confirmer=lambda request: True)
    assert tools.refusal(tool, make()).outcome == "too_large"
    assert not nans.holds_nan(make())


def test_a_change_to_one_of_many_rows_during_the_wait_refuses_the_call(tools):
    rows = [{"id": n, "tags": ["a"]} for n in range(100)]

    def confirmer(request):
        rows[70]["tags"].append("b")
        request.arguments["rows"][70]["tags"].append("b")
        return True

    tool = tools.make(lambda rows: None, confirmer=confirmer)
    assert tools.refusal(tool, rows).outcome == "changed"
