"""Sessions and dry runs: the scopes that a call finds itself in."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Self

from ..text import wellformed
from .ledger import History, Key, Ledger

if TYPE_CHECKING:
    from ..plan import Plan

# A chain and not reset tokens, so that many tasks can enter one Session object at once.
_Entered = tuple["Session", "_Entered | None"]
entered: ContextVar[_Entered | None] = ContextVar("hitlguard.session", default=None)
planning: ContextVar[Plan | None] = ContextVar("hitlguard.plan", default=None)
open_plans: list[Plan] = []


class Session:
    """One agent conversation. Entering the same user and id again continues it."""

    __slots__ = ("histories", "id", "key", "user")

    def __init__(self, id: str, user: str | None = None) -> None:
        if not isinstance(id, str) or not isinstance(user, str | None):
            raise TypeError("a session's id and user must be strings; convert them with str()")
        if not id:
            raise ValueError("a session's id cannot be empty, or conversations would share it")
        self.id = wellformed(id)
        self.user = user and wellformed(user)
        self.key: Key = user, id
        # Held here so that a session in use is never evicted.
        self.histories: dict[Ledger, History] = {}

    def forget_denials(self) -> None:
        """Let rejected calls be asked again, and lift a stop, in every guard of this process."""
        Ledger.forget_everywhere(self.key)

    def __enter__(self) -> Self:
        entered.set((self, entered.get()))
        if plan := planning.get():
            plan.sessions.add(self.key)
        return self

    def __exit__(self, *_: object) -> None:
        entered.set(_without(self, entered.get()))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __repr__(self) -> str:
        return f"session({self.id!r}, user={self.user!r})"


def _without(left: Session, chain: _Entered | None) -> _Entered | None:
    """Not always the innermost: generators that share a context leave their blocks in any order."""
    if chain is None:
        return None
    return chain[1] if chain[0] is left else (chain[0], _without(left, chain[1]))


def session(id: str, user: str | None = None) -> Session:
    """Scope one agent conversation, with `with` or `async with`."""
    return Session(id, user)
