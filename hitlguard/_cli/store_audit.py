"""`hitlguard audit list`, `verify`, `export` and `prune`."""

import argparse
import csv
import dataclasses
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any, TextIO, get_args

from .. import AuditEvent
from .._core.arguments.views import to_json
from .._core.base.clock import steady
from .._core.base.records import EventType
from .._core.base.text import visible
from . import common
from .common import Commands, say

# In many countries a spreadsheet also starts a new cell after a semicolon.
_FORMULA = re.compile(r"(^|;)(?=[ \"]*[-=+@\uff0d\uff1d\uff0b\uff20])")


def register(commands: Commands) -> None:
    audit = commands.add_parser("audit", help="read, verify, export or prune the journal")
    actions = audit.add_subparsers(metavar="ACTION", required=True)
    add = partial(common.add_command, actions, has_json=True)
    listing = add("list", _list, "list the latest events, oldest first")
    verify = add("verify", _verify, "check the hash chains", fails_if="the journal was altered")
    export = add("export", _export, "write events as JSON Lines or CSV", has_json=False)
    prune = add("prune", _prune, "delete old events")

    for parser in (listing, export):
        parser.add_argument("--request", metavar="ID", help="only this request's events")
        parser.add_argument("--tool", help="only this tool's events")
        parser.add_argument("--session", help="only this session's events")
        parser.add_argument(
            "--type", choices=get_args(EventType), metavar="TYPE", help="%(choices)s"
        )
        parser.add_argument("--since", type=common.seconds, metavar="AGE", help="such as 12h or 7d")
    listing.add_argument(
        "--limit", type=common.positive, default=50, metavar="N", help="default: 50"
    )
    verify.add_argument(
        "--head",
        action="append",
        default=[],
        metavar="WRITER:NUMBER:HASH",
        help="a head from your telemetry that the journal must still hold",
    )
    export.add_argument(
        "--format", choices=["jsonl", "csv"], help="default: csv for a .csv file, otherwise jsonl"
    )
    export.add_argument("--output", "-o", metavar="FILE", help="a new file (default: stdout)")
    prune.add_argument(
        "--older-than", type=common.seconds, required=True, metavar="AGE", help="such as 90d"
    )


def _filters(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("request", "tool", "session", "type", "since")
    return {name: getattr(arguments, name) for name in names}


def _list(arguments: argparse.Namespace) -> int:
    events = list(
        common.open_journal(arguments).events(**_filters(arguments), last=arguments.limit)
    )
    if arguments.json:
        common.print_json([event.to_dict() for event in events])
    elif events:
        common.print_table(["TIME", "EVENT", "TOOL", "BY", "REQUEST", "DETAIL"], map(_row, events))
    else:
        say("No events.")
    return 0


def _row(event: AuditEvent) -> list[object]:
    # On a request, the reason is the agent's own claim, and must not read as a reviewer's.
    reason = None if event.type in ("requested", "planned") else event.reason
    detail = event.summary or event.error or reason or to_json(event.arguments)
    kind = f"{event.type}: {event.outcome}" if event.type in ("refused", "alert") else event.type
    return [common.utc_time(event.time), kind, event.tool, event.by, event.request_id, detail]


def _verify(arguments: argparse.Namespace) -> int:
    with _progress("Verified") as progress:
        result = common.open_journal(arguments).verify(arguments.head, progress=progress)
    if arguments.json:
        common.print_json({"intact": bool(result), **dataclasses.asdict(result)})
    elif result:
        pruned = f" {result.pruned:,} older event(s) were pruned." if result.pruned else ""
        say(f"Intact: {result.rows:,} event(s) in {result.chains:,} chain(s).{pruned}")
    else:
        for line in ["The journal has been altered.", *result.problems]:
            say(line)
    if result.uncovered and not arguments.json:
        say(f"No head covers {len(result.uncovered):,} chain(s), which could have been rewritten:")
        for writer in result.uncovered:
            say(f"  {writer}")
    return 0 if result else 1


def _export(arguments: argparse.Namespace) -> int:
    path, journal = arguments.output, common.open_journal(arguments)
    is_csv = (arguments.format or os.path.splitext(path or "")[1].lower().lstrip(".")) == "csv"
    events = journal.json_lines(**_filters(arguments))
    # Read before anything is written, so that a mistyped database leaves no file behind.
    first = list(islice(events, 1))
    with _output(path) as stream, _progress("Exported") as progress:
        lines = _counted(chain(first, events), None if stream.isatty() else progress)
        if is_csv:
            writer = csv.writer(stream, quoting=csv.QUOTE_ALL, lineterminator="\n")
            writer.writerow(AuditEvent._fields)
            writer.writerows(map(_csv_row, lines))
        else:
            stream.writelines(f"{line}\n" for line in lines)
    return 0


def _counted(lines: Iterable[str], progress: Callable[[int], None] | None) -> Iterator[str]:
    for count, line in enumerate(lines, 1):
        yield line
        if progress and count % 1000 == 0:
            progress(count)


@contextmanager
def _output(path: str | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    # Never over an existing file, which might be the database, and as private as the database.
    descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    try:
        with open(descriptor, "w", encoding="utf-8", newline="") as stream:
            yield stream
    except BaseException:
        os.unlink(path)  # Half an export could pass for a whole one.
        raise


def _csv_row(line: str) -> list[object]:
    return [None if value is None else _csv_cell(value) for value in json.loads(line).values()]


def _csv_cell(value: object) -> object:
    if value == []:
        return ""
    if isinstance(value, int | float):
        return value
    text = visible(value if isinstance(value, str) else to_json(value))
    # To search a whole text is slow, and without a semicolon only its start can be a formula.
    return _FORMULA.sub(r"\1'", text) if ";" in text or _FORMULA.match(text) else text


def _prune(arguments: argparse.Namespace) -> int:
    with _progress("Pruned") as progress:
        journal = common.open_journal(arguments)
        count = journal.prune(arguments.older_than, progress=progress)
    if arguments.json:
        common.print_json({"pruned": count})
    else:
        say(f"Pruned {count:,} event(s).")
        if journal.head:
            say(f"Keep the head of this pruning's record: {journal.head}")
    return 0


@contextmanager
def _progress(verb: str) -> Iterator[Callable[[int], None]]:
    """Yield a function that shows a running count, if stderr is a terminal."""
    is_terminal, due, line = sys.stderr.isatty(), 0.0, ""

    def show(count: int) -> None:
        nonlocal due, line
        if is_terminal and steady() >= due:
            due, line = steady() + 0.1, f"{verb} {count:,} events..."
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
