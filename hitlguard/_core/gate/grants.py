""" "Allow for this session": what an approver may grant, and which later calls that covers."""

from dataclasses import replace
from typing import NamedTuple

from ..arguments.identity import key_of
from ..base.clock import now
from ..base.records import Decision, Request
from ..sessions.history import History
from ..sessions.state import Grant, new_grant
from ..tools.proposal import Proposal
from ..tools.targets import target_of
from ..waiting.waiter import Waiter
from .assess import Assessment
from .ballot import Ballot
from .call import BoundCall


class Offer(NamedTuple):
    text: str
    """What the approver is told that it would cover."""
    covered: BoundCall | None
    """What a later call must agree with. None if the offer is to stop asking after a rejection."""
    key: str
    """What it is kept under: a digest of the call and of what it acts on, or the tool's name."""


def offer_for(call: BoundCall, assessment: Assessment, proposal: Proposal) -> Offer | None:
    names, tool = call.settings.remember, call.tool.name
    if call.session is None or call.steps:
        return None
    if assessment.asks_only_after_rejection:
        text = f"Stops asking about {tool} in this session because of the earlier rejection"
        return Offer(f"{text}. Its own rule applies again.", None, call.tool.full_name)
    if not (names and assessment.may_be_granted) or call.settings.approvals > 1:
        return None
    # A name that the call does not show would make the grant cover calls that differ in it.
    if names is not True and not names <= call.view.arguments.keys():
        return None
    # A grant for a method of one object must not cover the same call on another.
    if (target := target_of(call)) is None:
        return None
    covered, extent = call, "with exactly these arguments"
    if names is not True:
        covered = replace(call, values={name: call.values[name] for name in names}, first_view=None)
        extent = f"for this {' and '.join(sorted(names))}, whatever its other arguments"
    # An object that is shown by its `repr` must not pass for that text.
    key = key_of(covered.digest(), target, proposal.quoted, *sorted(covered.view.inexact))
    return Offer(f"Runs {tool} unasked in this session for an hour, {extent}.", covered, key)


async def find(offer: Offer, history: History, waiter: Waiter) -> Grant | None:
    # The key comes first, because the identity of a call with a secret is slow to work out.
    if offer.covered and (alike := history.grants.get(offer.key)):
        return alike.get(await offer.covered.identify(waiter))
    return None


def counts_for(grant: Grant, request: Request, call: BoundCall) -> bool:
    """Whoever granted it must have standing for this call too."""
    ballot = Ballot(request, call.settings.approvers)
    ballot.cast(Decision.approve(grant["by"]))
    return ballot.decision is not None


async def give(
    offer: Offer, request: Request, yes: Decision, call: BoundCall, waiter: Waiter
) -> None:
    assert call.session is not None
    settings, covered = call.settings, offer.covered
    key = (offer.key, await covered.identify(waiter)) if covered else offer.key
    grant = new_grant(request, yes, settings.scopes, now().timestamp())
    await settings.sessions.grant(call.session, key, grant, waiter, settings.store_timeout)
