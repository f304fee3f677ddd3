"""`hitlguard pending`, `show`, `approve`, `deny`, `review` and `lift-stop`."""

import argparse
from functools import partial
from typing import Any

from .. import Decision, Denied, Request
from .._core.arguments.views import to_json
from .._display import duration, parse_value
from ..confirmers._console.review import InputEnded, ReviewConsole, Skipped, os_user, stdout_frame
from . import common
from .common import Commands, complain, say
lazy from ..store import ApprovalQueue, Entry, Receipt


def register(commands: Commands) -> None:
    add = partial(common.add_command, commands)
    answer = partial(add, fails_if="the answer did not take effect", has_json=True)
    pending = add("pending", _pending, "list the open requests, most urgent first", has_json=True)
    show = add(
        "show",
        _show,
        "show one request in full",
        fails_if="there is no such request",
        has_json=True,
    )
    approve = answer("approve", _approve, "approve a request, as the system's user")
    deny = answer("deny", _deny, "reject a request, as the system's user")
    review = add("review", _review, "answer the open requests one by one")
    lift = add(
        "lift-stop", _lift_stop, "let a stopped session ask again", fails_if="it was not stopped"
    )

    for parser in (pending, review):
        for name in ("tool", "session", "user"):
            parser.add_argument(f"--{name}", help=f"only this {name}'s requests")
    pending.add_argument("--state", default="pending", help="another state, such as interrupted")
    pending.add_argument("--limit", type=common.positive, metavar="N", help="at most N requests")
    for parser in (show, approve, deny):
        parser.add_argument("id", metavar="ID")
    for parser in (approve, deny):
        parser.add_argument("--reason", metavar="TEXT", help="for the record and the agent")
    edit_or_remember = approve.add_mutually_exclusive_group()
    edit_or_remember.add_argument(
        "--remember", action="store_true", help="also allow what `show` lists under Remember"
    )
    edit_or_remember.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="edit an argument"
    )
    approve.add_argument("--seen", metavar="VERSION", help="the version that `show` printed")
    deny.add_argument("--stop", action="store_true", help="also stop the request's session")
    lift.add_argument("session", metavar="SESSION")
    lift.add_argument("--user", help="the session's user, if it has one")
    lift.add_argument("--owner", help="the agent's token name, if it asked through an inbox")


def _pending(arguments: argparse.Namespace) -> int:
    queue = common.open_queue(arguments)
    read = queue.list if arguments.json else queue.summaries
    found = read(arguments.state, **_filters(arguments), limit=arguments.limit)
    entries = list(filter(_is_readable, found))
    if arguments.json:
        common.print_json([entry.to_dict() for entry in entries])
    elif entries:
        is_open = arguments.state == "pending"
        head = ["ID", "TOOL", "TIME LEFT" if is_open else "STATE", "VOTES", "USER", "CALL"]
        common.print_table(head, map(_row, entries))
    elif not found:
        say(f"No {arguments.state} requests.")
    return 0 if len(entries) == len(found) else 2


def _is_readable(entry: Entry) -> bool:
    if entry.is_damaged:
        complain(f"request {entry.id} is damaged, so it is left out")
    return not entry.is_damaged


def _row(entry: Entry) -> list[object]:
    request = entry.request
    return [
        entry.id,
        request.tool,
        duration(entry.seconds_left) if entry.state == "pending" else entry.state,
        f"{len(entry.approved_by)}/{entry.needed}",
        request.user,
        request.impact or to_json(request.arguments),
    ]


def _show(arguments: argparse.Namespace) -> int:
    entry = common.open_queue(arguments).get(arguments.id)
    if entry is None:
        complain(f"there is no request {arguments.id}")
        return 1
    if arguments.json:
        common.print_json(entry.to_dict())
        return 0
    is_open, request = entry.state == "pending", entry.request
    if entry.state not in ("pending", "approved"):
        request = request.model_copy(update={"expires_at": None})
    if not is_open:
        request = request.model_copy(update={"remember": None})
    frame = stdout_frame()
    title = None if is_open else entry.state.upper()
    lines = frame.draw(request, full=True, edited=bool(entry.changes), title=title)
    facts = [f"Request {entry.id}: {entry.state}" + (f" ({entry.note})" if entry.note else "")]
    if entry.started_at:
        facts.append(f"{entry.label}, {common.utc_time(entry.started_at)}")
    facts += [f"Asked {common.utc_time(entry.asked_at)}, version {entry.version}", *_history(entry)]
    if is_open and request.editable:
        facts.append(f"Editable: {', '.join(request.editable)}")
    if request.remember:
        facts.append("To approve and remember, add --remember to hitlguard approve.")
    print(*lines, *(line for fact in facts for line in frame.remark(fact)), sep="\n")
    return 0


