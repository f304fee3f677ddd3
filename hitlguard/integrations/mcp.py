"""Asks an MCP client's user, from a server built on the MCP SDK or on FastMCP."""

# ruff: noqa: E402 - the version is checked before the framework is imported
import asyncio
import logging
from functools import partial
from typing import Any

from ._versions import require

require("mcp")

from anyio import from_thread
from mcp.types import ElicitRequest, ElicitRequestFormParams, ElicitResult, InputRequiredResult

from .. import Request
from ..ext import (
    Answer,
    Eventually,
    NoAnswer,
    Prompt,
    Refusal,
    StoredRequest,
    Suspension,
    ToolCall,
    is_one_of,
    now,
    value_at,
)
from . import _form, _pausing
from ._form import ROUND_TRIPS
from ._pausing import KEY, PausingConfirmer, Ticket

__all__ = ["ElicitationConfirmer"]

_CONTEXTS = (("fastmcp", "Context"), ("mcp", "Context"))
# For how long both servers accept their sealed request state, unless they are told otherwise.
_SEAL_SECONDS = 600.0
_CUT_SHORT = (
    "hitlguard: a request for %s expires after %g seconds, when the MCP server stops taking its "
    "answer; give the server request_state_security=RequestStateSecurity(keys=[...], ttl=%g)"
)


class ElicitationConfirmer(PausingConfirmer):
    """Shows the client's user a form. The tool must take the server's `Context`.

    The user has the tool's `timeout` to answer, and at most `ttl` seconds. An answer works once in
    this process, or with `queue=` once among all the processes that share the queue.

    On the 2026-07-28 protocol, a wait of over ten minutes or a second process also needs the
    server's `request_state_security=RequestStateSecurity(keys=..., ttl=...)`.
    """

    _has_warned = False

    async def find(self, call: ToolCall) -> StoredRequest | None:
        context = _context_of(call)
        if context is None or (ticket := _ticket_of(context)) is None:
            return None
        # The request id differs in each round, so it is no part of the call's identity.
        return ticket.stored(
            is_for_other_call=not await ticket.fits(call, _pausing.digest_of(call))
        )

    def check(self, call: ToolCall) -> None:
        _asking_context(call)

    def ask(self, prompt: Prompt) -> Eventually[Answer | bool | None]:
        call = prompt.caller
        if isinstance(call, ToolCall) and not _uses_round_trips(_asking_context(call)):
            return self._ask_now(call, prompt)
        return super().ask(prompt)

    async def _ask_now(self, call: ToolCall, prompt: Prompt) -> Answer:
        request, seconds = prompt.request, self.lifetime(call)
        reply = await _elicit(call, request, seconds)
        if (now() - request.created_at).total_seconds() >= seconds:
            return NoAnswer()
        return _form.decision(request, reply.action, reply.content)

    def lifetime(self, call: ToolCall) -> float:
        ttl, context = super().lifetime(call), _context_of(call)
        ttl = min(ttl, call.timeout or ttl)
        if not _uses_round_trips(context) or ttl <= (sealed := _seal_seconds(context)):
            return ttl
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("hitlguard").warning(_CUT_SHORT, call.tool, sealed, ttl)
        return sealed

    async def hold(self, call: ToolCall, prompt: Prompt) -> StoredRequest:
        if "generator" in call.kind:
            raise Refusal("error", "a generator cannot ask through elicitation; return a list")
        request, reply = prompt.request, (_asking_context(call).input_responses or {}).get(KEY)
        ticket = await self.ticket_for(call, prompt, _pausing.digest_of(call))
        if prompt.stored and isinstance(reply, ElicitResult):
            return ticket.stored(answer=_form.decision(request, reply.action, reply.content))
        form = ElicitRequestFormParams(
            message=_form.message(request), requested_schema=_form.schema(request)
        )
        # Both servers seal `request_state`, so a client can return a ticket but not write one.
        result = InputRequiredResult(
            input_requests={KEY: ElicitRequest(params=form)}, request_state=ticket.model_dump_json()
        )
        return ticket.stored(suspension=Suspension(result=result))


def _context_of(call: ToolCall) -> Any:
    return next((v for v in call.context if is_one_of(type(v), _CONTEXTS)), None)


def _asking_context(call: ToolCall) -> Any:
    """The call's context. Raises a `Refusal` if no form can be sent through it."""
    context = _context_of(call)
    if context is None:
        raise Refusal("error", "ElicitationConfirmer needs the tool to take ctx: Context")
    # First, since a stateless server never learns the client's capabilities, and would blame it.
    if not _uses_round_trips(context) and not context.session.can_send_request:
        raise Refusal(
            "error",
            "a server with json_response=True or stateless_http=True cannot ask a client older "
            f"than MCP {ROUND_TRIPS}; turn that setting off, or use another confirmer",
        )
    _form.require_support(getattr(context.session.client_capabilities, "elicitation", None))
    return context


def _uses_round_trips(context: Any) -> bool:
    return bool(context.session.protocol_version >= ROUND_TRIPS)


def _seal_seconds(context: Any) -> float:
    """For how long the server takes a ticket back. It turns a later answer away by itself."""
    # Neither server has a public name for its `request_state_security`.
    chain = value_at(context, "mcp_server.middleware") or ()
    limits = [value_at(step, "_security.ttl") for step in chain]
    limits.append(value_at(context, "fastmcp._request_state_security.ttl"))
    return min(filter(None, limits), default=_SEAL_SECONDS)


def _ticket_of(context: Any) -> Ticket | None:
    try:
        return Ticket.model_validate_json(context.request_state or "")
    except ValueError:
        return None


async def _elicit(call: ToolCall, request: Request, seconds: float) -> Any:
    context, form = _context_of(call), (_form.message(request), _form.schema(request))
    request_id = context.request_context.request_id
    send = partial(context.session.elicit_form, *form, related_request_id=request_id)
    if call.is_async:
        return await call.run(send, seconds=seconds)
    try:
        loop = from_thread.run_sync(asyncio.get_running_loop)
    except RuntimeError:
        remedy = "a sync tool on the server's event loop cannot ask its client; add @in_thread"
        raise Refusal("error", remedy) from None
    # The connection belongs to the server's loop, and a waiter would start another.
    future = asyncio.run_coroutine_threadsafe(send(), loop)
    try:
        return await call.wait(future, seconds=seconds)
    finally:
        future.cancel()
