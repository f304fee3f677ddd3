"""`HttpConfirmer` against real servers on loopback."""

import asyncio
import base64
import datetime as dt
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import traceback
from email.utils import format_datetime

import pytest
from freezegun import freeze_time
from standardwebhooks import Webhook

from hitlguard import Decision, Request, session
from hitlguard.confirmers import AllOf, HttpConfirmer
from tests.confirmers.http_support import (
    ACCEPTED,
    NOT_YET,
    Server,
    cut_short,
    decision,
    drip,
    hang_up,
    hold,
    reply,
)
from tests.support import Tools, in_background

SECRET = "whsec_" + base64.b64encode(b"s" * 32).decode()


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def make(tools, server):
    return lambda **options: tools.make(confirmer=HttpConfirmer(server.url), **options)


def test_the_request_is_posted_and_an_approval_runs_the_tool(tools, server, make):
    server.answers(decision(by="ann", reason="fine"))
    assert make(impact="Sends {amount}")(5, "Zoë") == (5, "Zoë")
    (post,) = server.seen
    request = Request.model_validate_json(post.body)
    assert (request.arguments, request.impact) == ({"amount": 5, "to": "Zoë"}, "Sends 5")
    assert post.headers["content-type"] == "application/json"
    assert (tools.events[1].by, tools.events[1].reason) == ("ann", "fine")


def test_a_reply_can_edit_the_call_and_name_several_approvers(server, make):
    server.answers(decision(by=["ann", "bob"], arguments={"amount": "7"}))
    assert make(editable=True, approvals=2)(5) == (7, "acme")


def test_a_denial_can_stop_the_session(tools, server, make):
    server.answers(decision(False, reason="enough", stop=True))
    with session("chat"):
        assert tools.refusal(make(), 5).reason == "enough"
        assert tools.refusal(make(), 6).outcome == "stopped"


def test_huge_and_awkward_arguments_arrive_whole(tools, server):
    server.answers(decision())
    deep = json.loads("[" * 99 + "]" * 99)
    values = ["x" * 10_000_000, 10**3000, deep, "\ud800"]
    tools.make(lambda a, b, c, d: None, confirmer=HttpConfirmer(server.url))(*values)
    assert list(json.loads(server.seen[0].body)["arguments"].values()) == [*values[:3], "\\ud800"]


def test_every_message_is_signed_and_carries_the_token(tools, server):
    server.answers(get=[reply(400)])
    tools.refusal(tools.make(confirmer=HttpConfirmer(server.url, SECRET, "t0ken")), 5, "日本")
    assert server.methods == ["POST", "GET", "DELETE"]
    for message in server.seen:
        Webhook(SECRET).verify(message.body, dict(message.headers), json_parse=False)
        assert message.headers["authorization"] == "Bearer t0ken"


def test_only_a_repeated_submission_repeats_a_webhook_id(tools, server):
    server.answers(reply(503), ACCEPTED, get=[NOT_YET, reply(400)])
    tools.refusal(tools.make(confirmer=HttpConfirmer(server.url, SECRET)), 5)
    ids = [message.headers["webhook-id"] for message in server.seen]
    assert ids[:2] == [server.id] * 2 and len(set(ids)) == 4
    assert [id.split("_")[:2] for id in ids[2:]] == [
        [server.id, method] for method in ("GET", "GET", "DELETE")
    ]


def test_an_accepted_request_is_long_polled_until_it_is_decided(server, make):
    server.answers(get=[NOT_YET, NOT_YET, decision()])
    assert make(timeout=None)(5) == (5, "acme")
    polls = [(poll.command, poll.path, poll.headers["prefer"]) for poll in server.seen[1:]]
    assert polls == [("GET", "/requests/1", "wait=25")] * 3


@pytest.mark.slow
def test_a_server_that_answers_at_once_is_not_polled_in_a_busy_loop(tools, server, make):
    assert tools.refusal(make(timeout=1), 5).outcome == "timeout"
    server.wait_for("DELETE")
    assert server.methods.count("GET") < 10


@pytest.mark.parametrize("fault", [reply(429), reply(500), hang_up, cut_short(200)])
def test_a_passing_fault_is_retried_with_the_same_request(server, make, fault):
    server.answers(fault, decision())
    assert make()(5) == (5, "acme")
    assert server.seen[0].body == server.seen[1].body


def test_an_acceptance_whose_body_is_cut_short_still_counts(server, make):
    server.answers(cut_short(202, location="/1"), hang_up, get=[decision()])
    assert make()(5) == (5, "acme")
    assert server.methods == ["POST", "GET"]


@pytest.mark.slow
def test_retries_are_bounded(server):
    server.answers(reply(503))
    tools = Tools("sync")
    tool = tools.make(confirmer=HttpConfirmer(server.url), on_timeout="approve")
    assert "answered 503" in tools.refusal(tool, 5).reason
    assert server.methods == ["POST"] * 4


