"""The journal's hash chains: how a row is linked and checked.

A row's hash covers all its other columns and the hash before it. `hitlguard_chains` holds both
ends of each chain, so that a row taken from either end is missed too.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ._db.database import PAGE, Database
from ._db.driver import Row

COLUMNS = "writer, number, at, type, tool, request_id, session_id, event, hash"
BEFORE_ALL = (-(2**62), "", 0)
"""Sorts before the `(at, writer, number)` of every row."""

_MAX_PROBLEMS = 100
_CHAINS = "SELECT writer, base, base_hash, head, head_hash FROM hitlguard_chains"
# One statement, so that a writer at work cannot make its newest rows look stray.
_STRAYS = (
    "SELECT j.writer, min(j.number) FROM hitlguard_journal j "
    "LEFT JOIN hitlguard_chains c ON c.writer = j.writer AND c.writer > '' "
    "WHERE c.writer IS NULL OR j.number <= c.base OR j.number > c.head "
    f"OR j.number <> CAST(j.number AS BIGINT) GROUP BY j.writer LIMIT {_MAX_PROBLEMS}"
)

Progress = Callable[[int], object]


class Head(NamedTuple):
    """The last row of one writer's chain, at some moment. Its text is `WRITER:NUMBER:HASH`."""

    writer: str
    number: int
    hash: str

    def __str__(self) -> str:
        return f"{self.writer}:{self.number}:{self.hash}"

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = text.strip().split(":")
        if len(parts) != 3 or not text.isascii() or not parts[1].isdigit() or len(parts[1]) > 18:
            raise ValueError(f"a head looks like WRITER:NUMBER:HASH, not {text!r:.200}")
        return cls(parts[0], int(parts[1]), parts[2])


@dataclass(slots=True)
class Verification:
    """True if nothing is wrong. `problems` holds up to 100 faults.

    If heads were given, `uncovered` names the chains with rows that had none: whoever can write to
    the database could have made those up.
    """

    rows: int = 0
    chains: int = 0
    pruned: int = 0
    problems: list[str] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return not self.problems

    def report(self, writer: str, problem: str) -> None:
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(f"chain {writer}: {problem}")


class Chain(NamedTuple):
    writer: str
    base: int
    base_hash: str
    head: int
    head_hash: str


class Broken(Exception):
    pass


def link(previous: str, columns: Row) -> str:
    # Stored text is ASCII without line breaks, and "\0" cannot be mistaken for any of it.
    text = "\n".join("\0" if value is None else str(value) for value in (previous, *columns))
    return hashlib.sha256(text.encode()).hexdigest()


def verify(database: Database, heads: list[Head], progress: Progress | None) -> Verification:
    result, covered = Verification(), {head.writer for head in heads}
    for chain in chains(database):
        result.chains += 1
        result.pruned += chain.base
        if heads and chain.writer not in covered and chain.head > chain.base:
            result.uncovered.append(chain.writer)
        try:
            for _ in walk(database, chain):
                result.rows += 1
                if progress and result.rows % PAGE == 0:
                    progress(result.rows)
        except Broken as fault:
            result.report(chain.writer, str(fault))
    for writer, number in database.rows(_STRAYS, is_slow=True):
        result.report(writer, f"row {number} lies outside the chain")
    for head in heads:
        if problem := _departure(database, head):
            result.report(head.writer, problem)
    return result


def chains(database: Database) -> Iterator[Chain]:
    return map(Chain._make, database.scan(f"{_CHAINS} WHERE writer > ? ORDER BY writer", ("",)))


def _find_chain(database: Database, writer: str) -> Chain | None:
    rows = database.rows(f"{_CHAINS} WHERE writer = ?", writer)
    return Chain(*rows[0]) if rows else None


def walk(database: Database, chain: Chain) -> Iterator[Row]:
    """Yield a chain's rows in order, each checked, and raise `Broken` at the first fault."""
    number, hash = chain.base, chain.base_hash
    sql = f"SELECT {COLUMNS} FROM hitlguard_journal WHERE writer = ? AND number > ? AND number <= ?"
    while number < chain.head:
        last = min(number + PAGE, chain.head)
        page = database.rows(f"{sql} ORDER BY number", chain.writer, number, last)
        if not page or page[0][1] != number + 1:
            latest = _find_chain(database, chain.writer)
            if latest is None or latest.base <= number:
                raise Broken(f"row {number + 1} is missing")
            chain = latest  # It was pruned meanwhile.
            number, hash = chain.base, chain.base_hash
            continue
        for row in page:
            if row[1] != number + 1:
                raise Broken(f"row {number + 1} is missing")
            number, hash = number + 1, link(hash, row[:-1])
            if hash != row[-1]:
                raise Broken(f"row {number} was changed or moved")
            yield row
    if (number, hash) != (chain.head, chain.head_hash):
        raise Broken("it does not end at its recorded head")


def _departure(database: Database, head: Head) -> str | None:
    """How the journal differs from a head that was kept elsewhere."""
    sql = "SELECT hash FROM hitlguard_journal WHERE writer = ? AND number = ?"
    found = [hash for (hash,) in database.rows(sql, head.writer, head.number)]
    if not found and (chain := _find_chain(database, head.writer)):
        if head.number < chain.base:
            return f"row {head.number} has been pruned, so it cannot be checked; use a later head"
        if head.number == chain.base:
            found = [chain.base_hash]
    if not found:
        return f"row {head.number} is missing, so the chain was cut or removed"
    return None if found == [head.hash] else f"it was rewritten at or before row {head.number}"
