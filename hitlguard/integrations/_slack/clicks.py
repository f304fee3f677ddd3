"""Turns clicks into votes. The queue decides whether a vote counts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from slack_sdk.errors import SlackApiError
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse

from ... import Decision
from ...ext import start_thread
from ...store import ApprovalQueue, StoreError
from . import blocks
from .blocks import Target
from .workspace import Workspace, cause, log


@dataclass(frozen=True)
class Clicks:
    queue: ApprovalQueue
    workspace: Workspace
    approvers: Mapping[str, str]
    """Their names, by user id."""

    def __call__(self, socket: BaseSocketModeClient, request: SocketModeRequest) -> None:
        socket.send_socket_mode_response(SocketModeResponse(request.envelope_id))
        # The SDK has ten threads. Were they to wait for the database, later clicks would time out.
        if request.payload.get("type") in ("block_actions", "view_submission"):
            start_thread(lambda: self._answer(request.payload))

    def _answer(self, click: Mapping[str, Any]) -> None:
        try:
            if view := click.get("view"):
                target = Target(*json.loads(view["private_metadata"]))
                channel = target.channel
            else:
                target = Target(*json.loads(click["actions"][0]["value"]))
                channel = click["channel"]["id"]
            if objection := self._act(click, target, channel):
                user, notice = click["user"]["id"], blocks.notice(objection)
                self.workspace.client.chat_postEphemeral(channel=channel, user=user, **notice)
        except Exception as error:
            log.warning("hitlguard: a click in Slack got no answer (%s)", cause(error))

    def _act(self, click: Mapping[str, Any], target: Target, channel: str) -> str | None:
        """Do what a click asks, or return why not."""
        user, workspace = click["user"], self.workspace
        # In an Enterprise Grid, a member's `team_id` may name any of its workspaces.
        is_outsider = not workspace.is_in_grid and user.get("team_id") != workspace.team
        if is_outsider or (click.get("team") or {}).get("id") != workspace.team:
            return "You cannot answer from another workspace."
        if channel != workspace.channel:
            return "Answers do not count in this channel."
        if (name := self.approvers.get(user["id"])) is None:
            return "You are not listed as an approver, so you cannot answer."
        if click["type"] == "view_submission":
            return self._vote(target, blocks.denial(click["view"], name))
        action = click["actions"][0]["action_id"]
        if action in ("approve", "remember"):
            return self._vote(target, Decision.approve(name, remember=action == "remember"))
        # A trigger lasts 3 seconds, so the dialog is made without reading the database.
        dialog = blocks.deny_dialog(target)
        try:
            workspace.client.views_open(trigger_id=click["trigger_id"], view=dialog)
        except (SlackApiError, OSError) as error:
            return f"The dialog did not open ({cause(error)}). Click Deny again."
        return None

    def _vote(self, target: Target, decision: Decision) -> str | None:
        try:
            entry = self.queue.get(target.id) if decision.approved else None
            # Such a message has no Approve button, but nothing promises that a click names one.
            if entry and entry.version == target.version and blocks.body(entry.request).omission:
                return "This request is not shown in full, so it cannot be approved here."
            receipt = self.queue.vote(target.id, decision, version=str(target.version))
        except StoreError as error:
            log.warning("hitlguard: an answer from Slack may not be stored (%s)", error)
            return "The database did not confirm your answer. If the message stays open, try again."
        return None if receipt else f"Your answer did not count: {receipt.why}."
