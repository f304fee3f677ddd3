"""The HTTP API, as agents and reviewers' programs use it."""

import json
import logging
import threading

import pytest

from hitlguard import Decision, Denied, session
from hitlguard.inbox import Tokens
from tests.inbox.support import Site, as_json, httpx2, served
from tests.store.support import age, asked, eventually
from tests.support import Tools, in_background

on_both_databases = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
WAIT = {"prefer": "wait=25"}


@pytest.fixture
def sync():
    return Tools("sync")


@on_both_databases
def test_an_approval_with_an_edit_runs_the_tool_under_the_name_on_the_token(site, tools):
    transfer = tools.make(confirmer=site.confirmer(), editable=["amount"])
    call = in_background(transfer, 5000)
    reply = site.approve(asked(site.queue), by="finance", arguments={"amount": 500})
    assert reply.json()["approved_by"] == ["finance"]
    assert call.result() == (500, "acme")
    assert [event.by for event in tools.events if event.type == "approved"] == ["finance"]


def test_a_name_in_the_body_is_not_believed(site):
    vote = {"approved": False, "by": "finance"}
    site.api("ops").post(f"/api/requests/{(id := site.ask())}/decision", json=vote)
    assert site.queue.get(id).decision.by == "ops"


def test_a_stop_reaches_the_agent_and_holds_for_its_other_processes(site, sync):
    def refusal(tools):
        with session("invoices"):
            return tools.refusal(tools.make(confirmer=site.confirmer()), 5000)

    call = in_background(refusal, sync)
    vote = {"approved": False, "reason": "wrong account", "stop": True}
    site.api("ops").post(f"/api/requests/{asked(site.queue)}/decision", json=vote)
    assert (call.result().outcome, call.result().reason) == ("rejected", "wrong account")
    assert refusal(Tools("sync")).outcome == "stopped"


def test_a_call_that_needs_two_approvals_gets_both_names(site, sync):
    call = in_background(sync.make(confirmer=site.confirmer(), approvals=2), 5000)
    id = asked(site.queue)
    assert site.approve(id).json()["state"] == "pending"
    assert site.approve(id).status_code == 403
    assert sync.ran == []
    site.approve(id, by="finance")
    assert call.result() == (5000, "acme")


@pytest.mark.parametrize("header", [None, "Bearer hg_unknown", "Bearer", "Basic b3BzOg=="])
def test_every_route_answers_401_without_a_valid_token_even_to_a_signed_in_browser(site, header):
    client, id = site.reviewer(), site.ask()
    for method, path in [
        ("POST", ""),
        ("GET", ""),
        ("GET", f"/{id}"),
        ("DELETE", f"/{id}"),
        ("POST", f"/{id}/decision"),
    ]:
        headers = {"authorization": header} if header else {}
        reply = client.request(method, f"/api/requests{path}", headers=headers, json={})
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
    assert site.state(id) == "pending"


def test_an_agent_cannot_decide_and_a_reviewer_cannot_submit_or_withdraw(site):
    id = site.ask()
    assert site.approve(id, by="bot").status_code == 403
    assert site.api("ops").post("/api/requests", json=as_json()).status_code == 403
    assert site.api("ops").delete(f"/api/requests/{id}").status_code == 403
    assert [request.id for request in site.queue.pending()] == [id]


def test_an_agent_cannot_read_take_withdraw_or_replace_the_request_of_another(site):
    id, other = site.ask(), site.api("other-bot")
    assert other.get("/api/requests").json() == {"requests": []}
    assert other.get("/api/requests?owner=bot").status_code == 400
    site.approve(id)
    assert other.get(f"/api/requests/{id}").status_code == 404
    assert other.delete(f"/api/requests/{id}").status_code == 404
    assert other.post("/api/requests", json=as_json(id=id)).status_code == 409
    assert site.state(id) == "approved"


@on_both_databases
def test_a_repeated_post_changes_nothing_and_an_approval_is_handed_out_once(site):
    bot, body = site.api("bot"), as_json()
    location = bot.post("/api/requests", json=body).headers["location"]
    assert bot.get(location).status_code == 202
    site.approve(body["id"])
    assert bot.post("/api/requests", json=body).headers["location"] == location
    assert bot.head(location).status_code == 405
    assert site.api("ops").get(location).json()["state"] == "approved"
    assert bot.get(location).json()["approved"] is True
    assert bot.post("/api/requests", json=body).status_code == 202
    assert bot.get(location).status_code == 410
    assert site.queue.count() == 1


