"""What the state of a session, and of its user, means for one call. No I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..base.records import Rejection
from ..base.scopes import ANYONE, Session
from ..tools.inputs import CallInput
from .state import (
    EVERY_TOOL,
    Grant,
    SessionState,
    States,
    grants_in,
    latest_elsewhere,
    shown_rejections,
)


class History(NamedTuple):
    state: SessionState
    """Of the call's own session."""
    is_stopped: bool = False
    has_rejection: bool = False
    """Whether any call was rejected in the session."""
    was_rejected: bool = False
    """Whether the call's tool or group was."""
    was_rejected_elsewhere: bool = False
    """Whether it was, recently, in a session that may be the same person's."""
    was_stopped_elsewhere: bool = False
    grants: Mapping[str, Mapping[str, Grant]] = {}
    """Those of the session that are still good for the call's tool."""
    lapsed_until: float = 0
    """Rejections up to this time no longer count."""

    def denied_before(self) -> tuple[Rejection, ...]:
        if not self.has_rejection:
            return ()
        return tuple(Rejection(**each) for each in shown_rejections(self.state, self.lapsed_until))

    def rejected_alike(self, call: CallInput) -> dict[str, str | None]:
        """By identity, why calls were rejected that differ from this one at most in secrets."""
        if not self.has_rejection:
            return {}
        alike = self.state.get("rejected_calls", {}).get(call.digest(), {})
        return {identity: why for identity, (at, why) in alike.items() if at > self.lapsed_until}


NO_HISTORY = History({})


def keys_to_read(session: Session | None) -> list[str]:
    """The last is where the rejections of other sessions are, if those count for this one."""
    if session is None:
        return [ANYONE]
    is_shared = session.user or session.is_generated
    return [session.key, session.user_key] if is_shared else [session.key]


def history_in(
    states: States, call: CallInput, scopes: Sequence[str], now: float, lapsed_until: float
) -> History:
    origin = call.session.key if call.session else None
    own = states.get(origin, {}) if origin else {}
    wider = states.get(keys_to_read(call.session)[-1], {})
    times = {s: at for s, at in own.get("rejected_scopes", {}).items() if at > lapsed_until}
    here = max(times.get(scope, 0) for scope in scopes)
    elsewhere = latest_elsewhere(wider, scopes, origin, now)
    stop_elsewhere = latest_elsewhere(wider, [EVERY_TOOL], origin, now)

    def is_good(grant: Grant) -> bool:
        is_latest = grant["at"] >= here and grant["at"] > max(elsewhere, stop_elsewhere)
        return is_latest and grant["until"] > now

    restoration = own.get("restored", {}).get(call.tool.full_name)
    is_doubted = not (restoration and is_good(restoration))
    return History(
        own,
        is_stopped=own.get("stopped", False),
        has_rejection=bool(times),
        was_rejected=is_doubted and bool(here),
        was_rejected_elsewhere=is_doubted and bool(elsewhere),
        was_stopped_elsewhere=is_doubted and bool(stop_elsewhere),
        grants=grants_in(own, is_good),
        lapsed_until=lapsed_until,
    )
