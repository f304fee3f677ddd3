"""The two kinds of confirmer, and how a plain function becomes one."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Any, ClassVar, TextIO

from ..arguments.schema_check import checked_edit
from ..arguments.signature import check_takes, is_async
from ..base.clock import Deadline, now
from ..base.errors import Denied, Refusal, TimedOut
from ..base.records import Decision, NoAnswer, Request
from ..gate.ballot import as_edited
from ..sessions.store import SessionStore
from ..waiting.waiter import BLOCKING, Eventually, complete
from .answers import Answer, StoredRequest
from .caller import Caller, ToolCall
from .prompt import Prompt, require_decision

Callback = Callable[[Request], Decision | bool | Awaitable[Decision | bool]]

# Seconds that a confirmer inside a callback gets, past the deadline, to say how its prompt ended.
_GRACE_SECONDS = 1
# The answers to come from the confirmers that the running callback has called.
_delegated: ContextVar[list[Future[Any]] | None] = ContextVar("hitlguard.delegated", default=None)


class Confirmer(ABC):
    """Puts requests to people. The gate verifies whatever it returns."""

    never_blocks: ClassVar[bool] = False
    """Whether its methods return at once, or await only the methods of their prompt and caller.

    They are then called in the caller's own thread or task. Otherwise a sync method runs on a
    daemon thread, and for a sync tool an async method runs on a loop of its own.
    """
    durable: DurableConfirmer | None = None
    """The confirmer that may hold its requests after their calls have ended."""
    session_store: SessionStore | None = None
    """A store that its guard should use, unless the guard is given one."""

    @abstractmethod
    def ask(self, prompt: Prompt) -> Eventually[Answer | bool | None]:
        """Show the request, sync or async. Return the answer, or None to wait for `prompt.vote`.

        Raise a `Refusal` for a failure whose text is safe to show to the model.
        """

    def prompt_stream(self) -> TextIO | None:
        """Where it writes its prompts, so that the log need not repeat them on that terminal."""
        return None

    def __call__(self, request: Request) -> Decision:
        """Ask and block, for use inside a confirmer of your own. Raises `Denied` if unanswered."""
        left = None if request.expires_at is None else (request.expires_at - now()).total_seconds()
        listed = None if request.approvers is None else frozenset(request.approvers)
        prompt = Prompt(
            request, Caller(BLOCKING), Deadline(left), listed, partial(_revise, request)
        )
        ending: Future[Any] = Future()
        if (delegated := _delegated.get()) is not None:
            delegated.append(ending)
        answer: Answer | Refusal = NoAnswer()
        try:
            answer = complete(prompt.put_to(self))
        except Refusal as refusal:
            answer = refusal
            raise refusal.denial(request) from refusal
        finally:
            ending.set_result(answer)
        if isinstance(answer, Decision):
            return answer
        raise Denied("timeout", None, request)


def _revise(request: Request, changes: Mapping[str, Any]) -> Request:
    try:
        return as_edited(request, checked_edit(request, changes))
    except ValueError as error:
        raise Refusal("invalid_edit", str(error)) from None


class DurableConfirmer(Confirmer):
    """Keeps requests that outlive their calls. It stores and fetches, and decides nothing.

    Its requests have their own expiry, so the tool's `timeout` does not apply. Each method may be
    sync or async.
    """

    pauses: ClassVar[bool] = False
    """Whether it suspends the agent's run. Each new request then counts as a prompt."""
    checks_identity: ClassVar[bool] = False
    """Whether it proves by a seal of its own that a request is this very call's, secrets included.

    Otherwise each `StoredRequest` needs its `identity`.
    """

    @property
    def durable(self) -> DurableConfirmer:  # type: ignore[override]
        return self

    @abstractmethod
    def find(self, call: ToolCall) -> Eventually[StoredRequest | None]:
        """The request of an earlier, equal call. Even a call that its rule exempts looks."""

    def check(self, call: ToolCall) -> None:
        """Raise a `Refusal` for a call that cannot be held, before its request is recorded."""

    @abstractmethod
    def hold(self, call: ToolCall, prompt: Prompt) -> Eventually[StoredRequest]:
        """Store `prompt.request`. If `prompt.stored` is set, that request is still undecided."""

    @abstractmethod
    def claim(self, call: ToolCall, stored: StoredRequest) -> Eventually[bool]:
        """Use up the approval, atomically. Return true only for the first to do so."""

    @abstractmethod
    def finish(self, call: ToolCall, stored: StoredRequest, outcome: str) -> Eventually[None]:
        """Learn how a call that met the request ended. After "pending", the request stays open."""

    def ask(self, prompt: Prompt) -> Eventually[Answer | bool | None]:
        if not isinstance(prompt.caller, ToolCall):
            remedy = "give it to the guard as the confirmer itself"
            raise Refusal("error", f"a callback cannot defer or pause a call; {remedy}")
        return self._held(prompt.caller, prompt)

    async def _held(self, call: ToolCall, prompt: Prompt) -> StoredRequest:
        held = await use(self, self.hold, call, prompt)
        # A `True` that means "it is stored" would otherwise pass for an approval.
        if not isinstance(held, StoredRequest):
            raise Refusal("error", f"hold returned {type(held).__name__}, not a StoredRequest")
        return held


