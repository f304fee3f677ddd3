"""One request's messages: submit it, poll for its decision, and withdraw it on giving up."""

import asyncio
import json
import logging
import math
import os
import random
import ssl
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

import httpx2

from ..._core.base.clock import Deadline, steady
from ..._core.base.errors import Refusal, TimedOut
from ..._core.base.records import Decision
from ..._core.waiting.threads import background_loop
from ..._core.waiting.waiter import Latch, Suspending
from ...ext import Answer, Caller, NoAnswer, Prompt
from .endpoint import Endpoint
from .reply import MAX_BYTES, read_decision, read_delay

ATTEMPTS = 4
# All in seconds.
_FIRST_RETRY, _SLOWEST_RETRY, _LONGEST_RETRY_AFTER = 0.25, 2, 300
_FIRST_POLL, _SLOWEST_POLL = 0.05, 1
_LONG_POLL = 25
REPLY_SECONDS = 10
_GRACE_SECONDS = 0.25
_OUTCOME_SECONDS = 2
# Replies to DELETE that give no sign of an answer or a fault. Not every server has the method.
_WITHDRAWN = frozenset([200, 202, 204, 404, 405, 410, 501])

# Connection errors. anyio lets an SSLError through once the handshake is over.
Unreachable = (httpx2.TransportError, OSError)

_log = logging.getLogger("hitlguard")


