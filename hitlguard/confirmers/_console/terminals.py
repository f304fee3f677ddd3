"""Finds the keyboard to read, and reads the ones that depend on the operating system."""

import os
import selectors
import stat
import sys
from collections.abc import Hashable
from contextlib import suppress
from time import sleep
from typing import TextIO

from ..._core.base.errors import Refusal
from .keyboards import (
    MAX_LINE,
    POLL_SECONDS,
    REMEDY,
    InputEnded,
    Keyboard,
    Notebook,
    Stream,
    running_kernel,
)


def find_keyboard(given: TextIO | None) -> Keyboard:
    """Choose how to read, without reading. Raises a `Refusal` if nobody could answer."""
    if given is None and (kernel := running_kernel()):
        return Notebook(kernel)
    stream = sys.stdin if given is None else given
    try:
        descriptor = stream.fileno()
        is_terminal, status = os.isatty(descriptor), os.fstat(descriptor)
    except AttributeError, OSError, ValueError:
        is_terminal, status = False, None
    if sys.platform == "win32":
        if is_terminal and _is_console(descriptor):
            return _WindowsConsole()
    elif is_terminal:
        return _Terminal(stream)
    elif given is not None and status and stat.S_ISFIFO(status.st_mode):
        return _Pipe(stream, (status.st_dev, status.st_ino))
    if given is None:
        raise Refusal("error", f"the console confirmer found no terminal on stdin; {REMEDY}")
    return Stream(given)


if sys.platform == "win32":

    def _is_console(descriptor: int) -> bool:
        # `isatty` is also true of NUL.
        import ctypes
        import msvcrt

        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_ulong())))

    class _WindowsConsole(Keyboard):
        """Windows has no `select` for a console, so this reads keys and does its own echo."""

        key = "console"

        def __init__(self) -> None:
            import msvcrt

            self._keys = msvcrt
            self._typed: list[str] = []

        def terminal_path(self) -> str:
            return "CONOUT$"

        def drop_typed(self) -> None:
            self._typed.clear()
            while self._keys.kbhit():
                self._keys.getwch()

        def poll(self) -> str | None:
            while self._keys.kbhit():
                char, echo = self._keys.getwch(), ""
                if char in "\x04\x1a":
                    raise InputEnded
                # An arrow or function key comes as two codes, and the second may be a "y".
                if char == "\x00" or (char == "\xe0" and self._keys.kbhit()):
                    self._keys.getwch()
                elif char == "\r":
                    echo = "\r\n"
                elif char == "\b" and self._typed:
                    self._typed.pop()
                    echo = "\b \b"
                elif char >= " ":
                    self._typed.append(echo := char)
                for each in echo:
                    self._keys.putwch(each)
                if char == "\r":
                    line, self._typed = "".join(self._typed), []
                    return line.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            sleep(POLL_SECONDS)
            return None

else:

    class _Pipe(Keyboard):
        """Reads a descriptor by the byte, so that what follows the line stays for its reader."""

        echoes = False
        _line_ends = b"\n"

        def __init__(self, stream: TextIO, key: Hashable) -> None:
            self.key, self._descriptor = key, stream.fileno()
            self._encoding = getattr(stream, "encoding", None) or "utf-8"
            self._typed = bytearray()

        def poll(self) -> str | None:
            # `select` fails on a descriptor past 1023, and on macOS `poll` fails on a terminal.
            kind = selectors.SelectSelector if self._descriptor < 1024 else selectors.PollSelector
            with kind() as selector:
                selector.register(self._descriptor, selectors.EVENT_READ)
                while selector.select(POLL_SECONDS):
                    byte = os.read(self._descriptor, 1)
                    # On a terminal, "y" and Ctrl-D is not "y" and Enter.
                    if not byte and (self.echoes or not self._typed):
                        raise InputEnded
                    if byte in self._line_ends or len(self._typed) > MAX_LINE * 4:
                        line, self._typed = self._typed, bytearray()
                        return line.decode(self._encoding, "replace")
                    self._typed += byte
            return None

        def drop_typed(self) -> None:
            self._typed.clear()

    class _Terminal(_Pipe):
        """The terminal's own line editing is left on, so there is no mode to restore."""

        echoes = True
        # Enter sends a carriage return if the application has put the terminal in raw mode.
        _line_ends = b"\n\r"

        def __init__(self, stream: TextIO) -> None:
            super().__init__(stream, os.fstat(stream.fileno()).st_rdev)
            with suppress(OSError):  # It is not this process's controlling terminal.
                if os.tcgetpgrp(self._descriptor) not in (0, os.getpgrp()):
                    # A read would suspend the whole process, deadline and all.
                    raise Refusal("error", f"the program is running in the background; {REMEDY}")
                self.key = "controlling terminal"  # /dev/tty is the same one by another number.

        def terminal_path(self) -> str | None:
            with suppress(OSError):
                return os.ttyname(self._descriptor)
            return None

        def drop_typed(self) -> None:
            import termios

            super().drop_typed()
            termios.tcflush(self._descriptor, termios.TCIFLUSH)
