"""One request's questions and answers at the console. It blocks, and so has a thread."""

import os
import re
import sys
import textwrap
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from ..._core.base.clock import steady
from ..._core.base.errors import Refusal, TimedOut
from ..._core.base.records import Decision
from ..._core.base.text import wellformed
from ...ext import NoAnswer, Prompt, parse_value
from .keyboards import MAX_LINE, InputEnded, Keyboard
from .screen import Screen

_QUESTION = "Approve? [y/n] "
# After a prompt closes unanswered, the person may still be typing its answer for this long.
_REACTION_SECONDS = 1.0
# The end of a prompt that is written at once, after the keys typed so far have been dropped.
_LAST_LINES = 50
_COMMAND = re.compile(r"([^\s,:.!]*)[\s,:.!]*(.*)", re.DOTALL)

# Each keyboard whose last prompt closed unanswered, and when. That answer may yet arrive.
_unanswered: dict[Hashable, tuple[Keyboard, float]] = {}


class Skipped(Exception):
    """The reviewer left the request open."""


class Dialogue:
    def __init__(
        self, prompt: Prompt, keyboard: Keyboard, screen: Screen, may_skip_or_quit: bool
    ) -> None:
        self._prompt, self._screen, self._may_skip_or_quit = prompt, screen, may_skip_or_quit
        self._request = prompt.request
        self._keyboard = keyboard
        # By process, because the read that a parent left unfinished never ends in a forked child.
        self._keyboard_key = os.getpid(), keyboard.key
        self._changes: dict[str, Any] = {}
        self._stopped = self._shown = self._has_typed = self._folded = False

    def stop(self) -> None:
        """Close the prompt. Any thread may call this."""
        self._stopped = True

    def run(self) -> Decision | NoAnswer:
        try:
            self._check_open()
            self._drop_late_answer()
            return self._converse()
        except Refusal as refusal:
            if self._shown and self._close(refusal) and isinstance(refusal, TimedOut):
                return NoAnswer(shown=not self._has_typed)
            raise
        except InputEnded:
            with suppress(OSError, ValueError):
                self._screen.write("\n")
            raise
        except (OSError, ValueError) as error:
            reason = f"the console could not be read or written ({type(error).__name__})"
            raise Refusal("error", reason) from error

    def _close(self, refusal: Refusal) -> bool:
        """Tell the person that the prompt is over. Returns whether the console still works."""
        _unanswered[self._keyboard_key] = self._keyboard, steady()
        if refusal.outcome == "stopped":
            why = "The session was stopped"
        elif refusal.outcome == "timeout":
            why = "Time is up" if self._prompt.deadline.passed() else "The call was cancelled"
        else:
            why = "The call is refused"
        with suppress(OSError, ValueError):
            self._screen.write("\n")
            self._say(f"{why}. This prompt is closed.")
            self._keyboard.drop_typed()
            return True
        return False

    def _drop_late_answer(self) -> None:
        if self._keyboard_key not in _unanswered:
            return
        earlier, closed_at = _unanswered[self._keyboard_key]
        self._keyboard.take_over(earlier)
        # Noted anew, in case this prompt also closes before the late answer has been dropped.
        _unanswered[self._keyboard_key] = self._keyboard, closed_at
        with suppress(InputEnded):
            while self._keyboard.poll() is not None or steady() < closed_at + _REACTION_SECONDS:
                self._check_open()
        del _unanswered[self._keyboard_key]

    def _converse(self) -> Decision:
        line = self._show()
        while True:
            match = _COMMAND.fullmatch(line.strip())
            assert match is not None
            word, rest = match[1].lower(), match[2]
            request = self._request
            # "yes, but..." is not a yes.
            if word in ("y", "yes") and not rest:
                return Decision.approve(os_user(), self._changes or None)
            if word in ("a", "allow") and not rest and self._offers_remember():
                return Decision.approve(os_user(), remember=True)
            if word in ("n", "no", "s", "stop"):
                stop = word[0] == "s" and request.session_id is not None
                return Decision.deny(rest or None, os_user(), stop)
            if word in ("k", "skip") and self._may_skip_or_quit:
                raise Skipped
            if word in ("q", "quit") and self._may_skip_or_quit:
                raise InputEnded
            if word in ("v", "view"):
                line = self._show(full=True)
            elif word in ("e", "edit") and request.editable:
                self._edit(rest)
                line = self._show()
            elif not line.strip():
                # Other output may have pushed the request off the screen.
                line = self._show()
            else:
                self._say("That is not one of the answers.")
                line = self._read(_QUESTION, self._keys(self._screen.frame().columns))

    def _show(self, *, full: bool = False) -> str:
        """Draw the request, and return a line that was typed after it appeared."""
        frame = self._screen.frame()
        request = self._request
        if not self._offers_remember():
            request = request.model_copy(update={"remember": None})
        lines = frame.draw(request, full=full, edited=bool(self._changes))
        self._folded = frame.folded
        lines += self._keys(frame.columns)
        self._check_open()
        # A long request takes time to scroll by, and keys pressed meanwhile do not count.
        if lines[:-_LAST_LINES]:
            self._screen.write(_joined(lines[:-_LAST_LINES]))
        self._keyboard.drop_typed()
        return self._read(_QUESTION, lines[-_LAST_LINES:])

    def _offers_remember(self) -> bool:
        return bool(self._request.remember) and not self._changes

    def _keys(self, columns: int) -> list[str]:
        request = self._request
        keys = ["y: yes", "n [reason]: no"]
        if self._offers_remember():
            keys.insert(1, "a: yes, and remember")
        if request.session_id is not None:
            keys.append("s [reason]: no, and stop")
        if request.editable:
            keys.append("e: edit")
        keys.append("v: view all (some is folded)" if self._folded else "v: view all")
        if self._may_skip_or_quit:
            keys += ["k: skip", "q: quit"]
        unbroken = "   ".join(key.replace(" ", "_") for key in keys)
        return [row.replace("_", " ") for row in textwrap.wrap(unbroken, columns)]

    def _edit(self, name: str) -> None:
        """Change one argument, until the change is valid or the person enters nothing."""
        request = self._request
        name = name or (request.editable[0] if len(request.editable) == 1 else "")
        while name not in request.editable:
            self._say(f"Editable: {', '.join(request.editable)}")
            if not (name := self._read("Which one? ").strip()):
                return
        current = request.arguments.get(name)
        self._say(
            f"Type {name} as {'text' if isinstance(current, str) else 'JSON'}. Enter keeps it."
        )
        while (text := self._read("New value: ")).strip():
            try:
                change = {name: parse_value(text, current, request.schemas.get(name))}
                self._request = self._prompt.check_edit({**self._changes, **change})
            except (Refusal, ValueError) as problem:
                self._say(f"Not changed: {problem}")
            else:
                self._changes.update(change)
                return

    def _say(self, text: str) -> None:
        self._screen.write(_joined(self._screen.frame().remark(text)))

    def _read(self, prompt: str, above: list[str] | None = None) -> str:
        if above:
            self._screen.write(_joined(above))
        self._screen.write(self._keyboard.offer(prompt))
        self._shown = True
        self._prompt.caller.note_shown()
        line = None
        while line is None:
            self._check_open()
            line = self._keyboard.poll()
        self._has_typed = True
        if len(line) > MAX_LINE:
            raise Refusal("error", f"the console's answer is over {MAX_LINE:,} characters long")
        if not self._keyboard.echoes:
            self._screen.write("\n")
        return wellformed(line.rstrip("\r\n"))

    def _check_open(self) -> None:
        if self._stopped or not self._prompt.is_open():
            raise TimedOut
        # The gate would refuse it whatever the answer, so the person is spared the question.
        if self._prompt.caller.is_stopped():
            raise Refusal("stopped")


def _joined(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def os_user() -> str:
    # Not `getpass.getuser`: it believes environment variables, and `approvers` trusts this name.
    if sys.platform == "win32":
        return os.getlogin()
    else:
        import pwd

        try:
            return pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            return f"uid {os.getuid()}"
