"""A request on its way into the queue."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.arguments.views import MAX_BYTES, Treatments, View
from .._core.base.records import Request
from .._core.gate.ballot import Terms
from ..ext import Prompt, ToolCall
from ._consequences import RejectionTarget
from ._db.driver import pack
from ._entries import is_id, plain

# Escapes make the largest view of a call up to six times longer.
_MAX_STORED = 7 * MAX_BYTES


class Draft(NamedTuple):
    request: Request
    text: str
    terms: Terms
    recipe: Mapping[str, Any] = {}
    """Only a guarded call has one. With it, another process can report on the request."""
    owner: str | None = None
    deferred: bool = False
    call_key: str | None = None
    """Equal for calls that may share a request."""
    runner: str | None = None
    """The process that waits for it, and keeps its lease."""


def draft_of(prompt: Prompt, **more: Any) -> Draft:
    terms = Terms.of(prompt.request, prompt.approvers, prompt.needed)
    return Draft(prompt.request, serialize(prompt.request), terms, **more)


def foreign_draft(request: Request, owner: str | None) -> Draft:
    """Raises `ValueError` for a request that no guard would have made."""
    if request.approvals < 1:
        raise ValueError("a request needs at least 1 approval")
    earlier = (rejection.arguments for rejection in request.denied_before)
    for values in (request.arguments, request.schemas, *earlier):
        if flaw := View(values, Treatments.shown(values)).flaw:
            raise ValueError(flaw[1])
    terms = Terms.of(request, None, request.approvals)
    return Draft(request, serialize(request), terms, owner=owner)


def recipe_of(call: ToolCall, rejections: list[RejectionTarget]) -> dict[str, Any]:
    """What other processes need to make a no take hold, and to report on the request."""
    recipe: dict[str, Any] = {
        "if_rejected": [
            [session and [session.id, session.user], rejected._asdict()]
            for _, session, rejected in rejections
        ],
        "is_masked": bool(call.call.secrets()),
    }
    if call.recorder.span and (span := call.recorder.span.get_span_context()).is_valid:
        recipe["span"] = [f"{span.trace_id:032x}", f"{span.span_id:016x}", span.trace_flags]
    if call.call.view.secrets:  # Only this process can mask a secret's copy in another argument.
        recipe["audit"] = call.recorder.copy_arguments().whole
    return recipe


def serialize(request: Request) -> str:
    if not is_id(request.id):
        raise ValueError("a request's id must be 1 to 128 letters, digits, '-' or '_'")
    text = pack(plain(request))
    if len(text) > _MAX_STORED:
        raise ValueError(f"the request is larger than {_MAX_STORED >> 20} MiB")
    return text
