import importlib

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
