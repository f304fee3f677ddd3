import pytest
from hypothesis import HealthCheck, settings

from tests.support import Tools

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["sync", "async"])
def tools(request):
    """Runs a test twice: on sync tools, and on async ones."""
    return Tools(request.param)
