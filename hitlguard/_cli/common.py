"""What the commands share: their options, and output that is safe for a terminal.

The store is imported only when a command uses it, so the others start sooner and need no sqlite3.
"""

import argparse
import datetime as dt
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from unicodedata import east_asian_width

from .._core.base.text import visible
from ..confirmers._console.review import os_user as os_user
lazy from ..store import ApprovalQueue, Journal

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_MAX_CELL = 60


def add_command(
    commands: Commands,
    name: str,
    run: Callable[[argparse.Namespace], int],
    help: str,
    *,
    fails_if: str | None = None,
    has_json: bool = False,
) -> argparse.ArgumentParser:
    """Add a command that uses a database."""
    one = f"1 if {fails_if}, " if fails_if else ""
    epilog = f"Exit status: 0 on success, {one}2 for bad input or a database error."
    parser = commands.add_parser(name, help=help, description=help, epilog=epilog)
    parser.add_argument(
        "--db", metavar="URL", help="a SQLite file or a postgresql:// URL (default: $HITLGUARD_DB)"
    )
    if has_json:
        parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)
    return parser


def location(arguments: argparse.Namespace) -> str:
    url: str | None = os.environ.get("HITLGUARD_DB") if arguments.db is None else arguments.db
    if not url:
        raise ValueError("say which database with --db or HITLGUARD_DB")
    return url


def open_queue(arguments: argparse.Namespace) -> ApprovalQueue:
    return ApprovalQueue(location(arguments), create=False)


def open_journal(arguments: argparse.Namespace) -> Journal:
    return Journal(location(arguments), create=False)


def seconds(text: str) -> float:
    """Read an option such as 90d."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhdw])", text)
    if not match or not 0 < (length := float(match[1]) * _UNITS[match[2]]) <= 3650 * _UNITS["d"]:
        raise argparse.ArgumentTypeError("write a time such as 30m, 12h or 90d, up to ten years")
    return length


def positive(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,17}", text):
        raise argparse.ArgumentTypeError("write a whole number above 0")
    return int(text)


def say(text: str) -> None:
    """Print one line that may hold untrusted text."""
    print(visible(text))


def complain(text: str) -> None:
    print(f"hitlguard: {visible(text)}", file=sys.stderr)


def print_json(value: object) -> None:
    # ASCII, so that it is as safe for a terminal as for a parser.
    print(json.dumps(value, indent=2))


def print_table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Line up cells of untrusted text. All but the first are cut if they are long."""
    lines = [list(head), *([visible(str(row[0])), *map(_cell, row[1:])] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell + " " * (most - _width(cell)) for cell, most in zip(line, widths, strict=True)
        )
        print("  ".join(cells).rstrip())


def utc_time(moment: dt.datetime) -> str:
    return f"{moment.astimezone(dt.UTC):%Y-%m-%d %H:%M:%S}Z"


def _cell(value: object) -> str:
    text = "-" if value is None or value == "" else visible(str(value)[: _MAX_CELL + 1])
    return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL - 3]}..."


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (east_asian_width(c) in "WF") for c in text)
