"""What a reviewer is told when the database drops."""

import pytest

from hitlguard.inbox import create_app
from hitlguard.store import StoreError
from tests.inbox.support import press, text_of, ticks_in


class Outage:
    """Makes every read and write fail while `is_on`, which it becomes after `votes_left` votes."""

    def __init__(self, queue, monkeypatch):
        self.is_on, self.votes_left, self.loses_reply = False, None, False
        driver = queue.database._driver
        monkeypatch.setattr(driver, "begin", self._failing(driver.begin))
        self._vote = queue.vote
        monkeypatch.setattr(queue, "vote", self._counted)

    def _failing(self, run):
        def fail_or_run(**options):
            if self.is_on:
                raise StoreError("the connection was lost")
            return run(**options)

        return fail_or_run

    def _counted(self, *args, **kwargs):
        receipt = self._vote(*args, **kwargs)
        self.votes_left -= 1
        self.is_on = not self.votes_left
        if self.loses_reply:
            raise StoreError("the connection was lost")
        return receipt


@pytest.fixture
def outage(site, ops, monkeypatch):
    return Outage(site.queue, monkeypatch)


@pytest.mark.parametrize(
    ("moment", "told", "state"),
    [
        ({"is_on": True}, "Nothing was recorded.", "pending"),
        ({"votes_left": 1, "loses_reply": True}, "Your answer may have been recorded.", "approved"),
        ({"votes_left": 1}, "Your answer was recorded.", "approved"),
    ],
)
def test_the_page_says_what_became_of_an_answer(site, ops, outage, moment, told, state):
    seen = ops.get(f"/requests/{(id := site.ask())}")
    vars(outage).update(moment)
    page = press(ops, seen, "approve")
    assert page.status_code == 503 and told in text_of(page)
    outage.is_on = False
    assert site.state(id) == state


@pytest.mark.parametrize(("votes", "told"), [(2, "Denied 2 of 4."), (4, "Denied 4 request")])
def test_a_bulk_denial_gives_its_count_and_can_be_sent_again(site, ops, outage, votes, told):
    for _ in range(4):
        site.ask()
    form, outage.votes_left = ticks_in(ops.get("/")), votes
    assert told in text_of(ops.post("/", data=form, follow_redirects=True))
    outage.is_on = False
    assert site.queue.count("rejected") == votes
    assert "Denied 4 requests." in text_of(ops.post("/", data=form, follow_redirects=True))


def test_sign_ins_during_an_outage_do_not_count_as_failed(site, outage):
    outage.is_on, visitor = True, site.visitor()
    for _ in range(11):
        assert visitor.post("/sign-in", data={"token": site.token["ops"]}).status_code == 503
    outage.is_on = False
    assert site.reviewer().get("/").status_code == 200


@pytest.mark.parametrize("restarts", [False, True])
def test_signing_out_during_an_outage_ends_the_sign_in(site, server, ops, outage, restarts):
    copy = site.visitor()
    copy.cookies, outage.is_on = dict(ops.cookies), True
    if restarts:
        server.app = create_app(site.queue)
    assert "Sign out" in text_of(ops.get("/"))
    assert ops.post("/sign-out").status_code == 303 and not ops.cookies
    outage.is_on = False
    assert copy.get("/").status_code == 303
