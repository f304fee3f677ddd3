"""A throwaway database that stands in for every queue's and journal's during a test."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from ..ext import Prompt, StoredRequest, ToolCall
from ..store import ApprovalQueue, _tools
from ..store._consequences import RejectionTarget, rejections_for
from ..store._db.database import Database
from ..store._deferred import Deferred, bound_of


class _BehindTheFake(Deferred):
    def __init__(self, database: Database, ttl: float) -> None:
        super().__init__(database, ttl)
        self._deferred_tools: set[object] = set()

    async def hold(self, call: ToolCall, prompt: Prompt) -> StoredRequest:
        self._deferred_tools.add(bound_of(call).tool)
        return await super().hold(call, prompt)

    def has_held(self, tool: object, location: str) -> bool:
        """Tells a tool from its namesakes, which its confirmer cannot while all have the fake."""
        return tool in self._deferred_tools

    async def _rejections(self, call: ToolCall, id: str) -> list[RejectionTarget]:
        # The fake is no earlier stage of an `Escalate`, so a retry gets `rejected`, not `repeat`.
        return rejections_for(bound_of(call), id, None)


@contextmanager
def scratch_queue() -> Iterator[ApprovalQueue]:
    """Send all use of any database to a new one, and yield a queue on that.

    The application's own objects stay as they are, since it may have made them on import.
    """
    with (
        TemporaryDirectory(prefix="hitl-") as folder,
        closing(ApprovalQueue(Path(folder, "queue.db"))) as queue,
    ):
        scratch, own = queue.database, object.__getattribute__
        queue.deferred = keeper = _BehindTheFake(scratch, queue.ttl)

        def redirected(database: Database, name: str) -> Any:
            # One that is still being made must not keep parts of the scratch one after the test.
            is_made = own(database, "__dict__").keys() >= own(scratch, "__dict__").keys()
            return own(scratch if is_made else database, name)

        with (
            patch.object(Database, "__getattribute__", redirected),
            patch.object(_tools, "asks_through", keeper.has_held),
        ):
            yield queue
