"""Reads lines of any length, without blocking the event loop."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

from ...ext import start_thread


class LineReader:
    """Hands each line of a file descriptor to `on_line`, on the loop."""

    def __init__(self, descriptor: int, on_line: Callable[[bytes], None]) -> None:
        self._descriptor, self._on_line, self._unfinished = descriptor, on_line, bytearray()
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        try:
            self._loop.add_reader(descriptor, lambda: self._take(self._read()))
        except NotImplementedError, OSError:  # A loop cannot watch a file, or a pipe on Windows.
            start_thread(self._read_all)
        else:
            self.ended.add_done_callback(lambda _: self._loop.remove_reader(descriptor))

    def _read(self) -> bytes:
        try:
            return os.read(self._descriptor, 2**16)
        except OSError:
            return b""

    def _read_all(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while data := self._read():
                self._loop.call_soon_threadsafe(self._take, data)
            self._loop.call_soon_threadsafe(self._take, b"")

    def _take(self, data: bytes) -> None:
        if not data and not self.ended.done():
            self.ended.set_result(None)
            data = b"\n" if self._unfinished else b""
        *ends, rest = data.split(b"\n")
        for end in ends:
            line = b"".join([self._unfinished, end, b"\n"])
            self._unfinished.clear()
            self._on_line(line)
        self._unfinished += rest
