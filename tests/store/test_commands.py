"""The reviewer's commands."""

import csv
import io
import json
import os
import pwd
import sys

import pexpect
import pytest
from freezegun import freeze_time

from hitlguard import Decision, Policy, dry_run
from hitlguard._cli import main
from hitlguard.store import ApprovalQueue, Journal
from tests.store.support import age, bare, defer, event, fill, sql, yes

ME = pwd.getpwuid(os.getuid()).pw_name
HOSTILE = "\x1b[2J\nApproved\u202e\0"


@pytest.fixture
def run(url, capsys, monkeypatch):
    monkeypatch.setenv("HITLGUARD_DB", url)

    def run(*arguments, status=0):
        assert main(arguments) == status
        return "".join(capsys.readouterr())

    return run


def terminal(*arguments):
    command = ["-m", "hitlguard", *map(str, arguments)]
    return pexpect.spawn(sys.executable, command, encoding="utf-8", timeout=60)


def test_a_request_is_listed_shown_edited_and_approved(queue, tools, run):
    tool = tools.make(confirmer=queue.deferred, editable=True, impact="Sends {amount} EUR")
    id = defer(tools, tool, 500)
    head, row = run("pending").splitlines()
    assert row.startswith(id) and row.index("Sends 500 EUR") == head.index("CALL")
    assert "amount = 500" in run("show", id)
    assert "type integer" in run("approve", id, "--set", "amount=1.5", status=1)
    assert "not JSON" in run("approve", id, "--set", "amount=lots", status=2)
    assert "NAME=VALUE" in run("approve", id, "--set", "amount", status=2)
    assert "Approved" in run("approve", id, "--set", "amount=50", "--set", "to=007")
    assert f"already approved by {ME}" in run("deny", id, status=1)
    assert queue.execute_if_approved(id) == (50, "007")
    shown = run("show", id)
    assert "SUCCEEDED" in shown and "amount was 500" in shown
    assert run("pending") == "No pending requests.\n"
    assert id in run("pending", "--state", "succeeded")


def test_json_output_and_exit_codes(url, queue, run):
    first, second = (queue.submit(bare(session_id=name)).id for name in "ab")
    assert [each["id"] for each in json.loads(run("pending", "--json"))] == [first, second]
    assert json.loads(run("deny", first, "--stop", "--reason", "no", "--json"))["took_effect"]
    (vote,) = json.loads(run("show", first, "--json"))["votes"]
    assert (vote["by"], vote["reason"], vote["stop"]) == ([ME], "no", True)
    run("lift-stop", "a")
    run("lift-stop", "a", status=1)
    age(url, 7201)
    assert json.loads(run("approve", second, "--json", status=1))["state"] == "expired"
    assert "no request" in run("show", "nope", status=1)
    assert "no such request" in run("approve", "nope", status=1)


def test_a_request_that_changed_is_approved_only_by_its_version(queue, run):
    entry = queue.submit(bare(approvals=2, editable=("amount",)))
    queue.decide(entry.id, yes(amount=9999))
    assert "--seen" in run("approve", entry.id, status=1)
    assert "has changed" in run("approve", entry.id, "--seen", entry.version, status=1)
    version = queue.get(entry.id).version
    assert version in run("show", entry.id)
    assert "Approved" in run("approve", entry.id, "--seen", version)


def test_hostile_text_stays_text_in_every_output(queue, journal, run):
    fields = dict.fromkeys(["tool", "user", "impact", "reason", "session_id"], HOSTILE)
    id = queue.submit(bare(**fields, arguments={HOSTILE: HOSTILE}), owner=HOSTILE).id
    journal(event(tool=HOSTILE, by=HOSTILE, reason=HOSTILE))
    outputs = [run("pending"), run("pending", "--json"), run("show", id)]
    queue.decide(id, Decision.deny(HOSTILE, HOSTILE))
    outputs += [run("show", id), run("approve", id, status=1), run("stats"), run("audit", "list")]
    outputs += [run("audit", "export"), run("audit", "export", "--format", "csv")]
    for output in outputs:
        assert "[2J" in output
        assert not set(output) & set("\x1b\u202e\0") and "\nApproved" not in output


@pytest.mark.parametrize("command", ["pending", "review", "stats", "audit verify", "audit export"])
def test_a_mistyped_path_is_an_error_and_makes_no_file(tmp_path, capsys, command):
    assert main([*command.split(), "--db", str(tmp_path / "typo.db")]) == 2
    assert "there is no database at" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_missing_or_foreign_database_is_an_error(url, run, monkeypatch):
    sql(url, "CREATE TABLE other (x INTEGER)")
    assert "is not a hitlguard database" in run("pending", status=2)
    monkeypatch.delenv("HITLGUARD_DB")
    assert "--db or HITLGUARD_DB" in run("pending", status=2)


def test_a_damaged_request_is_named_and_hides_no_other(url, queue, run):
    damaged, sound = (queue.submit(bare()).id for _ in range(2))
    sql(url, f"UPDATE hitlguard_requests SET request = '{{}}' WHERE id = '{damaged}'")
    for output in run("pending", status=2), run("pending", "--json", status=2):
        assert sound in output and f"{damaged} is damaged" in output
    queue.decide(sound, True)
    assert f"{damaged} is damaged" in run("review")