def test_a_poll_is_held_until_the_decision(site):
    id = site.ask()
    poll = in_background(site.api("bot").get, f"/api/requests/{id}", headers=WAIT)
    site.queue.holding.wait()
    site.approve(id)
    assert poll.result().json()["by"] == "ops"


def test_a_poll_that_was_given_up_does_not_use_up_the_approval(site):
    bot, location = site.api("bot"), f"/api/requests/{(id := site.ask())}"
    with pytest.raises(httpx2.ReadTimeout):
        bot.get(location, headers=WAIT, timeout=httpx2.Timeout(60, read=0.2))
    assert site.queue.let_go.wait(20)
    site.approve(id)
    assert bot.get(location).json()["approved"] is True


@on_both_databases
def test_a_token_that_is_revoked_during_a_poll_gets_no_approval(site, sync):
    call = in_background(sync.refusal, sync.make(confirmer=site.confirmer()), 5000)
    site.queue.holding.wait()
    id = asked(site.queue)
    site.tokens.revoke("bot")
    assert site.approve(id).status_code == 409
    assert "401" in call.result().reason


@pytest.mark.parametrize("name", ["bot", "ops"])
def test_a_token_that_is_revoked_while_its_body_arrives_changes_nothing(site, monkeypatch, name):
    id, checked, holder = site.ask(), threading.Event(), Tokens.holder
    path, body = ("", as_json()) if name == "bot" else (f"/{id}/decision", {"approved": False})

    def noted(*args):
        found = holder(*args)
        checked.set()
        return found

    def slowly():
        yield b" "
        checked.wait()
        site.tokens.revoke(name)
        yield json.dumps(body).encode()

    monkeypatch.setattr(Tokens, "holder", noted)
    assert site.api(name).post(f"/api/requests{path}", content=slowly()).status_code == 401
    assert [(entry.id, entry.votes) for entry in site.queue.list()] == [(id, ())]


def test_a_withdrawal_counts_as_silence_only_if_nobody_answered(site, url):
    def withdraw(id):
        return site.api("bot").delete(f"/api/requests/{id}")

    ignored, approved, denied, expired = (site.ask() for _ in range(4))
    halfway = site.ask(approvals=2)
    site.approve(approved), site.approve(halfway)
    site.queue.decide(denied, Decision.deny("no", "ops"))
    assert [withdraw(id).status_code for id in (ignored, approved, halfway)] == [204, 409, 409]
    assert {site.state(id) for id in (ignored, approved, halfway)} == {"withdrawn"}
    assert withdraw(denied).json()["approved"] is False
    age(url, 8000)
    assert withdraw(expired).status_code == 410
    assert site.api("bot").get(f"/api/requests/{expired}").status_code == 410


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"approved": "yes"}, 400, "approved"),
        ({"approved": 1}, 400, "approved"),
        ({"version": None}, 400, "version"),
        ({"argumnets": {"amount": 1}}, 400, "argumnets"),
        ({"stop": True}, 400, "only a denial"),
        ({"approved": False, "arguments": {"amount": 1}}, 400, "only an approval"),
        ({"version": "older"}, 409, "has changed"),
        ({"arguments": {"amount": "many"}}, 422, "amount must be of type integer"),
        ({"arguments": {"to": "x"}}, 422, "not editable"),
        ({"arguments": {"amount": "é" * 100_000}}, 422, "at most 512 KiB"),
        ({"reason": "x" * 10_001}, 422, "at most 10000"),
    ],
)
def test_a_bad_decision_names_its_cause_and_leaves_the_request_open(site, fields, status, cause):
    id = site.ask(editable=["amount"], schemas={"amount": {"type": "integer"}})
    reply = site.approve(id, **fields)
    assert reply.status_code == status and cause in reply.json()["error"]
    assert site.state(id) == "pending"


