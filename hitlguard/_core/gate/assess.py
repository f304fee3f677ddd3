"""A call's tier, from its settings, its rules' findings and its session's past. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from ..base.text import wellformed
from ..sessions.history import NO_HISTORY, History
from .call import BoundCall, Settings
from .rules import Finding


class Assessment(NamedTuple):
    tier: int
    triggers: tuple[str, ...] = ()
    promoted_by: str | None = None
    may_auto_approve: bool = False
    """Whether `on_timeout="approve"` may run the call if a person sees it and says nothing."""
    may_be_granted: bool = False
    """Whether "allow for this session" may cover it."""
    asks_only_after_rejection: bool = False
    """If so, the approver may restore the tool's rule, so that later calls need not ask."""


_EXEMPT = Assessment(tier=1, may_be_granted=True)


def assess(
    call: BoundCall, findings: Sequence[Finding], history: History, *, was_asked: bool
) -> Assessment:
    """`was_asked` says that a durable confirmer has a request for this step of the agent's run."""
    settings = call.settings
    promotion = settings.promotion
    # A shortcut for most calls. A test checks that the code below gives the same tier.
    if (
        history is NO_HISTORY
        and settings.base_tier == 1
        and not (findings or was_asked or promotion)
    ):
        return _EXEMPT
    promoted_by = promotion.by if promotion and promotion.is_active() else None
    ceiling = 2 if promoted_by else 3
    tier = min(settings.base_tier, ceiling)
    triggers: tuple[str, ...] = (settings.why,) if tier == 3 else ()
    may_auto_approve = settings.on_timeout == "approve" and not history.has_rejection
    may_be_granted = True
    for finding in findings:
        tier = 3 if finding.needs_person else max(tier, min(finding.tier or settings.tier, ceiling))
        triggers += (wellformed(finding.why),)
        may_auto_approve &= not finding.needs_person
        may_be_granted &= not (finding.needs_person or finding.is_total)
    why = doubt_from(history, settings)
    only_after_rejection = why is not None and tier < 3
    if why is None and tier < 3:
        if was_asked:
            why = "it was put to a person earlier"
        # A restored rule must not exempt the very call that was rejected.
        elif history.rejected_alike(call):
            why = "a call like it was rejected"
    if why:
        tier, triggers, may_auto_approve = 3, (*triggers, why), False
    return Assessment(
        tier, triggers, promoted_by, may_auto_approve, may_be_granted, only_after_rejection
    )


def doubt_from(history: History, settings: Settings) -> str | None:
    """Why an earlier no makes the call ask, whatever its rules."""
    if history.was_rejected:
        return "this tool or its group was rejected earlier in the session"
    # These two texts do not name the other session, which may be someone else's.
    if history.was_rejected_elsewhere:
        return "this tool or its group was rejected in the last ten minutes"
    if history.was_stopped_elsewhere and settings.tier > 1:
        return "a session was stopped in the last ten minutes"
    return None