@pytest.mark.parametrize("as_date", [False, True])
def test_a_retry_after_past_the_deadline_refuses_without_a_retry(tools, server, make, as_date):
    later = format_datetime(dt.datetime.now(dt.UTC) + dt.timedelta(seconds=200), usegmt=True)
    server.answers(reply(429, retry_after=later if as_date else 200), decision())
    assert "answered 429" in tools.refusal(make(timeout=60), 5).reason
    assert server.methods == ["POST"]


def test_a_dead_server_refuses_and_no_error_holds_a_credential(tools):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{dead.getsockname()[1]}/p4th?key=qu3ry"
        confirmer = HttpConfirmer(url, SECRET, "t0ken")
        denied = tools.refusal(
            tools.make(confirmer=confirmer, timeout=0.3, on_timeout="approve"), 5
        )
    assert denied.outcome in ("error", "timeout")
    shown = "".join([*traceback.format_exception(denied), repr(confirmer), repr(tools.events)])
    assert not any(secret in shown for secret in ("p4th", "qu3ry", "t0ken", SECRET[6:20]))


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (reply(200, b"<html>t0ken</html>"), "not valid JSON"),
        (reply(200), "not valid JSON"),
        (decision(id="another"), '"id"'),
        (decision("true"), '"approved"'),
        (decision(padding="x" * 2**20), "over 1 MiB"),
        (reply(204), "answered 204"),
        (reply(401, b"t0ken"), "check the confirmer's token"),
        (reply(404), "check the confirmer's URL"),
        (reply(307, location="/elsewhere"), "redirects are not followed"),
        (reply(202), "without a Location"),
    ],
)
def test_any_other_reply_refuses_the_call_at_once(tools, server, make, answer, why):
    server.answers(answer, decision(), get=[decision()])
    denied = tools.refusal(make(on_timeout="approve"), 5)
    assert denied.outcome == "error"
    assert why in denied.reason and "t0ken" not in denied.reason
    assert server.methods == ["POST"]


@pytest.mark.parametrize(
    "location",
    ["http://127.0.0.1:{other}/", "//127.0.0.1:{other}/", "https://127.0.0.1:{own}/", "http://[/"],
)
def test_a_location_on_another_origin_is_not_followed(tools, server, make, location):
    with Server() as other:
        server.answers(reply(202, location=location.format(other=other.port, own=server.port)))
        assert "same origin" in tools.refusal(make(), 5).reason
    assert (server.methods, other.methods) == (["POST"], [])


def test_a_closed_request_is_expired(tools, server, make):
    server.answers(get=[reply(410)])
    assert tools.refusal(make(on_timeout="approve"), 5).outcome == "expired"


def test_a_waiting_call_survives_a_restart(server, make):
    server.answers(get=[reply(502), hang_up])
    call = in_background(make(), 5)
    server.wait_for("GET")
    server.wait_for("GET")
    server.stop()
    server.answers(get=[decision()])
    server.start()
    assert call.result(60) == (5, "acme")
    assert server.methods.count("POST") == 1


@pytest.mark.slow
def test_an_accepted_request_that_met_silence_may_approve_on_timeout(tools, server, make):
    server.answers(get=[hold])
    assert make(timeout=1, on_timeout="approve")(5) == (5, "acme")
    assert server.methods == ["POST", "GET", "DELETE"]
    assert "auto_approved" in tools.types


@pytest.mark.parametrize(
    "script",
    [
        {"post": hold},
        {"post": drip},
        {"get": [drip]},
        {"get": [reply(500), NOT_YET]},
        {"get": [hang_up]},
        {"get": [cut_short(202)]},
        {"delete": reply(409)},
        {"delete": hold},
    ],
    ids=["slow", "dripping", "dripping poll", "500", "gone", "cut", "already decided", "frozen"],
)
def test_anything_but_silence_times_out_unapproved(server, script):
    tools, script = Tools("async"), dict(script)
    server.answers(script.pop("post", ACCEPTED), **script)
    tool = tools.make(confirmer=HttpConfirmer(server.url), timeout=0.4, on_timeout="approve")
    assert tools.refusal(tool, 5).outcome == "timeout"


def test_a_no_given_between_polls_is_not_taken_for_silence(tools, server, make):
    server.answers(reply(202, location="/1", retry_after=60), get=[decision(False)])
    tools.refusal(make(timeout=1, on_timeout="approve"), 5)
    assert "auto_approved" not in tools.types


def test_a_no_in_the_reply_to_a_withdrawal_is_a_rejection(tools, server, make):
    server.answers(get=[reply(400)], delete=decision(False))
    assert tools.refusal(make(), 5).outcome == "rejected"


def test_a_cancelled_call_is_withdrawn(server):
    server.answers(get=[hold])
    tools = Tools("async")

    @tools.guard.requires_confirmation(confirmer=HttpConfirmer(server.url), timeout=None)
    async def pay():
        tools.ran.append(True)

    async def main():
        call = asyncio.create_task(pay())
        await asyncio.to_thread(server.wait_for, "GET")
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(main())
    server.wait_for("DELETE")
    assert (tools.ran, server.seen[-1].path) == ([], "/requests/1")


