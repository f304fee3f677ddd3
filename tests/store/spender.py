"""Eight processes that pay 1 until a total asks: `python -m tests.store.spender URL FOLDER`.

Each payment adds a byte to FOLDER/paid. None gets far until FOLDER/go-on exists.
"""

import os
import signal
import sys
import time
from pathlib import Path

from hitlguard import Denied, Guard, Pending, Total, session
from hitlguard.store import ApprovalQueue

LIMIT = 240


def spend(url, folder, number):
    guard = Guard(confirmer=ApprovalQueue(url).deferred, audit=[])

    @guard.requires_confirmation(rule=Total("amount", over=LIMIT, per="user"))
    def pay(amount: int):
        with open(folder / "paid", "a") as file:
            file.write("x" * amount)

    paid = 0
    with session(f"chat-{number}", user="eve"):
        while True:
            try:
                pay(1)
                paid += 1
            except Pending:
                return
            except Denied as denied:
                assert denied.outcome == "error"
                time.sleep(0.05)
            if number < 2 and paid == 5:  # The signal comes in the middle of some later call.
                (folder / f"dying-{number}").touch()
                signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
                signal.setitimer(signal.ITIMER_REAL, 0.003)
            # Without this wait, the others could use up the total before those two have paid 5.
            awaited = ("go-on", "dying-0", "dying-1")
            while paid == 20 and not all((folder / name).exists() for name in awaited):
                time.sleep(0.01)


if __name__ == "__main__":
    import multiprocessing

    process, url, folder = multiprocessing.get_context("fork").Process, *sys.argv[1:]
    if url.startswith("postgresql"):
        import psycopg  # noqa: F401 (once, and not in each child)
    workers = [process(target=spend, args=(url, Path(folder), number)) for number in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print(*sorted(worker.exitcode for worker in workers))
