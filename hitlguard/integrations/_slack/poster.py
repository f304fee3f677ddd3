"""Keeps one up-to-date message for each request.

A memo on the request says which message is its own and what that shows. A relay leases the memo
before it writes to Slack, so that several relays neither post twice nor update out of order.
"""

import hashlib
import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from slack_sdk.errors import SlackApiError

from ...ext import start_thread
from ...store import ApprovalQueue, Entry, StoreError
from . import blocks
from .workspace import Workspace, cause, header, log

# Well over the time that a call to Slack may take.
_LEASE_MICROSECONDS = 30 * 10**6
_POLL_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 30
# How far Slack's clock may be behind the database's.
_SKEW_SECONDS = 600
_FINAL = ("rejected", "succeeded", "failed")
_REFUSED_CONTENT = ("invalid_blocks", "msg_blocks_too_long", "msg_too_long")
_NO_UNFURLING: dict[str, Any] = {"unfurl_links": False, "unfurl_media": False}
_UNEDITABLE = ("cant_update_message", "edit_window_closed")


class _Memo(NamedTuple):
    ts: str | None = None
    """Slack's id for the message."""
    digest: str | None = None
    """Of what the message shows. None while that is in doubt."""
    state: str = "pending"
    posting_since: int | None = None
    """Set while a post may have reached Slack without its id being stored."""
    leased_until: int = 0


@dataclass
class _Task:
    may_post: bool = False
    """Whether it was seen open. A request that ended before that needs no message."""
    must_rewrite: bool = False
    """Whether the memo may be wrong about what the message shows."""
    due: float = 0
    backoff: float = 1


class Poster:
    def __init__(self, queue: ApprovalQueue, workspace: Workspace, link: str | None) -> None:
        self._queue, self._workspace, self._link = queue, workspace, link
        self._client = workspace.client_without_retries
        self._name = f"slack:{workspace.channel}"
        self._changes: SimpleQueue[tuple[str, bool]] = SimpleQueue()
        self._tasks: dict[str, _Task] = {}
        self._backlog: list[str] = []
        """Messages from before this start, which are checked when nothing newer waits."""

    def run(self, stopped: threading.Event) -> None:
        """Post and update until `stopped` is set."""
        start_thread(lambda: self._follow(stopped))
        while not stopped.is_set():
            now = time.monotonic()
            id = next((id for id, task in self._tasks.items() if task.due <= now), None)
            if id is None and self._backlog:
                self._tasks.setdefault(id := self._backlog.pop(), _Task())
            if id is not None:
                stopped.wait(self._attempt(id))
            with suppress(Empty):
                wait = _POLL_SECONDS if id is None else 0
                while True:
                    (id, is_open), wait = self._changes.get(timeout=wait), 0
                    self._tasks.setdefault(id, _Task()).may_post |= is_open

    def _follow(self, stopped: threading.Event) -> None:
        watch, has_backlog = self._queue.watch(timeout=_POLL_SECONDS), False
        while not stopped.is_set():
            try:
                if entry := next(watch, None):
                    self._changes.put((entry.id, entry.state == "pending"))
                # After the watch's first look, or a request could end unseen between the two.
                if not has_backlog and watch.cursor:
                    memos = self._queue.memos(self._name)
                    states = {id: _Memo(*json.loads(memo)).state for id, memo in memos.items()}
                    ids = [id for id, state in states.items() if state not in _FINAL]
                    self._backlog = sorted(ids, key=lambda id: states[id] == "pending")
                    has_backlog = True
            except StoreError as error:
                log.warning("hitlguard: the queue cannot be read yet (%s)", error)
                stopped.wait(1)

    def _attempt(self, id: str) -> float:
        """Try once, and return how many seconds Slack is to be left alone."""
        task, pause = self._tasks.pop(id), 0.0
        try:
            if self._update(id, task):
                return 0
            task.due = time.monotonic() + _POLL_SECONDS
        except Exception as error:  # One request that cannot be shown must not hold up the rest.
            log.warning("hitlguard: the message for request %s is delayed (%s)", id, cause(error))
            task.due = time.monotonic() + task.backoff
            task.backoff = min(task.backoff * 2, _MAX_BACKOFF_SECONDS)
            asked = isinstance(error, SlackApiError) and header(error.response, "retry-after")
            pause = int(asked) if asked and asked.isdecimal() else 0.1
        self._tasks[id] = task
        return pause

    def _update(self, id: str, task: _Task) -> bool:
        """Whether the message is now up to date. It is not while another relay has the lease."""
        # The memo is read first, so that its lease fails if a newer entry has been shown since.
        stored, entry = self._queue.memo(self._name, id), self._queue.get(id)
        if entry is None or (stored is None and not task.may_post):
            return True
        memo = _Memo(*json.loads(stored)) if stored else _Memo()
        digest = hashlib.sha256(ascii([entry.version, blocks.status(entry)]).encode()).hexdigest()
        if memo.digest == digest and not task.must_rewrite:
            return True
        if memo.leased_until > entry.read_at:
            return False
        shown = blocks.body(entry.request)
        ts = self._find(id, memo.posting_since) if memo.posting_since else memo.ts
        unsure = _Memo(ts, posting_since=None if ts else memo.posting_since or entry.read_at)
        lease = json.dumps(unsure._replace(leased_until=entry.read_at + _LEASE_MICROSECONDS))
        if not self._queue.swap_memo(self._name, id, stored, lease):
            return False
        try:
            result = self._write(entry, shown, ts, digest)
        except Exception:
            self._queue.swap_memo(self._name, id, lease, json.dumps(unsure))
            raise
        # If the lease ran out, this write may have landed on top of a newer one.
        task.must_rewrite = not self._queue.swap_memo(self._name, id, lease, json.dumps(result))
        return result.digest is not None and not task.must_rewrite

    def _write(self, entry: Entry, shown: blocks.Body, ts: str | None, digest: str) -> _Memo:
        """Post or update, and return the new memo. A blank one calls for a new message."""
        message = blocks.message(entry, shown, self._workspace.channel, self._link)
        try:
            if ts is None:
                ts = self._client.chat_postMessage(**message, **_NO_UNFURLING)["ts"]
            else:
                self._client.chat_update(**message, ts=ts)
        except SlackApiError as error:
            if cause(error) in _REFUSED_CONTENT and shown != blocks.OMITTED:
                return self._write(entry, blocks.OMITTED, ts, digest)
            # Someone wanted a deleted message gone, so it returns only if it needs an answer.
            is_deleted = cause(error) == "message_not_found"
            if cause(error) in _UNEDITABLE or (is_deleted and entry.state == "pending"):
                return _Memo()
            if not is_deleted:
                raise
        return _Memo(ts, digest, entry.state)

    def _find(self, id: str, since: int) -> str | None:
        """The newest message that this app has posted for a request."""
        workspace, oldest = self._workspace, str(since // 10**6 - _SKEW_SECONDS)
        for page in self._client.conversations_history(channel=workspace.channel, oldest=oldest):
            for message in page["messages"]:
                markers = [block.get("block_id") for block in message.get("blocks", ())]
                if message.get("bot_id") == workspace.bot and blocks.marker(id) in markers:
                    return str(message["ts"])
        return None
