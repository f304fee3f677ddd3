"""A confirmer with scripted answers."""

import threading
from collections import deque
from enum import Enum

from .._core.ask.question import Confirmer, Question, require_decision
from .._core.errors import Refusal, TimedOut
from .._core.records import Decision, Request


class Signal(Enum):
    TIMEOUT = "timeout"
    DEFER = "defer"


TIMEOUT = Signal.TIMEOUT

Answer = bool | Decision | BaseException | type[BaseException] | Signal


class FakeConfirmer(Confirmer):
    """Gives its answers in order, and keeps what it was asked in `requests`.

    An answer is a bool, a `Decision`, an exception to raise, or `TIMEOUT`, which times out without
    waiting. Once the answers run out, calls are refused and their requests kept in `unexpected`.
    """

    def __init__(self, *answers: Answer) -> None:
        self.answers = deque(answers)
        self.requests: list[Request] = []
        self.unexpected: list[Request] = []
        self._lock = threading.Lock()

    async def ask(self, question: Question) -> Decision:
        with self._lock:
            self.requests.append(question.request)
            if not self.answers:
                self.unexpected.append(question.request)
                raise Refusal("error", "the fake confirmer has no answer left")
            answer = self.answers.popleft()
        if answer is Signal.TIMEOUT:
            raise TimedOut(ignored=True)
        if answer is Signal.DEFER:
            raise Refusal("pending")
        if isinstance(answer, BaseException) or (
            isinstance(answer, type) and issubclass(answer, BaseException)
        ):
            raise answer
        return require_decision(answer)
