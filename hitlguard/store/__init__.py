"""A durable approval queue and audit journal, on SQLite or PostgreSQL."""

from ._chains import Head, Verification
from ._db.driver import StoreError
from ._deciding import Receipt
from ._entries import Entry
from ._filters import Filters
from ._journal import Journal
from ._paused import Paused
from ._queue import ApprovalQueue
from ._queue_pruning import Pruned
from ._quotas import QueueFull
from ._remote_sessions import RemoteSessions
from ._replay import Run
from ._states import STATE_LABELS, State
from ._stats import Figures, Stats
from ._summaries import Summary
from ._tokens import Holder, Role, Tokens
from ._transitions import Conflict
from ._vote import Vote
from ._watch import AsyncWatch, Watch

__all__ = [
    "STATE_LABELS",
    "ApprovalQueue",
    "AsyncWatch",
    "Conflict",
    "Entry",
    "Figures",
    "Filters",
    "Head",
    "Holder",
    "Journal",
    "Paused",
    "Pruned",
    "QueueFull",
    "Receipt",
    "RemoteSessions",
    "Role",
    "Run",
    "State",
    "Stats",
    "StoreError",
    "Summary",
    "Tokens",
    "Verification",
    "Vote",
    "Watch",
]
