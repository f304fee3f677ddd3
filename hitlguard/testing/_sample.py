"""The tool that the confirmer contracts guard."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import wraps
from typing import Annotated, Any
from uuid import uuid4

from pydantic import Field, SecretStr

from .. import Denied, Guard, session
from ..ext import AnyConfirmer
from ._calls import MAX_WAIT_SECONDS, expect


@dataclass
class Purge:
    id: int


@dataclass
class Archive:
    id: int


Budget = Annotated[Decimal, Field(gt=0)]
_ARGUMENTS = {"replicas": 4711, "budget": Decimal("9.50"), "tag": "blue", "old": Archive(1)}


class SampleTool:
    """One tool, with a guard and a session of its own. A refusal is kept in `denied`."""

    def __init__(
        self,
        confirmer: AnyConfirmer,
        *,
        is_async: bool = False,
        timeout: float = MAX_WAIT_SECONDS,
        preview: Callable[[], str] | None = None,
        **other: Any,
    ) -> None:
        self.arguments = {**_ARGUMENTS, **other}
        self.runs: list[dict[str, Any]] = []
        self.denied: Denied | None = None
        self.session_id = uuid4().hex
        self.rule: Callable[[], bool] = lambda: True
        self.last_arguments: dict[str, Any] = {}

        def deploy(
            replicas: int,
            budget: Budget,
            tag: str,
            old: Archive | Purge,
            phrase: SecretStr | None = None,
            context: Any = None,
        ) -> str:
            self.runs.append({"replicas": replicas, "budget": budget, "tag": tag, "old": old})
            return "done"

        @wraps(deploy)
        async def deploy_async(*args: Any, **kwargs: Any) -> str:
            return deploy(*args, **kwargs)

        guard = Guard(
            confirmer=confirmer, audit=[lambda _: None], session=lambda _: session(self.session_id)
        )
        self._guarded = guard.requires_confirmation(
            deploy_async if is_async else deploy,
            name=f"deploy_{self.session_id[:8]}",
            rule=lambda call: self.rule(),
            editable=list(_ARGUMENTS),
            preview=preview,
            timeout=timeout,
            on_deny=self._keep,
        )

    def function(self, **arguments: Any) -> Any:
        self.denied, self.last_arguments = None, arguments
        return self._guarded(**arguments)

    def _keep(self, denied: Denied) -> str:
        self.denied = denied
        return str(denied)

    def expect_one_run(self, **edited: Any) -> None:
        expect(self.denied, None, "the refusal of an approved call")
        expect(repr(self.runs), repr([{**_ARGUMENTS, **edited}]), "what ran")

    def expect_no_run(self, *outcomes: str) -> None:
        """A call that has neither run nor been refused counts as "pending"."""
        expect(self.runs, [], "what ran")
        outcome = self.denied.outcome if self.denied else "pending"
        if outcome not in outcomes:
            expect(f"{outcome} ({self.denied})", outcomes[0], "the outcome")
