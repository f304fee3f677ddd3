"""What someone else does to a request between its reading and its use."""

import threading
from functools import partial

import pytest
from freezegun import freeze_time

from hitlguard import Decision, Denied, session
from hitlguard.confirmers import AllOf
from hitlguard.store import ApprovalQueue, Conflict, StoreError, _transitions
from tests.store.support import age, asked, bare, connect, defer, eventually, sql, yes
from tests.support import Tools, in_background, transfer

STOP = Decision.deny(stop=True)


class Worker(Tools):
    """A deferred tool whose next run does `meanwhile` just after it has read its request."""

    meanwhile = None

    def __init__(self, queue, function=transfer, **options):
        super().__init__("sync")
        self.queue = queue
        self.tool = self.make(
            function, confirmer=queue.deferred, rule=self._rule, editable=True, **options
        )

    def _rule(self):
        action, self.meanwhile = self.meanwhile, None
        if action:
            action()
        return True

    def approved(self, amount=5):
        self.queue.decide(id := defer(self, self.tool, amount), yes())
        return id

    def outcome(self, id):
        with pytest.raises(Denied) as caught:
            self.queue.execute_if_approved(id)
        return caught.value.outcome


def test_an_approval_that_was_replaced_does_not_run_the_call_as_it_was(queue):
    def replace():
        worker.guard.configure(approvers=["bob"])
        assert worker.outcome(id) == "pending"
        queue.decide(id, yes("bob", amount=1))
        worker.guard.configure(approvers=["ann", "bob"])

    worker = Worker(queue)
    id, worker.meanwhile = worker.approved(), replace
    assert (worker.outcome(id), worker.ran) == ("changed", [])
    assert queue.execute_if_approved(id) == (1, "acme")


def test_the_loser_of_a_race_leaves_the_winners_run_alone(queue):
    started, release, winners = threading.Event(), threading.Event(), []

    def slow(amount):
        started.set()
        release.wait()

    def overtake():
        winners.append(in_background(queue.execute_if_approved, id))
        started.wait()

    worker = Worker(queue, slow)
    id, worker.meanwhile = worker.approved(), overtake
    try:
        assert worker.outcome(id) == "used"
        # As a worker does that cannot tell whether its claim was committed.
        loser = queue.deferred.stored(queue.get(id)).handle
        loser._runner = "another"
        loser.finish("error").result()
        assert queue.get(id).state == "running"
    finally:
        release.set()
    winners[0].result()
    assert (len(worker.ran), queue.get(id).state) == (1, "succeeded")


def test_a_request_that_has_run_is_not_reopened_by_a_stricter_worker(queue):
    def run_and_tighten():
        queue.execute_if_approved(id)
        allowed.clear()

    allowed = {"ann"}
    worker = Worker(queue, approvers=lambda request, name: name in allowed)
    id, worker.meanwhile = worker.approved(), run_and_tighten
    assert worker.outcome(id) == "used"
    assert (len(worker.ran), queue.get(id).state) == (1, "succeeded")


def test_a_request_that_ends_just_before_its_claim_runs_nothing(url, queue):
    worker = Worker(queue)
    for end in (queue.withdraw, lambda id: age(url, 7201)):
        worker.meanwhile = partial(end, id := worker.approved())
        assert (worker.outcome(id), worker.ran) == ("expired", [])
    id = worker.approved()
    worker.meanwhile = lambda: sql(url, "DELETE FROM hitlguard_requests")
    assert (worker.outcome(id), worker.ran) == ("error", [])


def test_a_stop_holds_an_approval_that_a_clock_set_back_revives(url, queue):
    worker = Worker(queue)
    with session("s"):
        id = worker.approved()
        age(url, 7201)
        last = defer(worker, worker.tool, 6)
    queue.decide(last, STOP)
    assert queue.get(id).state == "expired"
    sql(url, f"UPDATE hitlguard_requests SET expires_at = {2**53}")
    worker.guard.configure(store="memory")  # So that only the claim can know of the stop.
    assert (worker.outcome(id), worker.ran) == ("stopped", [])


def test_votes_for_different_versions_never_add_up(queue):
    worker = Worker(queue, approvals=2, approvers=lambda request, name: name != "mal")
    id = defer(worker, worker.tool, 5)
    for answer in (yes("ann", amount=6), yes("mal", to="mal"), yes("bob")):
        assert queue.decide(id, answer)
    assert (worker.outcome(id), queue.get(id).approved_by) == ("pending", ("bob",))
    assert queue.decide(id, yes("ann"))
    assert queue.execute_if_approved(id) == (6, "mal")


