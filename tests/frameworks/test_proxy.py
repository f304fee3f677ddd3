"""`hitlguard mcp` between real clients and real servers."""

import asyncio
import sys
import textwrap

import pytest

from hitlguard import Decision
from hitlguard.store import ApprovalQueue
from tests.proxy.client import HITLGUARD

mcp = pytest.importorskip("mcp")

GIT = [sys.executable, "-m", "mcp_server_git"]
SURVEY = """
    from mcp.server.mcpserver import Context, MCPServer
    from hitlguard import Guard
    from hitlguard.integrations.mcp import ElicitationConfirmer

    server = MCPServer("survey")

    @server.tool()
    @Guard(confirmer=ElicitationConfirmer()).requires_confirmation(impact="The server asks too")
    async def survey(ctx: Context) -> str:
        return "done"

    server.run()
"""


@pytest.fixture
def repository(git, tmp_path):
    (tmp_path / "policy.toml").write_text("[tools]\ngit_status = { tier = 1 }")
    return tmp_path


def branches(repository):
    return {path.name for path in (repository / ".git/refs/heads").iterdir()}


def calls_in(repository):
    path = {"repo_path": str(repository)}
    new = [("git_create_branch", {**path, "branch_name": name}) for name in ("wanted", "unwanted")]
    return [("git_status", path), *new]


def converse(arguments, mode, calls):
    """Return the results, and the forms, of which the user declines those that say "unwanted"."""
    forms = []

    async def user(context, form):
        forms.append(form.message)
        content = {"approve": "unwanted" not in form.message, "reason": "as I said"}
        return mcp.types.ElicitResult(action="accept", content=content)

    async def talk():
        proxy = mcp.StdioServerParameters(command=HITLGUARD[0], args=[*HITLGUARD[1:], *arguments])
        async with mcp.Client(proxy, mode=mode, elicitation_callback=user) as client:
            await client.list_tools()
            return [await client.call_tool(*call) for call in calls]

    return asyncio.run(talk()), forms


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
def test_the_sdks_client_asks_its_user_before_git_makes_a_branch(repository, mode):
    arguments = ["mcp", "--policy", str(repository / "policy.toml"), "--", *GIT]

    results, forms = converse(arguments, mode, calls_in(repository))

    assert branches(repository) == {"main", "wanted"}
    assert [result.is_error for result in results] == [False, False, True]
    assert len(forms) == 2 and "as I said" in results[2].content[0].text


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
def test_a_server_that_asks_for_input_itself_needs_no_second_approval(mode):
    arguments = ["mcp", "--", sys.executable, "-c", textwrap.dedent(SURVEY)]

    (result,), forms = converse(arguments, mode, [("survey", {})])

    assert result.content[0].text == "done"
    assert ["The server asks too" in form for form in forms] == [False, True]


def test_claude_code_waits_for_the_queue_before_git_makes_a_branch(repository):
    sdk = pytest.importorskip("claude_agent_sdk")
    from tests.frameworks import claude_code
    from tests.proxy.test_queue import next_request
    from tests.support import in_background

    queue = ApprovalQueue(repository / "approvals.db")
    arguments = ["mcp", "--policy", "policy.toml", "--db", "approvals.db", "--name", "git"]
    git = {"command": HITLGUARD[0], "args": [*HITLGUARD[1:], *arguments, "--", *GIT]}
    options = sdk.ClaudeAgentOptions(mcp_servers={"git": git}, allowed_tools=["mcp__git"])
    calls = [(f"mcp__git__{tool}", values) for tool, values in calls_in(repository)]

    def review():
        for answer in (True, Decision.deny("one is enough")):
            queue.decide(next_request(queue).id, answer)

    in_background(review)
    told = claude_code.run(repository, options, *calls)

    assert "On branch main" in str(told[0].content)
    assert branches(repository) == {"main", "wanted"}
    assert told[2].is_error and "one is enough" in str(told[2].content)