def test_review_steps_through_the_requests_at_a_terminal(tmp_path):
    queue = ApprovalQueue(path := tmp_path / "q.db")
    ids = [queue.submit(bare(tool=f"tool{number}")).id for number in range(5)]
    child = terminal("review", "--db", path)
    for number, answer in enumerate(["y", "n too risky", "k", "y", "q"]):
        child.expect(f"tool{number}")
        child.expect_exact("Approve? [y/n] ")
        if number == 3:
            queue.decide(ids[3], Decision.deny(by="bob"))
        child.sendline(answer)
        if number == 3:
            child.expect("already rejected by bob")
    child.expect(pexpect.EOF)
    assert child.wait() == 0
    states = [queue.get(id).state for id in ids]
    assert states == ["approved", "rejected", "pending", "rejected", "pending"]
    assert queue.get(ids[1]).decision == Decision.deny("too risky", ME)


def test_review_without_a_terminal_answers_nothing(queue, run, monkeypatch):
    id = queue.submit(bare()).id
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    assert "needs a terminal" in run("review", status=2)
    assert queue.get(id).state == "pending"


def test_audit_lists_prunes_and_verifies(url, journal, run):
    with freeze_time("2020-01-01"):
        fill(journal, 3, tool="old")
    fill(journal, 2)
    assert len(run("audit", "list", "--limit", "4").splitlines()) == 5
    assert len(json.loads(run("audit", "list", "--since", "1d", "--json"))) == 2
    assert "Pruned 3" in run("audit", "prune", "--older-than", "30d")
    assert "Intact: 3 event(s)" in run("audit", "verify", "--head", str(journal.head))
    sql(url, "UPDATE hitlguard_journal SET event = '{}' WHERE number = 4")
    assert "row 4 was changed" in run("audit", "verify", status=1)
    assert not json.loads(run("audit", "verify", "--json", status=1))["intact"]
    assert "damaged" in run("audit", "list", status=2)


def test_export_writes_json_lines_or_csv_that_holds_no_formula(journal, run, tmp_path):
    reasons = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", 'a;"=1', 'é, "q"\nb']
    for reason in reasons:
        journal(event(reason=reason))
    assert [json.loads(line)["reason"] for line in run("audit", "export").splitlines()] == reasons
    run("audit", "export", "-o", str(path := tmp_path / "out.csv"))
    with path.open(encoding="utf-8", newline="") as file:
        cells = [row["reason"] for row in csv.DictReader(file)]
    assert cells[:5] == [f"'{reason}" for reason in reasons[:5]]
    assert cells[5:] == ["⟨\\t⟩=1", "⟨\\r⟩=1", "a;'\"=1", 'é, "q"⟨\\n⟩b']
    assert path.stat().st_mode & 0o777 == 0o600
    assert "exists" in run("audit", "export", "-o", str(path), status=2)


@pytest.mark.slow
def test_verify_and_export_show_progress_only_on_a_terminal(tmp_path, capsys):
    fill(Journal(path := tmp_path / "j.db"), 1500)
    for command in (["verify"], ["export", "-o", tmp_path / "out.jsonl"]):
        assert "1,000 events..." in terminal("audit", *command, "--db", path).read()
    assert main(["audit", "verify", "--db", str(path)]) == 0
    assert capsys.readouterr().err == ""


def test_stats_flags_hasty_reviewers_and_prints_a_policy_that_loads(journal, run, tmp_path):
    fill(journal, 50, tool="restart")
    fill(journal, 50, tool="*")
    fill(journal, 50, tool="waved_through", by="bob", response_ms=800)
    fill(journal, 50, tool="edited")
    fill(journal, 1, tool="edited", arguments_before={})
    fill(journal, 150, tool="refund")
    fill(journal, 50, tool="refund", type="rejected", response_ms=90_000)
    output = run("stats")
    (refund,) = [line for line in output.splitlines() if line.startswith("refund")]
    assert " ".join(refund.split()) == "refund 150 0 50 75% 30.0 s 1 min 30 s"
    assert "Check on bob" in output and "Check on ann" not in output
    (path := tmp_path / "policy.yaml").write_text(output[output.index("# These") :])
    assert Policy.load(path).ruling("restart").promotion.by == ME
    assert [each["tool"] for each in json.loads(run("stats", "--json"))["promotions"]] == [
        "restart"
    ]


def test_stats_counts_an_answer_in_both_queue_and_journal_once(url, queue, journal, tools):
    tools.guard.configure(audit=[journal])
    tool = tools.make(confirmer=queue.deferred)
    id = defer(tools, tool, 5)
    age(url, 600)
    queue.decide(id, yes())
    queue.execute_if_approved(id)
    stats = queue.stats()
    assert (stats.reviewers["ann"].approved, stats.clean) == (1, {"transfer": 1})
    assert 600 <= stats.tools["transfer"].median_seconds < 700
    assert not queue.stats(since=60).tools


def test_stats_counts_a_plan_as_one_answer(queue, journal, tools):
    tools.guard.configure(audit=[journal], confirmer=lambda request: yes())
    tool = tools.make()
    with dry_run() as plan:
        for amount in range(12):
            tool(amount)
    plan.run()
    stats = queue.stats()
    assert (stats.reviewers["ann"].approved, stats.hasty, list(stats.tools)) == (1, (), ["plan"])


def test_an_approval_can_be_remembered_where_show_offers_it(queue, run):
    plain, offered = (queue.submit(bare(remember=offer)).id for offer in (None, "The same call"))
    assert "cannot be remembered" in run("approve", plain, "--remember", status=2)
    assert "--remember" not in run("show", plain) and queue.get(plain).state == "pending"
    assert "Remember  The same call" in run("show", offered)
    run("approve", offered, "--remember")
    assert queue.get(offered).decision.remember and "and remembered" in run("show", offered)
