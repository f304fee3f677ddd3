"""The console as the commands use it on stored requests. They import nothing else of it."""

import sys

from . import ConsoleConfirmer
from .dialogue import Skipped, os_user
from .frame import Frame
from .keyboards import InputEnded
from .screen import Screen

__all__ = ["InputEnded", "ReviewConsole", "Skipped", "os_user", "stdout_frame"]


class ReviewConsole(ConsoleConfirmer):
    """For stepping through a queue: `k` raises `Skipped`, and `q` or Ctrl-D `InputEnded`."""

    _is_for_review = True


def stdout_frame() -> Frame:
    return Screen(sys.stdout, None).frame()
