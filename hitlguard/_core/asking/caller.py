"""The call that waits for an answer, as a confirmer may know it."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol

from ..audit.recorder import Recorder
from ..base.clock import Deadline
from ..base.records import Decision
from ..base.scopes import Session
from ..sessions.tracker import SessionTracker
from ..tools.inputs import CallInput
from ..waiting.threads import failed
from ..waiting.waiter import BLOCKING, Suspending, Waiter, complete
from .answers import StoredRequest


class Claim(Protocol):
    """An approval that is kept outside this process, and must be used up before the tool runs."""

    async def take(self, caller: Caller) -> None:
        """Use it up, once the gate has verified it. Raise a `Refusal` if it is gone."""

    def finish(self, outcome: str) -> Future[Any] | None:
        """Learn how the call ended, taken or not. Must not block: return a future for slow work.

        `outcome` is "succeeded", "failed", "paused", "cancelled", "allowed" (its caller runs it,
        and does not say how that ends), "outdated" (its preview has changed, so the request can
        never run) or the outcome of a denial.
        """


class Caller:
    """Waits as the call does: a sync tool blocks, and an async one holds no thread.

    This base is all there is when the user's own code calls a confirmer with a bare request.
    """

    def __init__(self, waiter: Waiter) -> None:
        self.waiter = waiter
        self.claims: tuple[Claim, ...] = ()

    @property
    def is_async(self) -> bool:
        return isinstance(self.waiter, Suspending)

    async def run(self, function: Callable[..., Any], *args: Any, seconds: float | None) -> Any:
        """Call a function that may block or be async. Raises a `Refusal` if it takes too long."""
        return await self.waiter.invoke(function, args, Deadline(seconds))

    def start(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Call a function in the background. An async one gets the caller's loop, if it has one."""
        return self.waiter.start(partial(function, *args))

    async def wait[T](self, future: Future[T], *, seconds: float | None) -> T:
        """Wait for another thread's future. Raises a `Refusal` if it takes too long."""
        return await self.waiter.result(future, Deadline(seconds))

    def note(self, line: str) -> None:
        """Add a line to the `votes` of the record that closes the request."""

    def hear_no(self, no: Decision) -> None:
        """Make a no hold at once, before the call wakes and whatever becomes of it."""

    def note_shown(self) -> None:
        """Say that the request has been written to the confirmer's `prompt_stream`."""

    def note_vote(self, vote: Decision, ignored_because: str | None = None) -> None:
        verb = "denied" if not vote.approved else "edited" if vote.arguments else "approved"
        aside = f" (not counted: {ignored_because})" if ignored_because else ""
        self.note(f"{', '.join(vote.names) or 'someone'} {verb}{aside}")

    def is_stopped(self) -> bool:
        """Whether the call's session has been stopped in this process since the call began."""
        return False


class ToolCall(Caller):
    """The caller behind a guarded call."""

    def __init__(
        self,
        waiter: Waiter,
        recorder: Recorder,
        sessions: SessionTracker,
        state: Mapping[str, Any],
        timeout: float | None,
        apply_no: Callable[[str, Decision], None],
    ) -> None:
        super().__init__(waiter)
        self._apply_no = apply_no
        self.no: Decision | None = None
        self.call: CallInput = recorder.call
        self.recorder = recorder
        self.state = state
        """What the session store holds for the call's session."""
        self.stored: StoredRequest | None = None
        """The earlier request that the call continues."""
        self.handle: Any = None
        """For a durable confirmer's own use, between its methods."""
        self.timeout = timeout
        """The tool's own, in seconds."""
        self._sessions, self._rejections_heard = sessions, sessions.rejections_heard

    @property
    def tool(self) -> str:
        return self.call.tool.name

    @property
    def session(self) -> Session | None:
        return self.call.session

    @property
    def call_id(self) -> str | None:
        return self.call.call_id

    @property
    def request_id(self) -> str:
        """The id that the call's request has, or will have."""
        return self.recorder.id

    @property
    def context(self) -> list[Any]:
        """The objects that a framework injected, such as Pydantic AI's `RunContext`."""
        return self.call.injected()

    @property
    def kind(self) -> str:
        """One of "function", "coroutine", "generator" and "async generator"."""
        return self.call.tool.kind

    @property
    def key(self) -> str:
        """Equal for calls that look the same to an approver, in one session. Quick to work out.

        It ignores masked values, so match an approval to its call by `identify`.
        """
        return self.call.digest()

    async def identify(self, salt: str = "") -> str:
        """Equal only for the same call in one session, masked values included. Safe to store.

        For a call with a secret it is slow on purpose. For any other call it is `key`.
        """
        return await self.call.identify(self.waiter, salt)

    def identify_sync(self, salt: str = "") -> str:
        """Like `identify`, for a sync method, which may block."""
        return complete(self.call.identify(BLOCKING, salt))

    def note(self, line: str) -> None:
        self.recorder.note(line)

    def hear_no(self, no: Decision) -> None:
        self.no = no
        self._apply_no(self.recorder.id, no)

    def note_shown(self) -> None:
        self.recorder.is_shown = True

    def is_stopped(self) -> bool:
        session = self.session
        return bool(session and self._sessions.was_stopped_since(session, self._rejections_heard))

    def finish_claims(self, outcome: str) -> None:
        """Tell each claim how the call ended. Never raises."""
        for claim in self.claims:
            try:
                write = claim.finish(outcome)
            except Exception as error:  # It must not hide the tool's result, or skip a claim.
                write = failed(error)
            if write:
                self.recorder.pending_writes += (write,)