def test_an_edit_that_counts_again_is_not_credited_to_those_who_never_saw_it(local):
    allowed = {"bob"}
    worker = Worker(local, approvals=2, approvers=lambda request, name: name in allowed)
    id = defer(worker, worker.tool, 5)
    assert local.decide(id, yes("mal", to="mal")) and local.decide(id, yes("eve"))
    assert worker.outcome(id) == "pending"
    assert local.get(id).request.arguments["to"] == "acme"
    assert local.decide(id, yes("bob")) and local.decide(id, yes("cyd"))
    allowed.add("mal")
    assert (worker.outcome(id), worker.ran) == ("pending", [])


def test_an_approval_of_a_later_asking_is_not_the_waiting_calls(local, tools):
    def ask_again(request):
        local.submit(bare(id=request.id, arguments={"amount": 1}))
        return local.decide(request.id, yes())

    # So that both votes are stored as the very same text.
    with freeze_time("2030-01-01", real_asyncio=True):
        call = in_background(tools.refusal, tools.make(confirmer=AllOf(local, ask_again)), 5)
        local.decide(id := asked(local), yes())
        assert (call.result().outcome, local.get(id).state) == ("expired", "approved")


def test_nothing_leads_back_from_a_run(local):
    worker = Worker(local)
    local.execute_if_approved(id := worker.approved())
    for state in ("pending", "approved", "running"):
        with pytest.raises(RuntimeError, match="cannot go from succeeded"):
            local.database.write(partial(_transitions.update, entry=local.get(id), state=state))


def test_a_deferred_request_cannot_be_replaced_or_handed_out(queue):
    worker = Worker(queue)
    id = worker.approved()
    with pytest.raises(Conflict):
        queue.submit(bare(id=id))
    with pytest.raises(Denied, match="no such request"):
        queue.deliver(id)
    assert queue.execute_if_approved(id) == (5, "acme")


@pytest.mark.parametrize(
    ("before", "rivals", "act", "refusal"),
    [
        ("pending", "withdrawn", lambda queue, id: queue.decide(id, True), None),
        ("approved", "delivered", ApprovalQueue.deliver, "used"),
        ("approved", "delivered", ApprovalQueue.withdraw, None),
        ("approved", "delivered", lambda queue, id: queue.submit(bare(id=id)), None),
        ("approved", "delivered", lambda queue, id: queue.decide("last", STOP), None),
        ("deferred", "succeeded", ApprovalQueue.execute_if_approved, "used"),
    ],
    ids=["vote", "deliver", "withdraw", "ask again", "stop", "claim"],
)
def test_on_postgres_a_change_waits_for_a_rivals_and_keeps_it(
    postgres_url, before, rivals, act, refusal
):
    queue = ApprovalQueue(postgres_url)
    worker = Worker(queue)
    queue.submit(bare(id="last", session_id="s"))
    id = worker.approved() if before == "deferred" else queue.submit(bare(session_id="s")).id
    if before == "approved":
        queue.decide(id, True)
    row = f"id = '{id}' AND round = 1"
    with connect(postgres_url) as rival:
        rival.execute(f"BEGIN; UPDATE hitlguard_requests SET state = '{rivals}' WHERE {row}")
        acting = in_background(act, queue, id)
        eventually(lambda: sql(postgres_url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
    assert getattr(acting.exception(), "outcome", acting.exception()) == refusal
    assert sql(postgres_url, f"SELECT state FROM hitlguard_requests WHERE {row}") == [(rivals,)]
    assert worker.ran == []
    queue.close()


def test_a_vote_on_a_damaged_request_does_not_fail_the_votes_that_share_its_commit(
    tmp_path, monkeypatch
):
    queue = ApprovalQueue(path := str(tmp_path / "q.db"))
    sound, damaged = queue.submit(bare()).id, queue.submit(bare()).id
    sql(path, f"UPDATE hitlguard_requests SET request = '{{}}' WHERE id = '{damaged}'")
    write_soon, queued = queue.database.write_soon, []
    writing, may_end = threading.Event(), threading.Event()
    write_soon("", lambda tx: (writing.set(), may_end.wait(30)))
    assert writing.wait(30)
    monkeypatch.setattr(
        queue.database, "write_soon", lambda *job: queued.append(it := write_soon(*job)) or it
    )
    votes = [in_background(queue.decide, id, True) for id in (sound, damaged)]
    eventually(lambda: len(queued) == 2)
    may_end.set()
    assert votes[0].result(30) and queue.get(sound).state == "approved"
    with pytest.raises(StoreError, match="damaged"):
        votes[1].result(30)
    queue.close()
