"""Session state that a server keeps for agents elsewhere."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from .._core.sessions.store import Data
from .._core.waiting.threads import ForkSafeLock
from ._db.driver import indexed, pack
from ._queue import ApprovalQueue
from ._quotas import QueueFull
from ._sessions import MALFORMED, StopHolds, apply, load

MAX_BYTES_PER_OWNER = 2**30
# What a row costs beside its text.
_ROW_BYTES = 200


class _Stale(Exception):
    """The states are no longer those that the agent read. Its argument is the present ones."""


class RemoteSessions:
    """Each owner has states of its own, which show the stops of the requests that it submitted."""

    def __init__(self, queue: ApprovalQueue) -> None:
        self._database = queue.database
        # By owner, how much may still be written before its states are measured again.
        self._credit: defaultdict[str, int] = defaultdict(int)
        self._lock = ForkSafeLock()

    def read(self, keys: Sequence[str], *, owner: str) -> Data:
        return self._database.read(partial(load, keys=keys, owner=owner))

    def swap(self, before: Data, after: Data, *, owner: str) -> tuple[bool, Data]:
        """Store `after` if its keys still read as `before`. Return whether, and the states now.

        Raises `PermissionError` if it would lift a reviewer's stop, `QueueFull` if the owner's
        states are too large, and `ValueError` for a state that is not well formed.
        """

        def change(states: Data) -> Data:
            if states != before:
                raise _Stale(states)
            return after

        try:
            rows = sum(map(bool, after.values())) - len(before)
            self._spend(owner, len(pack(after)) - len(pack(before)) + max(rows, 0) * _ROW_BYTES)
            job = partial(apply, keys=list(after), change=change, owner=owner)
            return True, self._database.write(job)
        except _Stale as stale:
            return False, stale.args[0]
        except StopHolds as error:
            raise PermissionError(str(error)) from None
        except MALFORMED:
            raise ValueError("a state is not well formed") from None

    def _spend(self, owner: str, size: int) -> None:
        with self._lock:
            if size > self._credit[owner]:
                room = MAX_BYTES_PER_OWNER - self._size_of(owner)
                if size > room:
                    raise QueueFull("this agent's sessions are too large; run hitlguard prune")
                # This process takes only a part of the room, because others write too.
                self._credit[owner] = max(size, min(room, MAX_BYTES_PER_OWNER // 64))
            self._credit[owner] -= max(size, 0)

    def _size_of(self, owner: str) -> int:
        sql = "SELECT coalesce(sum(length(state) + ?), 0) FROM hitlguard_sessions WHERE owner = ?"
        return int(self._database.rows(sql, _ROW_BYTES, indexed(owner))[0][0])
