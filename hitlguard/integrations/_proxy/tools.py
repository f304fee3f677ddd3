"""The server's tools, as the guard knows them, and the wait for a call's permit."""

import asyncio
from collections.abc import Callable

from ... import Guard, Pending, Session
from ...ext import Permit
from .._catalog import MAX_TOOLS, Catalog, declare
from .client import ClientCall
from .messages import Message, check_spelling, object_at, tools_in
lazy from ...store import ApprovalQueue


class Tools:
    """`session_of` takes a client's name. A call waits `wait` seconds for an answer in `queue`."""

    def __init__(
        self,
        guard: Guard,
        server: str | None,
        session_of: Callable[[str], Session],
        queue: ApprovalQueue | None,
        wait: float,
    ) -> None:
        self._catalog = Catalog(declare, guard, {"server": server})
        self._session_of, self._queue, self._wait = session_of, queue, wait
        self._listed: dict[str, Message] = {}

    def learn(self, reply: Message) -> None:
        """Keep descriptions and schemas for prompts. Annotations are claims, and are never read."""
        if len(self._listed) > MAX_TOOLS:
            self._listed.clear()
        self._listed |= {tool["name"]: tool for tool in tools_in(reply)}

    async def permit(self, call: ClientCall) -> Permit:
        """Raises `Denied`, or a `ValueError` for a call that cannot be judged."""
        listed = self._listed.get(call.name, {})
        schema = object_at(listed, "inputSchema")
        check_spelling(call.arguments, object_at(schema, "properties"))
        tool = self._catalog.get(call.name, str(listed.get("description") or ""), schema or None)
        clock = asyncio.get_running_loop().time
        give_up_at = clock() + self._wait
        while True:
            try:
                return await tool.authorize(
                    call.arguments,
                    call_id=call.id,
                    session=self._session_of(call.client_name),
                    context=call,
                    # The reply to a task says only that it has started.
                    reports_end="task" not in call.request["params"],
                )
            except Pending as pending:
                if self._queue is None or (left := give_up_at - clock()) <= 0:
                    raise
                entry = await self._queue.await_answer(pending.request.id, left)
                if entry is None or entry.state == "pending":
                    raise
                # The gate reads these three from the request. After any other it would ask anew.
                if entry.state not in ("approved", "rejected", "expired"):
                    raise entry.refusal().denial(pending.request) from None
