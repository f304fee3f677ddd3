"""A stored request, as it reads at one moment."""

import datetime as dt
import hashlib
import json
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from .._core.arguments.views import to_json
from .._core.base.errors import Refusal
from .._core.base.records import Decision, Request
from .._core.base.scopes import Session
from .._core.base.text import visible
from .._core.gate.ballot import Ballot, Terms, as_edited
from ._db.driver import StoreError, Tx, pack, to_moment
from ._db.leases import has_died, this_process
from ._shortening import shorten
from ._states import STARTED, STATE_LABELS, UNRUN, State
from ._vote import Vote

STOPPED = "a reviewer stopped its session"
GONE = "its agent is no longer waiting"
ANSWERED_ELSEWHERE = "it was answered in the application"
ALREADY_RAN = "the same call already ran"
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}")
_RUN_ENDINGS: dict[State, str] = {
    "running": ", and is still running",
    "failed": ", and failed",
    "interrupted": ", and its run was interrupted",
}


class Stored(NamedTuple):
    """The columns of `hitlguard_requests` that are read back."""

    seq: int
    id: str
    round: int
    state: State
    owner: str | None
    scope: str | None
    deferred: int
    asked_at: int
    expires_at: int
    terms: str
    votes: str
    recipe: str | None
    request: str
    short_form: str | None
    runner: str | None = None
    alive_until: int | None = None
    note: str | None = None
    stamp: int | None = None
    started_at: int | None = None
    reported: int | None = None
    call_key: str | None = None


_SELECT = f"SELECT {', '.join(Stored._fields)} FROM hitlguard_requests"


class Entry:
    """A request with its state and votes. It is a snapshot: read it again to see changes."""

    def __init__(self, row: Stored, now: int) -> None:
        self.row, self.read_at = row, now
        self.id = row.id
        self.note = row.note
        """Why it was withdrawn, or how its run went wrong."""
        self.deferred = bool(row.deferred)
        self.state: State = row.state
        if row.state in UNRUN and row.expires_at <= now:
            self.state = "expired"
        elif row.state == "running" and _is_gone(row, now):
            self.state = "interrupted"
        elif row.state in UNRUN and _is_waited_for(row) and self.is_unattended:
            self.state, self.note = "abandoned", GONE

    @property
    def is_unattended(self) -> bool:
        """Whether no live process holds its lease."""
        return self.row.runner != this_process() and _is_gone(self.row, self.read_at)

    def attended(self) -> Entry:
        """As its own agent reads it, which knows that it has not abandoned it."""
        if self.state != "abandoned":
            return self
        return Entry(self.row._replace(alive_until=None), self.read_at)

    @property
    def label(self) -> str:
        """The state in words, the same for every display."""
        return STATE_LABELS[self.state]

    @property
    def owner(self) -> str | None:
        """Who submitted it with `submit`."""
        return None if self.row.owner is None else str(json.loads(self.row.owner))

    @property
    def asked_at(self) -> dt.datetime:
        """By the same clock as the votes, unlike `request.created_at`."""
        return to_moment(self.row.asked_at)

    @property
    def started_at(self) -> dt.datetime | None:
        """When its call began to run, if it did."""
        return None if self.row.started_at is None else to_moment(self.row.started_at)

    @property
    def seconds_left(self) -> float:
        """Until it expires, as of this reading, by the database's clock."""
        return max(self.row.expires_at - self.read_at, 0) / 1e6

    @cached_property
    def original(self) -> Request:
        """The request before any reviewer's edit."""
        try:
            current = {
                # The row's own, or a reviewer could read this request and answer another.
                "id": self.id,
                "expires_at": to_moment(self.row.expires_at),
                "approvals": self.terms.approvals,
                "approvers": self.terms.listed,
            }
            stored = json.loads(self.row.request)
            request = Request.model_validate({**stored, **current})
            if self.row.short_form is not None and self.row.short_form != shorten(stored):
                raise ValueError("lists show it as another request")
            return request
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise self._damage() from error

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """What it takes to make a deferred call again."""
        try:
            return {**json.loads(self.row.recipe or "{}")}
        except (ValueError, TypeError) as error:
            raise self._damage() from error

    @cached_property
    def request(self) -> Request:
        """What an approval would run now: the request with the edits so far."""
        return as_edited(self.original, self.changes)

    @property
    def is_damaged(self) -> bool:
        """Whether `request` would raise `StoreError`. One such row must not hide the others."""
        try:
            return not self.request
        except StoreError:
            return True

    @cached_property
    def terms(self) -> Terms:
        return Terms(**json.loads(self.row.terms))

    @cached_property
    def votes(self) -> tuple[Vote, ...]:
        """Oldest first, with those that an edit has since cleared."""
        return tuple(map(Vote.load, json.loads(self.row.votes)))

    @property
    def counted(self) -> list[Decision]:
        """The decisions in `votes`, without those of revoked reviewers."""
        return [vote.decision for vote in self.votes if not vote.is_revoked]

    @property
    def changes(self) -> dict[str, Any]:
        """The edited arguments, with their new values."""
        return dict(self._ballot.changes) if self.votes else {}

    @property
    def approved_by(self) -> tuple[str, ...]:
        """Whose approval counts for the call as it now stands."""
        return self._ballot.approved_by

    @property
    def needed(self) -> int:
        return self.terms.needed

    @property
    def decision(self) -> Decision | None:
        """What the votes settled on. Only a claim or `deliver` makes an approval good for a run."""
        if self.state == "rejected":
            return self.votes[-1].decision
        return None if self.state == "pending" else self._ballot.decision

    @property
    def stopped(self) -> bool:
        """Whether it was withdrawn because a reviewer stopped its session."""
        return self.state == "withdrawn" and self.note == STOPPED

    @property
    def revised(self) -> bool:
        """Whether this id has stood for other arguments, by an edit or by being asked again."""
        return self.row.round > 1 or any(vote.decision.arguments for vote in self.votes)

    @cached_property
    def version(self) -> str:
        """Differs whenever what a reviewer would approve differs."""
        # Worked out, not stored, so that whoever submits cannot choose it.
        text = f"{self.row.round} {self.row.request} {pack(self.changes)}"
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    def preview(self, changes: Mapping[str, Any]) -> Request:
        """What `request` would be after a further edit."""
        return as_edited(self.original, {**self.changes, **changes})

    def refusal(self) -> Refusal:
        """Why a request in this state cannot run."""
        if self.state in (*STARTED, "unanswered"):
            return Refusal("used", self.describe_run())
        if self.note == ANSWERED_ELSEWHERE:
            return Refusal("used", self.note)
        if self.state == "withdrawn":
            return Refusal("stopped") if self.stopped else Refusal("expired", "it was withdrawn")
        if self.state == "rejected":
            return Refusal("rejected", self.votes[-1].decision.reason)
        if self.state == "approved":
            return Refusal("changed", "the votes changed before the approval could be used")
        return Refusal("pending" if self.state == "pending" else "expired")

    def describe_run(self) -> str:
        """When the call ran and how that went, for whoever makes or reviews the same call again."""
        when = f" at {self.started_at:%Y-%m-%d %H:%M:%S} UTC" if self.started_at else ""
        return f"{ALREADY_RAN}{when}{_RUN_ENDINGS.get(self.state, '')}"

    def to_dict(self) -> dict[str, Any]:
        """The entry as a dict that `json.dumps` accepts."""
        return {
            "id": self.id,
            "state": self.state,
            "version": self.version,
            "note": self.note,
            "owner": self.owner,
            "deferred": self.deferred,
            "asked_at": self.asked_at.isoformat(),
            "started_at": self.started_at and self.started_at.isoformat(),
            "request": plain(self.request),
            "arguments_before": self.original.arguments if self.changes else None,
            "needed": self.needed,
            "approved_by": list(self.approved_by),
            "votes": [{**vote.dump(), "at": vote.at.isoformat()} for vote in self.votes],
        }

    def __repr__(self) -> str:
        return f"<Entry {visible(to_json(self.id))} {self.state}>"

    def _damage(self) -> StoreError:
        return StoreError(f"request {visible(self.id)} is damaged")

    @cached_property
    def _ballot(self) -> Ballot:
        return self.terms.ballot(self.original, self.counted)


