"""Tools that have no Python function here. Their caller runs them, under a permit."""

from collections.abc import Awaitable, Callable, Generator, Mapping
from types import TracebackType
from typing import Any

from ..arguments.views import View
from ..base.errors import Denied, Suspension
from ..base.records import Request
from ..base.scopes import Session
from ..gate import permit as gate_permit
from ..gate.authorize import Gate
from ..gate.call import BoundCall, GuardedTool
from ..waiting.waiter import BLOCKING, Suspending, Waiter, complete
from . import bodies
from .admission import admit


class Permit:
    """Lets one call run, with `arguments`. Its end is recorded once, by whatever comes first."""

    def __init__(self, permit: gate_permit.Permit) -> None:
        self._permit = permit
        self.arguments: dict[str, Any] = dict(permit.call.values)
        """What to run the tool with. They hold the approver's edits."""
        self.changes: dict[str, Any] = permit.call.changes or {}
        self.tier: int = permit.recorder.tier
        self.request: Request | None = permit.recorder.request
        """What was asked, if anyone was."""
        self.result: Any = None
        """Set it inside the `with` block, for the tool's `summary`."""
        self.error: BaseException | str | None = None
        """Set it inside the `with` block, if the tool reports a failure without raising."""

    def ran_with(self, arguments: Mapping[str, Any]) -> None:
        """Before you finish, say what the tool really got, if others can change a call.

        If that differs, the last record holds both versions, and an approved call raises an alert.
        """
        call = self._permit.call
        values = {name: v for name, v in arguments.items() if name != call.tool.reason_parameter}
        if values != call.values:
            self._permit.recorder.ran_as(call.edited(values, View(values, call.tool.treatments)))

    def finish(self, result: Any = None, error: BaseException | str | None = None) -> None:
        """Record how the call ended. `error` is an exception, or a name for the kind of failure."""
        bodies.finish(self._permit, result, error)

    async def afinish(self, result: Any = None, error: BaseException | str | None = None) -> None:
        await bodies.afinish(self._permit, result, error)

    def apply_on_edit(self, result: Any) -> Any:
        """What the tool's `on_edit` makes of a result. Without an edit, the result itself."""
        return complete(bodies.after_edit(self._permit, result, awaits=False))

    async def aapply_on_edit(self, result: Any) -> Any:
        return await bodies.after_edit(self._permit, result, awaits=True)


class Authorization(Awaitable[Permit]):
    """A call that has yet to pass the gate.

    Enter it with `with` or `async with`, which also records how the block ends. Or await it, and
    finish the permit yourself. A refusal raises `Denied`. A pause raises the framework's own
    signal, or else a `Suspension` whose `result` the tool should return.
    """

    def __init__(self, call: BoundCall, reports_end: bool) -> None:
        self._call, self._reports_end = call, reports_end

    def __await__(self) -> Generator[Any, None, Permit]:
        return self._obtain(Suspending()).__await__()

    def __enter__(self) -> Permit:
        return self._enter(self.wait())

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._scope.__exit__(None, None, None)
        self._permit.finish(self._permit.result, self._permit.error if error is None else error)

    async def __aenter__(self) -> Permit:
        return self._enter(await self)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._scope.__exit__(None, None, None)
        await self._permit.afinish(
            self._permit.result, self._permit.error if error is None else error
        )

    def wait(self) -> Permit:
        """Like awaiting it, from sync code."""
        return complete(self._obtain(BLOCKING))

    def apply_on_deny(self, denied: Denied) -> Any:
        """Raise or return what the tool's `on_deny` says. An async one gives an awaitable."""
        return bodies.instead_of(self._call, denied)

    async def _obtain(self, waiter: Waiter) -> Permit:
        granted = await admit(Gate(self._call, waiter), reports_end=self._reports_end)
        if isinstance(granted, Denied):
            raise granted
        if isinstance(granted, Suspension):
            raise granted.signal or granted
        self._granted = granted
        if not self._reports_end:
            granted.finish("allowed")
            await granted.recorder.flush(waiter, self._call.settings.store_timeout)
        return Permit(granted)

    def _enter(self, permit: Permit) -> Permit:
        self._permit, self._scope = permit, self._granted.recorder.scope
        self._scope.__enter__()
        return permit


class DeclaredTool:
    """What `Guard.declare` returns. Keep it for as long as the tool is offered."""

    def __init__(self, tool: GuardedTool) -> None:
        self._tool = tool
        self.name, self.server = tool.name, tool.server

    def __repr__(self) -> str:
        return f"<DeclaredTool {self.name!r}>"

    @property
    def on_deny(self) -> Any:
        """The option in force, whether it is the tool's or its guard's."""
        return self._tool.settings.on_deny

    @property
    def on_edit(self) -> Callable[[Any, dict[str, Any]], Any] | None:
        return self._tool.settings.on_edit

    def authorize(
        self,
        arguments: Mapping[str, Any],
        *,
        call_id: str | None = None,
        session: Session | None = None,
        context: object = None,
        reports_end: bool = True,
    ) -> Authorization:
        """Put one call through the gate.

        A `with session(...)` block and the guard's `session` option come before `session`.
        `context` is a framework's context object, from which ids are read and which confirmers can
        use. Without `reports_end`, the record ends with the permit, as that of `check` does.
        """
        if not isinstance(arguments, Mapping) or not all(type(key) is str for key in arguments):
            raise TypeError("give the arguments as a dict with string keys; parse JSON first")
        if not isinstance(session, Session | None):
            raise TypeError("session must come from hitlguard.session(id), or be None")
        values, tool = dict(arguments), self._tool
        reason = values.pop(tool.reason_parameter, None) if tool.reason_parameter else None
        given = () if context is None else (context,)
        call = BoundCall(tool, tool.settings, values, None, reason, call_id, session, given)
        return Authorization(call, reports_end)