def test_a_bad_request_names_its_cause_and_is_not_stored(site):
    def body(arguments="{}", **fields):
        return json.dumps({**as_json(), "arguments": "@", **fields}).replace('"@"', arguments)

    for content, cause in [
        ("", "Invalid JSON"),
        (b"\xff", "Invalid JSON"),
        ("[]", "the body"),
        (body(tool=None), "tool"),
        (body(id="../x"), "letters, digits"),
        (body(approvals=0), "at least 1"),
        (body('{"a": NaN}'), "JSON"),
        (body('{"a": "\\ud800"}'), "Invalid JSON"),
        (body('{"a":' * 150 + "1" + "}" * 150), "levels deep"),
        ("[" * 100_000, "Invalid JSON"),
    ]:
        reply = site.api("bot").post("/api/requests", content=content)
        assert reply.status_code == 400 and cause in reply.json()["error"], reply.text
    assert site.queue.count() == 0


def test_a_body_past_the_limit_is_refused_whether_or_not_it_declares_its_size(site):
    path = f"/api/requests/{(id := site.ask())}/decision"
    body = b'{"approved": false}' + b" " * 2**22
    assert site.api("ops").post(path, content=body).status_code == 413
    assert site.api("ops").post(path, content=iter([body])).status_code == 413
    assert site.api("bot").post("/api/requests", content=body * 8).status_code == 413
    assert site.client().post(path, content=body).status_code == 401
    assert site.state(id) == "pending"


def test_the_list_is_filtered_and_paged(site):
    def ids(query):
        return [each["id"] for each in ops.get(f"/api/requests?{query}").json()["requests"]]

    ops, (first, second, mail) = site.api("ops"), (site.ask(), site.ask(), site.ask(tool="mail"))
    assert ids("") == [first, second, mail]
    assert ids("tool=mail") == [mail]
    assert ids("limit=1&offset=1") == [second]
    site.approve(first)
    assert ids("state=closed") == [first]
    assert "limit" in ops.get("/api/requests?limit=5000").json()["error"]


def test_a_slow_database_does_not_stall_the_server(site, monkeypatch):
    entered, carry_on, submit = threading.Event(), threading.Event(), site.queue.submit

    def slow(*args, **kwargs):
        entered.set(), carry_on.wait()
        return submit(*args, **kwargs)

    monkeypatch.setattr(site.queue, "submit", slow)
    post = in_background(site.api("bot").post, "/api/requests", json=as_json())
    entered.wait()
    try:
        assert site.api("ops").get("/api/requests").json() == {"requests": []}
    finally:
        carry_on.set()
    assert post.result().status_code == 202


def test_a_body_that_is_too_large_is_told_its_routes_limit(site):
    reply = site.api("bot").put(f"/api/requests/{site.ask()}/outcome", content=b" " * 70_000)
    assert (reply.status_code, reply.json()["error"]) == (
        413,
        "the body is larger than 65,536 bytes",
    )


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_waiting_call_survives_a_restart(queue, url, stack, sync, ending, caplog):
    caplog.set_level(logging.INFO, "httpx2")
    with served(url) as server:
        site = Site(queue, server.url, stack)
        call = in_background(sync.make(confirmer=site.confirmer()), 5000)
        id = asked(queue)
        # The request is stored before the agent hears so, and only then does the call wait.
        eventually(lambda: "202 Accepted" in caplog.text)
        getattr(server, ending)()
        assert server.communicate()[1] == ""
    with served(url, port=server.url.rpartition(":")[2]) as server:
        assert "link=" not in server.said
        site.approve(id)
        assert call.result() == (5000, "acme")


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_two_servers_on_one_postgresql_behave_as_one(site, url, sync):
    call = in_background(sync.make(confirmer=site.confirmer()), 5000)
    site.queue.holding.wait()
    reviewer, id = site.reviewer(), asked(site.queue)
    with served(url) as second:
        assert reviewer.get(f"{second.url}/requests/{id}").status_code == 200
        first, site.url = site.url, second.url
        assert site.approve(id).status_code == 200
        assert call.result() == (5000, "acme")
        assert site.api("bot").get(f"/api/requests/{id}").status_code == 410
        site.tokens.revoke("ops")
        assert {reviewer.get(each).status_code for each in (first, second.url)} == {303}


@pytest.mark.slow
def test_a_call_that_times_out_leaves_no_open_request(site, sync):
    with pytest.raises(Denied) as caught:
        sync.make(confirmer=site.confirmer(), timeout=1)(5000)
    assert (caught.value.outcome, sync.ran) == ("timeout", [])
    eventually(lambda: site.queue.count("closed") == 1)
