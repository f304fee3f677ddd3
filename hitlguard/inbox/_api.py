"""The HTTP API. To an agent it speaks `HttpConfirmer`'s protocol.

It takes bearer tokens and never cookies, so no other site can make a browser use it.
"""

import asyncio
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .. import Decision, Denied
from .. import Request as ApprovalRequest
from ..store import ApprovalQueue, Conflict, Entry, Holder, RemoteSessions, Role, State, Tokens
from ._security import MAX_DECISION_BYTES, declared_size, read_body, root_of
from ._voting import cast_vote

_Action = Callable[[Request, Holder, bytes], Response]

# Twice the largest view of a call, which leaves room for JSON's escapes.
_MAX_REQUEST_BYTES = 32 * 2**20
_MAX_STATES_BYTES, _MAX_KEYS = 4 * 2**20, 100
_SMALL_BYTES = 2**16
_MAX_WAIT = 25
# Seconds that a waiting agent has to poll again: after a reply, and after its connection broke.
_NEXT_POLL, _RECONNECT = 30, 5
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]+)', re.IGNORECASE)


class _Vote(BaseModel):
    # A misspelt "arguments" must not approve the call unedited.
    model_config = ConfigDict(strict=True, extra="forbid")

    approved: bool
    version: str | None = None
    reason: str | None = None
    arguments: dict[str, Any] | None = None
    stop: bool = False
    remember: bool = False
    by: Any = None
    """Never read: the token says who decides."""


class _Outcome(BaseModel):
    outcome: str


class _Search(BaseModel):
    model_config = ConfigDict(extra="forbid")

    state: State | Literal["closed"] = "pending"
    tool: str | None = None
    session: str | None = None
    user: str | None = None
    limit: int = Field(50, ge=1, le=200)
    offset: int = Field(0, ge=0)


def reply(content: object, status: int = 200, **headers: str) -> Response:
    # Starlette's JSONResponse encodes as UTF-8, which fails on a lone surrogate in an argument.
    body = json.dumps(content, separators=(",", ":"), allow_nan=False)
    return Response(body, status, headers, "application/json")


