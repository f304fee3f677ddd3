"""Loads a paused run from a folder, approves it, and prints what the model is told."""

import pickle
import sys
from pathlib import Path

from hitlguard import Guard
from hitlguard.store import ApprovalQueue
from tests.frameworks import pausing


def tool_for(Run, folder):
    def send(amount):
        with (folder / "ran").open("a") as file:
            print(amount, file=file)
        return f"sent {amount}"

    confirmer = Run.confirmer(queue=ApprovalQueue(str(folder / "approvals.db")))
    guard = Guard(confirmer=confirmer, on_deny=Run.rig().ON_DENY)
    return guard.requires_confirmation(Run.rig().with_context(send), secret=["amount"])


if __name__ == "__main__":
    Run, folder = getattr(pausing, sys.argv[1]), Path(sys.argv[2])
    run = Run(tool_for(Run, folder), [{"amount": 5}], start=False)
    print(*run.load(pickle.loads((folder / "paused").read_bytes())).answer(True))
