"""Session state in an inbox, changed by compare-and-set. It all runs on the background loop."""

import asyncio
import json
import os
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import httpx2

from ..._core.base.clock import Deadline
from ..._core.base.errors import Refusal
from ..._core.sessions.store import Data, SessionStore
from ..._core.sessions.tracker import MAX_WAIT_SECONDS
from ..._core.waiting.threads import ProcessState, background_loop
from .endpoint import Endpoint
from .exchange import ATTEMPTS, REPLY_SECONDS, Unreachable, backoff, describe, sleep

_MAX_CONNECTIONS = 8
_MAX_REMEMBERED = 1000
# Shorter than servers keep an idle connection, so that none is closed under a message.
_IDLE_SECONDS = 1


class InboxSessions(SessionStore, ProcessState):
    never_blocks = True

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._client: httpx2.AsyncClient | None = None
        self._inherited: list[object] = []
        super().__init__()

    def reset(self) -> None:
        # Kept, because its sockets are still the parent's.
        self._inherited.append(self._client)
        self._client, self._users = None, 0
        self._closer: asyncio.Task[None] | None = None
        self._room = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # Only a guess at what an update will find, which saves it a read. The inbox checks it.
        self._last_seen: OrderedDict[str, Any] = OrderedDict()

    def read(self, keys: Sequence[str]) -> Future[Data]:
        return _soon(self._read(keys))

    def update(self, keys: Sequence[str], change: Callable[[Data], Data]) -> Future[Data]:
        return _soon(self._update(keys, change, Deadline(MAX_WAIT_SECONDS)))

    async def _read(self, keys: Sequence[str]) -> Data:
        return (await self._send("read", keys, {"keys": list(keys)}))[1]

    async def _update(
        self, keys: Sequence[str], change: Callable[[Data], Data], deadline: Deadline
    ) -> Data:
        # In turn, or n calls on one total would conflict n squared times.
        async with self._turns.setdefault(max(keys, default=""), asyncio.Lock()):
            states = {key: seen for key in keys if (seen := self._last_seen.get(key))}
            while not deadline.passed():
                message = {"before": states, "after": change(states)}
                is_done, states = await self._send("swap", keys, message)
                if is_done:
                    return states
        raise Refusal("error", f"{self._endpoint.name} is too busy to keep this session")

    async def _send(self, action: str, keys: Sequence[str], message: Data) -> tuple[bool, Data]:
        """Whether the inbox did it, and the states as they are now."""
        response = await self._post(action, json.dumps(message, allow_nan=False).encode())
        try:
            content = {**response.json()}
        except ValueError, TypeError:
            content = {}
        if response.status_code not in (200, 409) or type(content.get("states")) is not dict:
            status, name = response.status_code, self._endpoint.name
            raise Refusal("error", f"{name} answered {status}; {_remedy(status, content)}")
        for key in keys:
            self._last_seen.pop(key, None)
            self._last_seen[key] = content["states"].get(key)
        while len(self._last_seen) > _MAX_REMEMBERED:
            self._last_seen.popitem(last=False)
        return response.status_code == 200, content["states"]

    async def _post(self, action: str, body: bytes) -> httpx2.Response:
        url = self._endpoint.url.join(f"sessions/{action}").copy_with(
            query=self._endpoint.url.query or None
        )
        for attempt in count(1):
            headers = self._endpoint.headers("POST", f"sessions_{os.urandom(8).hex()}", body)
            # A swap that may have arrived is not sent again, or its change could count twice.
            may_repeat = attempt < ATTEMPTS and action == "read"
            try:
                async with self._connected() as client, asyncio.timeout(REPLY_SECONDS):
                    response = await client.post(url, content=body, headers=headers)
                if not (may_repeat and response.status_code >= 500):
                    break
            except Unreachable as error:
                never_left = attempt < ATTEMPTS and isinstance(error, httpx2.ConnectError)
                if not (may_repeat or never_left):
                    problem = f"{self._endpoint.name} {describe(error)}"
                    raise Refusal("error", f"{problem}; {_remedy(503, {})}") from None
            await sleep(backoff(attempt - 1))
        return response

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[httpx2.AsyncClient]:
        async with self._room:
            self._client = self._client or self._endpoint.client(keepalive=_IDLE_SECONDS)
            self._users += 1
            try:
                yield self._client
            finally:
                self._users -= 1
                self._closer = self._closer or asyncio.create_task(self._close_when_idle())

    async def _close_when_idle(self) -> None:
        await sleep(_IDLE_SECONDS)
        self._closer = None
        if self._client and not self._users:
            client, self._client = self._client, None
            await client.aclose()


def _soon(work: Coroutine[Any, Any, Data]) -> Future[Data]:
    return asyncio.run_coroutine_threadsafe(work, background_loop())


def _remedy(status: int, content: Data) -> str:
    if status in (404, 405):
        return "check the confirmer's URL, and upgrade the inbox or give the guard store='memory'"
    if status == 401:
        return "check the confirmer's token"
    if 400 <= status < 500 and type(said := content.get("error")) is str:
        return said[:200]
    return "check that it is running and can be reached"
