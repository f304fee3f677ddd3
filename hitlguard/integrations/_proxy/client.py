"""The MCP client, and its tool calls."""

import asyncio
import json
import secrets
from collections.abc import Callable

from .._form import ROUND_TRIPS
from .messages import META, Message, line_of, object_at

_ROUND_FIELDS = ("requestState", "inputResponses")


class Client:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self.write = write
        self.handshake: Message = {}
        """The parameters of its `initialize`, in the versions that have one."""
        self.calls: dict[str, ClientCall] = {}
        """Those that await a reply, by id as text, since some SDKs take 1 and "1" for the same."""
        self.paused: dict[str, ClientCall] = {}
        """Those that it has been asked to repeat with more input, by `requestState`."""
        # Random, so that the server can neither collide with the proxy's ids nor imitate them.
        self._prefix = f"hitlguard-{secrets.token_hex(8)}-"
        self._questions: dict[str, asyncio.Future[Message]] = {}

    def send(self, message: Message) -> None:
        self.write(line_of(message))

    async def request(self, method: str, params: Message) -> Message:
        id = self._prefix + secrets.token_hex(8)
        self._questions[id] = asyncio.get_running_loop().create_future()
        self.send({"id": id, "method": method, "params": params})
        try:
            return await self._questions[id]
        finally:
            if self._questions.pop(id, None):
                self.send({"method": "notifications/cancelled", "params": {"requestId": id}})

    def take_reply(self, reply: Message) -> bool:
        """Return whether it answers one of the proxy's own requests, in time or not."""
        id = str(reply.get("id"))
        if (waiting := self._questions.pop(id, None)) and not waiting.done():
            waiting.set_result(reply)
        return id.startswith(self._prefix)


class ClientCall:
    """One tool call. From 2026-07-28 on it can span several requests, which are called rounds.

    A client can write any `requestState`. So it only ever gets a random one, which works once and
    for the same call, and the server only ever gets its own.
    """

    task: asyncio.Task[None]
    _next_round: asyncio.Future[Message]

    def __init__(self, client: Client, request: Message) -> None:
        self.client = client
        self.name, self.arguments = _subject_of(request)
        self.at_server: asyncio.Future[tuple[Message, bytes]] | None = None
        """While the server has the request: its reply, parsed and as it came."""
        self._begin_round(request)

    def _begin_round(self, request: Message) -> None:
        self.request, self.id = request, str(request["id"])
        self._meta = object_at(request["params"], "_meta")
        self.client.calls[self.id] = self

    @property
    def has_rounds(self) -> bool:
        return str(self._meta.get(f"{META}protocolVersion", "")) >= ROUND_TRIPS

    @property
    def client_name(self) -> str:
        info = self._meta.get(f"{META}clientInfo") or self.client.handshake.get("clientInfo")
        return str(object_at(info).get("name", "client"))

    @property
    def capabilities(self) -> Message:
        if self.has_rounds:
            return object_at(self._meta, f"{META}clientCapabilities")
        return object_at(self.client.handshake, "capabilities")

    def for_server(self, arguments: Message, round: Message) -> bytes:
        """Written anew from the values that were judged, so no digit of a number goes unseen."""
        params = {k: v for k, v in self.request["params"].items() if k not in _ROUND_FIELDS}
        if arguments:
            params["arguments"] = arguments
        return line_of({**self.request, "params": params | round})

    def close(self) -> bool:
        """Return whether the client was still waiting for a reply."""
        if is_open := self.client.calls.get(self.id) is self:
            del self.client.calls[self.id]
        return is_open

    def reply(self, reply: Message | bytes) -> None:
        if self.close():
            if isinstance(reply, dict):
                reply = line_of({**reply, "id": self.request["id"]})
            self.client.write(reply)

    async def ask_for_input(self, result: Message) -> Message:
        """Reply with `input_required`, and return the parameters of the client's next round."""
        state = secrets.token_urlsafe()
        self.client.paused[state] = self
        self._next_round = asyncio.get_running_loop().create_future()
        self.reply({"result": {**result, "resultType": "input_required", "requestState": state}})
        try:
            return await self._next_round
        finally:
            del self.client.paused[state]

    def resume(self, request: Message) -> bool:
        """Take a request as the next round, if it is for this very call. Return whether it was."""
        # As JSON, because Python takes 1 and true for equal.
        own, other = (json.dumps(_subject_of(r), sort_keys=True) for r in (self.request, request))
        if own != other or self._next_round.done():
            return False
        self._begin_round(request)
        self._next_round.set_result(request["params"])
        return True


def _subject_of(request: Message) -> tuple[str, Message]:
    return request["params"]["name"], request["params"].get("arguments") or {}
