"""`hitlguard slack`."""

import argparse
import re
import signal
import sys
import threading

from .._core.base.errors import needs_extra
from ..ext import start_thread
from .common import Commands, add_command, location, say
lazy from ..store import ApprovalQueue

_LOOPBACK_URL = r"http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/\S*)?"


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "slack",
        _run,
        "post requests to a Slack channel, and take the answers there; "
        "needs $SLACK_BOT_TOKEN and $SLACK_APP_TOKEN",
    )
    parser.add_argument(
        "--channel", required=True, type=_channel, metavar="ID", help="such as C0123"
    )
    parser.add_argument(
        "--approver",
        required=True,
        type=_approver,
        action="extend",
        nargs="+",
        metavar="USER=NAME",
        help="who may answer, and the name on their votes, such as U0123=ops-lead; may be repeated",
    )
    parser.add_argument("--link", type=_link, metavar="URL", help="the address of the inbox")
    parser.add_argument(
        "--api-url",
        type=_api_url,
        default="https://slack.com/api/",
        metavar="URL",
        help="default: %(default)s",
    )


def _matching(pattern: str, text: str, fix: str) -> str:
    if not re.fullmatch(pattern, text):
        raise argparse.ArgumentTypeError(fix)
    return text


def _channel(text: str) -> str:
    return _matching(r"[CG][A-Z0-9]{1,30}", text, "write the ID from the channel's details: C0123")


def _approver(text: str) -> tuple[str, str]:
    fix = "write a member ID from a Slack profile, and a name: U0123=ops-lead"
    user, _, name = _matching(r"[UW][A-Z0-9]+=\S(.{0,98}\S)?", text, fix).partition("=")
    return user, name


def _link(text: str) -> str:
    _matching(r"https?://\S{1,500}", text, "write a web address, such as https://inbox.example.com")
    return text if "{id}" in text else text.rstrip("/") + "/requests/{id}"


def _api_url(text: str) -> str:
    fix = "the tokens are sent there, so write an https:// address, or an http:// one on loopback"
    return _matching(rf"https://\S+|{_LOOPBACK_URL}", text, fix)


def _run(arguments: argparse.Namespace) -> int:
    with needs_extra("slack"):
        from ..integrations._slack.clicks import Clicks
        from ..integrations._slack.poster import Poster
        from ..integrations._slack.workspace import Workspace

    approvers: dict[str, str] = {}
    for user, name in arguments.approver:
        if approvers.setdefault(user, name) != name:
            raise ValueError(f"{user} is listed under two names; give each user one")
    queue = ApprovalQueue(location(arguments))
    queue.count(up_to=1)  # A database that cannot be used is an error now, not at each request.
    workspace = Workspace(arguments.channel, arguments.api_url)
    with workspace.listening(Clicks(queue, workspace, approvers)):
        # A post that is under way ends first, so that a restart need not wait for its lease.
        stopped = threading.Event()
        # On a thread, because the signal may come while this one holds the lock of the event.
        signal.signal(signal.SIGTERM, lambda *_: start_thread(stopped.set))
        say(f"Posting the requests of {queue.name} to {arguments.channel}")
        sys.stdout.flush()
        Poster(queue, workspace, arguments.link).run(stopped)
    return 0
