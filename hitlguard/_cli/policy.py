"""`hitlguard policy check`."""

import argparse

from .. import Guard, Policy
from .._policy.names import split_server
from . import policy_init
from .common import Commands, say


def register(commands: Commands) -> None:
    policy = commands.add_parser("policy", help="start or check a policy file")
    actions = policy.add_subparsers(metavar="ACTION", required=True)
    policy_init.register(actions)
    check = actions.add_parser(
        "check",
        help="validate a policy file, and show each tool's tier, conditions and why",
        epilog="Exit status: 0 if all is well, 1 if an entry matches no TOOL or another overrides "
        "it, 2 for a bad file.",
    )
    check.add_argument("file", metavar="FILE", help="a .toml, .yaml or .json file")
    check.add_argument(
        "tools",
        metavar="TOOL",
        nargs="*",
        help="a name, or server/name; default: the file's own entries",
    )
    check.set_defaults(run=_check)


def _check(arguments: argparse.Namespace) -> int:
    policy = Policy.load(arguments.file)
    # The description names each misspelt entry, so the guard's alerts would only repeat it.
    guard = Guard(policy=policy, audit=[lambda event: None], notify=lambda event: None)
    names = map(split_server, arguments.tools or policy.names())
    # A guard describes only the tools that are still in use.
    _kept = [guard.declare(tool, server=server) for tool, server in names]
    description = guard.describe()
    print(description)
    if not arguments.tools:
        if policy.keywords:
            print(f"Tier 3 by keyword: {', '.join(policy.keywords)}")
        print(f"Any other tool: tier {policy.default_tier}")
    overridden = policy.overridden()
    for entry, other in overridden:
        say(f"the tier of the policy entry {entry!r} never applies; {other!r} is stricter")
    return 1 if description.unmatched or overridden else 0
