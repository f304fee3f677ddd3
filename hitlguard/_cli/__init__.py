"""The `hitlguard` command. Each module adds its own subcommands."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from . import demo, inbox, mcp, policy, slack, store_audit, store_queue, store_stats, store_upkeep
from .common import complain

_MODULES = (demo, mcp, policy, store_queue, store_audit, store_stats, store_upkeep, inbox, slack)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="hitlguard", description="Put a human between an AI agent and its dangerous tools."
    )
    parser.add_argument("--version", action="version", version=version("hitlguard"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _MODULES:
        module.register(commands)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parser.parse_args(argv)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, ValueError, ModuleNotFoundError) as error:
        for line in str(error).split("\n"):
            complain(line)
        return 2
    return status
