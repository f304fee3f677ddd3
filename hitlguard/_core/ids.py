"""Ids that cannot be guessed."""

import os

_spare: list[str] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spare.clear)


def new_id() -> str:
    """128 random bits as hex. They are drawn in batches, because each draw is a system call."""
    while True:
        try:
            return _spare.pop()
        except IndexError:
            _spare.extend(os.urandom(16 * 128).hex(" ", 16).split())
