"""The places an answer can come from. None of them blocks for longer than `POLL_SECONDS`.

`input()` would not do: left behind in a thread, it takes the line meant for the next reader, and
can abort the interpreter at exit.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable
from concurrent.futures import Future, wait
from typing import Any, TextIO

from ..._core.base.errors import Refusal
from ..._core.waiting.waiter import BLOCKING

POLL_SECONDS = 0.05
MAX_LINE = 65_536
REMEDY = "run it in a terminal, or set another with configure(confirmer=...)"


class InputEnded(Exception):
    """The person pressed Ctrl-D, or the stream has no more lines."""


class Keyboard(ABC):
    key: Hashable
    """Equal for keyboards that take their lines from the same place."""
    echoes = True

    @abstractmethod
    def poll(self) -> str | None:
        """Return a whole line, or None if there is none yet. Raises `InputEnded`."""

    def offer(self, prompt: str) -> str:
        """Get ready for one line, and return what the screen must show for it."""
        return prompt

    def drop_typed(self) -> None:  # noqa: B027
        """Forget what a person has typed so far. A script's lines are kept for their prompts."""

    def take_over(self, earlier: Keyboard) -> None:  # noqa: B027
        """Continue from a keyboard with the same key, whose prompt closed unanswered."""

    def terminal_path(self) -> str | None:
        """The device that the person at this keyboard is looking at, if it has one."""
        return None


class Stream(Keyboard):
    """Any object with `readline`. A read cannot be interrupted, so it has a thread."""

    echoes = False

    def __init__(self, stream: TextIO) -> None:
        self.key, self._stream = id(stream), stream
        self._reading: Future[object] | None = None

    def take_over(self, earlier: Keyboard) -> None:
        assert isinstance(earlier, Stream)
        self._reading = earlier._reading

    def poll(self) -> str | None:
        reading = self._reading = self._reading or BLOCKING.start(self._stream.readline)
        if not wait([reading], POLL_SECONDS).done:
            return None
        self._reading = None
        line = reading.result()
        if not isinstance(line, str):
            raise Refusal("error", "the console's input must be a text stream")
        if not line:
            raise InputEnded
        return line


def running_kernel() -> Any:
    ipython = sys.modules.get("IPython") if "ipykernel" in sys.modules else None
    return getattr(ipython and ipython.get_ipython(), "kernel", None)


class Notebook(Keyboard):
    """The input box of a Jupyter front end, through the kernel's stdin channel.

    `Kernel.raw_input` has no timeout, and takes the reply from an old box as the new one's.
    """

    key = "notebook"

    def __init__(self, kernel: Any) -> None:
        if not kernel._allow_stdin:
            raise Refusal("error", f"this notebook is being run without input boxes; {REMEDY}")
        self._session, self._socket = kernel.session, kernel.stdin_socket
        self._cell, self._front_end = kernel.get_parent("shell"), kernel._parent_ident["shell"]
        self._box: str | None = None

    def offer(self, prompt: str) -> str:
        self.drop_typed()
        content = {"prompt": prompt, "password": False}
        sent = self._session.send(
            self._socket, "input_request", content, self._cell, self._front_end
        )
        self._box = sent["header"]["msg_id"]
        return ""

    def drop_typed(self) -> None:
        while self._socket.poll(0):
            self._socket.recv_multipart()

    def poll(self) -> str | None:
        if not self._socket.poll(POLL_SECONDS * 1000):
            return None
        _, reply = self._session.recv(self._socket)
        # Not every front end says which box it is answering.
        if not reply or reply["parent_header"].get("msg_id", self._box) != self._box:
            return None
        if (line := str(reply["content"]["value"])) == "\x04":
            raise InputEnded
        return line
