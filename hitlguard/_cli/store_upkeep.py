"""`hitlguard migrate` and `prune`."""

import argparse

from .common import Commands, add_command, open_queue, print_json, say, seconds


def register(commands: Commands) -> None:
    add_command(commands, "migrate", _migrate, "bring the database's tables up to date")
    prune = add_command(
        commands, "prune", _prune, "delete finished requests and idle sessions", has_json=True
    )
    prune.add_argument(
        "--older-than", type=seconds, required=True, metavar="TIME", help="such as 90d"
    )
    prune.add_argument(
        "--unreported", action="store_true", help="even those whose ending no listener was told"
    )


def _migrate(arguments: argparse.Namespace) -> int:
    queue = open_queue(arguments)
    queue.count(up_to=1)  # Any first use migrates.
    say(f"{queue.name} is up to date.")
    return 0


def _prune(arguments: argparse.Namespace) -> int:
    pruned = open_queue(arguments).prune(arguments.older_than, unreported=arguments.unreported)
    if arguments.json:
        print_json(pruned._asdict())
    else:
        say(f"Deleted {pruned.requests:,} request(s) and {pruned.sessions:,} idle session(s).")
        if pruned.unreported:
            say(
                f"Kept {pruned.unreported:,} request(s) whose ending no listener has been told. "
                "Call run_approved() in a process that has their tools, or add --unreported."
            )
    return 0
