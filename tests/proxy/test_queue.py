"""`hitlguard mcp --db`."""

import time
from contextlib import closing

import pytest

from hitlguard import Decision
from hitlguard.store import ApprovalQueue, Journal
from tests.proxy.client import Client, text_of
from tests.store.support import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def queue(tmp_path):
    with closing(ApprovalQueue(tmp_path / "approvals.db")) as queue:
        yield queue


@pytest.fixture
def connect(tmp_path):
    def connect(*options, name="bank", **more):
        database = tmp_path / "approvals.db"
        return Client(tmp_path, "--db", database, "--name", name, *options, **more).greet()

    return connect


def next_request(queue):
    # A queue gives no signal for a request whose id is not known yet.
    while not (requests := queue.pending()):
        time.sleep(0.01)
    (request,) = requests
    return request


def test_a_held_call_gets_its_answer_and_the_journal_says_how_calls_ended(connect, queue, tmp_path):
    with connect() as client:
        client.request("tools/list")
        client.start("pay", {"amount": 5})
        request = next_request(queue)
        assert (request.server, request.description) == ("bank", "Send money.")
        assert client.ran() == []
        assert client.call("fail")["result"]["isError"]
        queue.decide(request.id, True)
        assert text_of(client.read()) == "ran pay"

        client.start("pay", {"amount": 6})
        queue.decide(next_request(queue).id, Decision.deny("too much"))
        assert "too much" in text_of(client.read())
        client.start("pay", {"amount": 7})
        queue.withdraw(next_request(queue).id)
        assert "withdrawn" in text_of(client.read())
        assert [params["arguments"] for params in client.ran()] == [{}, {"amount": 5}]

    events = Journal(tmp_path / "approvals.db").events(request=request.id)
    assert [event.type for event in events] == ["requested", "approved", "succeeded"]
    assert [e.error for e in Journal(tmp_path / "approvals.db").events(tool="fail")] == [
        "ToolError"
    ]
    assert queue.get(request.id).state == "succeeded"


def test_a_pending_request_outlives_the_proxy_and_serves_only_its_own_call_once(connect, queue):
    with connect("--wait", "0.05") as client:
        for _ in range(2):
            assert "pending" in text_of(client.call("pay", {"amount": 5}))
    queue.decide(next_request(queue).id, True)

    for other in ({"name": "other"}, {"server": ["--other"]}):
        with connect("--wait", "0", **other) as client:
            assert "pending" in text_of(client.call("pay", {"amount": 5}))
    with connect("--wait", "0") as client:
        assert "pending" in text_of(client.greet(name="another").call("pay", {"amount": 5}))
        assert "pending" in text_of(client.greet().call("pay", {"amount": 6}))
        assert client.ran() == []
        assert text_of(client.call("pay", {"amount": 5})) == "ran pay"
        assert "pending" in text_of(client.call("pay", {"amount": 5}))


def test_a_cancelled_call_does_not_run_when_its_request_is_approved(connect, queue):
    # A call that is cancelled while it still stores its request withdraws it. So store it first.
    with connect("--wait", "0") as client:
        assert "pending" in text_of(client.call("pay"))
    request = next_request(queue)
    with connect() as client:
        id = client.start("pay")
        client.call("read")
        client.cancel(id)
        client.request("ping")
        queue.decide(request.id, True)
        client.call("read")
        assert [params["name"] for params in client.ran()] == ["read", "read"]
    assert queue.get(request.id).state == "approved"


def test_a_stop_holds_until_a_reviewer_lifts_it(connect, queue):
    with connect("--wait", "0") as client:
        client.call("pay")
        request = next_request(queue)
        queue.decide(request.id, Decision.deny(stop=True))
        assert "stopped" in text_of(client.call("wipe"))
        assert queue.lift_stop(request.session_id, request.user)
        assert "pending" in text_of(client.call("wipe"))
        assert client.ran() == []


def test_one_approval_runs_only_one_of_two_equal_calls_that_wait_together(connect, queue):
    with connect() as client:
        client.start("pay")
        client.start("pay")
        queue.decide(next_request(queue).id, True)
        while client.read()["result"]["isError"]:
            pass
        client.process.stdin.close()
        client.process.wait()
    assert len(client.ran()) == 1


def test_a_request_that_is_never_tried_again_still_ends_in_the_journal(connect, queue, tmp_path):
    journal = Journal(tmp_path / "approvals.db")
    with connect("--wait", "0") as client:
        assert client.call("pay", {"amount": 5})["result"]["isError"]
        # Only a live tool reports an ending, so list the tools again and set off the collector.
        client.request("tools/list")
        client.call("read", {"garbage": [[]] * 100_000})
        queue.withdraw(id := next_request(queue).id)
        assert eventually(lambda: list(journal.events(request=id, type="withdrawn")))
        assert [params["name"] for params in client.ran()] == ["read"]
