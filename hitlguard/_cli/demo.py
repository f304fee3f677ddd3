"""`hitlguard demo`: a scripted agent, with no model, meets each of the three tiers."""

import argparse
import tempfile
import threading
from contextlib import ExitStack, closing, suppress
from fnmatch import fnmatch
from pathlib import Path

from .. import AuditEvent, Denied, Guard, session
from ..confirmers import ConsoleConfirmer
from ..ext import Confirmer, start_thread, visible
from .common import Commands
from .inbox import announce_link
from .otlp import exporting
lazy from ..inbox import create_app
lazy from ..inbox._server import Server
lazy from ..store import ApprovalQueue

_FILES = {
    "todo.txt": "Tidy up this folder.",
    "january.log": "old",
    "february.log": "old",
    "march.log": "old",
}


def register(commands: Commands) -> None:
    demo = commands.add_parser(
        "demo",
        help="watch a scripted agent ask for your approval",
        description="A scripted agent works in a temporary folder and asks before it deletes.",
        epilog="With the otel extra, set OTEL_EXPORTER_OTLP_ENDPOINT to export the audit trail.",
    )
    demo.add_argument(
        "--web", action="store_true", help="answer in a browser; needs the inbox extra"
    )
    demo.set_defaults(run=_start)


def _start(arguments: argparse.Namespace) -> int:
    return _run_with_inbox() if arguments.web else _run(ConsoleConfirmer())


def _run_with_inbox() -> int:
    """Play the script with a temporary inbox as the confirmer, and serve until Ctrl-C."""
    with ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="hitlguard-", ignore_cleanup_errors=True)
        path = Path(stack.enter_context(folder), "approvals.db")
        with closing(ApprovalQueue(path)) as maker:
            maker.count()
        # A queue's watcher outlives its last wait, and must not make the removed file again.
        queue = stack.enter_context(closing(ApprovalQueue(path, create=False)))
        server, stopped = Server(create_app(queue), "127.0.0.1", 0), threading.Event()

        def serve() -> None:
            try:
                server.serve_until_stopped()
            finally:
                stopped.set()

        start_thread(serve)
        try:
            _say("Answer the agent in your browser.")
            announce_link(queue, server.url)
            status = _run(queue)
            with suppress(KeyboardInterrupt):
                _say(f"\nThe history is at {server.url}/history. Ctrl-C ends it.")
                # In steps, because on Windows Ctrl-C does not interrupt a wait.
                while not stopped.wait(1):
                    pass
            return status
        finally:
            server.should_exit = True
            stopped.wait()


def _run(confirmer: Confirmer) -> int:
    """Play the script with this confirmer. Returns 0 for a yes or a no, and 1 for neither."""
    events: list[AuditEvent] = []
    # The trail below shows the tier-2 notice, so it is not also sent anywhere.
    guard = Guard(confirmer=confirmer, audit=[events.append], notify=lambda event: None)
    with exporting(), tempfile.TemporaryDirectory(prefix="hitlguard-demo-") as name:
        folder = Path(name)
        for file, text in _FILES.items():
            (folder / file).write_text(text)
        _say("A scripted agent is tidying a temporary folder. Your files are safe.")
        with session("demo"):
            answered = _play(guard, folder)
        _say(f"\nLeft in the folder: {_names(sorted(folder.iterdir()))}")
        _say("\nAudit trail")
        for event in events:
            _say(_row(event))
    return 0 if answered else 1


def _play(guard: Guard, folder: Path) -> bool:
    def matching(pattern: str) -> list[Path]:
        # Not `folder.glob`: an edited pattern such as ../* must not leave the folder.
        return sorted(path for path in folder.iterdir() if fnmatch(path.name, pattern))

    def impact(pattern: str) -> str:
        files = matching(pattern)
        return f"Deletes {len(files)} file(s) for good: {_names(files)}"

    @guard.requires_confirmation(tier=1)
    def read_file(name: str) -> str:
        """Read a file."""
        return (folder / name).read_text()

    @guard.requires_confirmation(tier=2, summary=lambda result: result)
    def write_note(name: str, text: str) -> str:
        """Write a note."""
        (folder / name).write_text(text)
        return f"wrote {name}"

    @guard.requires_confirmation(tier=3, impact=impact, editable=True, reason_parameter="reason")
    def delete_files(pattern: str) -> str:
        """Delete the files whose names match a pattern."""
        files = matching(pattern)
        for path in files:
            path.unlink()
        return f"deleted {len(files)} file(s)"

    _say("\n1. read_file is tier 1: it runs, and is recorded.")
    _say(f"   The agent gets: {read_file('todo.txt')}")
    _say("\n2. write_note is tier 2: it runs, is recorded, and notifies.")
    _say(f"   The agent gets: {write_note('plan.txt', 'Delete the old logs.')}")
    _say("\n3. delete_files is tier 3: it waits for you.\n")
    call = {"pattern": "*.log", "reason": "These logs look old."}
    try:
        _say(f"\n   The agent gets: {delete_files(**call)}")
    except Denied as denied:
        _say(f"\n   The agent gets: {visible(str(denied))}")
        return denied.outcome == "rejected"
    return True


def _names(files: list[Path]) -> str:
    return ", ".join(path.name for path in files) or "nothing"


def _row(event: AuditEvent) -> str:
    reason = None if event.type == "requested" else event.reason
    details = filter(None, [event.by and f"by {event.by}", reason, event.summary])
    head = f"  {event.time.astimezone():%H:%M:%S}  {event.type:<9}  {event.tool:<12}"
    return f"{head}  tier {event.tier}  {visible(', '.join(details))}".rstrip()


def _say(text: str) -> None:
    # Flushed, so that it stays in order with the prompt on stderr.
    print(text, flush=True)
