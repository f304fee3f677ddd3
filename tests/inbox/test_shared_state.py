"""Agents that have only a token share their sessions through the inbox."""

import logging

import pytest
from starlette.responses import PlainTextResponse

from hitlguard import Decision, Total, session
from hitlguard.confirmers import HttpConfirmer
from hitlguard.store import _quotas, _remote_sessions
from hitlguard.testing import SessionStoreContract
from tests.inbox.support import as_json
from tests.store.support import asked
from tests.support import Tools, in_background


class TestTheInboxsStore(SessionStoreContract):
    @pytest.fixture(autouse=True)
    def use(self, site):
        self.site = site

    def make_store(self):
        return self.site.confirmer().session_store


def worker(site, name="bot", kind="sync"):
    tools, confirmer = (
        Tools(kind),
        HttpConfirmer(f"{site.url}/api/requests", token=site.token[name]),
    )
    return tools, tools.make(confirmer=confirmer, rule=Total("amount", over=1000, per="user"))


def test_a_tokens_workers_share_a_total_and_another_token_has_its_own(site):
    with session("s", user="eve"):
        assert worker(site)[1](600) == (600, "acme")
        assert worker(site, "other-bot")[1](600) == (600, "acme")
        call = in_background(Tools.refusal, *worker(site, kind="async"), 600)
    site.queue.decide(asked(site.queue), False)
    assert call.result().outcome == "rejected"


def test_a_no_holds_though_the_agent_that_asked_never_hears_it(site):
    id = site.ask(session_id="s", user="eve")
    site.queue.decide(id, Decision.deny("it may quote a secret", by="ann"))
    with session("s", user="eve"):
        assert worker(site, "other-bot")[1](1) == (1, "acme")
        call = in_background(Tools.refusal, *worker(site), 1)
    next_request = site.queue.get(asked(site.queue)).request
    site.queue.decide(next_request.id, False)
    assert call.result().outcome == "rejected"
    assert [(no.by, no.reason) for no in next_request.denied_before] == [("ann", None)]


def test_only_a_reviewer_lifts_a_reviewers_stop(site, caplog):
    tools, tool = worker(site)
    with session("s", user="eve") as chat:
        call = in_background(tools.refusal, tool, 5000)
        site.queue.decide(asked(site.queue), Decision.deny(stop=True))
        assert call.result().stopped
        with caplog.at_level(logging.ERROR):
            chat.forget_denials()
        assert "only a reviewer can lift" in caplog.text
        assert Tools.refusal(*worker(site), 1).outcome == "stopped"
        assert site.queue.lift_stop("s", "eve", owner="bot")
        assert tool(1) == (1, "acme")


@pytest.mark.parametrize("status", [200, 404, 502])
def test_whatever_answers_in_the_inboxs_place_refuses_an_exempt_call(
    site, server, status, monkeypatch
):
    monkeypatch.setattr("hitlguard.confirmers._http.sessions.backoff", lambda faults: 0)
    server.app = PlainTextResponse("a proxy's page", status)
    assert f"answered {status}" in Tools.refusal(*worker(site), 1).reason


def test_a_server_that_is_not_an_inbox_is_offered_no_state(site):
    assert HttpConfirmer(f"{site.url}/api/requests", token="their-own").session_store is None
    assert HttpConfirmer(f"{site.url}/approvals", token=site.token["bot"]).session_store is None


@pytest.mark.parametrize(
    ("name", "action", "body", "status"),
    [
        ("ops", "read", b'{"keys": []}', 403),
        ("bot", "read", b"[1]", 400),
        ("bot", "read", b'{"keys": [1]}', 400),
        ("bot", "read", b'{"keys": [%s"a"]}' % (b'"a",' * 100), 400),
        ("bot", "swap", b'{"before": {}, "after": {"a": 1}}', 400),
        ("bot", "swap", b'{"before": {}, "after": {"a": {"n": NaN}}}', 400),
        ("bot", "swap", b'{"before": {}, "after": {"a": {"keep_until": []}}}', 400),
        ("bot", "swap", b'{"before": {"a": {"n": 1}}, "after": {"a": {}}}', 409),
        ("bot", "swap", b" " * (4 * 2**20 + 1), 413),
    ],
    ids=range(9),
)
def test_a_bad_message_about_sessions_is_refused(site, name, action, body, status):
    assert site.api(name).post(f"/api/sessions/{action}", content=body).status_code == status


def test_a_tokens_states_cannot_grow_past_their_limit_but_can_shrink(site, monkeypatch):
    monkeypatch.setattr(_remote_sessions, "MAX_BYTES_PER_OWNER", 3000)
    state = {"text": "x" * 1000}

    def swap(name, before, after):
        message = {"before": before, "after": after}
        return site.api(name).post("/api/sessions/swap", json=message).status_code

    assert [swap("bot", {}, {key: state}) for key in "abc"] == [200, 200, 429]
    assert swap("other-bot", {}, {"c": state}) == 200
    assert swap("bot", {"a": state}, {"a": {}}) == 200


@pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
def test_a_session_leaves_room_for_its_token_and_a_token_for_others(site, monkeypatch):
    monkeypatch.setattr(_quotas, "MAX_OPEN_PER_TOKEN", 4)

    def submit(name, session_id):
        return site.api(name).post("/api/requests", json=as_json(session_id=session_id)).status_code

    assert [submit("bot", id) for id in "aaabcd"] == [202, 202, 429, 202, 202, 429]
    assert submit("other-bot", "a") == 202
    site.queue.decide(site.queue.list(owner="bot")[0].id, False)
    assert submit("bot", "d") == 202
