import importlib
import subprocess

import pytest

from tests.frameworks.offline import go_offline
from tests.frameworks.support import Bank

go_offline()

# Each rig, with the package that it drives.
RIGS = {
    "adk": "google.adk",
    "fastmcp": "fastmcp",
    "langchain": "langchain",
    "mcp": "mcp",
    "openai_agents": "agents",
    "pydantic_ai": "pydantic_ai",
    "smolagents": "smolagents",
}


@pytest.fixture(params=RIGS)
def rig(request):
    """Runs a test in every framework. See `rigs` for what one offers."""
    pytest.importorskip(RIGS[request.param])
    return importlib.import_module(f"tests.frameworks.rigs.{request.param}")


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def git(tmp_path):
    """Runs Git in `tmp_path`, which it makes a repository that mcp-server-git can serve."""

    def git(*words):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", "-C", tmp_path, *who, *words], text=True)

    pytest.importorskip("mcp_server_git")
    if importlib.import_module("git").Git().version_info < (2, 52):
        pytest.skip("mcp-server-git needs Git 2.52")
    git("init", "-q", "-b", "main")
    git("commit", "-q", "--allow-empty", "--no-gpg-sign", "-m", "Start")
    return git
