"""Cuts the old start off each chain, and tells such a cut from a deletion.

A pruning is first written to the journal, as an alert whose `through` gives the last row to go from
each chain. So a crash leaves no cut unrecorded. When a record is itself about to be pruned, the new
one repeats it.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from .._core.base.clock import now
from .._core.base.records import AuditEvent
from ._chains import BEFORE_ALL, Broken, Progress, chains, walk
from ._db.database import PAGE, Database
from ._db.driver import Tx

# Characters of events to delete in one transaction, during which SQLite's other writers wait. Much
# smaller ones are slow, because each rewrites pages from all over the index of request ids.
_BATCH_SIZE = 8_000_000

Cuts = dict[str, int]
"""For each writer, the number of the last row that is pruned."""


class _Record(NamedTuple):
    at: int
    through: Cuts | None
    """None in a record that gives only a count, as those of version 0.1.0 do."""


def unrecorded(database: Database) -> dict[str, str]:
    """The chains that have lost more of their start than any pruning records, with the problem."""
    # Read before the records, so that a pruning under way cannot show its cut without its record.
    bases = {chain.writer: chain.base for chain in chains(database) if chain.base}
    records = list(_records(database)) if bases else []
    if records and records[-1].through is None:
        return {}
    recorded = _merged(records)
    return {
        writer: f"rows {last + 1} to {base} are missing, and no pruning records that"
        for writer, base in bases.items()
        if base > (last := recorded.get(writer, 0))
    }


def prune(
    database: Database,
    before: int,
    write: Callable[[AuditEvent], object],
    progress: Progress | None,
) -> int:
    """Delete the rows older than `before`, once `write` has committed the record of that."""
    # To prune a chain with a fault would delete the evidence, or pass a deletion off as a pruning.
    faults = unrecorded(database)
    records = list(_records(database))
    through, spans, checked = _merged(records), {}, 0
    for chain in chains(database):
        if chain.writer in faults:
            continue
        last, edges, size = chain.base, [chain.base], 0
        try:
            for _, number, at, _, _, _, _, event, _ in walk(database, chain):
                if at >= before:
                    break
                if size >= _BATCH_SIZE:
                    edges.append(last)
                    size = 0
                last, checked, size = number, checked + 1, size + len(event)
                if progress and checked % PAGE == 0:
                    progress(checked)
        except Broken as fault:
            faults[chain.writer], last = str(fault), chain.base
        through[chain.writer] = max(last, through.get(chain.writer, 0))
        if last > chain.base:
            spans[chain.writer] = [*edges, last]

    lasting = _merged([record for record in records if record.at >= before])
    news = {writer: last for writer, last in through.items() if last > lasting.get(writer, 0)}
    if spans or (records and records[-1].through is None):
        count = sum(edges[-1] - edges[0] for edges in spans.values())
        reason = f"{count} old event(s) were pruned from the journal"
        details = {"through": news}
        write(AuditEvent("alert", now(), "", "", 0, details, outcome="pruned", reason=reason))
    pruned = sum(
        database.write(partial(_cut, writer=writer, after=after, last=last))
        for writer, edges in spans.items()
        for after, last in pairwise(edges)
    )
    for writer, problem in faults.items():
        raise ValueError(f"chain {writer}: {problem}, so it is not pruned")
    return pruned


def _cut(tx: Tx, writer: str, after: int, last: int) -> int:
    tx.expect_slow_query()
    sql = "SELECT hash FROM hitlguard_journal WHERE writer = ? AND number = ?"
    for (hash,) in tx.rows(sql, writer, last):  # None if another pruning came first.
        sql = "UPDATE hitlguard_chains SET base = ?, base_hash = ? WHERE writer = ? AND base < ?"
        tx.change(sql, last, hash, writer, last)
    # With no lower bound, PostgreSQL would step over all the rows deleted so far, for each batch.
    sql = "DELETE FROM hitlguard_journal WHERE writer = ? AND number > ? AND number <= ?"
    return tx.change(sql, writer, after, last)


def _merged(records: list[_Record]) -> Cuts:
    cuts: Cuts = {}
    for record in records:
        for writer, last in (record.through or {}).items():
            cuts[writer] = max(last, cuts.get(writer, 0))
    return cuts


def _records(database: Database) -> Iterator[_Record]:
    """The prunings that the journal records, oldest first."""
    sql = (
        "SELECT at, writer, number, event FROM hitlguard_journal WHERE request_id = '' "
        "AND type = 'alert' AND (at, writer, number) > (?, ?, ?) ORDER BY at, writer, number"
    )
    for at, _, _, text in database.scan(sql, BEFORE_ALL):
        # A damaged record excuses nothing, and the check of its chain reports it.
        with suppress(ValueError, TypeError, LookupError, AttributeError):
            if (event := json.loads(text))["outcome"] == "pruned":
                cuts = event["arguments"].get("through")
                through = None if cuts is None else {k: int(n) for k, n in cuts.items()}
                yield _Record(int(at), through)
