"""A loopback approval server that follows a script."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue


def reply(status, body=b"", **headers):
    def send(handler):
        handler.send_response(status)
        for name, value in {"content_length": len(body), **headers}.items():
            handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()
        handler.wfile.write(body)

    return send


def decision(approved=True, **fields):
    def send(handler):
        body = {"id": handler.script.id, "approved": approved, **fields}
        reply(200, json.dumps(body).encode())(handler)

    return send


ACCEPTED = reply(202, location="/requests/1")
NOT_YET = reply(202)


def hang_up(handler):
    pass


def cut_short(status, **headers):
    """A reply whose server dies between the headers and the end of the body."""
    return reply(status, b"{", content_length=100, **headers)


def hold(handler):
    handler.script.closed.wait()


def drip(handler):
    reply(200, content_length=10**6)(handler)
    while not handler.script.closed.wait(0.02):
        handler.wfile.write(b" ")


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        self.script = script = self.server.script
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.command == "POST":
            script.id = json.loads(self.body)["id"]
        steps = script.steps[self.command]
        step = steps.pop(0) if steps[1:] else steps[0]
        script.seen.append(self)
        script.arrivals.put(self.command)
        with suppress(OSError):
            step(self)

    do_GET = do_POST = do_DELETE = handle_any

    def log_message(self, *_):
        pass


class Server:
    """Each method has a list of replies, of which the last repeats. `seen` holds the messages."""

    def __init__(self, tls=None):
        self.seen, self.arrivals, self.closed = [], SimpleQueue(), threading.Event()
        self.port, self._tls = 0, tls
        self.answers()
        self.start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/requests"

    def answers(self, *post, get=(NOT_YET,), delete=None):
        self.steps = {
            "POST": list(post or [ACCEPTED]),
            "GET": list(get),
            "DELETE": [delete or reply(204)],
        }

    @property
    def methods(self):
        return [message.command for message in self.seen]

    def wait_for(self, method):
        while self.arrivals.get(timeout=60) != method:
            pass

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.script, self.port = self, self._server.server_port
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.stop()