class _Reply(NamedTuple):
    status: int
    """0 if none arrived."""
    problem: str
    delay: float = 0
    location: str | None = None
    body: bytes = b""
    outcome_link: str | None = None

    @property
    def is_passing_fault(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


class Exchange:
    """`start` and `stop` are for the caller's thread. The rest runs on the background loop.

    There, TLS and large bodies never stall a caller's loop, and a request can still be withdrawn
    after that loop has closed. It is also the `Claim` that tells the server how the call ended.
    """

    _client: httpx2.AsyncClient

    def __init__(self, endpoint: Endpoint, prompt: Prompt) -> None:
        self._endpoint, self._prompt = endpoint, prompt
        self._loop = background_loop()
        self._id = prompt.request.id
        if prompt.earlier_edits:
            # Under its old id, an edited call would be given the answer to the original.
            self._id += f"-{os.urandom(4).hex()}"
        self._location: httpx2.URL | None = None
        self._outcome_url: httpx2.URL | None = None
        self._owes_outcome = False
        self._silent = False
        """Whether the server has taken the request, and has said only "not yet" since."""
        self._stopped = False
        self._waiting: asyncio.Task[Decision] | None = None

    def start(self) -> Future[Answer]:
        return asyncio.run_coroutine_threadsafe(self._run(), self._loop)

    def stop(self) -> None:
        """Give up. The caller owns the deadline, so this is also how a slow reply ends."""
        self._stopped = True
        # A request cannot be withdrawn without its Location, which may be just about to arrive.
        delay = 0 if self._location else _GRACE_SECONDS
        self._loop.call_soon_threadsafe(self._loop.call_later, delay, self._interrupt)

    def follow_call(self, answer: Answer) -> None:
        """If this answer may let the tool run, learn how the call ends, for a server that asks."""
        self._owes_outcome = isinstance(answer, Decision) and answer.approved
        is_silence = answer == NoAnswer(shown=True) and self._prompt.has_whole_time
        if self._outcome_url and (self._owes_outcome or is_silence):
            self._prompt.attach(self)

    async def take(self, caller: Caller) -> None:
        # After silence, the server is told only if the gate goes on to run the tool.
        self._owes_outcome = True

    def finish(self, outcome: str) -> Future[None] | None:
        if not self._owes_outcome:
            return None
        return asyncio.run_coroutine_threadsafe(self._send_outcome(outcome), self._loop)

    async def _send_outcome(self, outcome: str) -> None:
        assert self._outcome_url is not None
        body = json.dumps({"id": self._id, "outcome": outcome}).encode()
        async with self._endpoint.client() as self._client:
            reply = await self._send("PUT", self._outcome_url, body, limit=_OUTCOME_SECONDS)
        if not 200 <= reply.status < 300:
            problem = f"{self._endpoint.name} {reply.problem}"
            _log.warning("hitlguard: the end of request %s was not sent (%s)", self._id, problem)

    def _interrupt(self) -> None:
        if self._waiting and self._waiting.cancel():
            # Again, since a cancellation that lands inside one of anyio's own can be lost.
            self._loop.call_later(0.1, self._interrupt)

    async def _run(self) -> Answer:
        async with self._endpoint.client() as self._client:
            self._waiting = asyncio.create_task(self._obtain())
            try:
                return await self._waiting
            except asyncio.CancelledError, TimedOut:
                if (denial := await self._withdraw()) is not None:
                    return denial
                return NoAnswer(shown=self._silent)
            except Refusal as refusal:
                if refusal.outcome != "expired" and (denial := await self._withdraw()) is not None:
                    return denial
                raise

    async def _obtain(self) -> Decision:
        reply = await self._submit()
        if reply.status == 202:
            self._location, self._silent = self._endpoint.locate(reply.location), True
            with suppress(Refusal):  # No link, or one that would take the token elsewhere.
                self._outcome_url = self._endpoint.locate(reply.outcome_link)
            reply = await self._poll(self._location, reply.delay)
        if reply.status == 200:
            return read_decision(reply.body, self._id)
        if reply.status == 410:
            if self._prompt.deadline.passed():  # The server has kept the same time as the caller.
                raise TimedOut
            raise Refusal("expired", "the approval server has closed the request")
        if reply.status in (401, 403):
            remedy = "check the confirmer's token and secret"
        elif 300 <= reply.status < 400:
            remedy = "redirects are not followed, so give the confirmer the final URL"
        elif reply.status == 429:
            remedy = "it has too many requests, so try again later"
        elif reply.is_passing_fault:
            remedy = "check that it is running and can be reached"
        else:
            remedy = "check the confirmer's URL and the server's log"
        raise Refusal("error", f"{self._endpoint.name} {reply.problem}; {remedy}")

    async def _submit(self) -> _Reply:
        prompt = self._prompt
        request = prompt.request.model_copy(update={"id": self._id, "approvals": prompt.needed})
        body, attempt = request.model_dump_json().encode(), 0
        while True:
            if self._stopped:
                raise TimedOut
            # No limit on the reply: a server may hold it until a person has answered.
            reply = await self._send("POST", self._endpoint.url, body)
            pause = max(reply.delay, backoff(attempt))
            attempt += 1
            in_time = pause < min(prompt.deadline.remaining(), _LONGEST_RETRY_AFTER)
            if not (reply.is_passing_fault and attempt < ATTEMPTS and in_time):
                return reply
            await sleep(pause)

    async def _poll(self, url: httpx2.URL, pause: float) -> _Reply:
        deadline, interval, faults = self._prompt.deadline, _FIRST_POLL, 0
        while True:
            if self._stopped:
                raise TimedOut
            # A last look just before the deadline, so that a late no is not taken for silence.
            if not faults and (spare := deadline.remaining() - _GRACE_SECONDS) > _FIRST_POLL:
                pause = min(pause, spare)
            await sleep(min(pause, _LONGEST_RETRY_AFTER))
            started, wait = steady(), math.ceil(min(max(deadline.remaining(), 1), _LONG_POLL))
            reply = await self._send("GET", url, wait=wait, limit=wait + REPLY_SECONDS)
            if reply.status == 202:
                # A server that held the poll is asked again at once.
                pause, faults = interval - (steady() - started), 0
                interval = min(interval * 2, _SLOWEST_POLL)
            elif reply.is_passing_fault:
                pause, faults, self._silent = backoff(faults), faults + 1, False
            else:
                return reply
            pause = max(pause, reply.delay)

    async def _withdraw(self) -> Decision | None:
        """Tell the server to close the request. It may turn out that a person has said no."""
        if self._location is None:
            return None
        silent, self._silent = self._silent, False
        with suppress(Refusal):
            reply = await self._send("DELETE", self._location, limit=REPLY_SECONDS)
            self._silent = silent and reply.status in _WITHDRAWN
            if reply.status == 200:
                decision = read_decision(reply.body, self._id)
                self._silent = False
                return None if decision.approved else decision
        return None

    async def _send(
        self,
        method: str,
        url: httpx2.URL,
        body: bytes = b"",
        *,
        wait: int | None = None,
        limit: float | None = None,
    ) -> _Reply:
        """One message and its reply, within `limit` seconds in all."""
        headers = self._endpoint.headers(method, self._id, body)
        if wait:
            headers["prefer"] = f"wait={wait}"
            headers["hitlguard-waiting"] = "true"
        timeout = httpx2.Timeout(None, connect=REPLY_SECONDS)
        message = self._client.stream(method, url, content=body, headers=headers, timeout=timeout)
        status, received = 0, bytearray()
        try:
            async with asyncio.timeout(limit), message as response:
                status = response.status_code
                if status not in (202, 410):
                    self._silent = False
                # The body of a 202 is read only so that its connection can be used again.
                if status in (200, 202):
                    async for chunk in response.aiter_raw():
                        received += chunk
                        if len(received) > MAX_BYTES:
                            self._silent = False
                            raise Refusal("error", "the approval server's reply is over 1 MiB")
        except Unreachable as error:
            # An acceptance is whole once its headers are in. Without its Location, the call could
            # neither wait out a restart nor withdraw its request.
            if (method, status) != ("POST", 202):
                return _Reply(0, describe(error))
        delay = read_delay(response.headers.get("retry-after"))
        location = response.headers.get("location")
        link = response.links.get("outcome", {}).get("url")
        return _Reply(status, f"answered {status}", delay, location, bytes(received), link)


def describe(error: BaseException) -> str:
    """Only types, because the text of an error may quote a header or the URL."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "has a certificate that is not trusted (SSL_CERT_FILE can name its authority)"
        cause = cause.__cause__ or cause.__context__
    return f"gave no reply ({type(error).__name__})"


def backoff(faults: int) -> float:
    # Spread out, so that a restarted server does not get every agent back at once.
    return min(_FIRST_RETRY * 2.0 ** min(faults, 8), _SLOWEST_RETRY) * random.uniform(0.5, 1)


async def sleep(seconds: float) -> None:
    # Not `asyncio.sleep`, which never ends while a test has frozen the clock.
    if seconds > 0:
        await Suspending().wait(Latch(), Deadline(seconds))
