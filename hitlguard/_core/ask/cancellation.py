"""Notices when the async caller of a sync tool in a worker thread has given up."""

import sys
from contextlib import suppress


def check_thread_caller() -> None:
    """Raise the caller's cancellation, where its framework lets a worker thread see it."""
    if from_thread := sys.modules.get("anyio.from_thread"):
        with suppress(RuntimeError):  # This is not one of anyio's threads.
            from_thread.check_cancelled()
