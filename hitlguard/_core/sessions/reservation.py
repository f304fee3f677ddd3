"""The amounts that one call has added to running totals."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Protocol

from ..arguments.arrays import python_value
from ..base.clock import now
from ..base.errors import Refusal
from ..tools.inputs import CallInput
from ..waiting.waiter import Waiter
from .state import FOR_EVER, Share, States, sum_of, with_share
from .totals import Total, to_amount
from .tracker import SessionTracker

_RELEASE_SECONDS = 2
_NEEDS_STORE = (
    "needs a database, or a restart or a second worker would reset it; give the guard "
    'store=ApprovalQueue(...), or store="memory" if one process is all there is'
)


class OpenRequest(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def expires_at(self) -> datetime | None: ...


class Reservation:
    """The call's amounts take the place of those of `replaced`, its open request."""

    def __init__(self, sessions: SessionTracker, replaced: OpenRequest | None) -> None:
        self._sessions, self.replaced = sessions, replaced
        self._held: list[Share] = []
        self.flaws: list[str] = []
        """For each amount that could not be added, why."""
        self.exceeded: list[Total] = []
        """The totals that are over their limits with these amounts."""

    async def add(
        self,
        call: CallInput,
        totals: Sequence[Total],
        groups: Sequence[str],
        waiter: Waiter,
        seconds: float,
    ) -> None:
        """Add the amounts and read their sums in one step, so that no two calls pass a limit."""
        moment, parts = now().timestamp(), {}
        for total in totals:
            amount = to_amount(python_value(call.values.get(total.parameter)))
            if amount is None:
                self.flaws.append(f"{total.parameter} is negative, not finite or not a number")
            elif total.outlasts_session and not self._sessions.has_chosen_store:
                self.flaws.append(f"the total of {total.parameter} {_NEEDS_STORE}")
            else:
                parts[total] = total.shares(amount, call.session, groups, moment)
        if shares := [share for each in parts.values() for share in each]:
            replacing = self.replaced.id if self.replaced else None
            states = await self._apply(shares, replacing, waiter, seconds)
            self._held = shares
            for total, own in parts.items():
                sums = [sum_of(states[s.key]["totals"][s.total], moment) for s in own]
                self.exceeded += [total] if max(sums) > total.limit else []

    async def release(self, waiter: Waiter, request: OpenRequest | None) -> None:
        """Give the amounts back, or leave them to an open request until that expires.

        If the store fails they stay, so later calls only ask sooner.
        """
        held, self._held = self._held, []
        shares = [share._replace(amount=-share.amount) for share in held]
        if request:
            until = request.expires_at.timestamp() if request.expires_at else FOR_EVER
            shares += [share._replace(slot=request.id, until=until) for share in held]
        if shares:
            with suppress(Refusal):
                await self._apply(shares, None, waiter, _RELEASE_SECONDS)

    async def _apply(
        self, shares: list[Share], replacing: str | None, waiter: Waiter, seconds: float
    ) -> States:
        moment, keys = now().timestamp(), list({share.key: None for share in shares})

        def change(states: States) -> States:
            new = {key: states.get(key, {}) for key in keys}
            for share in shares:
                new[share.key] = with_share(new[share.key], share, moment, replacing)
            return new

        return await self._sessions.update((keys, change), waiter, seconds)
