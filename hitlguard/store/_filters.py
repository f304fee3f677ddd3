"""Which requests are wanted: as SQL, and as a look at each row where SQL cannot tell."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, get_args

from .._core.base.text import fold
from ._db.driver import StoreError, indexed, pack, to_micros
from ._db.leases import this_process
from ._entries import Entry
from ._states import STARTED, UNRUN, State
from ._vote import Vote

Wanted = State | Literal["closed", "approved_or_run"]

# Characters that stored JSON spells as themselves, and that mean nothing special to LIKE.
_LITERAL = re.compile(r"[a-z0-9 ./:@-]+")
# Only a look at each row's process can tell whether it is in one of these.
_BY_PROCESS = ("running", "interrupted", "abandoned")
_IS_LIVE = (
    "expires_at > ? AND "
    "(alive_until IS NULL OR deferred = 1 OR alive_until > ? OR coalesce(runner, '') = ?)"
)
_SEARCHED = ("tool", "server", "impact", "reason", "triggers", "session_id", "user", "arguments")


class Filters(TypedDict, total=False):
    """What a request must match. `None` matches any."""

    tool: str | None
    uses: str | None
    """A tool that is called by the request, or by a step of its plan."""
    owner: str | None
    id: str | Sequence[str] | None
    """One id or several. An id that was asked again has an entry for each round."""
    reviewer: str | None
    """Someone who voted, in any letter case."""
    text: str | None
    """Part of a name, value or reason in the request or its votes, in any letter case."""
    asked_from: dt.datetime | None
    asked_before: dt.datetime | None


@dataclass(frozen=True)
class Filter:
    state: Wanted | None = None
    session: str | None = None
    user: str | None = None
    tool: str | None = None
    uses: str | None = None
    owner: str | None = None
    id: str | Sequence[str] | None = None
    reviewer: str | None = None
    text: str | None = None
    asked_from: dt.datetime | None = None
    asked_before: dt.datetime | None = None

    def __post_init__(self) -> None:
        texts = (self.session, self.user, self.tool, self.uses, self.owner, self.reviewer)
        if not all(isinstance(text, str | None) for text in (*texts, self.text, *self._ids)):
            raise TypeError("session, user, tool, owner and the other names must be strings")
        for moment in (self.asked_from, self.asked_before):
            if moment is not None and not (isinstance(moment, dt.datetime) and moment.tzinfo):
                raise TypeError("asked_from and asked_before must be datetimes with a time zone")

    def where(self, now: int) -> tuple[str, list[Any]]:
        """SQL that takes every match. If `needs_a_look`, it takes others too."""
        tests = [_state_test(self.state, now), *self._tests()]
        values = [value for _, *values in tests for value in values]
        return f"WHERE {' AND '.join(test[0] for test in tests)}", values

    @property
    def needs_a_look(self) -> bool:
        return self.state in _BY_PROCESS or bool(self.reviewer or self.text)

    def matches(self, entry: Entry) -> bool:
        """For an entry that `where` took. Its request is read only to search for a text."""
        if self.state in (*_BY_PROCESS, *UNRUN) and entry.state != self.state:
            return False
        if self.reviewer and not self.votes_on(entry):
            return False
        part = (self.text or "").casefold()
        return not part or any(part in text.casefold() for text in _texts_of(entry))

    def votes_on(self, entry: Entry) -> list[Vote]:
        """The reviewer's votes, or everyone's."""
        name = fold(self.reviewer or "")
        return [vote for vote in entry.votes if not name or name in map(fold, vote.decision.names)]

    @property
    def _ids(self) -> Sequence[str]:
        return [self.id] if isinstance(self.id, str) else self.id or ()

    def _tests(self) -> Iterator[tuple[Any, ...]]:
        names = {"session_id": self.session, "user_name": self.user, "tool": self.tool}
        for column, text in names.items():
            if text is not None:
                yield f"{column} = ?", indexed(text)
        if self.owner is not None:
            yield "owner = ?", pack(self.owner)
        if self.uses is not None:
            # Not LIKE, which ignores letter case in SQLite alone.
            in_plan = "tool = 'plan' AND replace(request, ?, '') <> request"
            step = f',"tool":{pack(self.uses)},"tier":'
            yield f"(tool = ? OR {in_plan})", indexed(self.uses), step
        if self.id is not None:
            yield f"id IN ({', '.join('?' * len(self._ids)) or 'NULL'})", *map(indexed, self._ids)
        if self.asked_from is not None:
            yield "asked_at >= ?", to_micros(self.asked_from)
        if self.asked_before is not None:
            yield "asked_at < ?", to_micros(self.asked_before)
        if self.reviewer:
            yield "lower(votes) LIKE ?", _pattern(self.reviewer.strip())
        if self.text:
            yield "lower(request || votes || coalesce(note, '')) LIKE ?", _pattern(self.text)


def _state_test(state: Wanted | None, now: int) -> tuple[Any, ...]:
    live = now, now, this_process()
    if state in UNRUN:
        return f"state = '{state}' AND {_IS_LIVE}", *live
    if state == "abandoned":
        return f"state IN {UNRUN} AND expires_at > ? AND alive_until IS NOT NULL", now
    if state == "expired":
        return "(state = 'expired' OR state IN ('pending', 'approved') AND expires_at <= ?)", now
    if state == "closed":
        return f"NOT (state = 'pending' AND {_IS_LIVE})", *live
    if state == "approved_or_run":
        return f"(state IN {STARTED} OR state = 'approved' AND {_IS_LIVE})", *live
    if state in get_args(State):
        return ("state = ?", "running" if state == "interrupted" else state)
    if state is None:
        return ("1 = 1",)
    states = ", ".join(get_args(State))
    raise ValueError(f"state must be closed, approved_or_run, {states}; not {state!r}")


def _pattern(text: str) -> str:
    """A LIKE pattern for the lower-cased JSON of anything that holds the text."""
    return f"%{max(_LITERAL.findall(text.lower()), key=len, default='')[:100]}%"


def _texts_of(entry: Entry) -> Iterator[str]:
    values: list[Any] = [entry.note]
    for vote in entry.votes:
        values += [vote.decision.names, vote.decision.reason, vote.decision.arguments]
    # One damaged row must not end the search.
    with suppress(StoreError):
        values += [getattr(entry.original, name) for name in _SEARCHED]
    while values:
        value = values.pop()
        if isinstance(value, dict):
            values += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            values += value
        elif value is not None:
            yield str(value)
