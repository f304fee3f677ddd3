"""The contract suite, on the confirmer through which `hitlguard mcp` asks its client's user."""

import asyncio
import json
from queue import SimpleQueue

from hitlguard.ext import Origin, register_context
from hitlguard.integrations._proxy.asking import ClientConfirmer
from hitlguard.integrations._proxy.client import Client, ClientCall
from hitlguard.testing import ConfirmerContract, TypedEditContract
from tests.contracts.support import PATIENCE, as_texts


class ProxiedCall(ClientCall):
    """The proxy passes its call to `authorize`. The suite's tool takes it as an argument."""


register_context("tests", "ProxiedCall", lambda call: Origin())


class TestTheProxysForm(ConfirmerContract, TypedEditContract):
    keeps_bad_edits_open = False
    # It needs the proxy's call, which a callback is not given. No user can put it inside one.
    test_silence_is_a_timeout_inside_a_callback_too = None

    def make_confirmer(self):
        self.sent = SimpleQueue()
        self.client = Client(lambda line: self.sent.put((asyncio.get_running_loop(), line)))
        self.client.handshake = {"capabilities": {"elicitation": {}}}
        return ClientConfirmer()

    def call(self, tool, arguments):
        call = ProxiedCall(self.client, {"id": 1, "params": {"name": "deploy"}})
        return super().call(tool, {**arguments, "context": call})

    def see(self):
        self.loop, line = self.sent.get(timeout=PATIENCE)
        self.question = json.loads(line)
        return self.question["params"]["message"]

    def answer(self, decision):
        self.type_in(as_texts(decision), approve=decision.approved, reason=decision.reason or "")

    def type_in(self, texts, **fields):
        form = {"approve": True, **fields, **{f"new_{name}": text for name, text in texts.items()}}
        reply = {"id": self.question["id"], "result": {"action": "accept", "content": form}}
        self.loop.call_soon_threadsafe(self.client.take_reply, reply)