def test_a_call_that_another_approver_edited_is_a_new_request(tools, server):
    server.answers(decision(by="ann"), decision(False))
    both = AllOf(HttpConfirmer(server.url), lambda _: Decision.approve("bob", {"amount": 9}))
    assert tools.refusal(tools.make(confirmer=both, editable=True), 5).outcome == "rejected"
    first, second = (json.loads(post.body) for post in server.seen)
    assert first["id"] != second["id"]
    assert second["arguments"]["amount"] == 9


def test_it_works_while_the_clock_is_frozen(server, make):
    server.answers(reply(500), ACCEPTED, get=[NOT_YET, decision()])
    tool = make()
    with freeze_time("2030-01-01"):
        assert tool(5) == (5, "acme")


def test_a_proxy_variable_cannot_answer_for_a_loopback_server(tools, server, make, monkeypatch):
    server.answers(decision(False))
    with Server() as proxy:
        proxy.answers(decision())
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert tools.refusal(make(), 5).outcome == "rejected"
    assert proxy.seen == []


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_needs_a_trusted_certificate(tmp_path, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls, tools = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Tools("sync")
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with Server(tls) as server:
        server.answers(decision())
        denied = tools.refusal(tools.make(confirmer=HttpConfirmer(server.url)), 5)
        assert "certificate that is not trusted" in denied.reason
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert tools.make(confirmer=HttpConfirmer(server.url))(5) == (5, "acme")


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_ask(server):
    server.answers(decision())
    program = f"""
import os
from hitlguard import requires_confirmation
from hitlguard.confirmers import HttpConfirmer
tool = requires_confirmation(lambda: 7, confirmer=HttpConfirmer({server.url!r}), timeout=30)
tool()
if os.fork() == 0:
    os._exit(tool())
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 7


@pytest.mark.slow
def test_a_thousand_calls_poll_at_once_on_one_thread():
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    tools, polls, everyone = Tools("async"), set(), asyncio.Event()

    async def serve(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        size = int(head.partition("content-length:")[2].split()[0])
        request = json.loads(await reader.readexactly(size))
        writer.write(b"HTTP/1.1 202 \r\nlocation: /1\r\ncontent-length: 0\r\n\r\n")
        await reader.readuntil(b"\r\n\r\n")
        polls.add(number := request["arguments"]["number"])
        if len(polls) == 1000:
            everyone.set()
        await everyone.wait()
        body = json.dumps({"id": request["id"], "approved": number % 2 == 0}).encode()
        writer.write(b"HTTP/1.1 200 \r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
        writer.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", backlog=1024) as server:
            confirmer = HttpConfirmer(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")

            @tools.guard.requires_confirmation(confirmer=confirmer, on_deny=lambda _: None)
            async def pay(number):
                return number

            threads = threading.active_count()
            calls = asyncio.gather(*map(pay, range(1000)))
            await everyone.wait()
            assert threading.active_count() <= threads + 1
            return await calls

    assert asyncio.run(main()) == [None if number % 2 else number for number in range(1000)]


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"url": "http://approvals.invalid/s3cret"}, "allow_http=True"),
        ({"url": "http://localhost.invalid"}, "allow_http=True"),
        ({"url": "approvals.invalid/s3cret"}, "whole address"),
        ({"url": "https://approvals.invalid:s3cret"}, "whole address"),
        ({"url": "https://ann:s3cret@approvals.invalid"}, "pass token="),
        ({"secret": "s3cret"}, "24 or more"),
        ({"secret": "s3cret, and a good many more words after it"}, "base64"),
        ({"secret": ""}, "24 or more"),
        ({"token": "s3cret\n"}, "line break"),
        ({"token": ""}, "not empty"),
    ],
)
def test_a_bad_setting_is_refused_with_its_fix_and_is_not_quoted(options, fix):
    with pytest.raises(ValueError, match=fix) as caught:
        HttpConfirmer(**{"url": "https://approvals.invalid", **options})
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


def test_plain_http_is_accepted_for_loopback_or_on_request():
    assert "[::1]:8" in repr(HttpConfirmer("http://[::1]:8"))
    assert "localhost" in repr(HttpConfirmer("http://LOCALHOST"))
    assert "approvals.invalid" in repr(HttpConfirmer("http://approvals.invalid", allow_http=True))


def test_web_code_is_imported_only_when_needed_and_its_absence_names_the_extra():
    program = """
import sys
from hitlguard.confirmers import HttpConfirmer
assert not {"httpx2", "standardwebhooks"} & sys.modules.keys()
sys.modules["httpx2"] = None
HttpConfirmer("http://localhost")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.endswith("pip install 'hitlguard[http]'\n")
