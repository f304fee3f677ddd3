"""Databases that are set up unusually, sit behind a pooler, or stop answering."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from hitlguard import Denied, Guard, session
from hitlguard.store import ApprovalQueue, Journal, StoreError
from hitlguard.store._db import database, driver
from tests.store.support import asked, bare, connect, eventually, sql, yes
from tests.support import in_background


def test_a_sql_ascii_database_works(postgres, tools):
    name = f"ascii_{tools.kind}"
    postgres.execute(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    with contextlib.closing(ApprovalQueue(postgres.url(name))) as queue:
        tools.guard.configure(audit=[journal := Journal(postgres.url(name))])
        call = in_background(tools.make(confirmer=queue), 5, "Grüße")
        queue.decide(asked(queue), yes("Zoë"))
        assert call.result() == (5, "Grüße")
        assert journal.verify() and next(journal.events(type="approved")).by == "Zoë"


@pytest.fixture
def pooled_url(postgres, postgres_url):
    """The database, through a pgbouncer that hands each transaction to another session."""
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    if not program:
        pytest.skip("pgbouncer is not installed (apt-get install pgbouncer)")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        (settings := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=admin\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        user = "nobody" if os.geteuid() == 0 else None
        with subprocess.Popen([program, "-q", settings], user=user) as pooler:
            try:
                eventually(is_listening)
                yield postgres_url.replace(f":{postgres.port}/", f":{port}/")
            finally:
                pooler.kill()


@pytest.mark.slow
def test_behind_a_transaction_pooler_a_decision_wakes_the_agent(pooled_url, postgres_url):
    agent, reviewer = ApprovalQueue(pooled_url), ApprovalQueue(postgres_url)
    guard = Guard(confirmer=agent, audit=[journal := Journal(pooled_url)], timeout=30)
    # More calls than psycopg takes to prepare a statement.
    for number in range(7):
        call = in_background(guard.check, "pay", {"amount": number})
        reviewer.decide(asked(reviewer), True)
        call.result()
    assert journal.verify().rows == 14
    left = "SELECT current_setting('lock_timeout'), (SELECT count(*) FROM pg_listening_channels())"
    assert {sql(pooled_url, left)[0] for _ in range(5)} == {("0", 0)}
    agent.close(), reviewer.close()


@contextlib.contextmanager
def frozen(url):
    """Stop the server's processes, whose sockets stay open as in a paused machine's."""
    others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
    with connect(url) as connection:
        pids = [pid for (pid,) in connection.execute(f"{others} AND pid <> pg_backend_pid()")]
        ((text,),) = connection.execute("SELECT pg_read_file('postmaster.pid')::text").fetchall()
    pids.append(int(text.split()[0]))

    def send(number):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


@pytest.mark.slow
def test_a_vote_on_a_frozen_server_fails_and_does_not_count_later(postgres_url, monkeypatch):
    queue = ApprovalQueue(f"{postgres_url}?connect_timeout=2")
    id = queue.submit(bare()).id
    with monkeypatch.context() as patch, frozen(postgres_url):
        patch.setattr(driver, "LOCK_TIMEOUT_SECONDS", 0.3)
        assert isinstance(in_background(queue.decide, id, True).exception(30), StoreError)
    assert queue.get(id).state == "pending"
    assert queue.decide(id, True)
    queue.close()


@pytest.mark.slow
def test_a_server_that_freezes_within_a_vote_fails_it(postgres_url, monkeypatch):
    queue, waiting = ApprovalQueue(postgres_url), "SELECT 1 FROM pg_locks WHERE NOT granted"
    id = queue.submit(bare()).id
    monkeypatch.setattr(driver, "LOCK_TIMEOUT_SECONDS", 1.5)
    with connect(postgres_url) as other:
        other.execute("BEGIN; SELECT 1 FROM hitlguard_requests FOR UPDATE")
        vote = in_background(queue.decide, id, True)
        eventually(lambda: sql(postgres_url, waiting))
        with frozen(postgres_url), pytest.raises(StoreError, match="did not answer"):
            vote.result(30)
    assert queue.get(id).state == "pending"
    queue.close()


def test_votes_on_a_locked_file_do_not_wait_out_each_others_timeouts(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "LOCK_TIMEOUT_SECONDS", 0.3)
    queue = ApprovalQueue(path := str(tmp_path / "q.db"))
    id = queue.submit(bare()).id
    with connect(path) as other:
        other.execute("BEGIN IMMEDIATE")
        votes = [in_background(queue.decide, id, True) for _ in range(200)]
        assert all("locked" in str(vote.exception(30)) for vote in reversed(votes))


@pytest.mark.slow
def test_calls_on_a_frozen_server_end_at_their_timeout(postgres_url):
    queue, journal, ran = ApprovalQueue(postgres_url), Journal(postgres_url), []
    queue.pending()
    tools = [
        Guard(confirmer=confirmer, audit=[journal], timeout=0.5).requires_confirmation(
            lambda: ran.append(1), name="pay"
        )
        for confirmer in (queue, queue.deferred, lambda request: True)
    ]
    with frozen(postgres_url), session("s"):
        calls = [in_background(tool) for tool in tools]
        # Sooner than the store itself gives up.
        assert all(isinstance(call.exception(15), Denied) for call in calls)
    assert not ran
    queue.close()


@pytest.mark.slow
@pytest.mark.parametrize("waits", [True, False], ids=["waiting", "deferred"])
def test_a_burst_is_stored_whole_however_long_that_takes(postgres_url, monkeypatch, waits):
    async def pay(amount):
        pass

    async def burst():
        calls = [asyncio.create_task(tool(amount)) for amount in range(40)]
        await asyncio.to_thread(eventually, lambda: queue.count() == len(calls))
        await asyncio.to_thread(lambda: [queue.decide(each.id, False) for each in queue.pending()])
        return await asyncio.gather(*calls, return_exceptions=True)

    queue = ApprovalQueue(postgres_url)
    queue.pending()
    # One insert at a time, so that the burst takes longer than a database may be silent.
    # That limit is long enough for a busy machine, where the whole process can stall for a second.
    sql(
        postgres_url,
        "CREATE FUNCTION crawl() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN PERFORM pg_advisory_xact_lock(1), pg_sleep(0.15); RETURN NEW; END';"
        "CREATE TRIGGER crawl BEFORE INSERT ON hitlguard_requests EXECUTE FUNCTION crawl()",
    )
    monkeypatch.setattr(database, "SILENCE_SECONDS", 4)
    guard = Guard(confirmer=queue if waits else queue.deferred, audit=[lambda event: None])
    tool = guard.requires_confirmation(pay)
    expected = "rejected" if waits else "pending"
    assert [(it, it.__cause__) for it in asyncio.run(burst()) if it.outcome != expected] == []
    queue.close()


def test_a_call_with_no_timeout_is_refused_by_a_database_that_commits_nothing(
    local, tools, monkeypatch
):
    monkeypatch.setattr(database, "SILENCE_SECONDS", 0.05)
    tool, may_end = tools.make(confirmer=local, timeout=None), threading.Event()
    local.pending()
    local.database.write_soon("", lambda tx: may_end.wait(30))
    try:
        assert "does not answer" in tools.refusal(tool, 5).reason
    finally:
        may_end.set()
