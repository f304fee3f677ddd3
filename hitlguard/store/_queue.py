"""The approval queue's public face."""

import builtins
from collections.abc import Awaitable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Unpack

from .._core.base.clock import now, to_seconds
from .._core.base.errors import Denied, Refusal
from .._core.base.records import Decision, Request
from .._core.base.scopes import Session
from .._core.waiting.waiter import BLOCKING, Suspending, complete
from ..ext import Answer, Confirmer, Prompt
from . import (
    _deciding,
    _memos,
    _queue_pruning,
    _replay,
    _search,
    _sessions,
    _stats,
    _transitions,
    _waiting,
)
from ._db.database import Location, database_at
from ._db.driver import key_of
from ._deciding import Receipt
from ._deferred import Deferred
from ._drafts import foreign_draft
from ._entries import Entry, find, select
from ._filters import Filter, Filters, Wanted
from ._journal import Journal, record_rejection
from ._paused import Paused
from ._queue_pruning import Pruned
from ._replay import Run, ValuesFor
from ._states import UNRUN
from ._stats import Stats
from ._summaries import Summary, select_summaries
from ._vote import Vote
from ._watch import AsyncWatch, Watch

_KEY_LIFE = timedelta(days=30).total_seconds()


class ApprovalQueue(Confirmer):
    """Requests that any process can decide, in a SQLite file or at a `postgresql://` URL.

    As a confirmer it waits for the decision; `queue.deferred` raises `Pending` instead. A request
    expires after `ttl` seconds, approved or not, unless its run has started. The queue connects on
    first use, and makes its tables unless `create` is false. Methods block unless they are async,
    and raise `StoreError` if the database cannot be used.
    """

    never_blocks = True

    def __init__(self, url: Location, ttl: float | timedelta = 7200, *, create: bool = True):
        self.ttl = to_seconds("ttl", ttl)
        self.key_lifetime = max(_KEY_LIFE, self.ttl)
        """Seconds for which `use_once` remembers a key."""
        self.database = database_at(url, create)
        self.deferred = Deferred(self.database, self.ttl)
        self.session_store = self.deferred.session_store
        self.paused = Paused(self.deferred)
        self._journal = Journal(url, create=create)

    @property
    def name(self) -> str:
        """Which database this is, without any password."""
        return self.database.name

    def __repr__(self) -> str:
        return f"<ApprovalQueue {self.database.name}>"

    def ask(self, prompt: Prompt) -> Awaitable[Answer]:
        return _waiting.ask(self.database, self.ttl, prompt)

    def close(self) -> None:
        """Stop watching deferred requests, and disconnect. A later use connects again."""
        self.deferred.unsubscribe()
        self.database.close()

    # For reviewers.

    def pending(self) -> builtins.list[Request]:
        """The open requests, soonest to expire first."""
        return [entry.request for entry in self.list(state="pending")]

    def get(self, id: str) -> Entry | None:
        return self.database.read(partial(find, id=id))

    def list(
        self,
        state: Wanted | None = None,
        session: str | None = None,
        user: str | None = None,
        *,
        limit: int | None = None,
        offset: int = 0,
        **filters: Unpack[Filters],
    ) -> builtins.list[Entry]:
        """Pending or approved requests come soonest to expire first, and others newest first.

        The state "closed" stands for all but "pending". "approved_or_run" stands for "approved"
        and every state of a run.
        """
        wanted = Filter(state, session, user, **filters)
        return _search.search(self.database, wanted, limit, offset, select)

    def summaries(
        self,
        state: Wanted | None = None,
        session: str | None = None,
        user: str | None = None,
        *,
        limit: int | None = None,
        offset: int = 0,
        **filters: Unpack[Filters],
    ) -> builtins.list[Summary]:
        """Like `list`, but it reads only the start of a large request."""
        wanted = Filter(state, session, user, **filters)
        return _search.search(self.database, wanted, limit, offset, select_summaries)

    def count(
        self,
        state: Wanted | None = None,
        session: str | None = None,
        user: str | None = None,
        *,
        up_to: int | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """How many `list` would give. `up_to` stops the count, and so bounds its cost."""
        return _search.count(self.database, Filter(state, session, user, **filters), up_to)

    def count_beside(self, entry: Entry) -> int:
        """How many other requests would be withdrawn by a stop of this one's session."""
        return self.database.read(partial(_search.count_beside, entry=entry))

    def votes(
        self,
        state: Wanted | None = None,
        session: str | None = None,
        user: str | None = None,
        **filters: Unpack[Filters],
    ) -> Iterator[tuple[datetime, Vote]]:
        """The votes on what `list` would give, each after the time that its request was asked.

        With `reviewer`, only that reviewer's votes.
        """
        wanted = Filter(state, session, user, **filters)
        entries = _search.matches(self.database, wanted)
        return ((entry.asked_at, vote) for entry in entries for vote in wanted.votes_on(entry))

    def decide(self, id: str, decision: Decision | bool, *, version: str | None = None) -> bool:
        """Answer a request, and return whether the answer took effect. `vote` also says why not."""
        return bool(self.vote(id, decision, version=version))

    def vote(self, id: str, decision: Decision | bool, *, version: str | None = None) -> Receipt:
        """Answer a request. With the `version` that was shown, a changed one is left open."""
        checked = _deciding.checked_vote(decision)
        receipt = self.database.write_together(lambda tx: _deciding.vote(tx, id, checked, version))
        if receipt and receipt.entry and receipt.entry.deferred and not checked.approved:
            record_rejection(self._journal, id, receipt.entry.votes[-1])
        return receipt

    def lift_stop(self, session: str, user: str | None = None, *, owner: str | None = None) -> bool:
        """Let a stopped session start afresh, and return whether it was stopped."""
        stopped = Session(session, user)
        return self.database.write(lambda tx: _sessions.lift_stop(tx, stopped, owner))

    def prune(self, older_than: float | timedelta, *, unreported: bool = False) -> Pruned:
        """Delete finished requests and idle session state that are older than this.

        A request whose ending `run_approved` has yet to report stays, unless `unreported` is true.
        """
        return _queue_pruning.prune(self.database, to_seconds("older_than", older_than), unreported)

    def stats(self, since: float | timedelta | None = None) -> Stats:
        """Sum up the answers of the last `since` seconds, in the queue and in its journal."""
        return _stats.gather(self.database, None if since is None else to_seconds("since", since))

    # For applications and front ends that follow the queue.

    def watch(self, after: str | None = None, *, timeout: float | timedelta | None = None) -> Watch:
        """Yield the unfinished requests, and then each entry as it opens or changes.

        With `after`, the `cursor` of an earlier watch, yield what has changed since. It waits out
        an outage, and ends only when `timeout` seconds pass with nothing new.
        """
        return Watch(self.database, after, timeout)

    def awatch(
        self, after: str | None = None, *, timeout: float | timedelta | None = None
    ) -> AsyncWatch:
        """Like `watch`, for `async for`."""
        return AsyncWatch(self.database, after, timeout)

    def memo(self, name: str, id: str) -> str | None:
        """What the front end called `name` keeps on a request."""
        return self.database.read(lambda tx: _memos.read(tx, name, id))

    def memos(self, name: str) -> dict[str, str]:
        """All of a front end's memos, by request id."""
        return self.database.read(lambda tx: _memos.read_all(tx, name))

    def swap_memo(self, name: str, id: str, old: str | None, new: str | None) -> bool:
        """Set a memo if it still is `old`, and return whether it was. None stands for no memo."""
        return self.database.write(lambda tx: _memos.swap(tx, name, id, old, new))

    # For those who run deferred calls.

    def execute_if_approved(self, id: str, /, **again: Any) -> Any:
        """Run a deferred call and return its result, or raise `Denied`.

        Its tool must be decorated in this process. Pass its secret and hidden arguments again.
        """
        return complete(_replay.execute(self.deferred, id, again, BLOCKING))

    async def aexecute_if_approved(self, id: str, /, **again: Any) -> Any:
        """Like `execute_if_approved`. A sync tool runs in a thread."""
        return await _replay.execute(self.deferred, id, again, Suspending())

    def run_approved(self, values: ValuesFor | None = None, /, **again: Any) -> builtins.list[Run]:
        """Run, oldest first, each approved deferred call whose tool is decorated in this process.

        Inside `with session(...)`, only that session's calls run. Each gets the secret and hidden
        arguments that it needs, from `values(request)` or else from the keywords. One that fails
        does not stop the others. Then these tools' listeners get the votes and endings that no call
        has reported.
        """
        return complete(_replay.run_ready(self.deferred, values, again, BLOCKING))

    async def arun_approved(
        self, values: ValuesFor | None = None, /, **again: Any
    ) -> builtins.list[Run]:
        return await _replay.run_ready(self.deferred, values, again, Suspending())

    # For servers that hold requests on behalf of agents elsewhere.

    def submit(self, request: Request, *, owner: str | None = None) -> Entry:
        """Store a bare request, until the TTL or its own `expires_at`, whichever is sooner.

        The same request again changes nothing. Its id with other content is asked afresh. Raises
        `Conflict` if the id is another owner's or was rejected, and `ValueError` for a bad request.
        """
        draft = foreign_draft(request, owner)
        left = (request.expires_at - now()).total_seconds() if request.expires_at else self.ttl
        return self.database.write(
            lambda tx: _transitions.submit(tx, draft, min(max(left, 0), self.ttl))
        )

    def wait_for_answer(self, id: str, timeout: float | timedelta | None = None) -> Entry | None:
        """The entry, once it is no longer pending or `timeout` seconds have passed."""
        return complete(_waiting.until_answered(self.database, id, BLOCKING, timeout))

    async def await_answer(self, id: str, timeout: float | timedelta | None = None) -> Entry | None:
        """Like `wait_for_answer`. It holds no thread."""
        return await _waiting.until_answered(self.database, id, Suspending(), timeout)

    def deliver(self, id: str, *, owner: str | None = None) -> Decision:
        """Hand a submitted request's decision to its owner: an approval once, a no every time.

        Raises `Pending` while it is open, and `Denied` if it is used, expired or not theirs.
        """
        with self.database.transaction() as tx:
            entry = find(tx, id, lock=True)
            if entry is None or entry.owner != owner or entry.deferred:
                raise Denied("error", "there is no such request")
            try:
                if entry.state != "rejected":
                    entry = _transitions.claim(tx, entry, entry.terms, None)
                if entry.decision is None:
                    raise Refusal("error", "its votes do not approve it")
            except Refusal as refusal:
                raise refusal.denial(entry.original) from None
            return entry.decision

    def attend(self, id: str, seconds: float | timedelta) -> None:
        """Note that a submitted request's agent is waiting. After `seconds`, it is abandoned."""
        lease = to_seconds("seconds", seconds)
        with self.database.transaction() as tx:
            if (entry := find(tx, id, lock=True)) and _is_submitted(entry):
                _transitions.attend(tx, entry, lease)

    def finish(self, id: str, outcome: str) -> Entry | None:
        """Record how a submitted request's call ended, as its agent's `Claim.finish` was told.

        It counts only after `deliver`, or for a request that closed without any answer.
        """
        if outcome not in _transitions.OUTCOMES:
            raise ValueError(f"{outcome!r:.100} is not a way in which a call ends")
        with self.database.transaction() as tx:
            entry = find(tx, id, lock=True)
            if entry is None or not _is_submitted(entry):
                return entry
            record = (
                _transitions.finish if entry.state == "delivered" else _transitions.ran_unanswered
            )
            return record(tx, entry, outcome)

    def withdraw(self, id: str, *, owner: str | None = None) -> bool:
        """Close a request that has not run, and return whether it was closed by this.

        With `owner`, only that owner's request is touched.
        """
        with self.database.transaction() as tx:
            entry = find(tx, id, lock=True)
            if entry is None or owner not in (None, entry.owner):
                return False
            if entry.attended().state not in UNRUN:
                return False
            _transitions.end(tx, entry, "withdrawn", "it is no longer wanted")
            return True

    def use_once(self, key: str) -> bool:
        """True for the first use of a key in any process. It is kept for 30 days, or the TTL."""
        if not isinstance(key, str):
            raise TypeError(f"a key must be a string, not {type(key).__name__}")
        life = round(self.key_lifetime * 1e6)
        with self.database.transaction() as tx:
            tx.lock("used keys")
            moment = tx.now()
            if tx.may_delete("hitlguard_used_keys"):  # If not, they stay until `prune`.
                tx.change("DELETE FROM hitlguard_used_keys WHERE kept_until < ?", moment)
            sql = "INSERT INTO hitlguard_used_keys VALUES (?, ?) ON CONFLICT DO NOTHING"
            return tx.change(sql, key_of(key), moment + life) == 1


def _is_submitted(entry: Entry) -> bool:
    return not entry.deferred and entry.row.runner is None
