"""`hitlguard stats`."""

import argparse
import dataclasses
import datetime as dt
import json
import re
from itertools import starmap

from .._core.base.clock import now
from .._display import duration
from . import common
from .common import Commands, os_user, say
lazy from ..store import Figures, Stats

_COLUMNS = ["APPROVED", "EDITED", "REJECTED", "RATE", "MEDIAN", "90% WITHIN"]
_PROMOTION_LASTS = dt.timedelta(days=90)
# A model may choose a tool's name, and in a policy a * or a ? would promote other tools too.
_PLAIN_NAME = re.compile(r"[\w./:-]+", re.ASCII)


def register(commands: Commands) -> None:
    help = "approval rates and response times, by tool and by reviewer"
    stats = common.add_command(commands, "stats", _stats, help, has_json=True)
    stats.add_argument("--since", type=common.seconds, metavar="AGE", help="such as 30d")
    stats.add_argument(
        "--promote-after",
        type=common.positive,
        default=50,
        metavar="N",
        help="clean approvals after which to suggest tier 2 (default: 50)",
    )


def _stats(arguments: argparse.Namespace) -> int:
    stats = common.open_queue(arguments).stats(arguments.since)
    promotions = _promotions(stats, arguments.promote_after)
    if arguments.json:
        common.print_json({**dataclasses.asdict(stats), "promotions": promotions})
        return 0
    if not stats.tools:
        say("No answers yet.")
        return 0
    common.print_table(["TOOL", *_COLUMNS], starmap(_row, stats.tools.items()))
    print()
    common.print_table(["REVIEWER", *_COLUMNS], starmap(_row, stats.reviewers.items()))
    if stats.hasty:
        print()
    for name in stats.hasty:
        figures = stats.reviewers[name]
        say(
            f"Check on {name}: approved all {figures.approved:,} requests, "
            f"{figures.quick:,} of them within 2 seconds."
        )
    if promotions:
        print("\n# These tools have earned tier 2. To grant it, add this to your policy:")
        print("promotions:")
        for promotion in promotions:
            pairs = ", ".join(f"{key}: {json.dumps(text)}" for key, text in promotion.items())
            print(f"  - {{{pairs}}}")
    return 0


def _promotions(stats: Stats, least: int) -> list[dict[str, str]]:
    by, until = os_user(), (now() + _PROMOTION_LASTS).date().isoformat()
    return [
        {"tool": tool, "by": by, "until": until, "reason": f"{count} clean approvals"}
        for tool, count in stats.clean.items()
        # A dry-run plan is asked for under this name, but is no tool.
        if count >= least and tool != "plan" and _PLAIN_NAME.fullmatch(tool)
    ]


def _row(name: str, figures: Figures) -> list[object]:
    # Rounded down, so that only a tool that was never rejected shows 100%.
    rate = f"{100 * figures.approved // (figures.approved + figures.rejected)}%"
    times = map(_time, [figures.median_seconds, figures.p90_seconds])
    return [name, figures.approved, figures.edited, figures.rejected, rate, *times]


def _time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else duration(seconds)
