"""A million mixed calls on threads and tasks. Run with `python -m benchmarks.soak [CALLS]`.

It fails if memory, threads or open files grow once the bounded stores have filled.
"""

import asyncio
import gc
import itertools
import logging
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hitlguard import Decision, Denied, Guard, Limits, Total, dry_run, session
from hitlguard.confirmers import EventConfirmer
from hitlguard.store import ApprovalQueue

ROUNDS = 20
THREADS, TASKS = 4, 50


def answer(request):
    kind = request.arguments["number"] // 16 % 4
    if kind == 3:
        raise OSError
    return [True, False, Decision.approve(arguments={"number": 0})][kind]


async def async_answer(request):
    await asyncio.sleep(0)
    return answer(request)


def make_tools(guard, body):
    ui = EventConfirmer(on_request=lambda request: ui.respond(request.id, True))
    kinds = [
        *[{"tier": 1}] * 4,
        *[{"rule": lambda number: False}] * 4,
        {"tier": 2},
        {"rule": Total("number", over=10**12, per="user", window=0.5)},
        *[{"confirmer": answer}] * 2,
        {"confirmer": answer, "timeout": None},
        {"confirmer": async_answer},
        {"confirmer": ui},
        {"confirmer": EventConfirmer(), "timeout": 0.001},
    ]
    return [guard.requires_confirmation(body, **options) for options in kinds]


def usage():
    """Resident MiB, threads and open files, as Linux reports them, and Python's live blocks."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    memory = pages * os.sysconf("SC_PAGE_SIZE") / 2**20
    return (
        memory,
        threading.active_count(),
        len(os.listdir("/proc/self/fd")),
        sys.getallocatedblocks(),
    )


def main(total, folder):
    logging.disable()
    seen, lock, numbers = Counter(), threading.Lock(), itertools.count()

    def count(key):
        with lock:
            seen[key] += 1

    def body(number: int, rows: list, password: str = "hunter2"):
        count("ran")

    async def async_body(number: int, rows: list, password: str = "hunter2"):
        count("ran")

    guard = Guard(
        audit=[lambda event: count(event.type)],
        notify=len,
        editable=True,
        limits=Limits(sessions=500),
    )
    tools, async_tools = make_tools(guard, body), make_tools(guard, async_body)
    queue = ApprovalQueue(Path(folder, "queue.db"))
    deferred = guard.requires_confirmation(body, name="deferred", confirmer=queue.deferred)
    planned = guard.requires_confirmation(body, confirmer=lambda request: True)

    def on_thread(calls):
        for number in itertools.islice(numbers, calls):
            with session(str(number), user=str(number % 100)), suppress(Denied):
                tools[number % 16](number, [number])

    async def in_task(calls):
        for number in itertools.islice(numbers, calls):
            with session(str(number), user=str(number % 100)), suppress(Denied):
                call = asyncio.create_task(async_tools[number % 16](number, [number]))
                if number % 101 == 0:
                    asyncio.get_running_loop().call_soon(call.cancel)
                await asyncio.gather(call, return_exceptions=True)

    async def in_tasks(calls):
        await asyncio.gather(*(in_task(calls // TASKS) for _ in range(TASKS)))

    samples, half, start = [], total // ROUNDS // 2, time.monotonic()
    for _ in range(ROUNDS):
        with ThreadPoolExecutor(THREADS) as pool:
            threads = [pool.submit(on_thread, half // THREADS) for _ in range(THREADS)]
            asyncio.run(in_tasks(half))
            for thread in threads:
                thread.result()
        with dry_run() as plan:
            planned(1, [], "secret")
        plan.run()
        with suppress(Denied):
            deferred(1, [], None)
        for request in queue.pending():
            queue.decide(request.id, True)
        queue.run_approved()
        samples.append(usage())
        print("{:.1f} MiB, {} threads, {} files, {} blocks".format(*samples[-1]), flush=True)
    print(f"{next(numbers):,} calls in {time.monotonic() - start:.0f} s: {dict(seen)}")
    # Each plan is also recorded as a call of its own.
    assert seen["ran"] == seen["succeeded"] - ROUNDS
    early, late = samples[ROUNDS // 4 : ROUNDS // 2], samples[-ROUNDS // 4 :]
    # Resident memory drifts with the allocator, so the blocks are the finer measure.
    slacks = {"memory": 3, "threads": 8, "files": 2, "blocks": 2000}
    for index, (name, slack) in enumerate(slacks.items()):
        before, after = (max(sample[index] for sample in part) for part in (early, late))
        assert after <= before + slack, f"{name} grew from {before} to {after}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, folder)
