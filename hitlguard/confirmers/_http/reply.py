"""Reads what a server sends back. No I/O, and no error quotes the server."""

import datetime as dt
import json
import math
from email.utils import parsedate_to_datetime
from typing import Any

from ..._core.base.clock import now
from ..._core.base.errors import Refusal
from ..._core.base.records import Decision

MAX_BYTES = 2**20


def read_decision(body: bytes, id: str) -> Decision:
    """The decision in a 200 reply to the request `id`. Raises a `Refusal` for anything else."""
    try:
        reply = json.loads(
            body.decode("utf-8-sig"),
            object_pairs_hook=_object,
            parse_float=_finite,
            parse_constant=_finite,
        )
    except ValueError, RecursionError:
        raise _unusable("is not valid JSON") from None
    if not isinstance(reply, dict):
        raise _unusable("is not a JSON object")
    if reply.get("id") != id:
        raise _unusable('does not carry the "id" of this request')
    approved, stop = reply.get("approved"), reply.get("stop")
    by, reason = reply.get("by"), reply.get("reason")
    if not isinstance(approved, bool):
        raise _unusable('needs "approved" to be true or false')
    named = isinstance(by, str | None) or (
        isinstance(by, list) and all(isinstance(name, str) for name in by)
    )
    if not approved:
        # A no stands whatever is wrong beside it. As an error, it would go to the next confirmer.
        return Decision.deny(
            reason if isinstance(reason, str) else None, by if named else None, stop is True
        )
    if not named:
        raise _unusable('needs "by" to be a name or a list of names')
    if stop is not None and stop is not False:
        raise _unusable('has "stop" on an approval')
    try:
        edits = reply.get("arguments")
        return Decision.approve(
            by, edits, reason, remember=reply.get("remember") is True and not edits
        )
    except TypeError as error:
        raise _unusable(f"is not a decision: {error}") from None
    except RecursionError:
        raise _unusable("is nested too deeply") from None


def read_delay(header: str | None) -> float:
    """The seconds that a Retry-After header asks for: 0 if it is missing or malformed."""
    text = (header or "").strip()
    if text.isascii() and text.isdigit():
        return float(text)
    try:
        when = parsedate_to_datetime(text)
        return max((when.replace(tzinfo=when.tzinfo or dt.UTC) - now()).total_seconds(), 0)
    except ValueError, OverflowError:
        return 0


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Parsers disagree on which of two "approved" keys counts.
    if len(unique := dict(pairs)) < len(pairs):
        raise _unusable("repeats a key")
    return unique


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _unusable(problem: str) -> Refusal:
    return Refusal("error", f"the approval server's reply {problem}")
