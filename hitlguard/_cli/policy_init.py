"""`hitlguard policy init`."""

import argparse
import asyncio

from .common import Commands
lazy from ..integrations._proxy import list_tools, starter_policy


def register(actions: Commands) -> None:
    parser = actions.add_parser(
        "init",
        help="print a starter policy, in TOML, for an MCP server's tools",
        usage="%(prog)s -- COMMAND...",
        epilog="Exit status: 0 on success, 2 if the server did not list its tools.",
    )
    parser.add_argument("command", metavar="COMMAND", nargs="+", help="what starts the server")
    parser.set_defaults(run=_init)


def _init(arguments: argparse.Namespace) -> int:
    print(starter_policy(asyncio.run(list_tools(arguments.command))))
    return 0
