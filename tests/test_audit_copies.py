"""How much of a call each kind of record keeps, and when the log stands in for the others."""

import hashlib
import logging
import os
import queue
import subprocess
import sys
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, SecretStr

from hitlguard import Decision, Guard
from hitlguard.store import Journal
from hitlguard.testing import FakeConfirmer

SECRET = "s3cr3t-Zq9"
DROP = "DROP TABLE customers"
PADDED = f"SELECT 1;{' ' * 3000}{DROP};{' ' * 3000}SELECT 2"


def run_sql(sql: str, password: str = ""):
    return "done"


@pytest.mark.parametrize("tier", [2, 3])
def test_above_tier_1_a_record_keeps_2000_characters_and_then_both_ends(tools, tier):
    tool = tools.make(run_sql, tier=tier, confirmer=lambda request: True)
    tool(DROP.rjust(2000))
    assert tools.events[-1].arguments["sql"] == DROP.rjust(2000)
    tool(PADDED)
    size = f"<{len(PADDED)} characters, sha256:{hashlib.sha256(PADDED.encode()).hexdigest()}>"
    assert tools.events[-1].arguments["sql"] == f"{PADDED[:1000]}... {size} ...{PADDED[-1000:]}"


@pytest.mark.parametrize(
    "arguments",
    [
        {"sql": ["SELECT 1"] * 900 + [DROP]},
        {"sql": [["SELECT 1"] * 40] * 40 + [DROP]},
        {**{f"key{n}": n for n in range(600)}, "sql": DROP},
    ],
)
def test_a_padded_collection_keeps_its_ends_too(tools, arguments):
    tools.guard.check("sql", arguments, tier=2)
    assert DROP in str(tools.events[-1].arguments)
    assert len(str(tools.events[-1].arguments)) < 2200


@pytest.mark.parametrize(("tier", "is_whole"), [(1, False), (2, True), (3, True)])
def test_the_journal_keeps_calls_above_tier_1_whole_but_masked(tools, tmp_path, tier, is_whole):
    journal = Journal(tmp_path / "audit.db")
    tools.guard.configure(audit=[journal], confirmer=lambda request: True)
    tools.make(run_sql, tier=tier)(f"{PADDED} {SECRET} api_key=abc", SECRET)
    journal.close()
    (kept,) = {event.arguments["sql"] for event in journal.events()}
    journal.close()
    assert (kept == f"{PADDED} *** api_key=***") is is_whole and SECRET not in kept


def test_the_journal_keeps_both_sides_of_an_edit_whole(tools, tmp_path):
    journal = Journal(tmp_path / "audit.db")
    edit = Decision.approve(arguments={"sql": PADDED.lower()})
    tools.guard.configure(audit=[journal], confirmer=FakeConfirmer(edit))
    tools.make(run_sql, editable=["sql"])(PADDED)
    (approved,) = journal.events(type="approved")
    journal.close()
    assert (approved.arguments_before["sql"], approved.arguments["sql"]) == (PADDED, PADDED.lower())


def test_a_notification_stays_short(tools):
    notices = queue.SimpleQueue()
    tools.guard.configure(notify=notices.put)
    tools.make(run_sql, tier=2)(PADDED)
    assert len(notices.get(timeout=10).arguments["sql"]) < 300


@pytest.mark.parametrize(("tier", "cut"), [(1, 200), (2, 1000)])
def test_a_cut_leaves_no_part_of_a_secret(tools, tier, cut):
    tool = tools.make(run_sql, tier=tier)
    tool(f"{' ' * (cut - 5)}{SECRET}{' ' * 3000}{SECRET}{' ' * (cut - 5)}", SECRET)
    tool(f"{'db://ana:'.rjust(cut - 5)}{SECRET}@host{' ' * 3000}")
    assert SECRET[:4] not in ascii(tools.events) and SECRET[-4:] not in ascii(tools.events)


