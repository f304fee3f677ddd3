"""How tools are judged and how reviewers behave."""

import json
import math
from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ._db.database import Database
from ._db.driver import to_moment

# A reviewer is flagged after this many answers, if all were approvals and nine in ten were quick.
_ENOUGH_TO_JUDGE = 10
_QUICK_SECONDS = 2
_QUICK_SHARE = 0.9

ANONYMOUS = "(no name)"


@dataclass(frozen=True, slots=True)
class Figures:
    """The answers for one tool, by one reviewer or on one day. Times are in seconds."""

    approved: int
    rejected: int
    edited: int
    approval_rate: float
    median_seconds: float
    p90_seconds: float
    quick: int
    """Answers given within two seconds."""


@dataclass(frozen=True, slots=True)
class Stats:
    tools: dict[str, Figures]
    reviewers: dict[str, Figures]
    days: dict[str, Figures]
    """By ISO date in UTC, oldest first."""
    hasty: tuple[str, ...]
    """Reviewers who approve everything, nearly always within two seconds."""
    clean: dict[str, int]
    """For each tool never rejected, edited or failed: its calls that a careful reviewer passed."""


class _Answer(NamedTuple):
    names: tuple[str, ...]
    approved: bool
    edited: bool
    at: int
    seconds: float


class _Call(NamedTuple):
    tool: str
    answers: list[_Answer]
    passed: bool
    failed: bool


class _Sum:
    def __init__(self) -> None:
        self.approved = self.edited = 0
        self.seconds = array("d")

    def add(self, answer: _Answer) -> None:
        self.approved += answer.approved
        self.edited += answer.edited
        self.seconds.append(answer.seconds)

    def figures(self) -> Figures:
        times, total = sorted(self.seconds), len(self.seconds)
        return Figures(
            approved=self.approved,
            rejected=total - self.approved,
            edited=self.edited,
            approval_rate=self.approved / total,
            median_seconds=(times[total // 2] + times[(total - 1) // 2]) / 2,
            p90_seconds=times[math.ceil(total * 0.9) - 1],
            quick=bisect_right(times, _QUICK_SECONDS),
        )


def gather(database: Database, seconds: float | None) -> Stats:
    since = 0 if seconds is None else database.read(lambda tx: tx.now()) - round(seconds * 1e6)
    sums: list[defaultdict[str, _Sum]] = [defaultdict(_Sum) for _ in range(3)]
    passed: Counter[tuple[str, frozenset[str]]] = Counter()
    blemished = set()
    for source in (_queued, _journalled):
        for call in source(database, since):
            for answer in call.answers:
                day = to_moment(answer.at).date().isoformat()
                for group, keys in zip(sums, ([call.tool], answer.names, [day]), strict=True):
                    for key in keys:
                        group[key].add(answer)
            if call.failed or any(each.edited or not each.approved for each in call.answers):
                blemished.add(call.tool)
            elif call.passed:
                passed[call.tool, frozenset(n for each in call.answers for n in each.names)] += 1
    tools, reviewers, days = (
        {key: group[key].figures() for key in sorted(group)} for group in sums
    )
    hasty = tuple(name for name, figures in reviewers.items() if _is_hasty(figures))
    clean: Counter[str] = Counter()
    for (tool, names), count in passed.items():
        if tool not in blemished and names.difference(hasty):
            clean[tool] += count
    return Stats(tools, reviewers, days, hasty, dict(sorted(clean.items())))


def _is_hasty(figures: Figures) -> bool:
    enough = figures.approved >= _ENOUGH_TO_JUDGE and not figures.rejected
    return enough and figures.quick >= _QUICK_SHARE * figures.approved


def _queued(database: Database, since: int) -> Iterator[_Call]:
    sql = (
        "SELECT seq, tool, state, asked_at, votes FROM hitlguard_requests "
        "WHERE seq > ? AND asked_at >= ? AND votes <> '[]' ORDER BY seq"
    )
    for _, tool, state, asked_at, votes in database.scan(sql, (0,), since):
        answers, edits = [], None
        for vote in json.loads(votes):
            edited, edits = vote["arguments"] not in (None, edits), vote["arguments"]
            names, waited = tuple(vote["by"]) or (ANONYMOUS,), max(vote["at"] - asked_at, 0) / 1e6
            answers.append(_Answer(names, vote["approved"], edited, vote["at"], waited))
        yield _Call(_name(tool), answers, state in ("succeeded", "delivered"), state == "failed")


def _journalled(database: Database, since: int) -> Iterator[_Call]:
    """Answers given elsewhere than in the queue, such as at a console."""
    sql = (
        "SELECT at, writer, number, type, tool, event FROM hitlguard_journal j "
        "WHERE (at, writer, number) > (?, ?, ?) AND type IN ('approved', 'rejected', 'failed') "
        "AND NOT EXISTS (SELECT 1 FROM hitlguard_requests r "
        "WHERE r.id = j.request_id AND r.votes <> '[]') "
        # A plan's steps repeat its one approval, each as if given in an instant.
        "AND (type = 'failed' OR NOT EXISTS (SELECT 1 FROM hitlguard_journal p "
        "WHERE p.request_id = j.request_id AND p.type = 'planned')) ORDER BY at, writer, number"
    )
    for at, _, _, type, tool, text in database.scan(sql, (since, "", 0)):
        event, answers = json.loads(text), []
        if type != "failed":
            names = tuple((event["by"] or ANONYMOUS).split(", "))
            edited, waited = (
                event["arguments_before"] is not None,
                (event["response_ms"] or 0) / 1e3,
            )
            answers.append(_Answer(names, type == "approved", edited, at, waited))
        yield _Call(_name(tool), answers, type == "approved", type == "failed")


def _name(stored: str) -> str:
    try:
        return str(json.loads(f'"{stored}"')) if "\\" in stored else stored
    except ValueError:  # A long name was cut within an escape.
        return stored
