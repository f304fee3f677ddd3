"""The Claude Agent SDK's real client, with a fake transport in the place of Claude Code."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager

import pytest

from hitlguard import Decision, Policy, session
from hitlguard.confirmers import EventConfirmer
from hitlguard.testing import FakeConfirmer
from tests.frameworks.support import PATIENCE

sdk = pytest.importorskip("claude_agent_sdk")
claude = pytest.importorskip("hitlguard.integrations.claude")

WIPE = {"command": "rm -rf build"}
EDIT = Decision.approve(arguments={"command": "ls build"})


class FakeClaudeCode(sdk.Transport):
    """Speaks the control protocol: asks about tool calls, and keeps the SDK's replies."""

    def __init__(self):
        self._out, self.replies, self._count = asyncio.Queue(), {}, 0

    async def connect(self): ...
    async def end_input(self): ...

    async def close(self):
        self._out.put_nowait(None)

    def is_ready(self):
        return True

    async def read_messages(self):
        while message := await self._out.get():
            yield message

    async def write(self, data):
        message = json.loads(data)
        if message["type"] == "control_response":
            self.replies[message["response"]["request_id"]].set_result(message["response"])
        elif message["request"]["subtype"] == "initialize":
            self.hooks = message["request"]["hooks"]
            supports = {"hook_on_failure_supported": True}
            reply = {"subtype": "success", "request_id": message["request_id"]}
            self._out.put_nowait(
                {"type": "control_response", "response": reply | {"response": supports}}
            )

    def ask(self, tool, arguments):
        """Ask as Claude Code would: the hook if there is one, and otherwise the callback."""
        self._count += 1
        use = {"tool_name": tool, "tool_use_id": f"toolu-{self._count}"}
        request = {"subtype": "can_use_tool", "input": arguments, **use}
        if self.hooks:
            event = {"hook_event_name": "PreToolUse", "session_id": "chat-1", **use}
            request |= {
                "subtype": "hook_callback",
                "callback_id": self.hooks["PreToolUse"][0]["hookCallbackIds"][0],
                "input": {**event, "tool_input": arguments, "cwd": ".", "transcript_path": ""},
            }
        id = str(self._count)
        self.replies[id] = asyncio.get_running_loop().create_future()
        self._out.put_nowait({"type": "control_request", "request_id": id, "request": request})
        return self.replies[id]

    def cancel(self):
        self._out.put_nowait({"type": "control_cancel_request", "request_id": str(self._count)})


def with_hook(guard, **options):
    return sdk.ClaudeAgentOptions(hooks={"PreToolUse": [claude.pre_tool_use(guard, **options)]})


def with_callback(guard, **options):
    return sdk.ClaudeAgentOptions(can_use_tool=claude.can_use_tool(guard, **options))


either_way = pytest.mark.parametrize("bridge", [with_hook, with_callback])


@asynccontextmanager
async def connected(options):
    code = FakeClaudeCode()
    async with asyncio.timeout(PATIENCE), sdk.ClaudeSDKClient(options, transport=code):
        yield code


def replies(options, *calls):
    async def scenario():
        async with connected(options) as code:
            return [await code.ask(*call) for call in calls]

    return [reply.get("response", reply) for reply in asyncio.run(scenario())]


def verdict(reply):
    """A reply of either kind, as its decision and its message."""
    if output := reply.get("hookSpecificOutput"):
        return output["permissionDecision"], output.get("permissionDecisionReason")
    return reply["behavior"], reply.get("message")


@either_way
def test_a_built_in_tool_is_allowed_or_denied_as_the_person_says(bank, bridge):
    person = FakeConfirmer(True, Decision.deny("not today"))
    bank.guard.configure(confirmer=person, on_deny="return")

    yes, no = map(verdict, replies(bridge(bank.guard), ("Bash", WIPE), ("Bash", WIPE)))

    assert (yes[0], no[0]) == ("allow", "deny")
    assert "Bash did not run: a person rejected it. Reason: not today." in no[1]
    assert (person.requests[0].arguments, person.requests[0].call_id) == (WIPE, "toolu-1")


@either_way
def test_a_confirmer_that_fails_denies(bank, bridge):
    (reply,) = replies(bridge(bank.guard, confirmer=FakeConfirmer(OSError)), ("Bash", WIPE))

    assert verdict(reply)[0] == "deny"


