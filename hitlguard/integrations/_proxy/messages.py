"""MCP's messages as lines. A client's line is accepted only if every server reads it alike."""

import json
import math
from collections.abc import Collection
from typing import Any

Message = dict[str, Any]

META = "io.modelcontextprotocol/"
INVALID_REQUEST, METHOD_NOT_FOUND, INTERNAL_ERROR = -32600, -32601, -32603

_FIELDS = frozenset(["jsonrpc", "id", "method", "params", "result", "error"])
_CALL_FIELDS = frozenset(["name", "arguments", "_meta", "task", "requestState", "inputResponses"])


def parse_strictly(line: bytes) -> Message:
    """Raises `ValueError`, with the cause, for a line that must not reach the server."""
    # JSON takes it for a space, but Python's and Node's line readers end the line there.
    if b"\r" in line.rstrip():
        raise ValueError("it holds a carriage return, which some servers take for its end")
    try:
        message = _decoder.decode(line.decode())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(message, dict):
        raise ValueError("send one JSON object to a line; batches are not supported")
    check_spelling(message, _FIELDS)
    method = message.get("method", "")
    if not isinstance(method, str) or not method.isprintable():
        raise ValueError("its method must be printable text")
    if method.strip().casefold() == "tools/call":
        params = object_at(message, "params")
        if method != "tools/call" or type(message.get("id")) not in (str, int):
            raise ValueError('a tool call needs the method "tools/call", and an id')
        if not isinstance(name := params.get("name"), str) or not name.strip():
            raise ValueError("a tool call needs the tool's name, as text")
        if not isinstance(params.get("arguments"), dict | None):
            raise ValueError("a tool call's arguments must be an object")
        check_spelling(params, _CALL_FIELDS)
    return message


def check_spelling(given: Message, known: Collection[str]) -> None:
    """Go's JSON decoder ignores the case of keys, so "Name" can stand in for the judged "name"."""
    if others := [key for key in given if key not in known]:
        taken = {key.casefold() for key in known}
        for key in others:
            if key.casefold() in taken:
                raise ValueError(f"the key {key!r:.100} differs from another only in case")
            taken.add(key.casefold())


def _without_repeats(pairs: list[tuple[str, Any]]) -> Message:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated in one object")
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


_decoder = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_float=_finite, parse_constant=_finite
)


def parse(line: bytes) -> Message:
    """For lines on which no decision rests. One that is no message reads as an empty one."""
    try:
        message = json.loads(line.decode(errors="replace"))
    except ValueError, RecursionError:
        return {}
    return message if isinstance(message, dict) else {}


def object_at(value: Any, *keys: str) -> Message:
    """The object under these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def tools_in(reply: Message) -> list[Message]:
    """The named tools in a reply to `tools/list`."""
    tools = object_at(reply, "result").get("tools")
    listed = map(object_at, tools) if isinstance(tools, list) else ()
    return [tool for tool in listed if isinstance(tool.get("name"), str)]


def line_of(message: Message) -> bytes:
    return f"{json.dumps({'jsonrpc': '2.0', **message})}\n".encode()


def error(code: int, text: str) -> Message:
    return {"error": {"code": code, "message": text}}
