"""The approval queue, with a full sync on every commit."""

import asyncio
import logging
import multiprocessing
import random
import sqlite3
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from approvekit import ApproveKit, Policy, Storage

from hitlguard import Guard, Pending
from hitlguard.store import ApprovalQueue, Journal
from tests.store.support import bare

from .harness import interleave
from .stores import copy_first_request, databases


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
        while calls:
            for request in (requests := pending()):
                approve(request.id)
            calls -= len(requests)
            if not requests:
                time.sleep(0.0001)

    def contender(calls, callers=1):
        reviewer = threading.Thread(target=review, args=[calls], daemon=True)
        reviewer.start()
        ran = at_once(lambda: bool(tool(5000, "acme")), calls, callers)
        reviewer.join()
        return ran

    return contender


def at_once(trip, calls, callers):
    """Share the calls among so many threads, and return how many ran."""
    with ThreadPoolExecutor(callers) as pool:
        return sum(
            pool.map(lambda n: sum(trip() for _ in range(n, calls, callers)), range(callers))
        )


def deferred_trips(queue, **options):
    tool = guarded(queue.deferred, **options)

    def trip():
        try:
            tool(5000, "acme")
        except Pending as pending:
            queue.decide(pending.request.id, True)
            return bool(queue.execute_if_approved(pending.request.id))

    return lambda calls, callers=1: at_once(trip, calls, callers)


def bare_commits(path):
    """The four synced commits of a round trip, with nothing else: all that this disk allows."""
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t (x)")
    insert = "INSERT INTO t VALUES (1)"
    return lambda calls: sum(connection.execute(insert).rowcount for _ in range(4 * calls)) // 4


def round_trips(report, new_file, callers, target):
    queue, kit = ApprovalQueue(path := new_file()), approvekit(new_file(), poll_interval=0.001)
    trips = {
        "waiting": waiting_trips(guarded(queue), *ours_to_review(path)),
        "deferred": deferred_trips(ApprovalQueue(new_file())),
        "journal": deferred_trips(ApprovalQueue(shared := new_file()), audit=Journal(shared)),
        "peer": waiting_trips(kit.guard(transfer), kit.storage.list_pending, kit.approve),
    }
    contenders = {name: partial(each, callers=callers) for name, each in trips.items()}
    contenders["disk"] = bare_commits(new_file())
    calls, rounds = (callers, 0) if report.quick else (max(50, 4 * callers), 7)
    times = interleave(contenders, calls=calls, rounds=rounds)
    for kind, what, least in [
        ("waiting", "waiting", target),
        ("deferred", "deferred", target),
        # For context: approvekit writes an audit row too, and the disk sets a ceiling.
        ("journal", "deferred, with a journal", None),
        ("disk", "four bare commits in turn", None),
    ]:
        path, rates = (
            f"round trips, {callers} at once, {what}",
            (1e6 / times[kind], 1e6 / times["peer"]),
        )
        report.ratio(path, *rates, "approvekit, 1 ms poll", "/s", at_least=least)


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


def resume_time(report, tool, connect, url):
    """Median milliseconds from the start of another process's decision to the tool's body."""
    calls, period = (1, 0) if report.quick else (20, 0.5)
    connect(url)[0]()
    ours, theirs = multiprocessing.Pipe()
    # A process takes half a second to start, which a quick run cannot spare.
    kind = threading.Thread if report.quick else multiprocessing.get_context("spawn").Process
    reviewer = kind(
        target=review_elsewhere, args=(connect, url, theirs, calls + 1, period), daemon=True
    )
    reviewer.start()
    delays = [tool(5000, "acme") - ours.recv() for _ in range(calls + 1)]
    reviewer.join()
    return statistics.median(delays[1:]) * 1000


def their_resume_time(report, path):
    kit = approvekit(path, poll_interval=0.001) if report.quick else approvekit(path)
    return resume_time(report, kit.guard(transfer), theirs_to_review, path)


async def idle_share(url, waiters, seconds):
    """The percentage of a core that this process uses while its calls wait."""

    async def wait():
        return True

    queue = ApprovalQueue(url)
    tool = guarded(queue, wait)
    tasks = [asyncio.create_task(tool()) for _ in range(waiters)]
    while await asyncio.to_thread(queue.count, "pending") < waiters:
        assert not any(task.done() for task in tasks)
        await asyncio.sleep(seconds / 50)
    await asyncio.sleep(seconds / 5)
    cpu, start = time.process_time(), time.perf_counter()
    await asyncio.sleep(seconds)
    share = (time.process_time() - cpu) / (time.perf_counter() - start) * 100
    assert not any(task.done() for task in tasks)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    while await asyncio.to_thread(queue.count, "withdrawn") < waiters:
        await asyncio.sleep(seconds / 50)
    return share


def with_history(report, name, new, rows):
    deferred_trips(ApprovalQueue(full := new()))(1)
    copy_first_request(full, rows)
    queues = {"full": ApprovalQueue(full), "empty": ApprovalQueue(new())}

    def listing(queue):
        for _ in range(20):
            queue.submit(bare())
        return lambda calls: sum(len(queue.pending()) == 20 for _ in range(calls))

    for what, contender in (("list 20 open", listing), ("round trip", deferred_trips)):
        contenders = {key: contender(queue) for key, queue in queues.items()}
        calls, rounds = (1, 0) if report.quick else (30, 7)
        times = interleave(contenders, calls=calls, rounds=rounds)
        path = f"{what}, {rows:,} finished, {name}"
        report.ratio(path, times["full"], times["empty"], "when empty", "us", at_most=2)


def run(report):
    logging.getLogger("approvekit").setLevel(logging.ERROR)
    with databases(report) as kinds:
        round_trips(report, kinds["SQLite"], 1, target=2)
        round_trips(report, kinds["SQLite"], 32, target=4)
        theirs = their_resume_time(report, kinds["SQLite"]())
        for name, new in kinds.items():
            ours = resume_time(report, guarded(ApprovalQueue(url := new())), ours_to_review, url)
            path = f"decision to resume in another process, {name}"
            report.ratio(path, ours, theirs, "approvekit, default", "ms", at_most=0.05)
        for name, new in kinds.items():
            # PostgreSQL commits each request alone, so 10,000 would take minutes.
            waiters, seconds = (
                (5, 0.05) if report.quick else (10_000 if name == "SQLite" else 2000, 10)
            )
            share = asyncio.run(idle_share(new(), waiters, seconds))
            path = f"{waiters:,} idle waiters, {name}"
            report.ratio(path, share, 100, "a core", "%", at_most=0.02)
