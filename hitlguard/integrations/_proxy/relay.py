"""Passes lines between the client and the server. Only `_run` ever sends the server a tool call."""

import asyncio
import logging
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

from ... import Denied, Pending
from ...ext import Permit
from .._edits import describe_edit
from . import messages
from .client import Client, ClientCall
from .lines import LineReader
from .messages import INTERNAL_ERROR, INVALID_REQUEST, Message, object_at
from .server import Server, running
from .tools import Tools

# For how long an approval covers the next round of a call whose server has asked for input.
_ROUND_SECONDS = 600
_log = logging.getLogger("hitlguard")


class Relay:
    _server: Server
    _done: asyncio.Future[None]

    def __init__(self, tools: Tools, source: int, sink: BinaryIO) -> None:
        self._tools, self._source, self._sink = tools, source, sink
        self._client = Client(self._write)
        self._calls: set[ClientCall] = set()
        self._listings: set[str] = set()

    async def serve(self, command: Sequence[str]) -> int:
        """Relay until either side ends, and return the server's exit status."""
        loop = asyncio.get_running_loop()
        self._done = loop.create_future()
        # This lets an allowed call through without a turn of the loop.
        loop.set_task_factory(asyncio.eager_task_factory)
        for number in (signal.SIGTERM, signal.SIGINT):
            with suppress(NotImplementedError):  # On Windows.
                loop.add_signal_handler(number, self._end)
        async with running(command, self._from_server) as self._server:
            reader = LineReader(self._source, self._from_client)
            for ending in (reader.ended, self._server.exited, self._server.output_ended):
                ending.add_done_callback(self._end)
            await self._done
        for call in self._calls:
            if call.at_server and not call.at_server.done():
                call.at_server.set_exception(ConnectionError("the server ended"))
        await asyncio.gather(*(call.task for call in self._calls), return_exceptions=True)
        return self._server.status

    def _end(self, *_: object) -> None:
        if not self._done.done():
            self._done.set_result(None)
            for call in self._calls:
                if not call.at_server:
                    call.task.cancel()

    def _write(self, line: bytes) -> None:
        try:
            self._sink.write(line)
            self._sink.flush()
        except OSError:  # The client has gone.
            self._done.get_loop().call_soon(self._end)

    def _from_client(self, line: bytes) -> None:
        if self._done.done() or line.isspace():
            return
        try:
            message = messages.parse_strictly(line)
        except ValueError as flaw:
            guess = messages.parse(line)
            return self._refuse(guess.get("id") if "method" in guess else None, flaw)
        method, params = message.get("method"), object_at(message, "params")
        if method == "tools/call":
            return self._take_call(message)
        if method is None and self._client.take_reply(message):
            return
        if method == "initialize":
            self._client.handshake = params
        elif method == "tools/list":
            self._listings.add(str(message.get("id")))
        elif method == "notifications/cancelled":
            self._listings.discard(id := str(params.get("requestId")))
            if call := self._client.calls.get(id):
                call.close()
                call.task.cancel()
                if not call.at_server:
                    return
        self._server.send(line)

    def _from_server(self, line: bytes) -> None:
        message = messages.parse(line) if self._client.calls or self._listings else {}
        if "id" in message and "method" not in message:
            call = self._client.calls.get(id := str(message["id"]))
            if call and call.at_server and not call.at_server.done():
                return call.at_server.set_result((message, line))
            if id in self._listings:
                self._listings.remove(id)
                self._tools.learn(message)
        self._write(line)

    def _refuse(self, id: object, flaw: object) -> None:
        refusal = _refusal(flaw)
        _log.warning("%s", refusal["error"]["message"])
        self._client.send({"id": id if type(id) in (str, int) else None, **refusal})

    def _take_call(self, request: Message) -> None:
        if str(request["id"]) in self._client.calls:
            return self._refuse(None, "its id is that of a call which is still open")
        earlier = self._client.paused.get(str(request["params"].get("requestState")))
        if not (earlier and earlier.resume(request)):
            call = ClientCall(self._client, request)
            self._calls.add(call)
            call.task = asyncio.create_task(self._answer(call))
            call.task.add_done_callback(lambda _: self._calls.remove(call))

    async def _answer(self, call: ClientCall) -> None:
        try:
            permit = await self._tools.permit(call)
            try:
                call.reply(await self._run(call, permit))
            except BaseException as error:
                await permit.afinish(error=error)
                raise
            await permit.afinish(error=permit.error)
        except Denied as denied:
            call.reply(_denial(call, denied))
        except ValueError as flaw:
            call.reply(_refusal(flaw))
        except Exception as error:
            why = error if isinstance(error, ConnectionError) else type(error).__name__
            call.reply(messages.error(INTERNAL_ERROR, f"hitlguard has no result: {why}"))

    async def _run(self, call: ClientCall, permit: Permit) -> Message | bytes:
        """See a permitted call through the server's own rounds, and return the last reply."""
        round: Message = {}
        while True:
            call.at_server = asyncio.get_running_loop().create_future()
            self._server.send(call.for_server(permit.arguments, round))
            reply, line = await call.at_server
            result = object_at(reply, "result")
            if result.get("resultType") != "input_required":
                break
            call.at_server = None
            if self._done.done():
                raise ConnectionError("the server ended")
            async with asyncio.timeout(_ROUND_SECONDS):
                params = await call.ask_for_input(result)
            sources = {"requestState": result, "inputResponses": params}
            round = {key: source[key] for key, source in sources.items() if key in source}
        if "result" not in reply or result.get("isError"):
            permit.error = "ToolError" if "result" in reply else "ProtocolError"
        if permit.changes and isinstance(result.get("content"), list):
            result["content"].append({"type": "text", "text": describe_edit(permit.changes)})
            return reply
        return line


def _refusal(flaw: object) -> Message:
    return messages.error(INVALID_REQUEST, f"hitlguard refused a message: {flaw}")


def _denial(call: ClientCall, denied: Denied) -> Message:
    text = str(denied)
    if isinstance(denied, Pending):
        text += " The request is pending; make the same call again later to get its answer."
    # A client that asked for a task cannot read a tool's result in its place.
    if "task" in call.request["params"]:
        return messages.error(INVALID_REQUEST, text)
    result = {"content": [{"type": "text", "text": text}], "isError": True}
    return {"result": result | {"resultType": "complete"} if call.has_rounds else result}