class Api:
    def __init__(self, queue: ApprovalQueue) -> None:
        self._queue, self._tokens, self._sessions = queue, Tokens(queue), RemoteSessions(queue)
        self._held: set[asyncio.Task[Any]] = set()
        self._closing = False

        def receiving(method: str, path: str, role: Role, limit: int, act: _Action) -> Route:
            endpoint = partial(self._with_body, role=role, limit=limit, act=act)
            return Route(path, endpoint, methods=[method])

        requests, one = "/api/requests", "/api/requests/{id}"
        self.routes = [
            Route(requests, self._list),
            receiving("POST", requests, "agent", _MAX_REQUEST_BYTES, self._submit),
            Route(one, self._get),
            Route(one, self._withdraw, methods=["DELETE"]),
            receiving("POST", f"{one}/decision", "reviewer", MAX_DECISION_BYTES, self._vote),
            receiving("PUT", f"{one}/outcome", "agent", _SMALL_BYTES, self._finish),
            receiving("POST", "/api/sessions/read", "agent", _MAX_STATES_BYTES, self._read_states),
            receiving("POST", "/api/sessions/swap", "agent", _MAX_STATES_BYTES, self._swap_states),
        ]

    def release(self) -> None:
        """Answer the polls that are being held, so that the server can stop."""
        self._closing = True
        for waiting in self._held:
            waiting.cancel()

    def _caller(self, request: Request, role: Role | None = None) -> Holder:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        holder = self._tokens.holder(token.strip()) if scheme.lower() == "bearer" else None
        if holder is None:
            problem = "send a valid token as Authorization: Bearer"
            raise HTTPException(401, problem, {"www-authenticate": "Bearer"})
        if role not in (None, holder.role):
            raise HTTPException(403, f"this needs a token with the role {role}")
        return holder

    def _find(self, request: Request, role: Role | None = None) -> tuple[Holder, Entry]:
        caller = self._caller(request, role)
        entry = self._queue.get(request.path_params["id"])
        if entry is None or (caller.role == "agent" and entry.owner != caller.name):
            raise HTTPException(404, "there is no such request")
        return caller, entry

    async def _with_body(self, request: Request, role: Role, limit: int, act: _Action) -> Response:
        # The token is checked before a large body is read, so that a stranger cannot fill memory.
        if (size := declared_size(request)) is None or size > _SMALL_BYTES:
            await run_in_threadpool(self._caller, request, role)
        body = await read_body(request, limit)
        # The token is checked after every body, because it may be revoked while a slow one arrives.
        return await run_in_threadpool(lambda: act(request, self._caller(request, role), body))

    def _list(self, request: Request) -> Response:
        caller = self._caller(request)
        search = _checked(_Search.model_validate, dict(request.query_params))
        owner = caller.name if caller.role == "agent" else None
        entries = self._queue.list(**search.model_dump(), owner=owner)
        return reply({"requests": [entry.to_dict() for entry in entries]})

    def _submit(self, request: Request, agent: Holder, body: bytes) -> Response:
        asked = _checked(ApprovalRequest.model_validate_json, body)
        entry = _checked(self._queue.submit, asked, owner=agent.name)
        try:
            self._caller(request, "agent")
        except HTTPException:  # A revocation that came meanwhile may have missed this request.
            self._queue.withdraw(entry.id, owner=agent.name)
            raise
        # The reply is 202 even for a decided request, so that a retry cannot use up its approval.
        return _not_yet(request, entry.id)

    async def _get(self, request: Request) -> Response:
        caller, entry = await run_in_threadpool(self._find, request)
        if caller.role == "reviewer":
            return await run_in_threadpool(lambda: reply(entry.to_dict()))
        if request.method == "HEAD":
            raise HTTPException(405, "poll with GET", {"allow": "GET, DELETE"})
        wait = _WAIT.search(",".join(request.headers.getlist("prefer")))
        if entry.attended().state == "pending":
            seconds = min(float(wait[1]), _MAX_WAIT) if wait else 0
            await self._note_waiting(request, seconds + _NEXT_POLL)
            if not seconds or not await self._hold(request, entry.id, seconds):
                return _not_yet(request, entry.id)
        return await run_in_threadpool(self._deliver, request)

    async def _note_waiting(self, request: Request, seconds: float) -> None:
        # Other agents may look in only now and then, so their silence means nothing.
        if request.headers.get("hitlguard-waiting") == "true":
            await run_in_threadpool(self._queue.attend, request.path_params["id"], seconds)

    async def _hold(self, request: Request, id: str, seconds: float) -> bool:
        """Return whether there is an answer, and an agent still there to take it."""

        async def departure() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass

        if self._closing:
            return False
        answered = asyncio.create_task(self._queue.await_answer(id, seconds))
        left = asyncio.create_task(departure())
        self._held.add(left)
        try:
            await asyncio.wait([answered, left], return_when=asyncio.FIRST_COMPLETED)
            if left.done() and not left.cancelled():
                await self._note_waiting(request, _RECONNECT)
            # An approval is handed out once, so a poll that was given up must not take it.
            entry = None if left.done() else answered.result()
            return entry is not None and entry.state != "pending"
        finally:
            self._held.discard(left)
            answered.cancel()
            left.cancel()

    def _deliver(self, request: Request) -> Response:
        # The token is checked again, because it may have been revoked during the wait.
        agent, id = self._caller(request, "agent"), request.path_params["id"]
        try:
            return _decision(id, self._queue.deliver(id, owner=agent.name))
        except Denied as denied:
            if denied.outcome == "pending":
                return _not_yet(request, id)
            if denied.outcome == "stopped":
                return _decision(id, Decision.deny("a reviewer stopped its session", stop=True))
            raise HTTPException(410, str(denied)) from None

    def _withdraw(self, request: Request) -> Response:
        agent, entry = self._find(request, "agent")
        withdrawn = self._queue.withdraw(entry.id, owner=agent.name)
        # The entry is read again after the withdrawal, so that no late vote is missed.
        _, entry = self._find(request, "agent")
        if entry.state == "rejected" or entry.stopped:
            return self._deliver(request)
        # A request with votes gets 409. The agent takes 204 and 410 to mean that nobody answered,
        # and on_timeout="approve" would then run the tool.
        if entry.votes:
            raise HTTPException(409, "the request is closed, but a reviewer had answered it")
        if withdrawn:
            return Response(status_code=204)
        status = 410 if entry.state == "expired" else 409
        raise HTTPException(status, f"the request is already {entry.state}")

    def _finish(self, request: Request, agent: Holder, body: bytes) -> Response:
        _, entry = self._find(request, "agent")
        outcome = _checked(_Outcome.model_validate_json, body).outcome
        _checked(self._queue.finish, entry.id, outcome)
        return Response(status_code=204)

    def _vote(self, request: Request, reviewer: Holder, body: bytes) -> Response:
        vote = _checked(_Vote.model_validate_json, body)
        if vote.approved and vote.version is None:
            raise HTTPException(400, "an approval needs the version that the reviewer saw")
        if vote.arguments and not vote.approved:
            raise HTTPException(400, "only an approval can change arguments")
        fields = vote.approved, reviewer.name, vote.reason, vote.arguments, vote.stop, vote.remember
        decision, id = _checked(Decision, *fields), request.path_params["id"]
        return reply(cast_vote(self._queue, id, decision, vote.version).to_dict())

    def _read_states(self, request: Request, agent: Holder, body: bytes) -> Response:
        keys = _field(_loaded(body), "keys", list, str)
        return reply({"states": self._sessions.read(keys, owner=agent.name)})

    def _swap_states(self, request: Request, agent: Holder, body: bytes) -> Response:
        message = _loaded(body)
        before, after = (_field(message, name, dict, dict) for name in ("before", "after"))
        try:
            is_done, states = self._sessions.swap(before, after, owner=agent.name)
        except (PermissionError, ValueError) as error:
            raise HTTPException(400 if isinstance(error, ValueError) else 403, str(error)) from None
        return reply({"states": states}, 200 if is_done else 409)


