"""A confirmer with scripted answers."""

import threading
from collections import deque
from enum import Enum

from .._core.asking.prompt import require_decision
from .._core.base.records import Decision, Request
from ..ext import Answer, Confirmer, Eventually, NoAnswer, Prompt, Refusal


class Signal(Enum):
    TIMEOUT = "timeout"
    DEFER = "defer"


TIMEOUT = Signal.TIMEOUT

Scripted = bool | Decision | BaseException | type[BaseException] | Signal


class FakeConfirmer(Confirmer):
    """Gives its answers in order, and keeps what it was asked in `requests`.

    An answer is a bool, a `Decision`, an exception to raise, or `TIMEOUT`, which times out without
    waiting. Once the answers run out, calls are refused and their requests kept in `unexpected`.
    """

    never_blocks = True

    def __init__(self, *answers: Scripted) -> None:
        self.answers = deque(answers)
        self.requests: list[Request] = []
        self.unexpected: list[Request] = []
        self._lock = threading.Lock()

    def ask(self, prompt: Prompt) -> Eventually[Answer | bool | None]:
        with self._lock:
            self.requests.append(prompt.request)
            if not self.answers:
                self.unexpected.append(prompt.request)
                raise Refusal("error", "the fake confirmer has no answer left")
            answer = self.answers.popleft()
        if answer is Signal.TIMEOUT:
            return NoAnswer(shown=True)
        if answer is Signal.DEFER:
            assert self.durable is not None
            return self.durable.ask(prompt)
        if isinstance(answer, BaseException) or (
            isinstance(answer, type) and issubclass(answer, BaseException)
        ):
            raise answer
        return require_decision(answer)
