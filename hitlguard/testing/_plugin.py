"""The pytest plugin."""

from collections.abc import Generator, Iterator

import pytest

from ._takeover import Hitl, take_over

_HITL = pytest.StashKey[Hitl]()


@pytest.fixture
def hitl(request: pytest.FixtureRequest) -> Iterator[Hitl]:
    """Answer for every guard in this test. An unexpected prompt or an unused answer fails it."""
    request.node.stash[_HITL] = fake = Hitl()
    with take_over(fake):
        yield fake


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    # Here and not in the fixture's teardown, where pytest would report a pass and then an error.
    result = yield
    if _HITL in item.stash and (problems := item.stash[_HITL].problems()):
        pytest.fail("\n".join(problems), pytrace=False)
    return result
