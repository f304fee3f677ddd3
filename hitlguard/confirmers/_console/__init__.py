"""Asks at the terminal.

Each keyboard's dialogues run in turn on one worker thread, whichever confirmer asks. So a waiting
call holds no thread, and neither a huge argument nor a stuck terminal can stall a loop or outlast
the deadline. If each caller passed the turn on instead, a sync tool that is called on an event loop
would wait for async calls that it is itself holding up.
"""

import sys
from collections.abc import Callable, Hashable
from contextvars import copy_context
from functools import partial
from typing import ClassVar, TextIO
from weakref import WeakValueDictionary

from ..._core.base.errors import TimedOut
from ..._core.waiting.threads import WorkerQueue
from ...ext import Answer, Confirmer, ForkSafeLock, Prompt, Refusal
from .._background import answer_of
from .dialogue import Dialogue
from .keyboards import InputEnded
from .screen import Screen
from .terminals import find_keyboard

_queues: WeakValueDictionary[Hashable, WorkerQueue[Callable[[], Answer]]] = WeakValueDictionary()
_lock = ForkSafeLock()


class ConsoleConfirmer(Confirmer):
    """Shows the request on stderr and reads the answer from the terminal, one prompt at a time.

    With no terminal on stdin it reads nothing and refuses the call. In a Jupyter kernel it uses
    the notebook's input box. `input` and `output` take any text streams in their place. The
    approver is the operating system's user.
    """

    never_blocks = True
    _is_for_review: ClassVar[bool] = False

    def __init__(self, input: TextIO | None = None, output: TextIO | None = None) -> None:
        if input is not None and not hasattr(input, "readline"):
            raise TypeError(f"input must be a text stream, not {type(input).__name__}")
        if output is not None and not hasattr(output, "write"):
            raise TypeError(f"output must be a text stream, not {type(output).__name__}")
        if any("b" in str(getattr(stream, "mode", "")) for stream in (input, output)):
            raise TypeError("input and output must be opened in text mode, not binary")
        self._input, self._output = input, output

    def prompt_stream(self) -> TextIO | None:
        return sys.stderr if self._output is None else self._output

    async def ask(self, prompt: Prompt) -> Answer:
        keyboard = find_keyboard(self._input)
        # With stderr redirected, someone would otherwise answer a prompt that they cannot see.
        screen = Screen(self._output, keyboard.terminal_path())
        dialogue = Dialogue(prompt, keyboard, screen, self._is_for_review)
        with _lock:
            queue = _queues.setdefault(keyboard.key, WorkerQueue(_run_each))
        result = queue.put(partial(copy_context().run, dialogue.run))

        def give_up() -> None:
            dialogue.stop()
            queue.withdraw(result, TimedOut())

        try:
            return await answer_of(prompt, result, give_up)
        except InputEnded:
            if self._is_for_review:
                raise
            raise Refusal("error", "the console's input ended before an answer") from None


def _run_each(dialogues: list[Callable[[], Answer]]) -> list[Answer]:
    return [run() for run in dialogues]
