"""Registers the context classes, pauses and tool objects of the frameworks that need no set-up."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any
from uuid import UUID

from ._core.arguments.contexts import Origin, register_context, register_pause, text_at, value_at
from ._core.tools.placement import Adapter, register_adapter

_WATCH = "hitlguard.watch"
"""The key, in an HTTP request's ASGI scope, of the task that waits for its client to leave."""


def _pydantic_ai(context: Any) -> Origin:
    def has_ended() -> bool:
        return value_at(context, "deadline") is not None and context.remaining_time() <= 0

    conversation = text_at(context, "conversation_id")
    return Origin(
        text_at(context, "tool_call_id"),
        conversation,
        text_at(context, "user_id"),
        has_ended,
        is_generated=conversation is None or _is_pydantic_ai_id(conversation),
    )


def _is_pydantic_ai_id(text: str) -> bool:
    # Only its form tells: Pydantic AI makes a UUID7, or in a durable run a UUID5.
    try:
        return UUID(text).version in (5, 7)
    except ValueError:
        return False


def _adk(context: Any) -> Origin:
    # Each session service makes up ids in a form of its own, so none can be told from a chosen one.
    return Origin(
        text_at(context, "function_call_id"),
        text_at(context, "session.id"),
        text_at(context, "user_id"),
        lambda: value_at(context, "is_aborted") is True,
        is_generated=True,
    )


def _openai_agents(context: Any) -> Origin:
    call_id, group = text_at(context, "tool_call_id"), text_at(context, "run_config.group_id")
    return Origin(call_id, group, is_generated=False)


def _langgraph(runtime: Any) -> Origin:
    return Origin(
        text_at(runtime, "tool_call_id"),
        text_at(runtime, "execution_info.thread_id"),
        # LangGraph Server makes up a thread for each run that names none.
        is_generated=value_at(runtime, "server_info.assistant_id") not in (None, ""),
    )


def _mcp(context: Any) -> Origin:
    # No session: the 2026-07-28 protocol has none, and FastMCP invents one for each request.
    return Origin(text_at(context, "request_id"), has_ended=_watch_client(context))


def _watch_client(context: Any) -> Callable[[], bool] | None:
    """A check of whether an MCP call's HTTP client has hung up, which may not cancel the call."""
    request = value_at(context, "request_context.request")
    if (
        value_at(request, "receive") is None
        # On the older SSE transport, the POST is over before the call begins.
        or "session_id" in request.query_params
        # With an event store, a client may drop the stream and come back for the result.
        or value_at(context, "request_context.close_sse_stream")
    ):
        return None
    if _WATCH not in request.scope:
        try:
            _start_watch(request)
        except RuntimeError:  # There is no loop here, as in a sync tool's worker thread.
            with suppress(RuntimeError):
                import_module("anyio.from_thread").run_sync(_start_watch, request)
    return request.scope[_WATCH][0].is_set if _WATCH in request.scope else None


def _start_watch(request: Any) -> None:
    # Not `is_disconnected()`, which must be awaited and sees nothing behind `BaseHTTPMiddleware`.
    loop, gone = asyncio.get_running_loop(), threading.Event()

    async def watch() -> None:
        # The body has been read, so the next message comes when the client leaves or is answered.
        with suppress(Exception):  # A request that was made without a connection has no client.
            if (await request.receive())["type"] == "http.disconnect":
                gone.set()

    request.scope[_WATCH] = gone, loop.create_task(watch())


def _no_ids(context: Any) -> Origin:
    return Origin()


def _adapter(module: str, function: str = "adapt") -> Adapter:
    """The module imports its framework, so it is loaded only for one of that one's objects."""
    path = f"{__package__}.integrations._toolkits.{module}"
    return lambda *given: getattr(import_module(path), function)(*given)


def register() -> None:
    """Called outright, because with `-X lazy_imports=all` an unused import never runs."""
    register_context("agents", "RunContextWrapper", _openai_agents)
    register_context("fastmcp", "Context", _mcp)
    register_context("fastmcp", "UserSession", _no_ids)
    register_context("google", "LiveRequestQueue", _no_ids)
    register_context("google", "ReadonlyContext", _adk)
    register_context("langchain_core", "BaseCallbackManager", _no_ids)
    register_context("langchain_core", "BaseRunManager", _no_ids)
    register_context("langgraph", "Runtime", _langgraph)
    register_context("langgraph", "ToolRuntime", _langgraph)
    register_context("mcp", "Context", _mcp)
    register_context("pydantic_ai", "RunContext", _pydantic_ai)

    register_pause("google", "NodeInterruptedError")
    register_pause("langgraph", "GraphBubbleUp")  # Interrupts, parent commands and draining.
    register_pause("mcp", "UrlElicitationRequiredError")
    register_pause("pydantic_ai", "ApprovalRequired")
    register_pause("pydantic_ai", "CallDeferred")

    register_adapter("agents", "FunctionTool", _adapter("openai_agents"))
    register_adapter("agents", "MCPServer", _adapter("openai_agents", "adapt_server"))
    register_adapter("google", "BaseTool", _adapter("adk"))
    register_adapter("google", "BaseToolset", _adapter("adk", "adapt_toolset"))
    register_adapter("langchain_core", "BaseTool", _adapter("langchain"))
    register_adapter("pydantic_ai", "AbstractToolset", _adapter("pydantic_ai", "adapt_toolset"))
    register_adapter("pydantic_ai", "Tool", _adapter("pydantic_ai"))
    register_adapter("smolagents", "Tool", _adapter("smolagents"))

    hosted = _adapter("gates", "hosted")
    register_adapter("agents", "CodeInterpreterTool", hosted)
    register_adapter("agents", "FileSearchTool", hosted)
    register_adapter("agents", "HostedMCPTool", hosted)
    register_adapter("agents", "ImageGenerationTool", hosted)
    register_adapter("agents", "WebSearchTool", hosted)
    register_adapter("pydantic_ai", "AbstractNativeTool", hosted)
