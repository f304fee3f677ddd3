"""The life of a request.

Invariants:

1. Only a reviewer's vote leads to a state in `REVIEWED`.
2. Only `approved` leads to a run, and nothing leads back from one.
3. Expiry needs no writer: an unrun request past its time is expired, whatever its row says.
"""

from typing import Literal

State = Literal[
    "pending",
    "approved",
    "rejected",
    "expired",
    "withdrawn",
    "running",
    "interrupted",
    "succeeded",
    "failed",
    "delivered",
]

MOVES: dict[State, tuple[State, ...]] = {
    "pending": ("approved", "rejected", "expired", "withdrawn"),
    # Back to pending if the tool's own process finds that a voter has no standing.
    "approved": ("running", "delivered", "expired", "withdrawn", "pending"),
    # "interrupted" is never stored. It is how a run looks once its process is gone.
    "running": ("succeeded", "failed", "delivered"),
}
REVIEWED: frozenset[State] = frozenset(["approved", "rejected"])
UNRUN: tuple[State, ...] = ("pending", "approved")
STARTED: tuple[State, ...] = ("running", "interrupted", "succeeded", "failed", "delivered")
