"""Races, kills, forks and outages, with real processes."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hitlguard import Decision, Denied, session
from hitlguard.store import ApprovalQueue, Journal, StoreError
from hitlguard.store._db import driver, leases
from tests.store.support import age, asked, bare, connect, defer, eventually, sql, yes
from tests.support import Tools, in_background


class Agents:
    def __init__(self, url, folder):
        self._url, self._runs, self.started = url, folder / "runs", []

    @property
    def runs(self):
        return sorted(map(int, self._runs.read_text().split())) if self._runs.exists() else []

    def start(self, *arguments, **variables):
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.store.agent", self._url, self._runs, *arguments],
            cwd=Path(__file__).parents[2],
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        return process

    def run(self, *arguments):
        return output_of(self.start(*arguments))

    def race(self, count, role):
        racers = [self.start(role) for _ in range(count)]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * count
        for racer in racers:
            print(file=racer.stdin, flush=True)
        return [output_of(racer) for racer in racers]


def output_of(process):
    output = process.communicate(timeout=100)[0]
    assert process.returncode == 0
    return output.splitlines()


@pytest.fixture
def agents(url, tmp_path):
    agents = Agents(url, tmp_path)
    yield agents
    for process in agents.started:
        with process:
            process.kill()


def job(number: int, padding: str = ""):
    """This process's copy of the agent's tool."""
    return number


def approved_jobs(queue, tools, count):
    tool = tools.make(job, confirmer=queue.deferred)
    ids = [defer(tools, tool, number) for number in range(count)]
    assert all(queue.decide(id, yes()) for id in ids)
    return ids


only_sync = pytest.mark.parametrize("tools", ["sync"], indirect=True)


def test_a_decision_from_another_process_resumes_the_call(queue, agents):
    agent = agents.start("wait")
    queue.decide(asked(queue), yes())
    assert output_of(agent) == ["1"]


@only_sync
def test_a_stop_from_another_process_reaches_the_session_that_deferred(queue, agents, tools):
    tool = tools.make(confirmer=queue.deferred, rule=lambda amount: amount > 1000)
    with session("s"):
        agents.run("stop", defer(tools, tool, 5000))
        eventually(lambda: in_background(tool, 900).exception())
        assert tools.refusal(tool, 900).outcome == "stopped"


@pytest.mark.slow
@only_sync
def test_eight_workers_run_each_of_a_thousand_approvals_once(queue, journal, agents, tools):
    approved_jobs(queue, tools, 1000)
    assert sum(int(count) for (count,) in agents.race(8, "work")) == 1000
    assert agents.runs == list(range(1000))
    assert queue.count("succeeded") == 1000
    assert sum(1 for _ in journal.events(type="approved")) == 1000
    assert journal.verify()


@only_sync
def test_an_ending_is_reported_again_if_its_reporter_is_killed(queue, journal, agents, tools):
    tool = tools.make(job, confirmer=queue.deferred)
    queue.decide(id := defer(tools, tool, 1), yes())
    queue.withdraw(id)
    assert agents.start("report", DIE_AT="withdrawn").wait() == -signal.SIGKILL
    queue.run_approved()
    queue.run_approved()
    assert tools.types == ["requested", "voted", "withdrawn"]


@only_sync
def test_a_no_is_reported_if_the_call_that_waited_is_killed_on_hearing_it(queue, agents, tools):
    agent = agents.start("wait", DIE_AT="rejected")
    assert queue.decide(asked(queue), Decision.deny(by="ann"))
    assert agent.wait() == -signal.SIGKILL
    tool = tools.make(job, name="waiting_job", confirmer=queue)
    assert tool and queue.run_approved() == queue.run_approved() == []
    assert tools.types == ["rejected"]


@only_sync
@pytest.mark.parametrize(
    ("step", "states", "runs", "recovered"),
    [
        ("requested", [], [], []),
        ("deferred", ["pending"], [], []),
        ("decided", ["approved"], [], [1]),
        ("verifying", ["approved"], [], [1]),
        ("approved", ["interrupted"], [], []),
        ("starting", ["interrupted"], [], []),
        ("running", ["interrupted"], [1], []),
        ("succeeded", ["interrupted"], [1], []),
        ("finished", ["succeeded"], [1], []),
    ],
)
def test_a_kill_at_any_step_loses_nothing_and_repeats_nothing(
    queue, journal, agents, tools, step, states, runs, recovered
):
    assert agents.start("whole_life", DIE_AT=step).wait() == -signal.SIGKILL
    assert ([entry.state for entry in queue.list()], agents.runs) == (states, runs)
    assert queue.count("interrupted") == states.count("interrupted")
    assert not runs or next(journal.events(type="approved"))
    tool = tools.make(job, confirmer=queue.deferred)
    assert tool and [run.result for run in queue.run_approved()] == tools.ran == recovered
    assert journal.verify()


def test_nobody_runs_the_approval_of_a_waiting_agent_that_was_killed(queue, agents):
    agent = agents.start("wait")
    id = asked(queue)
    agent.kill()
    agent.wait()
    queue.decide(id, yes())
    assert agents.race(1, "work") == [["0"]]
    assert agents.runs == []


@pytest.mark.slow
@only_sync
def test_a_run_that_stops_renewing_its_lease_shows_as_interrupted(url, queue, agents, tools):
    (id,) = approved_jobs(queue, tools, 1)
    worker = agents.start("hold", id, "3", HOLD="1")
    eventually(lambda: agents.runs)
    age(url, 10_000)
    eventually(lambda: queue.get(id).state == "running")
    worker.send_signal(signal.SIGSTOP)  # As a lost machine looks: its process may still exist.
    eventually(lambda: queue.get(id).state == "interrupted")
    with pytest.raises(Denied, match="interrupted"):
        queue.execute_if_approved(id)
    worker.send_signal(signal.SIGCONT)
    output_of(worker)
    assert (queue.get(id).state, agents.runs) == ("succeeded", [0])


@pytest.mark.slow
def test_processes_that_create_the_schema_at_once_all_succeed(url, queue, agents):
    outputs = agents.race(6, "start_up")
    assert {id for id, _ in outputs} == {request.id for request in queue.pending()}
    assert [first for _, first in outputs].count("True") == 1
    assert sql(url, "SELECT version FROM hitlguard_meta") == [(2,)]


@pytest.mark.slow
def test_a_fork_after_first_use_works_on_both_sides(queue, journal, agents):
    parent = agents.start("fork")
    eventually(lambda: agents.runs == [1] * 5)
    for entry in eventually(lambda: (found := queue.list("pending"))[2:] and found):
        queue.decide(entry.id, yes())
    output_of(parent)
    assert agents.runs == [1] * 6 + [2] * 3
    assert queue.count("succeeded") == 9
    result = journal.verify()
    assert (bool(result), result.rows, result.chains) == (True, 27, 4)


@pytest.mark.slow
def test_a_deferred_run_links_to_the_span_that_asked_and_heads_are_exported(queue, journal, agents):
    def guard_span(lines):
        (span,) = [json.loads(line) for line in lines if '"name": "guard job"' in line]
        return span

    asking = guard_span(agents.run("trace"))
    queue.decide(id := asked(queue), yes())
    running = agents.run("trace", id)
    (link,) = guard_span(running)["links"]
    assert link["context"] == asking["context"]
    records = [json.loads(line)["attributes"] for line in running]
    heads = [head for each in records if (head := each.get("hitlguard.journal.head"))]
    assert len(heads) == 2 and journal.verify(heads)


def test_a_wait_survives_a_restart_and_learns_what_it_missed(postgres, postgres_url, tools):
    queue = ApprovalQueue(postgres_url)
    tool = tools.make(confirmer=queue)
    call = in_background(tool, 5)
    id = asked(queue)
    postgres.stop()
    try:
        assert "connection" in tools.refusal(tool, 6).reason
        with pytest.raises(StoreError, match="connection"):
            queue.decide(id, True)
    finally:
        postgres.start()
    # Straight into the table, so that no notice is sent at all unless the watcher was away.
    name = postgres_url.rpartition("/")[2]
    postgres.execute(
        """UPDATE hitlguard_requests SET state = 'approved', votes = '[{"approved": true,
        "by": [], "reason": null, "arguments": null, "stop": false, "at": 0}]'""",
        name,
    )
    postgres.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        f"WHERE datname = '{name}' AND query IN ('LISTEN hitlguard', 'SELECT 1')"
    )
    assert call.result() == (5, "acme")
    assert [entry.state for entry in queue.list()] == ["succeeded"]
    queue.close()


