"""Time and deadlines."""

import datetime as dt
import math
import sys
import time
from functools import partial

# freezegun replaces `time.monotonic`. A wait needs one clock that keeps running, or it could hang.
if sys.platform == "win32":
    steady = partial(time.monotonic)
else:
    steady = partial(time.clock_gettime, time.CLOCK_MONOTONIC)

_TEN_YEARS = 10 * 365 * 86400


def now() -> dt.datetime:
    return dt.datetime.now(dt.UTC)


def is_frozen() -> bool:
    """Whether a test controls the wall clock, which may then jump at any moment."""
    return dt.datetime.__module__ != "datetime"


def to_seconds(option: str, value: object) -> float:
    """Read a duration given as seconds or a `timedelta`."""
    if isinstance(value, dt.timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{option} must be seconds or a timedelta, not {value!r}")
    if not 0 < value <= _TEN_YEARS:
        raise ValueError(f"{option} must be above 0 seconds and at most ten years, not {value!r}")
    return float(value)


class Deadline:
    """Passes when either clock says so.

    The wall clock counts a laptop's sleep and follows freezegun. The steady one cannot be set back.
    """

    __slots__ = ("_end", "at")

    def __init__(self, seconds: float | None, start: dt.datetime | None = None) -> None:
        if seconds is None:
            self.at: dt.datetime | None = None
            self._end = math.inf
        else:
            self.at = (start or now()) + dt.timedelta(0, seconds)
            self._end = steady() + seconds

    def remaining(self) -> float:
        """Seconds left: negative once passed, and infinite if there is no deadline."""
        if self.at is None:
            return math.inf
        return min(self._end - steady(), (self.at - now()).total_seconds())

    def passed(self) -> bool:
        return self.at is not None and (steady() >= self._end or now() >= self.at)

    def at_most(self, seconds: float) -> Deadline:
        """This deadline, or a new one if it is further off than `seconds`."""
        return self if self.remaining() <= seconds else Deadline(seconds)


NEVER = Deadline(None)
