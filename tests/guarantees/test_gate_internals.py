"""The gate's one shortcut, for a call that nothing could make ask, agrees with the long way."""

from itertools import product

import pytest

from hitlguard import Guard, Policy
from hitlguard._core.gate.assess import assess
from hitlguard._core.gate.call import BoundCall
from hitlguard._core.gate.rules import Finding
from hitlguard._core.running.wrapper import tool_of
from hitlguard._core.sessions.history import NO_HISTORY, History

PROMOTION = {"tool": "pay", "by": "ann", "reason": "it is safe", "until": "2999-01-01"}
OPTIONS = [{"tier": 1}, {"tier": 2}, {"tier": 3}, {"rule": lambda amount: amount > 10}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_an_empty_history_and_none_at_all_give_the_same_assessment(options):
    for promoted, findings, was_asked in product(
        [[], [PROMOTION]], [[], [Finding("x")]], [False, True]
    ):
        guard = Guard(policy=Policy(promotions=promoted))
        pay = guard.requires_confirmation(lambda amount: None, name="pay", **options)
        call = BoundCall(tool_of(pay), tool_of(pay).settings, {"amount": 5})
        short = assess(call, findings, NO_HISTORY, was_asked=was_asked)
        assert short == assess(call, findings, History({}), was_asked=was_asked)