def _history(entry: Entry) -> list[str]:
    lines = [f"Submitted by {entry.owner}"] if entry.owner else []
    for vote in entry.votes:
        decision = vote.decision
        verb = "approved" if decision.approved else "stopped it" if decision.stop else "rejected"
        edits = f" with {to_json(decision.arguments)}" if decision.arguments else ""
        edits += " and remembered" * decision.remember
        why = f": {to_json(decision.reason)}" if decision.reason else ""
        who = ", ".join(decision.names) or "someone"
        void = " (revoked, so it does not count)" if vote.is_revoked else ""
        lines.append(f"{common.utc_time(vote.at)} {who} {verb}{edits}{why}{void}")
    before = entry.original.arguments
    return lines + [f"{name} was {to_json(before.get(name))}" for name in entry.changes]


def _approve(arguments: argparse.Namespace) -> int:
    queue = common.open_queue(arguments)
    entry = queue.get(arguments.id)
    if entry and entry.state == "pending" and entry.revised and arguments.seen is None:
        why = "it has changed since it was first asked; run show, and give its version as --seen"
        return _report(arguments, Receipt("stale", why, entry))
    changes = _changes(arguments.set, entry.request if entry else None)
    if arguments.remember and entry and not entry.request.remember:
        raise ValueError("this request cannot be remembered; approve it without --remember")
    decision = Decision.approve(
        os_user(), changes or None, arguments.reason, remember=arguments.remember
    )
    version = (entry.version if entry else "") if arguments.seen is None else arguments.seen
    return _report(arguments, queue.vote(arguments.id, decision, version=version))


def _changes(settings: list[str], request: Request | None) -> dict[str, Any]:
    current, schemas = (request.arguments, request.schemas) if request else ({}, {})
    changes = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals or name in changes:
            raise ValueError(f"write --set NAME=VALUE, once for each name, not {setting!r:.100}")
        try:
            changes[name] = parse_value(text, current.get(name), schemas.get(name))
        except ValueError as error:
            raise ValueError(f"--set {name}: {error}") from None
    return changes


def _deny(arguments: argparse.Namespace) -> int:
    decision = Decision.deny(arguments.reason, os_user(), arguments.stop)
    return _report(arguments, common.open_queue(arguments).vote(arguments.id, decision))


def _report(arguments: argparse.Namespace, receipt: Receipt) -> int:
    if arguments.json:
        outcome = {"took_effect": bool(receipt), "obstacle": receipt.obstacle, "why": receipt.why}
        state = receipt.entry.state if receipt.entry else None
        common.print_json({"id": arguments.id, "state": state, **outcome})
    else:
        _tell(receipt)
    return 0 if receipt else 1


def _tell(receipt: Receipt) -> None:
    entry = receipt.entry
    if not receipt or entry is None:
        complain(f"your answer did not take effect: {receipt.why}")
    elif entry.state == "pending":
        say(f"Counted. {entry.id} has {len(entry.approved_by)} of {entry.needed} approvals.")
    else:
        say(f"{entry.state.capitalize()} {entry.id} ({entry.request.tool}).")
        if entry.votes[-1].decision.stop:
            has_session = entry.request.session_id is not None
            say("Its session is stopped." if has_session else "It has no session to stop.")


def _review(arguments: argparse.Namespace) -> int:
    queue, console = common.open_queue(arguments), ReviewConsole()
    frame, done = stdout_frame(), set[tuple[str, str]]()
    while entry := _next(queue, arguments, done):
        if not _is_readable(entry):
            done.add(_seen_as(entry))
            continue
        for fact in [f"Request {entry.id}", *_history(entry)]:
            print(*frame.remark(fact), sep="\n", flush=True)
        try:
            decision = console(entry.request)
        except InputEnded:
            return 0
        except (Skipped, Denied) as error:
            if isinstance(error, Denied) and error.outcome != "timeout":
                raise ValueError("review needs a terminal; use pending, approve and deny") from None
        else:
            receipt = queue.vote(entry.id, decision, version=entry.version if decision else None)
            _tell(receipt)
            if receipt.obstacle == "invalid_edit":
                continue
            entry = receipt.entry if receipt and receipt.entry else entry
        done.add(_seen_as(entry))
    say("Nothing more to review." if done else "No pending requests.")
    return 0


def _next(
    queue: ApprovalQueue, arguments: argparse.Namespace, done: set[tuple[str, str]]
) -> Entry | None:
    """The most urgent request not yet seen as it now stands. Others decide and add meanwhile."""
    entries = queue.list("pending", **_filters(arguments), limit=len(done) + 1)
    return next((entry for entry in entries if _seen_as(entry) not in done), None)


def _seen_as(entry: Entry) -> tuple[str, str]:
    return entry.id, "" if entry.is_damaged else entry.version


def _lift_stop(arguments: argparse.Namespace) -> int:
    queue = common.open_queue(arguments)
    if not queue.lift_stop(arguments.session, arguments.user, owner=arguments.owner):
        complain("no such session is stopped; check its --user and --owner")
        return 1
    say("The session may ask again.")
    return 0


def _filters(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"tool": arguments.tool, "session": arguments.session, "user": arguments.user}
