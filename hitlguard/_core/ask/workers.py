"""Daemon threads for code that may block.

A `ThreadPoolExecutor` would delay exit until a stuck callback ends, and its fixed size would make
one prompt wait for another.
"""

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

_IDLE_SECONDS = 5
_MAX_IDLE = 8

Job = tuple[Callable[[], object], Callable[[], object]]
_idle: list[SimpleQueue[Job]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def start(work: Callable[[], object], done: Callable[[], object]) -> None:
    """Call `work`, then `done`, on another thread. Neither may raise."""
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_serve, args=(jobs,), name="hitlguard-worker", daemon=True).start()
    jobs.put((work, done))


def _serve(jobs: SimpleQueue[Job]) -> None:
    stays = True
    while stays:
        try:
            work, done = jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            try:
                _idle.remove(jobs)
            except ValueError:  # Taken just now, so a job is on its way.
                continue
            return
        work()
        # Free before `done`, so that the caller's next job finds this thread warm.
        if stays := len(_idle) < _MAX_IDLE:
            _idle.append(jobs)
        done()
        del work, done
