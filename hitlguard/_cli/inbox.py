"""`hitlguard serve` and `hitlguard token`."""

import argparse
from contextlib import closing, suppress

from . import common
from .common import Commands, add_command, complain, location, open_queue, os_user, say
lazy from ..inbox import LOOPBACK, create_app
lazy from ..inbox._server import Server
lazy from ..store import ApprovalQueue, StoreError, Tokens

_EVERY_ADDRESS = ("0.0.0.0", "::")


def register(commands: Commands) -> None:
    serve = add_command(commands, "serve", _serve, "run the reviewers' inbox and its HTTP API")
    serve.add_argument("--port", type=_port, default=8470, help="0 picks one (default: 8470)")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on")
    serve.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="another host name that the inbox answers to, such as its proxy's; may be repeated",
    )
    serve.add_argument(
        "--ttl",
        type=common.seconds,
        default="2h",
        metavar="TIME",
        help="the longest that a request sent to the API stays open (default: 2h)",
    )

    token = commands.add_parser("token", help="manage who may use the inbox")
    actions = token.add_subparsers(title="commands", metavar="COMMAND", required=True)
    add = add_command(actions, "add", _add, "make a token, and print it once")
    add.add_argument("name", metavar="NAME", help="the name on its decisions or requests")
    add.add_argument("--role", required=True, choices=["reviewer", "agent"])
    add_command(actions, "list", _list, "show who has access", has_json=True)
    revoke = add_command(
        actions, "revoke", _revoke, "end a token and its sign-ins", fails_if="NAME has no access"
    )
    revoke.add_argument("name", metavar="NAME")


def announce_link(queue: ApprovalQueue, url: str) -> bool:
    """Print a single-use sign-in link for the OS user, unless some reviewer has a token."""
    name, minutes = os_user(), Tokens.LINK_SECONDS // 60
    if link := Tokens(queue).first_link(name):
        say(f"This link signs you in as {name}. It works once, within {minutes} min:")
        print(f"\n  {url}/sign-in?link={link}\n", flush=True)
    return link is not None


def _serve(arguments: argparse.Namespace) -> int:
    host, names = arguments.host, arguments.allow_host
    queue = ApprovalQueue(location(arguments), arguments.ttl)
    own = [] if host in _EVERY_ADDRESS else [host]
    inbox = create_app(queue, allowed_hosts=[*LOOPBACK, *own, *names])
    server = Server(inbox, host, arguments.port, proxied=bool(names))
    if host not in LOOPBACK:
        complain("tokens and cookies cross the network unencrypted; put a TLS proxy in front")
    if announce_link(queue, server.url):
        say("To add reviewers: hitlguard token add NAME --role reviewer")
    say(f"Serving {queue.name}")
    print(f"The inbox is at {server.url}", flush=True)
    server.serve_until_stopped()
    return 0


def _add(arguments: argparse.Namespace) -> int:
    is_new, queue = not _exists(arguments), ApprovalQueue(location(arguments))
    # Alone on stdout, so that a script can capture it.
    print(Tokens(queue).add(arguments.name, arguments.role))
    if is_new:
        complain(f"made a new database, {queue.name}; if you meant another, check --db")
    complain(f"that is the {arguments.role} token of {arguments.name}; it is not shown again")
    return 0


def _exists(arguments: argparse.Namespace) -> bool:
    with closing(open_queue(arguments)) as queue, suppress(StoreError):
        queue.count(up_to=0)
        return True
    return False


def _list(arguments: argparse.Namespace) -> int:
    holders = Tokens(open_queue(arguments)).list()
    if arguments.json:
        common.print_json([{**each._asdict(), "since": each.since.isoformat()} for each in holders])
    elif holders:
        rows = [
            (name, role, common.utc_time(since), "token" if has_token else "sign-in link")
            for name, role, since, has_token in holders
        ]
        common.print_table(["NAME", "ROLE", "SINCE", "BY"], rows)
    else:
        say("Nobody has access. Make a token with: hitlguard token add NAME --role reviewer")
    return 0


def _revoke(arguments: argparse.Namespace) -> int:
    if not Tokens(open_queue(arguments)).revoke(arguments.name):
        complain(f"{arguments.name} has no access; `hitlguard token list` shows who has")
        return 1
    say(f"Revoked {arguments.name}.")
    return 0


def _port(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 5 and int(text) < 2**16):
        raise argparse.ArgumentTypeError("write a number from 0 to 65535")
    return int(text)
