"""Brings the end of a deferred request to a session that is kept outside the queue's database."""

import threading
from concurrent.futures import Future
from weakref import ref

from .._core.arguments.secrets import scrub
from .._core.base.clock import Deadline
from .._core.gate.call import BoundCall
from ._consequences import RejectionTarget
from ._db.database import Database
from ._db.driver import StoreError, Tx
from ._db.watcher import Subscription
from ._entries import Entry, find
from ._states import UNRUN


class EndingSubscription(Subscription):
    """Keeps little of the call, because it lasts until the request is answered or expires."""

    def __init__(
        self,
        database: Database,
        entry: Entry,
        call: BoundCall,
        rejections: list[RejectionTarget],
        confirmer: object,
    ) -> None:
        super().__init__()
        self._database, self._id, self._round = database, entry.id, entry.row.round
        self._confirmer, self._deadline = ref(confirmer), Deadline(entry.seconds_left)
        self._lock = threading.Lock()
        self._secrets, self._rejections = call.view.secrets, rejections

    def start(self) -> None:
        self._database.watcher.add(self._id, self)
        self._database.read_soon(self._look).add_done_callback(self._retry_if_lost)

    def stop(self) -> None:
        self._database.watcher.remove(self._id, self)

    def is_over(self) -> bool:
        return self._confirmer() is None or self._deadline.passed()

    def set(self) -> None:
        # In the notifying thread, so that the session knows before `decide` returns.
        try:
            self._database.read(self._look)
        except StoreError:
            self._look_later()

    def _retry_if_lost(self, reading: Future[None]) -> None:
        if reading.exception():
            self._look_later()

    def _look_later(self) -> None:
        # The watcher will not notify again, unless its own connection failed too.
        self._database.leases.keep(self, self._look, once=True)

    def _look(self, tx: Tx) -> None:
        entry = find(tx, self._id, self._round)
        # An approval may yet be reopened, or withdrawn by a stop.
        if entry and entry.state in UNRUN:
            return
        # Several threads may notify at once. None may return before one has applied the answer.
        with self._lock:
            if entry and not self.is_set:
                self.is_set = True
                self._apply(entry)
        self.stop()

    def _apply(self, entry: Entry) -> None:
        no = entry.decision if entry.state == "rejected" else None
        for sessions, session, rejected in self._rejections:
            if no is not None:
                reason = no.reason and scrub(no.reason, self._secrets)
                sessions.reject(session, rejected, no, reason)
            elif entry.state == "withdrawn":
                sessions.withdraw(session, entry.id)
                if entry.stopped and session:
                    sessions.stop(session)
            sessions.flush_soon()