class StoredClaim:
    """A durable confirmer's request, as a `Claim`."""

    def __init__(self, durable: DurableConfirmer, call: ToolCall, stored: StoredRequest) -> None:
        self._durable, self._call = durable, call
        self.stored = stored

    async def take(self, caller: Caller) -> None:
        if (
            not self._durable.checks_identity
            and self.stored.identity != await self._call.identify()
        ):
            raise Refusal("error", "the stored request does not carry this call's identity")
        if await use(self._durable, self._durable.claim, self._call, self.stored) is not True:
            raise Refusal("used", "its request was answered before, so it may have run then")

    def finish(self, outcome: str) -> Future[Any] | None:
        if not self._durable.never_blocks or is_async(self._durable.finish):
            return self._call.start(self._durable.finish, self._call, self.stored, outcome)
        write = self._durable.finish(self._call, self.stored, outcome)
        return write if isinstance(write, Future) else None


async def use(durable: DurableConfirmer, method: Any, call: ToolCall, *args: Any) -> Any:
    """Call one of a durable confirmer's methods, within the tool's timeout."""
    deadline = Deadline(None if durable.never_blocks else call.timeout)
    try:
        return await call.waiter.invoke(
            method, (call, *args), deadline, directly=durable.never_blocks
        )
    except TimedOut:
        raise Refusal("error", f"{type(durable).__name__} does not answer") from None


class CallbackConfirmer(Confirmer):
    """Asks a function, sync or async. A plain callable given as `confirmer` becomes one.

    A sync function runs on a daemon thread, so it cannot hold the caller past the deadline, stall
    an event loop or delay exit. With `timeout=None` on a sync tool it runs in the caller's thread.
    """

    never_blocks = True

    def __init__(self, fn: Callback) -> None:
        if not callable(fn) or isinstance(fn, type):
            raise TypeError(
                "a confirmer must be a function or an instance that takes a Request, "
                f"such as ConsoleConfirmer(), not {fn!r}"
            )
        check_takes("a confirmer", fn, ["request"])
        self.fn = fn

    async def ask(self, prompt: Prompt) -> Answer:
        delegated: list[Future[Any]] = []
        outer = _delegated.get()
        _delegated.set(delegated)
        try:
            return require_decision(await prompt.call(self.fn, prompt.request))
        except (TimedOut, Denied) as error:
            if delegated:
                return await _ending_of(delegated[:], prompt, error)
            if isinstance(error, Denied):
                raise
            return NoAnswer(shown=True)
        finally:
            _delegated.set(outer)


async def _ending_of(endings: list[Future[Any]], prompt: Prompt, error: Exception) -> Answer:
    """Only the confirmer inside a callback knows whether a person saw the request."""
    *earlier, inner = endings
    if not await prompt.wait_until_done(inner, _GRACE_SECONDS):
        return NoAnswer()
    answer = inner.result()
    if isinstance(answer, Refusal):
        raise answer
    if isinstance(answer, NoAnswer):
        # It is silence only if everyone before has approved the call as it stands.
        others = [each.result() if each.done() else None for each in earlier]
        is_agreed = all(isinstance(one, Decision) and one and not one.arguments for one in others)
        return NoAnswer(answer.shown and is_agreed)
    if isinstance(error, Denied):
        raise error
    return NoAnswer() if answer.approved else Decision.deny(answer.reason, answer.by, answer.stop)


AnyConfirmer = Confirmer | Callback


def to_confirmer(confirmer: AnyConfirmer) -> Confirmer:
    # A subclass that overrides `__call__` has the last word, as any other callable has.
    if isinstance(confirmer, Confirmer) and type(confirmer).__call__ is Confirmer.__call__:
        return confirmer
    return CallbackConfirmer(confirmer)


def identity_of(option: object) -> object:
    """What to compare to learn whether two confirmers, or any two options, are the same."""
    return option.fn if isinstance(option, CallbackConfirmer) else option