def test_an_outage_is_not_the_silence_that_on_timeout_approves(postgres, postgres_url, tools):
    queue = ApprovalQueue(postgres_url)
    queue.pending()
    tool = tools.make(confirmer=queue, timeout=3, on_timeout="approve")
    call = in_background(tools.refusal, tool, 5)
    asked(queue)
    postgres.stop()
    postgres.start()
    assert call.result().outcome == "timeout"
    queue.close()


@pytest.fixture
def lock(url, monkeypatch):
    """Yields a function that keeps all writers out, and returns one that lets them in again."""
    monkeypatch.setattr(driver, "LOCK_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.6)

    def lock():
        opened = connect(url)
        connection = opened.__enter__()
        is_postgres = url.startswith("postgresql")
        connection.execute(
            "BEGIN; LOCK hitlguard_requests IN EXCLUSIVE MODE" if is_postgres else "BEGIN IMMEDIATE"
        )
        return lambda: opened.__exit__(None, None, None)

    return lock


@pytest.mark.slow
def test_a_locked_database_refuses_the_run_and_keeps_the_approval(lock, queue, tools):
    tool = tools.make(confirmer=queue.deferred)
    queue.decide(id := defer(tools, tool, 5), True)
    unlock = lock()
    assert "lock" in tools.refusal(tool, 6).reason
    assert "lock" in tools.refusal(queue.execute_if_approved, id).reason
    unlock()
    assert queue.execute_if_approved(id) == (5, "acme")


@only_sync
def test_the_end_of_a_run_is_stored_once_the_database_allows(lock, queue, tools):
    tool = tools.make(lambda: lock(), confirmer=queue.deferred)
    queue.decide(id := defer(tools, tool), True)
    unlock = queue.execute_if_approved(id)
    assert queue.get(id).state != "succeeded"
    unlock()
    eventually(lambda: queue.get(id).state == "succeeded")


@only_sync
def test_a_locked_database_does_not_block_the_event_loop(url, queue, tools):
    @tools.guard.requires_confirmation(confirmer=queue)
    async def drop():
        return "dropped"

    async def main():
        with connect(url) as other:
            is_postgres = url.startswith("postgresql")
            other.execute("BEGIN; LOCK hitlguard_requests" if is_postgres else "BEGIN IMMEDIATE")
            task = asyncio.create_task(drop())
            for _ in range(100):  # Only a loop that keeps turning gets as far as the unlocking.
                await asyncio.sleep(0)
        await asyncio.to_thread(lambda: queue.decide(asked(queue), True))
        return await task

    queue.pending()
    assert asyncio.run(main()) == "dropped"


@pytest.mark.slow
@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_file_that_cannot_grow_refuses_calls_and_keeps_the_approval(url, queue, agents):
    _, *refusals = agents.run("fill_disk")
    assert [line.startswith(f"error {url}: disk") for line in refusals] == [True, True]
    assert agents.runs == []
    assert agents.race(1, "work") == [["1"]]


def test_a_full_server_refuses_calls_and_keeps_the_approval(postgres_url, tools):
    queue = ApprovalQueue(postgres_url)
    tool = tools.make(confirmer=queue.deferred)
    queue.decide(id := defer(tools, tool, 5), True)
    # Filling a disk needs a mount of its own. This raises the server's error at the commit.
    sql(
        postgres_url,
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE disk_full; END $$; "
        "CREATE CONSTRAINT TRIGGER no_room AFTER INSERT OR UPDATE ON hitlguard_requests "
        "INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION no_room()",
    )
    assert "disk_full" in tools.refusal(tool, 6).reason
    assert "disk_full" in tools.refusal(queue.execute_if_approved, id).reason
    with pytest.raises(StoreError, match="disk_full"):
        queue.submit(bare())
    sql(postgres_url, "DROP FUNCTION no_room CASCADE")
    assert queue.execute_if_approved(id) == (5, "acme")
    assert Journal(postgres_url).verify()
    queue.close()


def test_a_killed_agents_request_says_so_and_its_retry_is_the_only_live_one(agents, queue):
    def waiting_job(number: int, padding: str = ""):
        pass

    tools = Tools("sync")
    tool = tools.make(waiting_job, confirmer=queue)
    killed, watch = agents.start("wait"), queue.watch(timeout=30)
    first = next(watch).id
    killed.kill()
    killed.wait()
    assert next(watch).state == "abandoned"
    assert not queue.decide(first, yes())
    retry = in_background(tool, 1)
    second = asked(queue)
    assert [request.id for request in queue.pending()] == [second] != [first]
    queue.run_approved()
    queue.run_approved()
    told = [(event.type, event.reason) for event in tools.events if event.request_id == first]
    assert told == [("withdrawn", "its agent is no longer waiting")]
    queue.decide(second, yes())
    retry.result()
    assert agents.runs == []


@pytest.mark.slow
@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_an_expiry_reaches_opentelemetry_in_a_span_that_links_to_the_asker(agents, url):
    pytest.importorskip("opentelemetry.sdk")
    (asking,) = (json.loads(line) for line in agents.run("trace") if '"name": "guard job"' in line)
    age(url, 7200)
    log, *_, span = (json.loads(line) for line in agents.run("trace", "all") if "expired" in line)
    assert (log["event_name"], span["name"]) == ("hitlguard.expired", "report job")
    assert span["links"][0]["context"] == asking["context"]
