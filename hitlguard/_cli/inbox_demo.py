"""`hitlguard demo --web`: a temporary inbox for the demo's agent."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from .._core.ask.question import AnyConfirmer
from .inbox import announce_link


def in_browser(play: Callable[[AnyConfirmer], int]) -> int:
    """Play the script with an inbox's queue as the confirmer, and serve until Ctrl-C."""
    from ..inbox import create_app
    from ..inbox._server import Server
    from ..store import ApprovalQueue

    with (
        tempfile.TemporaryDirectory(prefix="hitlguard-inbox-") as folder,
        closing(ApprovalQueue(Path(folder, "approvals.db"))) as queue,
    ):
        server = Server(create_app(queue), "127.0.0.1", 0)
        serving = threading.Thread(target=server.serve_until_stopped, daemon=True)
        serving.start()
        try:
            print("Answer the agent in your browser.")
            announce_link(queue, server.url)
            status = play(queue)
            with suppress(KeyboardInterrupt):
                print(f"\nThe history is at {server.url}/history. Ctrl-C ends it.", flush=True)
                while serving.is_alive():
                    # In steps, because on Windows Ctrl-C does not interrupt a wait.
                    serving.join(1)
            return status
        finally:
            server.should_exit = True
            serving.join()
