"""Sessions and dry runs: the `with` blocks that a call finds itself in."""

import sys
from abc import ABC, abstractmethod
from contextvars import ContextVar
from json.encoder import encode_basestring_ascii as quoted
from typing import Any, Protocol, Self
from weakref import WeakSet, WeakValueDictionary

from .text import wellformed

ANYONE = '["anyone"]'
"""The key of the state that belongs to no known user."""


class _Blocks(list[None]):
    """An item for each open block of one session. A list, because its changes need no lock."""


class Forgetful(Protocol):
    def forget(self, session: Session) -> None: ...


_blocks: WeakValueDictionary[str, _Blocks] = WeakValueDictionary()
trackers: WeakSet[Forgetful] = WeakSet()


class Session:
    """One agent conversation. Entering the same user and id again continues it."""

    __slots__ = ("id", "is_generated", "key", "user", "user_key")

    def __init__(self, id: str, user: str | None = None, *, generated: bool = False) -> None:
        if not isinstance(id, str) or not isinstance(user, str | None):
            raise TypeError("a session's id and user must be strings; convert them with str()")
        if not id:
            raise ValueError("a session's id cannot be empty, or conversations would share it")
        self.id = wellformed(id)
        self.user = user and wellformed(user)
        self.is_generated = generated
        who = "null" if self.user is None else quoted(self.user)
        self.key = f'["session",{who},{quoted(self.id)}]'
        self.user_key = f'["user",{who}]' if self.user else ANYONE

    def forget_denials(self) -> None:
        """Let rejected calls be asked again, and lift a stop, in every guard of this process."""
        for tracker in list(trackers):
            tracker.forget(self)

    def __enter__(self) -> Self:
        refuse_inherited_context()
        blocks = _blocks.setdefault(self.key, _Blocks())
        blocks.append(None)
        entered.set((self, entered.get(), blocks))
        if plan := planning.get():
            plan.sessions.add(self.key)
        return self

    def __exit__(self, *_: object) -> None:
        if blocks := _blocks.get(self.key):
            blocks.pop()
        entered.set(_without(self, entered.get()))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __repr__(self) -> str:
        return f"session({self.id!r}, user={self.user!r})"


def session(id: str, user: str | None = None, *, generated: bool = False) -> Session:
    """Scope one agent conversation, with `with` or `async with`.

    `generated` says that the id was made up for one run. With no user, such a session could be
    anyone's, so a recent rejection in any other session makes its calls ask.
    """
    return Session(id, user, generated=generated)


def refuse_inherited_context() -> None:
    """A pool's thread would stay for good in the block that was open when it started.

    It would then run other people's calls in that session or plan, with its grants.
    """
    if sys.flags.thread_inherit_context:
        raise RuntimeError(
            "sessions and dry runs would leak into thread pools, because threads inherit their "
            "context here. Start Python with -X thread_inherit_context=0"
        )


def is_in_use(key: str) -> bool:
    return bool(_blocks.get(key))


class DryRun(ABC):
    """What the gate needs of a plan that is being recorded."""

    sessions: set[str]
    """The keys of the sessions that were entered in its block."""

    @abstractmethod
    def add(self, held: Any) -> str:
        """List a `HeldCall`, and return the placeholder for its result."""


# A chain and not reset tokens, so that many tasks can enter one Session object at once.
_Entered = tuple[Session, "_Entered | None", _Blocks]
entered: ContextVar[_Entered | None] = ContextVar("hitlguard.session", default=None)
planning: ContextVar[DryRun | None] = ContextVar("hitlguard.plan", default=None)
open_plans: list[DryRun] = []


def current_session() -> Session | None:
    """That of the innermost `with session(...)` block."""
    block = entered.get()
    return block[0] if block else None


def _without(left: Session, chain: _Entered | None) -> _Entered | None:
    """Not always the innermost: generators that share a context leave their blocks in any order."""
    if chain is None:
        return None
    return chain[1] if chain[0] is left else (chain[0], _without(left, chain[1]), chain[2])