@either_way
def test_an_mcp_tool_is_recorded_with_its_server(bank, bridge):
    replies(bridge(bank.guard, confirmer=FakeConfirmer(True)), ("mcp__bank__transfer", {}))

    assert {(e.tool, e.server) for e in bank.events} == {("mcp__bank__transfer", "bank")}


def test_the_hook_has_no_opinion_on_what_the_policy_lets_pass(bank):
    policy = Policy(tools={"Bash": {"tier": 3}, "Write": {"tier": 2}}, default_tier=1)
    bank.guard.configure(policy=policy, confirmer=FakeConfirmer(False))

    read, write, bash = replies(with_hook(bank.guard), ("Read", {}), ("Write", {}), ("Bash", WIPE))

    assert (read, write, verdict(bash)[0]) == ({}, {}, "deny")
    assert [event.tier for event in bank.events] == [1, 2, 3, 3]


def test_the_callback_allows_what_the_policy_lets_pass(bank):
    bank.guard.configure(policy=Policy(default_tier=1), confirmer=FakeConfirmer())

    (reply,) = replies(with_callback(bank.guard), ("Read", {"file_path": "a"}))

    assert reply == {"behavior": "allow", "updatedInput": {"file_path": "a"}}


def test_an_edit_replaces_the_input_and_the_hook_tells_the_model(bank):
    bank.guard.configure(confirmer=FakeConfirmer(EDIT, EDIT), editable=True)
    call = "Bash", {**WIPE, "timeout": 5}

    (by_callback,) = replies(with_callback(bank.guard), call)
    by_hook = replies(with_hook(bank.guard), call)[0]["hookSpecificOutput"]

    assert by_hook["updatedInput"] == {"command": "ls build", "timeout": 5}
    assert by_callback["updatedInput"] == by_hook["updatedInput"]
    assert 'It ran with {"command": "ls build"}' in by_hook["additionalContext"]


def test_the_hook_takes_the_session_from_the_sdk_and_a_stop_ends_the_run(bank):
    bank.guard.configure(confirmer=FakeConfirmer(False, Decision.deny(stop=True)))

    first, retry, last = replies(with_hook(bank.guard), *[("Bash", WIPE)] * 2, ("Write", {}))

    assert "already rejected" in verdict(retry)[1]
    assert (first.get("continue"), last["continue"], verdict(last)[0]) == (None, False, "deny")
    assert {event.session_id for event in bank.events} == {"chat-1"}


def test_in_a_session_a_stop_makes_the_callback_interrupt(bank):
    bank.guard.configure(confirmer=FakeConfirmer(Decision.deny(stop=True)))

    with session("mine"):
        (reply,) = replies(with_callback(bank.guard), ("Bash", WIPE))

    assert (reply["behavior"], reply["interrupt"]) == ("deny", True)


def test_the_hook_sees_every_tool_blocks_on_failure_and_outlasts_the_guard(bank):
    async def scenario():
        async with connected(with_hook(bank.guard, timeout=86400)) as code:
            return code.hooks["PreToolUse"], await code.ask("Bash", "not a dict")

    (registered,), failure = asyncio.run(scenario())

    assert (registered["matcher"], registered["onFailure"]) == (None, "block")
    assert 86400 < registered["timeout"] < 2**31 / 1000
    assert failure["subtype"] == "error"


@either_way
def test_a_request_that_claude_code_cancelled_cannot_be_approved(bank, bridge):
    asked = threading.Event()
    person = EventConfirmer(on_request=lambda request: asked.set())

    async def scenario():
        async with connected(bridge(bank.guard, confirmer=person)) as code:
            reply = code.ask("Bash", WIPE)
            await asyncio.to_thread(asked.wait, PATIENCE)
            (request,) = person.pending
            code.cancel()
            await asyncio.to_thread(bank.ended.wait, PATIENCE)
            return person.respond(request.id, Decision.approve()), reply.done()

    assert asyncio.run(scenario()) == (False, False)
    assert bank.types == ["requested", "cancelled"]


@either_way
def test_misuse_is_an_error_at_once(bank, bridge):
    with pytest.raises(TypeError, match="give a Guard"):
        bridge(Policy())
    with pytest.raises(TypeError, match="did you mean 'timeout'"):
        bridge(bank.guard, timout=5)
