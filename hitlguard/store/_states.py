"""The life of a request.

Invariants:

1. Only a reviewer's vote leads to `approved` or `rejected`.
2. Only `approved` lets a call run, and nothing leads back from one.
3. Expiry needs no writer: an unrun request past its time is expired, whatever its row says.
4. `abandoned` is never stored either. It is how an unrun request looks while its agent gives no
   sign of life, so an agent that was only cut off gets its request back.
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
    "abandoned",
    "unanswered",
]

STATE_LABELS: dict[State, str] = {
    "pending": "Open",
    "approved": "Approved, not yet run",
    "delivered": "Approved",
    "running": "Approved, running",
    "succeeded": "Approved and run",
    "failed": "Approved, run failed",
    "interrupted": "Approved, run interrupted",
    "unanswered": "Ran without an answer",
    "rejected": "Denied",
    "expired": "Expired",
    "withdrawn": "Withdrawn",
    "abandoned": "Its agent is gone",
}

MOVES: dict[State, tuple[State, ...]] = {
    "pending": ("approved", "rejected", "expired", "withdrawn"),
    # Back to pending if the tool's own process finds that a voter has no standing.
    "approved": ("running", "delivered", "expired", "withdrawn", "pending"),
    # "interrupted" is never stored. It is how a run looks once its process is gone.
    "running": ("succeeded", "failed", "delivered"),
    "delivered": ("succeeded", "failed"),
    # A call that times out withdraws its request, and may then run by `on_timeout="approve"`.
    "withdrawn": ("unanswered",),
    "expired": ("unanswered",),
    "unanswered": ("withdrawn",),
}
UNRUN: tuple[State, ...] = ("pending", "approved")
ENDED_UNRUN: tuple[State, ...] = ("rejected", "expired", "withdrawn")
STARTED: tuple[State, ...] = ("running", "interrupted", "succeeded", "failed", "delivered")

ALL_REPORTED = -1
"""In the column `reported`: the listeners are owed nothing more about the request."""