def _is_waited_for(row: Stored) -> bool:
    # The lease on a deferred request is only that of a process which reports on it.
    return row.alive_until is not None and not row.deferred


def _is_gone(row: Stored, now: int) -> bool:
    return (row.alive_until or 0) <= now or has_died(row.runner or "")


def session_of(request: Request) -> Session | None:
    return Session(request.session_id, request.user) if request.session_id else None


def is_id(id: object) -> bool:
    if not isinstance(id, str):
        raise TypeError(f"a request's id is a string, such as request.id, not {type(id).__name__}")
    return _ID.fullmatch(id) is not None


def plain(request: Request) -> dict[str, Any]:
    # The arguments are JSON already, and may be nested deeper than pydantic will follow.
    return {
        **request.model_dump(mode="json", exclude={"arguments"}),
        "arguments": request.arguments,
    }


def select(tx: Tx, clause: str, *values: Any, now: int | None = None) -> list[Entry]:
    rows = tx.rows(f"{_SELECT} {clause}", *values)
    moment = tx.now() if now is None and rows else now or 0
    return [Entry(Stored(*row), moment) for row in rows]


def first(tx: Tx, clause: str, *values: Any) -> Entry | None:
    return next(iter(select(tx, clause, *values)), None)


def find(tx: Tx, id: str, round: int | None = None, *, lock: bool = False) -> Entry | None:
    """The latest asking of an id, or a given one."""
    if not is_id(id):
        return None
    end = tx.for_update if lock else ""
    if round is None:
        return first(tx, f"WHERE id = ? ORDER BY round DESC LIMIT 1{end}", id)
    return first(tx, f"WHERE id = ? AND round = ?{end}", id, round)
