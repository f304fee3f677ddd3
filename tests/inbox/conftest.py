from contextlib import ExitStack

import pytest

from tests.store.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def url(request, tmp_path):
    """SQLite, unless a test asks for PostgreSQL."""
    if getattr(request, "param", None) == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "approvals.db")


@pytest.fixture
def queue(url):
    # Imported here, where a missing extra can skip a test.
    from tests.inbox.support import WatchedQueue

    queue = WatchedQueue(url)
    yield queue
    queue.close()


@pytest.fixture
def site(queue, stack):
    from tests.inbox.support import open_site

    return open_site(stack, queue)
