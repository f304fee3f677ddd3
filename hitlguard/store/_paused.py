"""Shows reviewers the requests of runs that a framework has paused."""

from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from ..ext import Prompt, StoredRequest, ToolCall, now
from . import _transitions
from ._claims import RowClaim, timeout_of
from ._consequences import rejections_for
from ._db.database import Job
from ._db.driver import Tx, as_refusal
from ._deferred import Deferred, bound_of
from ._drafts import draft_of, recipe_of
from ._entries import ANSWERED_ELSEWHERE, Entry, find
from ._states import UNRUN


class Paused:
    """For a durable confirmer whose framework keeps the request, and makes the call again.

    Either the reviewers or the application may answer, and a no from either is final. It keeps the
    call's place in the queue in `call.handle`.
    """

    def __init__(self, deferred: Deferred) -> None:
        self._deferred, self._database = deferred, deferred.database

    async def hold(
        self, call: ToolCall, prompt: Prompt, stored: StoredRequest, key: str | None = None
    ) -> StoredRequest:
        """Put an open request before the reviewers. It replaces any other with this `key`."""
        if isinstance(row := call.handle, RowClaim) and prompt.stored:
            await row.keep_open(call, prompt)
            return stored
        assert stored.expires_at is not None
        request, seconds = prompt.request, (stored.expires_at - now()).total_seconds()
        recipe = recipe_of(call, rejections_for(bound_of(call), request.id, None))
        place = key or request.id
        draft = draft_of(prompt, deferred=True, recipe=recipe, call_key=place)

        def job(tx: Tx) -> Entry:
            tx.lock(place)
            if entry := find(tx, request.id):
                return entry
            if earlier := _transitions.joinable(tx, place):
                earlier = _transitions.update(tx, _transitions.lock(tx, earlier), call_key=None)
                _transitions.end(tx, earlier, "withdrawn", "it was asked again")
            return self._deferred.store(tx, draft, bound_of(call), seconds)

        entry = await self._write(call, job)
        return replace(stored, refusal=entry.refusal()) if entry.stopped else stored

    async def find(self, call: ToolCall, key: str) -> StoredRequest | None:
        """The open request that was held with this key."""
        entry = await self._deferred.read(call, partial(_transitions.joinable, call_key=key))
        return self._deferred.stored(entry) if entry else None

    async def meet(self, call: ToolCall, stored: StoredRequest) -> StoredRequest:
        """The request of a resumed call, with what the reviewers have made of it."""
        entry = await self._deferred.read(call, partial(find, id=stored.id))
        if entry is None:
            return stored
        answer = stored.answer
        # The application's no is heard however late it comes, because it may stop the session.
        is_no = answer is not None and not answer.approved and entry.state != "rejected"
        if is_no or (answer is not None and entry.state in UNRUN):
            call.handle = entry
            return stored
        kept = await self._deferred.meet(bound_of(call), entry, call.waiter)
        call.handle = kept.handle
        return replace(kept, handle=stored.handle)

    async def claim(self, call: ToolCall, stored: StoredRequest) -> bool:
        """Use up the reviewers' approval, or close the request if the application has approved.

        Returns whether the approval was the reviewers'. Raises a `Refusal` if it is too late.
        """
        if isinstance(call.handle, RowClaim):
            return await self._deferred.claim(call, replace(stored, handle=call.handle))
        if isinstance(call.handle, Entry):
            entry, call.handle = call.handle, None
            found = await self._write(call, partial(_close, seen=entry))
            if found.state not in UNRUN:
                raise found.refusal()
        return False

    def finish(self, call: ToolCall, outcome: str) -> Future[Any] | None:
        if isinstance(call.handle, RowClaim):
            return call.handle.finish(outcome)
        if isinstance(call.handle, Entry) and outcome in ("rejected", "outdated"):
            return self._database.write_soon(call.handle.id, partial(_close, seen=call.handle))
        return None

    async def _write(self, call: ToolCall, job: Job[Entry]) -> Entry:
        writing = self._database.write_soon(call.recorder.id, job)
        with as_refusal():
            return await self._database.result(call.waiter, writing, timeout_of(call))


def _close(tx: Tx, seen: Entry) -> Entry:
    """Close a request that the application has answered, and return it as it was found."""
    entry = _transitions.lock(tx, seen)
    if entry.state in UNRUN:
        # The call itself reports the application's answer, but knows nothing of any votes here.
        unreported = entry.row.reported if entry.votes else None
        _transitions.end(tx, entry, "withdrawn", ANSWERED_ELSEWHERE, reported=unreported)
    return entry
