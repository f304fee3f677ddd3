"""The MCP server, as a child process that takes and gives lines."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from .lines import LineReader

# Seconds for each step of a shutdown. Clients allow the whole of it about four.
_GRACE_SECONDS = 1.5


class Server(asyncio.SubprocessProtocol):
    """Not asyncio's `Process`, which misses an exit while another process holds a pipe open."""

    transport: asyncio.SubprocessTransport
    stdin: asyncio.WriteTransport

    def __init__(self, output: LineReader) -> None:
        self.exited: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.output_ended = output.ended

    @property
    def status(self) -> int:
        """Its exit status, as a shell would report it."""
        code = self.transport.get_returncode() or 0
        return code if code >= 0 else 128 - code

    def send(self, line: bytes) -> None:
        if not self.stdin.is_closing():
            self.stdin.write(line)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    async def stop(self) -> None:
        """Close its input, then terminate it, then kill it, as MCP prescribes."""
        for step in (self.stdin.close, self.transport.terminate, self.transport.kill):
            if not self.exited.done():
                with suppress(ProcessLookupError):
                    step()
                await asyncio.wait([self.exited], timeout=_GRACE_SECONDS)
        # Its last lines may still be in the pipe, which a process that it left can hold open.
        await asyncio.wait([self.output_ended], timeout=_GRACE_SECONDS)


@asynccontextmanager
async def running(
    command: Sequence[str], on_line: Callable[[bytes], None]
) -> AsyncIterator[Server]:
    # `which` also finds the likes of npx.cmd on Windows.
    if (program := shutil.which(command[0])) is None:
        raise FileNotFoundError(f"cannot start the server: no program is called {command[0]!r}")
    output, write_end = os.pipe()
    with open(write_end, "wb") as stdout:
        transport, server = await asyncio.get_running_loop().subprocess_exec(
            lambda: Server(LineReader(output, on_line)),
            program,
            *command[1:],
            stdout=stdout,
            stderr=None,
        )
    server.transport = transport
    server.stdin = transport.get_pipe_transport(0)  # type: ignore[assignment]
    try:
        yield server
    finally:
        try:
            await server.stop()
        finally:
            transport.close()
