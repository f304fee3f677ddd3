"""The approval queue and the journal, with a full sync on every commit."""

import asyncio
import logging
import multiprocessing
import random
import sqlite3
import statistics
import tempfile
import threading
import time
import tracemalloc
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from approvekit import ApproveKit, Policy, Storage

from hitlguard import Guard, Pending
from hitlguard._cli import main
from hitlguard.store import ApprovalQueue, Journal
from tests.store.postgres import Missing, shared_server
from tests.store.support import bare, fill, sql

from .harness import interleave


def transfer(amount, to):
    return time.perf_counter()


def guarded(confirmer, function=transfer, audit=lambda event: None):
    guard = Guard(confirmer=confirmer, audit=[audit], timeout=None)
    return guard.requires_confirmation(function)


def approvekit(path, **options):
    policy = Policy.from_dict({"rules": [{"tool": "transfer", "require_approval": True}]})
    return ApproveKit(policy=policy, storage=Storage(str(path)), **options)


def ours_to_review(url):
    queue = ApprovalQueue(url)
    return queue.pending, lambda id: queue.decide(id, True)


def theirs_to_review(path):
    kit = approvekit(path)
    return kit.storage.list_pending, kit.approve


def waiting_trips(tool, pending, approve):
    """A tool that waits, and a reviewer thread that looks for its requests every 0.1 ms."""

    def review(calls):
        for _ in range(calls):
            while not (requests := pending()):
                time.sleep(0.0001)
            approve(requests[0].id)

    def contender(calls):
        reviewer = threading.Thread(target=review, args=[calls])
        reviewer.start()
        ran = sum(bool(tool(5000, "acme")) for _ in range(calls))
        reviewer.join()
        return ran

    return contender


def deferred_trips(queue, **options):
    tool = guarded(queue.deferred, **options)

    def trip():
        try:
            tool(5000, "acme")
        except Pending as pending:
            queue.decide(pending.request.id, True)
            return bool(queue.execute_if_approved(pending.request.id))

    return lambda calls: sum(trip() for _ in range(calls))


def bare_commits(path):
    """The four synced commits of a round trip, with nothing else: all that this disk allows."""
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t (x)")
    insert = "INSERT INTO t VALUES (1)"
    return lambda calls: sum(connection.execute(insert).rowcount for _ in range(4 * calls)) // 4


def round_trips(report, new_file):
    queue, kit = ApprovalQueue(path := new_file()), approvekit(new_file(), poll_interval=0.001)
    contenders = {
        "waiting": waiting_trips(guarded(queue), *ours_to_review(path)),
        "deferred": deferred_trips(ApprovalQueue(new_file())),
        "journal": deferred_trips(ApprovalQueue(shared := new_file()), audit=Journal(shared)),
        "disk": bare_commits(new_file()),
        "peer": waiting_trips(kit.guard(transfer), kit.storage.list_pending, kit.approve),
    }
    times = interleave(
        contenders, calls=5 if report.quick else 100, rounds=1 if report.quick else 9
    )
    for kind in ("waiting", "deferred"):
        rates = 1e6 / times[kind], 1e6 / times["peer"]
        path = f"submit, decide, run on SQLite, {kind}"
        report.ratio(path, *rates, "approvekit, 1 ms poll", "/s", at_least=4)
    # For context: approvekit writes an audit row too, and the disk sets a ceiling.
    for kind, path in [("journal", "deferred, with a journal"), ("disk", "four bare commits")]:
        report.ratio(path, 1e6 / times[kind], 1e6 / times["peer"], "approvekit, 1 ms poll", "/s")


def review_elsewhere(connect, url, pipe, calls, period):
    pending, approve = connect(url)
    # Spread evenly over the slower contender's polling period, so that no phase is favoured.
    for step in random.sample(range(calls), calls):
        while not (requests := pending()):
            time.sleep(0.002)
        time.sleep(period * (step + 0.5) / calls)
        decided = time.perf_counter()
        approve(requests[0].id)
        pipe.send(decided)


def resume_time(tool, connect, url, calls):
    """Median milliseconds from the start of another process's decision to the tool's body."""
    connect(url)[0]()
    ours, theirs = multiprocessing.Pipe()
    reviewer = multiprocessing.get_context("spawn").Process(
        target=review_elsewhere, args=(connect, url, theirs, calls + 1, 0.5), daemon=True
    )
    reviewer.start()
    delays = [tool(5000, "acme") - ours.recv() for _ in range(calls + 1)]
    reviewer.join()
    return statistics.median(delays[1:]) * 1000


