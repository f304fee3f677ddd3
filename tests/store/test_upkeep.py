"""Migration, pruning and connections."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hitlguard import Decision, Total, session
from hitlguard._cli import main
from hitlguard.store import ApprovalQueue, Journal, StoreError
from hitlguard.store._db import pool
from tests.store.support import age, asked, bare, connect, defer, eventually, fill, sql, yes
from tests.support import Tools, in_background

STORED = Path(__file__).parent / "version-1"
GRANTS_OF_VERSION_1 = """
GRANT SELECT ON hitlguard_meta, hitlguard_requests, hitlguard_stops TO "old agent", old_reviewer;
GRANT INSERT, UPDATE (state, note, terms, call_key, runner, alive_until)
    ON hitlguard_requests TO "old agent";
GRANT SELECT, INSERT, DELETE ON hitlguard_used_keys TO "old agent";
GRANT UPDATE (state, note, call_key, votes) ON hitlguard_requests TO old_reviewer;
GRANT INSERT, DELETE ON hitlguard_stops TO old_reviewer;
GRANT SELECT ON hitlguard_journal TO old_reviewer;
GRANT INSERT ON hitlguard_journal TO "old agent", old_reviewer;
GRANT SELECT, INSERT (writer, head, head_hash), UPDATE (head, head_hash)
    ON hitlguard_chains TO "old agent", old_reviewer;
"""
# Forks eight processes that open the database together. The first may die inside the migration.
MIGRANTS = """
import multiprocessing, os, signal, sys
from hitlguard.store import ApprovalQueue
from hitlguard.store._db import driver, schema

def start(barrier):
    barrier.wait()
    os.write(1, b"%d " % ApprovalQueue(sys.argv[1], create=False).count())

def die():
    migrate = schema.migrate
    schema.migrate = lambda *given: (migrate(*given), os.kill(os.getpid(), signal.SIGKILL))
    ApprovalQueue(sys.argv[1]).count()

ApprovalQueue(sys.argv[1])
fork = multiprocessing.get_context("fork")
barrier = fork.Barrier(8)
for jobs in [[(die, ())], [(start, [barrier])] * 8]:
    processes = [fork.Process(target=job, args=given) for job, given in jobs]
    [process.start() for process in processes]
    [process.join() for process in processes]
    print(*{process.exitcode for process in processes}, flush=True)
    input()
