"""What the `hitl` fixture gives a test."""

# Otherwise `inspect.signature` would fail on the names that only a type checker imports.
from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from .._core.base.records import AuditEvent, Decision, Request
from .._core.guard import overriding
from ._fake import FakeConfirmer, Signal

if TYPE_CHECKING:
    from ..store import ApprovalQueue


class Hitl:
    """Queue one answer for each prompt that the test expects, then call the code under test."""

    queue: ApprovalQueue
    """Holds deferred requests. During the test, the application's queues share its database."""
    _override: Callable[[Mapping[str, Any]], None]

    def __init__(self) -> None:
        self._confirmer = FakeConfirmer()
        self.requests: list[Request] = self._confirmer.requests
        self.events: list[AuditEvent] = []

    def approve(
        self,
        by: str | Sequence[str] | None = None,
        arguments: Mapping[str, Any] | None = None,
        reason: str | None = None,
        *,
        remember: bool = False,
    ) -> Self:
        self._confirmer.answers.append(Decision.approve(by, arguments, reason, remember=remember))
        return self

    def deny(self, reason: str | None = None, by: str | None = None, stop: bool = False) -> Self:
        self._confirmer.answers.append(Decision.deny(reason, by, stop))
        return self

    def time_out(self) -> Self:
        """Let the next request time out, without waiting."""
        self._confirmer.answers.append(Signal.TIMEOUT)
        return self

    def defer(self) -> Self:
        """Leave the next request open, so that its call raises `Pending`.

        Answer it later with `hitl.queue.decide`.
        """
        if self._confirmer.durable is None:
            # As with a real queue, so that a later no holds in the session as soon as it is given.
            # Not before, so that a test that defers nothing waits for no disk.
            self._confirmer.durable = self.queue.deferred
            self._override({"store": self.queue.session_store})
        self._confirmer.answers.append(Signal.DEFER)
        return self

    def problems(self) -> list[str]:
        """The prompts that had no answer, and the answers that had no prompt."""
        found = [
            f"unexpected prompt for {request.tool} with {request.arguments!r:.200}; "
            "call hitl.approve() or hitl.deny() first"
            for request in self._confirmer.unexpected
        ]
        return found + [f"unused answer: {answer!r}" for answer in self._confirmer.answers]


@contextmanager
def take_over(hitl: Hitl) -> Iterator[None]:
    """Put every guard, present or made meanwhile, in the hands of `hitl`, with fresh sessions."""
    # Here, because pytest imports this module in every project that has hitlguard installed.
    from ._scratch import scratch_queue

    audit = (hitl.events.append,)
    options = {"confirmer": hitl._confirmer, "audit": audit, "notify": _silence, "store": "memory"}
    with scratch_queue() as hitl.queue, overriding(options) as hitl._override:
        yield


def _silence(event: AuditEvent) -> None:
    """Stands in for the notifier, so that a test messages nobody."""
