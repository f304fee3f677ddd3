"""What a stdio proxy adds to an allowed MCP call, beside two other proxies.

One client makes each call and reads its reply before the next, to a server that does no work. What
a proxy adds is its median round trip, less that of the same server reached directly.
"""

import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

SERVER = """
import json, sys
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "notes", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "get_note", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "a note"}]},
}
for message in map(json.loads, sys.stdin):
    if "id" in message:
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        result = RESULTS.get(message["method"])
        reply = {"result": result} if result else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""
FASTMCP = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
create_proxy(StdioTransport(sys.argv[1], sys.argv[2:])).run(show_banner=False)
"""


class Client:
    def __init__(self, process):
        self.process, self.id = process, 0
        info = {"name": "benchmark", "version": "1"}
        self.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=info)
        self.send(method="notifications/initialized")
        self.request("tools/list")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method, **params):
        self.id += 1
        self.send(id=self.id, method=method, params=params)
        while (reply := json.loads(self.process.stdout.readline())).get("id") != self.id:
            pass
        return reply["result"]

    def time_call(self):
        start = time.perf_counter()
        result = self.request("tools/call", name="get_note", arguments={"title": "today"})
        took = time.perf_counter() - start
        if result["content"][0]["text"] != "a note":
            raise AssertionError(f"the call did not run: {result}")
        return took * 1e6


def commands(folder):
    (folder / "policy.toml").write_text("[tools]\nget_note = { tier = 1 }")
    server = [sys.executable, "-c", SERVER]
    ours = [sys.executable, "-m", "hitlguard", "mcp", "--policy", folder / "policy.toml"]
    found = {
        "direct": server,
        "memory": [*ours, "--", *server],
        "database": [*ours, "--db", folder / "approvals.db", "--", *server],
    }
    if find_spec("mcp_action_firewall"):
        firewall = [sys.executable, "-m", "mcp_action_firewall.server"]
        found["mcp-action-firewall"] = [*firewall, "--target", shlex.join(server)]
    if find_spec("fastmcp"):
        found["FastMCP's proxy"] = [sys.executable, "-c", FASTMCP, *server]
    return found


def run(report):
    calls, rounds = (2, 1) if report.quick else (50, 60)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context((folder / "stderr").open("wb"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        clients = {
            name: Client(stack.enter_context(subprocess.Popen(command, **pipes)))
            for name, command in commands(folder).items()
        }
        # In turns, and by the median of single calls, which a busy machine disturbs least.
        times = {name: [] for name in clients}
        for _ in range(rounds + 1):
            for name, client in clients.items():
                times[name] += [client.time_call() for _ in range(calls)]
    took = {name: statistics.median(samples[calls:]) for name, samples in times.items()}
    added = {name: median - took["direct"] for name, median in took.items()}
    for path, ours, peer, needs in [
        ("An allowed MCP call: the proxy adds", "memory", "mcp-action-firewall", "the peers group"),
        ("The same with --db", "database", "FastMCP's proxy", "the frameworks group"),
    ]:
        if peer in added:
            report.ratio(path, added[ours], added[peer], peer, "µs", at_most=0.5)
        else:
            print(f"{path:<62}{added[ours]:>10.2f} µs   not compared: {peer} needs {needs}")
