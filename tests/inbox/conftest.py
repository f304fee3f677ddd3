from contextlib import ExitStack
from types import SimpleNamespace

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


@pytest.fixture(scope="module")
def server():
    """Serves whatever its `app` is. It is shared, because uvicorn takes a while to stop."""
    from tests.inbox.support import running

    async def current(scope, receive, send):
        if scope["type"] == "http":
            await server.app(scope, receive, send)

    with running(current) as address:
        yield (server := SimpleNamespace(url=address, app=None))


@pytest.fixture
def site(queue, server, stack):
    from tests.inbox.support import Site, create_app

    server.app = create_app(queue)
    return Site(queue, server.url, stack)