def test_a_key_that_the_model_chose_masks_only_itself(tools):
    tools.guard.configure(confirmer=lambda request: True)
    tools.guard.check("sql", {"sql": DROP, "password": DROP}, impact=lambda sql: f"Runs {sql}")
    assert tools.events[0].arguments == {"sql": DROP, "password": "***"}
    assert tools.events[0].impact == f"Runs {DROP}"
    tools.make(lambda sql, **rest: None)(DROP, password=DROP)
    assert tools.events[-1].arguments == {"sql": DROP, "rest": {"password": "***"}}


class Login(BaseModel):
    notes: object = None
    api_key: str = ""
    pin: SecretStr | None = None


@pytest.mark.parametrize(
    ("value", "options"),
    [(SECRET, {"secret": "auth"}), (SecretStr(SECRET), {}), (Login(api_key=SECRET), {})],
)
def test_a_declared_secret_under_such_a_key_stays_out_of_other_arguments(tools, value, options):
    tools.guard.check("sql", {"sql": f"use {SECRET}", "auth": value}, tier=1, **options)
    assert tools.events[0].arguments["sql"] == "use ***"


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def cyclic():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize("obstacle", [lambda: "x" * 17 * 2**20, Unprintable, cyclic])
@pytest.mark.parametrize("field", ["api_key", "pin"])
def test_a_secret_behind_what_cannot_be_shown_stays_out_of_records(tools, obstacle, field):
    tool = tools.make(lambda login, note: SECRET, tier=2, summary=lambda result: f"as {result}")
    tool(Login(notes=obstacle(), **{field: SECRET}), SECRET)
    assert (tools.events[-1].summary, tools.events[-1].arguments["note"]) == ("as ***", "***")


def test_each_of_thousands_of_secrets_is_masked_in_each_of_thousands_of_texts(tools):
    keys = [f"key-{n}-{'z' * (n % 150)}!" for n in range(5000)]
    texts = [f"<{key}> <{key}{key}> key-" for key in keys]
    tools.make(lambda api_keys, texts: None, tier=2)(keys, texts)
    kept = tools.events[-1].arguments["texts"]
    assert kept.startswith('["<***> <***> key-",') and f"<{5000 * 19 + 1} characters" in kept


@dataclass
class Deployment:
    logins: list[Login]


def test_describe_lists_what_a_name_alone_masks():
    type Targets[T] = T | Deployment | list[Targets[T]]

    def swap(token: str, to: Targets[None], page_token: str, pwd: str, jwt: str): ...

    guard = Guard()
    tool = guard.requires_confirmation(swap, secret=["pwd"], show=["jwt"])
    (row,) = guard.describe()
    assert row.tool == tool.__name__ and row.why.endswith("unless in show: token, Login.api_key")


def test_the_log_holds_the_whole_audit_copy_when_it_is_the_only_record(caplog):
    caplog.set_level(logging.INFO)
    Guard().check("sql", {"note": "n" * 1500, "sql": DROP}, tier=2)
    assert DROP in caplog.text


KILLED_IN_THE_TOOL = """
import importlib, importlib.util, os
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from hitlguard import Decision, Guard

trace.set_tracer_provider(TracerProvider())
guard = Guard(confirmer=lambda request: Decision.approve(by="ana"))
guard.check("traced", {})

name = "logs" if importlib.util.find_spec("opentelemetry.logs") else "_logs"
api, sdk = (importlib.import_module(f"opentelemetry.{each}") for each in (name, f"sdk.{name}"))
api.set_logger_provider(sdk.LoggerProvider())
guard.requires_confirmation(lambda: os._exit(9), name="killed")()
"""


@pytest.mark.slow
@pytest.mark.parametrize("disabled", ["false", "true"])
def test_neither_a_span_nor_a_log_provider_that_keeps_nothing_silences_the_log(disabled):
    pytest.importorskip("opentelemetry.sdk", reason="needs the otel extra")
    environment = {**os.environ, "OTEL_SDK_DISABLED": disabled}
    command = [sys.executable, "-c", KILLED_IN_THE_TOOL]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 9
    for tool in ("traced", "killed"):
        assert f'hitlguard approved: {tool} {{}} tier=3 by="ana"' in done.stderr
