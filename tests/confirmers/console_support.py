"""A person at a pseudo-terminal, and a scripted console."""

import io
import os
import select
from contextlib import suppress

import pytest

from hitlguard.confirmers import ConsoleConfirmer

QUESTION = "Approve? [y/n] "


def scripted(keys):
    """A console that gets these lines, and the stream that it draws on."""
    output = io.StringIO()
    return ConsoleConfirmer(input=io.StringIO(keys), output=output), output


class Terminal:
    def __init__(self, columns=72, rows=24, encoding="utf-8"):
        termios = pytest.importorskip("termios", reason="needs a pseudo-terminal")
        self._person, self.device = os.openpty()
        termios.tcsetwinsize(self.device, (rows, columns))
        self.input = open(self.device, encoding=encoding, closefd=False)  # noqa: SIM115
        self.output = open(self.device, "w", encoding=encoding, closefd=False)  # noqa: SIM115
        self._unread = b""

    def console(self):
        return ConsoleConfirmer(input=self.input, output=self.output)

    def type(self, keys):
        os.write(self._person, keys.encode())

    def read_until(self, text=QUESTION):
        """What has appeared since the last look, up to and including `text`."""
        while text.encode() not in self._unread:
            assert select.select([self._person], [], [], 60)[0], self._unread.decode()
            self._unread += os.read(self._person, 65536)
        before, found, self._unread = self._unread.partition(text.encode())
        return (before + found).decode().replace("\r\n", "\n")

    def hang_up(self):
        os.close(self._person)
        self._person = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):  # It may hold text for a terminal that has hung up.
            self.output.close()
        os.close(self.device)
        if self._person is not None:
            os.close(self._person)