async def idle_share(url, waiters, seconds):
    """The percentage of a core that this process uses while its calls wait."""

    async def wait():
        return True

    queue = ApprovalQueue(url)
    tool = guarded(queue, wait)
    tasks = [asyncio.create_task(tool()) for _ in range(waiters)]
    while await asyncio.to_thread(queue.count, "pending") < waiters:
        await asyncio.sleep(0.2)
    await asyncio.sleep(seconds / 5)
    cpu, start = time.process_time(), time.perf_counter()
    await asyncio.sleep(seconds)
    share = (time.process_time() - cpu) / (time.perf_counter() - start) * 100
    assert not any(task.done() for task in tasks)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    while await asyncio.to_thread(queue.count, "withdrawn") < waiters:
        await asyncio.sleep(0.2)
    return share


def store_finished(url, rows):
    """Copy one finished request, each time under a random id."""
    deferred_trips(ApprovalQueue(url))(1)
    is_postgres = url.startswith("postgresql")
    id = "md5(random()::text)" if is_postgres else "lower(hex(randomblob(16)))"
    rest = "round, state, tool, deferred, asked_at, expires_at, terms, votes, recipe, request"
    sql(
        url,
        f"WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {rows}) "
        f"INSERT INTO hitlguard_requests (id, {rest}) SELECT {id}, {rest} "
        "FROM n, (SELECT * FROM hitlguard_requests LIMIT 1) AS first",
    )
    for statement in ("VACUUM ANALYZE", "CHECKPOINT") if is_postgres else ():
        sql(url, statement)


def with_history(report, name, new):
    rows = 1000 if report.quick else 1_000_000
    store_finished(full := new(), rows)
    queues = {"full": ApprovalQueue(full), "empty": ApprovalQueue(new())}

    def listing(queue):
        for _ in range(20):
            queue.submit(bare())
        return lambda calls: sum(len(queue.pending()) == 20 for _ in range(calls))

    for what, contender in (("list 20 open", listing), ("round trip", deferred_trips)):
        contenders = {key: contender(queue) for key, queue in queues.items()}
        times = interleave(contenders, calls=5 if report.quick else 50, rounds=9)
        path = f"{what}, {rows:,} finished, {name}"
        report.ratio(path, times["full"], times["empty"], "when empty", "us", at_most=2)


def streaming(report, name, new, new_file):
    short, peaks = (2000 if report.quick else 10_000), []
    for rows in (short, short * (2 if report.quick else 10)):
        journal, output = Journal(url := new()), new_file()
        for _ in range(rows // 1000):
            fill(journal, 1000)
        tracemalloc.start()
        assert journal.verify().rows == rows
        assert main(["audit", "export", "--db", url, "-o", output]) == 0
        peaks.append(tracemalloc.get_traced_memory()[1] / 1024)
        tracemalloc.stop()
        assert Path(output).read_bytes().count(b"\n") == rows
    path = f"peak memory, verify and export {rows:,}, {name}"
    report.ratio(path, peaks[1], peaks[0], f"{short:,} events", "KiB", at_most=1.2)


def run(report):
    logging.getLogger("approvekit").setLevel(logging.ERROR)
    with ExitStack() as stack:
        folder, numbers = Path(stack.enter_context(tempfile.TemporaryDirectory())), count()

        def new_file():
            return str(folder / f"{next(numbers)}.db")

        round_trips(report, new_file)
        databases = {"SQLite": new_file}
        with suppress(Missing):
            server = shared_server(durable=True)
            databases["PostgreSQL"] = lambda: server.url(server.new_database())
        if len(databases) == 1:
            print("PostgreSQL is not installed, so it is not measured.")

        calls, path = (1 if report.quick else 20), new_file()
        theirs = resume_time(approvekit(path).guard(transfer), theirs_to_review, path, calls)
        for name, new in databases.items():
            ours = resume_time(guarded(ApprovalQueue(url := new())), ours_to_review, url, calls)
            path = f"decision to resume in another process, {name}"
            report.ratio(path, ours, theirs, "approvekit, default", "ms", at_most=0.05)
        for name, new in databases.items():
            waiters = 20 if report.quick else 10_000
            share = asyncio.run(idle_share(new(), waiters, 0.2 if report.quick else 10))
            report.ratio(
                f"{waiters:,} idle waiters, {name}", share, 100, "a core", "%", at_most=0.02
            )
        for name, new in databases.items():
            with_history(report, name, new)
            streaming(report, name, new, new_file)
