"""Asks at the terminal."""

from .._core.ask.question import Confirmer, Question
from .._core.errors import Refusal
from .._core.records import Decision


class ConsoleConfirmer(Confirmer):
    async def ask(self, question: Question) -> Decision:
        raise Refusal("error", "the console is not built yet")
