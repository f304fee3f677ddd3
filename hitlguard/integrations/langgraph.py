"""Asks through LangGraph's `interrupt`."""

# ruff: noqa: E402 - the version is checked before the framework is imported
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from ._versions import require

require("langgraph")

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, Interrupt, interrupt

from .. import Decision, Request
from ..ext import ForkSafeLock, Prompt, Refusal, StoredRequest, ToolCall, now, value_at
from . import _pausing
from ._pausing import Decisions, PausingConfirmer, Ticket, TicketAnswer

__all__ = ["InterruptConfirmer", "answer", "pending"]

# The remote client gives each as a dict.
type _Interrupts = Iterable[Interrupt[Any] | Mapping[str, Any]]

_BARE_RESUME = (
    "the resume value does not say what was approved; resume the run with "
    "hitlguard.integrations.langgraph.answer()"
)
_REMEMBERED = 10_000
_lock = ForkSafeLock()
# By `Ticket.call`. LangGraph cannot be asked whether a call was interrupted before.
_asked: OrderedDict[str, Ticket] = OrderedDict()
# By `Ticket.call`. Parallel calls in one node take from one list of answers, in any order.
# Each entry names its run of the node, so that a later run does not get what an earlier one took.
_taken: OrderedDict[str, tuple[object, tuple[TicketAnswer, ...]]] = OrderedDict()
# By `Ticket.call`, the id of the last answered ticket, if its attempt is one that may be retried.
_failed: OrderedDict[str, str | None] = OrderedDict()


class InterruptConfirmer(PausingConfirmer):
    """Interrupts the graph, which needs a checkpointer.

    A request can be answered for `ttl` seconds, whatever the tool's `timeout`. An answer works once
    in this process, or with `queue=` once among all the processes that share the queue. Its
    requests are then in that queue, for reviewers to decide.
    """

    async def find(self, call: ToolCall) -> StoredRequest | None:
        task = _current_task()
        if task is None:
            return None
        digest = _pausing.digest_of(call, task, call.call_id)
        latest = asked = _asked.get(digest)
        given = [found for value in _resume_values() if (found := TicketAnswer.unpack(value))]
        # A resumed node gets all its answers anew, oldest first. Were a retried call to stop at the
        # spent one, it would end as "used", and the answer to the retry would be lost.
        replaced = {each.replaces for each in (asked, *(found.ticket for found in given)) if each}
        left = Counter(found.ticket.id for found in given)
        with suppress(GraphInterrupt):  # The node has no more answers.
            while True:
                if isinstance(taken := _take_answer(digest), Decision):
                    ticket = asked or await self._ticket_for_a_no(call, digest)
                    return await self.answered(call, TicketAnswer(ticket, taken))
                latest, decision = taken
                left[latest.id] -= 1
                # A resume that came before the reviewers decided is skipped, if a later one exists.
                if decision is None and left[latest.id] > 0:
                    continue
                if latest.id not in replaced and await latest.fits(call, digest):
                    own = (each for ticket, each in given if ticket == latest and each is not None)
                    decision = next((no for no in own if not no.approved), decision)
                    return await self.answered(call, TicketAnswer(latest, decision))
        # A node starts again on every resume, also for a call that has no answer yet.
        if asked and _pausing.spent.is_open(asked) and await asked.fits(call, digest):
            return asked.stored()
        return latest.stored(is_for_other_call=True) if latest else None

    async def _ticket_for_a_no(self, call: ToolCall, digest: str) -> Ticket:
        """A ticket that can carry a no, for a call that was paused in another process."""
        held = self._queue and await self._queue.paused.find(call, digest)
        id, created = (held.id, held.created_at) if held else (call.request_id, now())
        return Ticket(id=id, created_at=created, expires_at=now(), call=digest, seal=None)

    async def hold(self, call: ToolCall, prompt: Prompt) -> StoredRequest:
        task = _current_task()
        if task is None:
            raise Refusal("error", "InterruptConfirmer works only inside a LangGraph run")
        digest = _pausing.digest_of(call, task, call.call_id)
        ticket = await self.ticket_for(call, prompt, digest)
        if not prompt.stored:
            ticket = ticket.model_copy(update={"replaces": _failed.get(digest)})
        try:
            interrupt(_pausing.pack_question(prompt.request, ticket))
        except GraphInterrupt as signal:
            _remember(_asked, digest, ticket)
            return await self.pause(call, prompt, ticket, signal, digest)
        raise Refusal("error", _BARE_RESUME)

    def finish(self, call: ToolCall, stored: StoredRequest, outcome: str) -> Future[Any] | None:
        # "used" ends only a replay of the attempt, so it says nothing about the attempt itself.
        if outcome not in ("used", "pending"):
            has_failed = outcome not in ("succeeded", "allowed")
            _remember(_failed, stored.handle.call, stored.id if has_failed else None)
        return super().finish(call, stored, outcome)


def pending(interrupts: _Interrupts) -> list[Request]:
    """The guard's requests among a paused run's interrupts, such as `result["__interrupt__"]`."""
    return _pausing.requests_in(_values_of(interrupts))


def answer(interrupts: _Interrupts, decisions: Decisions) -> Command[Any]:
    """The input that resumes the run with decisions, given by request id or as a queue.

    The remote client takes it as `command={"resume": answer(...).resume}`.
    """
    return Command(resume=_pausing.pack_answers(_values_of(interrupts), decisions))


def _values_of(interrupts: _Interrupts) -> dict[str, Any]:
    try:
        return dict(
            (each.id, each.value) if isinstance(each, Interrupt) else (each["id"], each["value"])
            for each in interrupts
        )
    except TypeError, KeyError:
        raise TypeError(
            'give the interrupts: result["__interrupt__"] or state.interrupts'
        ) from None


def _plain_no(value: Any) -> Decision | None:
    """Read `False`, or a rejection as LangChain's approval middleware spells it.

    Unlike a yes, a no is safe to take without a ticket.
    """
    match value:
        case False:
            return Decision.deny()
        case {"decisions": [only]}:
            return _plain_no(only)
        case {"type": "reject", "message": str(reason)}:
            return Decision.deny(reason)
        case {"type": "reject"}:
            return Decision.deny()
    return None


def _current_task() -> str | None:
    try:
        task: str | None = get_config().get("configurable", {}).get("checkpoint_ns")
    except RuntimeError:
        return None
    return task or None


def _node_run() -> object:
    return value_at(get_config(), "configurable.__pregel_scratchpad")


def _resume_values() -> Iterable[Any]:
    # `interrupt` cannot look ahead without taking an answer, which may be someone else's.
    return value_at(_node_run(), "resume") or ()


def _take_answer(digest: str) -> TicketAnswer | Decision:
    """Take the node's answers until one is for this call, and keep the others for their calls."""
    run = _node_run()

    def taken(key: str) -> tuple[TicketAnswer, ...]:
        owner, answers = _taken.get(key, (None, ()))
        return answers if owner is run else ()

    with _lock:
        while not taken(digest):
            found = TicketAnswer.unpack(value := interrupt(None))
            if found is None:
                if (no := _plain_no(value)) is not None:
                    return no
                raise Refusal("error", _BARE_RESUME)
            _remember(_taken, found.ticket.call, (run, (*taken(found.ticket.call), found)))
        first, *rest = _taken.pop(digest)[1]
        if rest:
            _taken[digest] = run, tuple(rest)
        return first


def _remember[T](memory: OrderedDict[str, T], key: str, value: T) -> None:
    with _lock:
        memory[key] = value
        memory.move_to_end(key)
        if len(memory) > _REMEMBERED:
            memory.popitem(last=False)
