"""Lists a server's tools, and writes a policy to start from."""

import asyncio
import re
from collections.abc import Sequence
from importlib.metadata import version
from itertools import count

from ...ext import visible
from .._form import ROUND_TRIPS
from . import messages
from .messages import META, METHOD_NOT_FOUND, Message, line_of, object_at
from .server import running

# Long, because npx and uvx may have to download the server first.
_TIMEOUT_SECONDS = 120
# Any other character could make a key a glob, or the name of another server's tool.
_is_plain = re.compile(r"[A-Za-z0-9_.-]{1,128}").fullmatch
_HEAD = """\
# A hitlguard policy. Save it as policy.toml. Every tool asks until you lower its tier:
# 1 records a call, 2 also notifies, and 3 asks a person.
# Descriptions and read-only claims are the server's own words, which nobody has checked.
default_tier = 3

[tools]"""


async def list_tools(command: Sequence[str]) -> list[Message]:
    """Start the server, read every page of its list, and stop it. No tool is called."""
    lines: asyncio.Queue[bytes] = asyncio.Queue()
    ids = count(1)

    async def request(method: str, params: Message) -> Message:
        server.send(line_of({"id": (id := next(ids)), "method": method, "params": params}))
        while line := await lines.get():
            message = messages.parse(line)
            if "method" not in message and message.get("id") == id:
                return message
            if "method" in message and "id" in message:
                unknown = messages.error(METHOD_NOT_FOUND, "Method not found")
                reply = {"result": {}} if message["method"] == "ping" else unknown
                server.send(line_of({"id": message["id"], **reply}))
        raise ConnectionError("the server ended before it had listed its tools")

    async def read_pages() -> list[Message]:
        info = {"name": "hitlguard", "version": version("hitlguard")}
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}
        params: Message = {}
        if "result" in await request("initialize", hello):
            server.send(line_of({"method": "notifications/initialized"}))
        else:
            meta = {"protocolVersion": ROUND_TRIPS, "clientCapabilities": {}, "clientInfo": info}
            params["_meta"] = {META + key: value for key, value in meta.items()}
        tools, cursors = [], set()
        while "result" in (reply := await request("tools/list", params)):
            tools += messages.tools_in(reply)
            if (cursor := object_at(reply, "result").get("nextCursor")) is None:
                return tools
            if str(cursor) in cursors:
                raise ValueError("the server's list of tools goes round in a circle")
            cursors.add(str(cursor))
            params["cursor"] = cursor
        why = object_at(reply, "error").get("message")
        raise ValueError(f"the server did not list its tools: {why!r:.200}")

    async with running(command, lines.put_nowait) as server:
        server.output_ended.add_done_callback(lambda _: lines.put_nowait(b""))
        try:
            return await asyncio.wait_for(read_pages(), _TIMEOUT_SECONDS)
        except TimeoutError:
            raise TimeoutError(f"the server listed no tools in {_TIMEOUT_SECONDS} s") from None


def starter_policy(tools: Sequence[Message]) -> str:
    """TOML in which every tool asks. The server's text stays inside comments."""
    lines, seen = [_HEAD], set()
    for tool in tools:
        name, description = tool["name"], str(tool.get("description") or "").strip()
        lines += ["", *(f"#   {visible(line)}".rstrip() for line in description.splitlines())]
        if object_at(tool, "annotations").get("readOnlyHint") is True:
            lines.append("# The server claims that this tool is read-only.")
        if _is_plain(name) and name.lower() not in seen:
            lines.append(f'"{name}" = {{ tier = 3 }}')
        else:
            lines.append(f"# {visible(name)} has no entry: a key would match other tools too.")
        seen.add(name.lower())
    return "\n".join(lines)
