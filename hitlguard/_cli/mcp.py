"""`hitlguard mcp`."""

import argparse
import asyncio
import hashlib
import os
import platform
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from .. import AuditEvent, Guard, Limits, Policy, Session, session
from .._core.audit.line import line
from .common import Commands, os_user
from .otlp import exporting
lazy from ..integrations._proxy import ClientConfirmer, Relay, Tools
lazy from ..store import ApprovalQueue, Journal

# A proxy lives for days, and its user has no code in which to lift a rejection or raise a limit.
_LIMITS = Limits(rejections=600, prompts=120)


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "mcp",
        help="guard the tools of an MCP server",
        description="Stand between an MCP client and a stdio server, and gate its tool calls.",
        usage="%(prog)s [--policy FILE] [--db URL] [--name NAME] [--wait SECONDS] -- COMMAND...",
        epilog="Exit status: the server's own, or 2 if the proxy could not start.",
    )
    parser.add_argument("--policy", metavar="FILE", help="default: every tool asks")
    parser.add_argument(
        "--db",
        metavar="URL",
        help="a SQLite file or a postgresql:// URL, for requests and records "
        "(default: ask the client's own user)",
    )
    parser.add_argument("--name", type=_name, help="the server's name in policies and records")
    parser.add_argument(
        "--wait",
        type=_seconds,
        default=50.0,
        metavar="SECONDS",
        help="with --db, hold a call this long before it is reported as pending (default: 50)",
    )
    parser.add_argument("command", metavar="COMMAND", nargs="+", help="what starts the server")
    parser.set_defaults(run=_run)


def _name(text: str) -> str:
    if not text.strip() or "/" in text:
        raise argparse.ArgumentTypeError("write a name with no slash, such as git")
    return text


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(text)) <= 86400:
            return seconds
    raise argparse.ArgumentTypeError("write a number of seconds from 0 to 86400")


def _run(arguments: argparse.Namespace) -> int:
    # The protocol gets a descriptor of its own, and whatever else is printed goes to stderr.
    source, sink = sys.stdin.fileno(), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    policy = None if arguments.policy is None else Policy.load(arguments.policy)
    if arguments.db is None:
        queue = None
        guard = Guard(policy=policy, limits=_LIMITS, confirmer=ClientConfirmer(), audit=[_record])
    else:
        queue, journal = ApprovalQueue(arguments.db), Journal(arguments.db)
        queue.count(up_to=1)  # A database that cannot be used is an error now, not at each call.
        guard = Guard(policy=policy, limits=_LIMITS, confirmer=queue.deferred, audit=[journal])
    sessions = _sessions(arguments.name, arguments.command)
    relay = Relay(Tools(guard, arguments.name, sessions, queue, arguments.wait), source, sink)
    with exporting("hitlguard-mcp"):
        return asyncio.run(_serve(relay.serve(arguments.command), queue))


async def _serve(relaying: Awaitable[int], queue: ApprovalQueue | None) -> int:
    # `asyncio.run` cancels this task when the relay has ended.
    _reporting = asyncio.create_task(_report_endings(queue)) if queue else None
    return await relaying


async def _report_endings(queue: ApprovalQueue) -> None:
    """A request whose call is never made again must still have its ending on record."""
    async for entry in queue.awatch():
        if entry.state in ("rejected", "expired", "withdrawn"):
            with suppress(OSError):  # The next ending reports this one too.
                await queue.arun_approved()


def _record(event: AuditEvent) -> None:
    """Clients keep a server's stderr as its log. The default logger would leave tier 1 out."""
    sys.stderr.write(f"{line(event)}\n")


def _sessions(name: str | None, command: Sequence[str]) -> Callable[[str], Session]:
    """The same after a restart, but not for another client, server, folder, machine or user."""
    place, user = ascii([platform.node(), os.getcwd(), *command]).encode(), os_user()
    # A slow hash, because a command may hold a password and reviewers see the session's id.
    digest = hashlib.scrypt(place, salt=b"hitlguard mcp", n=2**14, r=8, p=1, dklen=6).hex()
    return lru_cache(lambda client: session(f"{name or 'mcp'}:{client[:64]}:{digest}", user))