"""


def restore_version_1(url):
    if url.startswith("postgresql"):
        sql(url, (STORED / "postgres.sql").read_text(encoding="utf-8"))
    else:
        shutil.copy(STORED / "sqlite.db", url)


@pytest.mark.slow
def test_a_killed_migration_changes_nothing_and_eight_at_once_all_succeed(url):
    restore_version_1(url)
    rows = "SELECT id, state, votes, recipe, request FROM hitlguard_requests ORDER BY seq"
    before, pipe = sql(url, rows), subprocess.PIPE
    command = [sys.executable, "-c", MIGRANTS, url]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as migrants:
        assert migrants.stdout.readline() == "-9\n"
        assert sql(url, "SELECT version FROM hitlguard_meta") == [(1,)]
        output = migrants.communicate("\n\n", timeout=100)[0]
    assert output.split() == [str(len(before))] * 8 + ["0"]
    assert sql(url, "SELECT version FROM hitlguard_meta") == [(2,)]
    assert sql(url, rows) == before


def test_a_role_that_may_not_migrate_gets_the_command_and_then_goes_on_working(postgres_url):
    restore_version_1(postgres_url)
    sql(postgres_url, 'CREATE ROLE "old agent" LOGIN; CREATE ROLE old_reviewer LOGIN')
    sql(postgres_url, GRANTS_OF_VERSION_1)
    urls = [postgres_url.replace("admin@", f"{role}@") for role in ("old%20agent", "old_reviewer")]
    agent, reviewer = map(ApprovalQueue, urls)
    with pytest.raises(StoreError, match="as its owner, run: hitlguard migrate"):
        agent.pending()
    assert main(["migrate", "--db", postgres_url]) == 0

    tools = Tools("sync")
    tool = tools.make(confirmer=agent.deferred, rule=Total("amount", over=10, per="user"))
    with session("s", user="eve"):
        reviewer.decide(defer(tools, tool, 11), yes())
        assert tool(11) == (11, "acme")
        reviewer.decide(defer(tools, tool, 12), Decision.deny(stop=True))
        assert tools.refusal(tool, 0).outcome == "stopped"
    assert reviewer.lift_stop("s", "eve") and agent.use_once("new")
    with pytest.raises(Exception, match="permission denied"):
        sql(urls[0], "DELETE FROM hitlguard_used_keys")


def test_whoever_migrates_the_new_tables_belong_to_the_owner_of_the_old(postgres_url):
    sql(postgres_url, "CREATE ROLE keeper LOGIN; GRANT ALL ON SCHEMA public TO keeper")
    restore_version_1(postgres_url.replace("admin@", "keeper@"))
    ApprovalQueue(postgres_url).pending()
    owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE tablename ^@ 'hitlguard'"
    assert sql(postgres_url, owners) == [("keeper",)]


def test_a_no_on_a_request_of_version_1_takes_its_tools_exemption(url):
    restore_version_1(url)
    queue, tools = ApprovalQueue(url), Tools("sync")
    request = next(each for each in queue.pending() if each.session_id == "open")
    tool = tools.make(name=request.tool, confirmer=lambda request: False, rule=lambda: False)
    tools.guard.configure(store=queue)
    with session("open", user=request.user):
        assert tool(1) == (1, "acme")
        queue.decide(request.id, Decision.deny(by="ann"))
        assert tools.refusal(tool, 1).outcome == "rejected"


def grow_old(url, days):
    age(url, seconds := days * 86400)
    shift = f"used_at = used_at - {seconds * 10**6}"
    sql(url, f"UPDATE hitlguard_sessions SET {shift}")


def test_prune_deletes_only_what_is_old_and_over(url, capsys):
    queue, tools = ApprovalQueue(url, ttl=200 * 86400), Tools("sync")
    tool = tools.make(confirmer=queue.deferred, rule=Total("amount", over=10))
    yearly = Total("amount", over=10, per="user", window=365 * 86400)
    lasting = tools.make(name="lasting", confirmer=queue.deferred, rule=yearly)
    with session("done"):
        queue.decide(defer(tools, tool, 11), True)
        tool(11)
    with session("stopped") as stopped:
        queue.decide(defer(tools, tool, 11), Decision.deny(stop=True))
    with session("open", user="eve") as chat:
        lasting(10)
        kept = [defer(tools, tool, amount) for amount in (11, 12, 13)]
        queue.decide(kept[1], True)
        queue.withdraw(kept[2])
    ApprovalQueue(url, ttl=1).submit(bare())
    grow_old(url, 100)
    queue.decide(recent := queue.submit(bare()).id, False)

    assert main(["prune", "--older-than", "90d", "--db", url]) == 0
    assert capsys.readouterr().out == "Deleted 2 request(s) and 1 idle session(s).\n"
    assert all(map(queue.get, [*kept, recent]))
    with stopped:
        assert tools.refusal(tool, 1).outcome == "stopped"
    with chat:
        assert tool(12) == (12, "acme")
        defer(tools, lasting, 1)
    assert queue.prune(90 * 86400) == (0, 0, 0)
    queue.close()


def test_prune_keeps_a_request_until_its_ending_has_been_reported(url, queue, capsys):
    tools = Tools("sync")
    tool = tools.make(confirmer=queue.deferred)
    rejected, unused, _, withdrawn = (defer(tools, tool, amount) for amount in range(4))
    queue.decide(rejected, False)
    queue.decide(unused, True)
    queue.withdraw(withdrawn)
    grow_old(url, 100)
    assert main(["prune", "--older-than", "90d", "--db", url]) == 0
    assert "Kept 4 request(s) whose ending" in capsys.readouterr().out
    queue.run_approved()
    assert tools.types[4:] == ["rejected", "voted", "expired", "expired", "withdrawn"]

    of_a_retired_tool = defer(tools, tool, 5)
    grow_old(url, 100)
    pruned = queue.prune(90 * 86400)
    assert (pruned.requests, pruned.unreported) == (4, 1)
    assert main(["prune", "--older-than", "90d", "--unreported", "--db", url]) == 0
    assert queue.get(of_a_retired_tool) is None


def test_prune_goes_through_more_rows_than_one_transaction_takes(local):
    local.withdraw(local.submit(bare()).id)
    columns = "round, state, tool, deferred, asked_at, expires_at, terms, votes, request"
    sql(
        local.name,
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1200) "
        f"INSERT INTO hitlguard_requests (id, {columns}) "
        f"SELECT i, {columns} FROM n, hitlguard_requests",
    )
    age(local.name, 100)
    assert local.prune(50).requests == 1201


@pytest.fixture
def connections(postgres_url):
    """Counts them through one connection, because the server lists a closed one for a moment."""
    others = "datname = current_database() AND pid <> pg_backend_pid() AND usename IS NOT NULL"
    query = f"SELECT count(*) FROM pg_stat_activity WHERE {others}"
    with connect(postgres_url) as counter:
        yield lambda: counter.execute(query).fetchone()[0]


@pytest.mark.parametrize(("option", "most"), [("", 4), ("?connections=7", 7)])
def test_a_process_holds_few_connections_and_lets_idle_ones_go(
    postgres_url, connections, monkeypatch, option, most
):
    url, tools = postgres_url + option, Tools("sync")
    queue, reviewer = ApprovalQueue(url), ApprovalQueue(url, create=False)
    monkeypatch.setattr(pool, "IDLE_SECONDS", 1)
    queue.pending()
    call = in_background(tools.make(confirmer=queue), 5)
    id = asked(queue)
    with connect(postgres_url) as holder:
        holder.execute("BEGIN; LOCK TABLE hitlguard_requests, hitlguard_chains")
        work = [in_background(each.count) for each in [queue, reviewer] * 10]
        work.append(in_background(fill, Journal(url), 5))
        eventually(lambda: connections() == 1 + most)
        assert {connections() <= 1 + most for _ in range(5)} == {True}
    assert not any(each.exception(30) for each in work)
    assert reviewer.decide(id, True) and call.result() == (5, "acme")
    eventually(lambda: connections() == 0)


@pytest.mark.parametrize("count", ["", "2", "many"])
def test_a_bad_number_of_connections_is_refused(postgres, count):
    with pytest.raises(ValueError, match="connections must be"):
        ApprovalQueue(f"{postgres.url()}?sslmode=disable&connections={count}")
