"""What the gate returns. A body gets its arguments from nothing else."""

from typing import Any

from ..arguments.signature import Arguments
from ..asking.caller import ToolCall
from ..audit.recorder import Recorder
from ..base.errors import Denied
from ..base.records import Decision, EventType
from .call import BoundCall


class Permit:
    """Lets one call run, once. Whoever holds it must `finish` it."""

    def __init__(
        self,
        call: BoundCall,
        recorder: Recorder,
        caller: ToolCall | None = None,
        decision: Decision | None = None,
    ) -> None:
        self.call, self.recorder, self._caller, self.decision = call, recorder, caller, decision
        self._is_used = self._is_finished = False

    def use(self) -> Arguments:
        """The arguments for the body."""
        if self._is_used or self._is_finished:
            raise Denied("used", None, self.recorder.request)
        self._is_used = True
        return self.call.arguments()

    def finish(self, outcome: EventType, result: Any = None, error: str | None = None) -> None:
        """Record how the call ended. The recorder may have writes to wait for afterwards."""
        if not self._is_finished:
            self._is_finished = True
            self.recorder.finished(outcome, result, error)
            if self._caller:
                self._caller.finish_claims(outcome)
            self.recorder.close(outcome, error)
