"""Two promises of the gate that no public name can reach."""

from itertools import product

import pytest

from hitlguard import Denied, Guard, Policy
from hitlguard._core.gate.assess import assess
from hitlguard._core.gate.authorize import Gate
from hitlguard._core.gate.call import BoundCall
from hitlguard._core.gate.rules import Finding
from hitlguard._core.running.wrapper import tool_of
from hitlguard._core.sessions.history import NO_HISTORY, History
from hitlguard._core.waiting.waiter import BLOCKING, complete

PROMOTION = {"tool": "pay", "by": "ann", "reason": "it is safe", "until": "2999-01-01"}
OPTIONS = [{"tier": 1}, {"tier": 2}, {"tier": 3}, {"rule": lambda amount: amount > 10}]


@pytest.mark.parametrize("options", OPTIONS)
def test_the_short_way_to_an_assessment_agrees_with_the_long_way(options):
    for promoted, findings, was_asked in product(
        [[], [PROMOTION]], [[], [Finding("x")]], [False, True]
    ):
        guard = Guard(policy=Policy(promotions=promoted))
        pay = guard.requires_confirmation(lambda amount: None, name="pay", **options)
        call = BoundCall(tool_of(pay), tool_of(pay).settings, {"amount": 5})
        short = assess(call, findings, NO_HISTORY, was_asked=was_asked)
        assert short == assess(call, findings, History({}), was_asked=was_asked)


@pytest.mark.parametrize("spend", [lambda permit: permit.use(), lambda p: p.finish("cancelled")])
def test_a_permit_gives_its_arguments_once(spend):
    pay = Guard().requires_confirmation(lambda amount: None, tier=1)
    call = BoundCall(tool_of(pay), tool_of(pay).settings, {"amount": 5})
    permit = complete(Gate(call, BLOCKING).authorize(None, reports_end=True))
    spend(permit)
    with pytest.raises(Denied, match="already been used"):
        permit.use()
