"""Shows other processes that a run is alive, and tries again what an outage made fail."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from ..._core.waiting.threads import Worker
from .driver import StoreError, Tx, key_of

LEASE_SECONDS = 30.0
_RENEWALS = 6
# Tells this process from an earlier one that had its id.
_START = os.urandom(8).hex()

Job = Callable[[Tx], object]


class Leases(Worker):
    """Repeats each job, several times within a lease, until it is dropped."""

    def __init__(self, write: Callable[[Job], object]) -> None:
        self._write = write
        self._jobs: dict[object, tuple[Job, bool]] = {}
        super().__init__()

    def keep(self, key: object, job: Job, *, once: bool = False) -> None:
        """With `once`, the job is dropped when it first succeeds."""
        with self.lock:
            self._jobs[key] = job, once
            self.wake()

    def drop(self, key: object) -> None:
        with self.lock:
            self._jobs.pop(key, None)

    def work(self) -> None:
        while self._jobs:
            time.sleep(LEASE_SECONDS / _RENEWALS)
            with self.lock:
                jobs = dict(self._jobs)
            if jobs:
                with suppress(StoreError):
                    self._do(jobs)

    def _do(self, jobs: dict[object, tuple[Job, bool]]) -> None:
        distinct = dict.fromkeys(job for job, _ in jobs.values())
        self._write(lambda tx: [job(tx) for job in distinct])
        for key, (_, once) in jobs.items():
            if once:
                self.drop(key)


def new_runner() -> str:
    """A name for one run, which says what process it is in."""
    return f"{_place()}:{os.getpid()}:{os.urandom(8).hex()}"


def this_process() -> str:
    """A runner's name that all the calls which wait in this process share."""
    return f"{_place()}:{os.getpid()}:{_START}"


def has_died(runner: str) -> bool:
    """Whether the run's process is known to be gone. Of another machine's, only its lease tells."""
    place, _, rest = runner.partition(":")
    if os.name == "posix" and place == _place():
        try:
            os.kill(int(rest.partition(":")[0]), 0)
        except ProcessLookupError:
            return True
        except PermissionError, ValueError, OverflowError:
            pass
    return False


@cache
def _place() -> str:
    """Equal for processes that see the same process ids. Containers may share a host name."""
    marks = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        marks += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return key_of(marks)[:16]
