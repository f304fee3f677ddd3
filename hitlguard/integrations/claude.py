"""Applies a guard and its policy to every tool of the Claude Agent SDK, built-in ones included."""

# ruff: noqa: E402 - the version is checked before the framework is imported
from collections.abc import Callable
from typing import Any, Unpack, cast

from ._versions import require

require("claude-agent-sdk")

from claude_agent_sdk import (
    CanUseTool,
    HookContext,
    HookInput,
    HookJSONOutput,
    HookMatcher,
    PermissionResultAllow,
    PermissionResultDeny,
    PreToolUseHookInput,
    ToolPermissionContext,
)
from claude_agent_sdk.types import PreToolUseHookSpecificOutput

from .. import Denied, Guard, default_guard, session
from ..ext import DeclaredTool, Permit, ToolOptions
from ._catalog import Catalog, declare
from ._edits import describe_edit

__all__ = ["can_use_tool", "hooks", "pre_tool_use"]

# The guard's deadline must be the one that ends a wait, and a policy or a later `configure` can
# move it. This is three weeks, under the 2**31 ms that a JavaScript timer can hold.
_HOOK_SECONDS = 21 * 86400
# For these tools, Claude Code takes an "allow" with an input as the user's reply, and asks nobody.
_ASKS_THE_USER = ("AskUserQuestion", "ExitPlanMode")
# A run may end before its results come, so only so many calls wait for theirs.
_MAX_RUNNING = 1024
# By session and call, since a model behind a gateway may number its calls from 1 in each session.
_Running = dict[tuple[str, str], Permit]


def can_use_tool(guard: Guard | None = None, **options: Unpack[ToolOptions]) -> CanUseTool:
    """A callback for `ClaudeAgentOptions(can_use_tool=...)`. `options` are those of `check`.

    The SDK calls it only where Claude Code would prompt, so not for `Read`, `cat` or the like.
    """
    tool_named = _tools(guard, options)

    async def callback(
        tool: str, arguments: dict[str, Any], context: ToolPermissionContext
    ) -> PermissionResultAllow | PermissionResultDeny:
        call = tool_named(tool).authorize(arguments, call_id=context.tool_use_id, reports_end=False)
        try:
            return PermissionResultAllow(updated_input=(await call).arguments)
        except Denied as denied:
            return PermissionResultDeny(message=str(denied), interrupt=denied.stopped)

    return callback


def hooks(
    guard: Guard | None = None, **options: Unpack[ToolOptions]
) -> dict[Any, list[HookMatcher]]:
    """For `ClaudeAgentOptions(hooks=...)`: gates the model's calls, and records how each ended.

    `options` are those of `check`. If the hook fails, the call is blocked.
    """
    running: _Running = {}

    async def after(event: Any, *_: object) -> HookJSONOutput:
        if permit := running.pop((event["session_id"], event["tool_use_id"]), None):
            # Those tools get the user's reply as more input.
            if event["tool_name"] not in _ASKS_THE_USER:
                permit.ran_with(event["tool_input"])
            error = None
            if event["hook_event_name"] == "PostToolUseFailure":
                error = "Interrupted" if event.get("is_interrupt") else "ToolError"
            await permit.afinish(event.get("tool_response"), error)
        return {}

    async def after_turn(event: Any, *_: object) -> HookJSONOutput:
        # A call that something else denied gets no other event.
        for call in event["tool_calls"]:
            if permit := running.pop((event["session_id"], call["tool_use_id"]), None):
                await permit.afinish(error="NoResult")
        return {}

    return {
        "PreToolUse": [_before(_tools(guard, options), running)],
        "PostToolUse": [HookMatcher(hooks=[after])],
        "PostToolUseFailure": [HookMatcher(hooks=[after])],
        "PostToolBatch": [HookMatcher(hooks=[after_turn])],
    }


def pre_tool_use(guard: Guard | None = None, **options: Unpack[ToolOptions]) -> HookMatcher:
    """The `"PreToolUse"` entry of `hooks` alone. The records then do not say how calls ended."""
    return _before(_tools(guard, options), None)


def _before(tool_named: Callable[[str], DeclaredTool], running: _Running | None) -> HookMatcher:
    async def hook(event: HookInput, call_id: str | None, _: HookContext) -> HookJSONOutput:
        use = cast(PreToolUseHookInput, event)
        output: PreToolUseHookSpecificOutput = {"hookEventName": "PreToolUse"}
        call_id = call_id or use["tool_use_id"]
        try:
            permit = await tool_named(use["tool_name"]).authorize(
                use["tool_input"],
                call_id=call_id,
                session=session(use["session_id"], generated=True) if use["session_id"] else None,
                reports_end=running is not None,
            )
        except Denied as denied:
            output |= {"permissionDecision": "deny", "permissionDecisionReason": str(denied)}
            if denied.stopped:
                return {"hookSpecificOutput": output, "continue_": False, "stopReason": str(denied)}
            return {"hookSpecificOutput": output}
        if running is not None:
            running[use["session_id"], call_id] = permit
            if len(running) > _MAX_RUNNING:
                await running.pop(next(iter(running))).afinish(error="NoResult")
        if permit.tier < 3:
            # Nobody was asked, so the SDK's own permission rules must still apply.
            return {}
        # Even unedited, or another hook's rewrite would run in place of what was approved.
        output["updatedInput"] = permit.arguments
        if use["tool_name"] not in _ASKS_THE_USER:
            output["permissionDecision"] = "allow"
        if permit.changes:
            output["additionalContext"] = describe_edit(permit.changes)
        return {"hookSpecificOutput": output}

    return HookMatcher(hooks=[hook], timeout=_HOOK_SECONDS, on_failure="block")


def _tools(guard: Guard | None, options: ToolOptions) -> Callable[[str], DeclaredTool]:
    if not isinstance(guard, Guard | None):
        raise TypeError("give a Guard, or nothing for the one that configure() sets")
    catalog = Catalog(declare, guard or default_guard(), options)
    # The SDK names an MCP tool mcp__{server}__{tool}.
    return lambda name: catalog.named(name, name.split("__")[1] if name.startswith("mcp__") else "")
