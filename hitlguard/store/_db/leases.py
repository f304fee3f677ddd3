"""Shows other processes that a run is alive, and tries again what an outage made fail."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from .driver import StoreError, Tx, key_of

LEASE_SECONDS = 30.0
_RENEWALS = 6

Chore = Callable[[Tx], object]


class Leases:
    """Repeats each chore, several times within a lease, until it is dropped."""

    def __init__(self, write: Callable[[Chore], object]) -> None:
        self._write = write
        self._lock = threading.RLock()
        self._chores: dict[object, tuple[Chore, bool]] = {}
        self._running = False

    def keep(self, key: object, chore: Chore, *, once: bool = False) -> None:
        """With `once`, the chore is dropped when it first succeeds."""
        with self._lock:
            if not self._running:
                threading.Thread(target=self._run, name="hitlguard-leases", daemon=True).start()
                self._running = True
            self._chores[key] = chore, once

    def drop(self, key: object) -> None:
        with self._lock:
            self._chores.pop(key, None)

    def _run(self) -> None:
        while True:
            time.sleep(LEASE_SECONDS / _RENEWALS)
            with self._lock:
                if not (chores := dict(self._chores)):
                    self._running = False
                    return
            with suppress(StoreError):
                self._do(chores)

    def _do(self, chores: dict[object, tuple[Chore, bool]]) -> None:
        self._write(lambda tx: [chore(tx) for chore, _ in chores.values()])
        for key, (_, once) in chores.items():
            if once:
                self.drop(key)


def new_runner() -> str:
    """A name for one run, which says what process it is in."""
    return f"{_place()}:{os.getpid()}:{os.urandom(8).hex()}"


def has_died(runner: str) -> bool:
    """Whether the run's process is known to be gone. Of another machine's, only its lease tells."""
    place, _, rest = runner.partition(":")
    if os.name == "posix" and place == _place():
        try:
            os.kill(int(rest.partition(":")[0]), 0)
        except ProcessLookupError:
            return True
        except (PermissionError, ValueError, OverflowError):
            pass
    return False


@cache
def _place() -> str:
    """Equal for processes that see the same process ids. Containers may share a host name."""
    marks = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        marks += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return key_of(marks)[:16]
