"""`Total`: a rule on a running sum."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Literal

from ..clock import now, to_seconds

if TYPE_CHECKING:
    from ..passage import Passage

# Exact, so that releasing an amount restores the sum to the cent.
Amount = int | Fraction
# The exact value of Decimal("1e999999999") would not fit in memory.
_MAX_EXPONENT = 400


def to_amount(value: object) -> Amount | None:
    """The exact value of a finite number that is not negative, or None."""
    if isinstance(value, float):
        value = Decimal(float.__repr__(value))
    if isinstance(value, Decimal):
        if not value.is_finite() or abs(value.adjusted()) > _MAX_EXPONENT:
            return None
        value = Fraction(value)
    if isinstance(value, bool) or not isinstance(value, int | Fraction) or value < 0:
        return None
    return value


@dataclass(slots=True)
class Reservation:
    tab: Tab
    amount: Amount
    time: float

    def release(self) -> None:
        self.tab.sum -= self.amount
        self.amount = 0


class Tab:
    def __init__(self) -> None:
        self.sum: Amount = 0
        self._timed: deque[Reservation] = deque()

    def reserve(self, amount: Amount, window: float | None) -> Reservation:
        reservation = Reservation(self, amount, now().timestamp() if window else 0)
        if window:
            while self._timed and self._timed[0].time <= reservation.time - window:
                self._timed.popleft().release()
            self._timed.append(reservation)
        self.sum += amount
        return reservation


class Total:
    """Matches once the sum of `parameter` over the calls that ran, and this one, is above `over`.

    The sum is kept for each session or each user, and for the whole guard outside a session.
    `window` (seconds or a `timedelta`) counts only recent calls. Tools share a sum when they are
    given the same `Total`, or equal ones and the same `group`. An amount that is negative, not
    finite or not a number asks, and is not added.
    """

    def __init__(
        self,
        parameter: str,
        *,
        over: float | Decimal,
        per: Literal["session", "user"] = "session",
        window: float | timedelta | None = None,
    ) -> None:
        limit = to_amount(over)
        if not isinstance(parameter, str):
            raise TypeError("Total takes the name of a parameter, as in Total('amount', over=1000)")
        if limit is None:
            raise ValueError(f"over must be a finite number, 0 or above, not {over!r}")
        if per not in ("session", "user"):
            raise ValueError(f"per must be 'session' or 'user', not {per!r}")
        self.parameter = parameter
        self.message = f"the {per}'s total of {parameter} is over {over}"
        self._limit = limit
        self._per = per
        self._window = None if window is None else to_seconds("window", window)
        self._label: str | None = None

    def attach(self, label: str) -> None:
        self._label = self._label or label

    def judge(self, passage: Passage) -> bool | None:
        """Reserve the call's amount, and say whether the sum is over. None for a bad amount."""
        amount = to_amount(passage.values.get(self.parameter))
        if amount is None:
            return None
        ledger, session = passage.settings.ledger, passage.session
        with ledger.lock:
            history = passage.history or ledger.sessionless
            if self._per == "user" and session and session.user is not None:
                history = ledger.history((session.key[0], None))
            over = False
            groups = (name for kind, name in passage.settings.labels if kind == "group")
            for label in {self._label, *groups}:
                # Keyed by value, or a Total made afresh for each call would never add up.
                key = label, self.parameter, self._limit, self._per, self._window
                tab = history.tabs.get(key) or history.tabs.setdefault(key, Tab())
                passage.reservations += (tab.reserve(amount, self._window),)
                over = over or tab.sum > self._limit
            if passage.history:
                ledger.shelve(history)
            return over