def _loaded(body: bytes) -> dict[str, Any]:
    # Not by pydantic, whose parser refuses the lone surrogates that a state may hold.
    try:
        return {**json.loads(body)}
    except ValueError, TypeError, RecursionError:
        raise HTTPException(400, "the body must be a JSON object") from None


def _field(message: dict[str, Any], name: str, kind: type, item: type) -> Any:
    # Not by a model, which would check every item of a huge object before it counts them.
    value: Any = message.get(name)
    items = value.values() if isinstance(value, dict) else value
    if type(value) is not kind or len(items) > _MAX_KEYS or {*map(type, items)} - {item}:
        shape = "a list of texts" if kind is list else "an object of objects"
        raise HTTPException(400, f"{name} must be {shape}, with at most {_MAX_KEYS}")
    return value


def _checked[T](use: Callable[..., T], *given: Any, **options: Any) -> T:
    """Turn an objection to the caller's input into a reply that names the cause."""
    try:
        return use(*given, **options)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise HTTPException(400, f"{place:.200}: {first['msg']}") from None
    except ValueError as error:
        raise HTTPException(409 if isinstance(error, Conflict) else 400, str(error)) from None


def _not_yet(request: Request, id: str) -> Response:
    url = f"{root_of(request)}/api/requests/{id}"
    return reply({"id": id}, 202, location=url, link=f'<{url}/outcome>; rel="outcome"')


def _decision(id: str, decision: Decision) -> Response:
    fields = ("approved", "by", "reason", "arguments", "stop", "remember")
    return reply({"id": id, **{name: getattr(decision, name) for name in fields}})
