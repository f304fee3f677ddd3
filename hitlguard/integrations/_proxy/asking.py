"""Asks the client's own user, by elicitation."""

from ... import Decision
from ...ext import Confirmer, Prompt, ToolCall
from .. import _form
from .._pausing import KEY
from .client import ClientCall
from .messages import Message, object_at


class ClientConfirmer(Confirmer):
    """The proxy outlives each round of a call, so the request waits in memory, with no ticket."""

    async def ask(self, prompt: Prompt) -> Decision:
        assert isinstance(prompt.caller, ToolCall)
        call: ClientCall = prompt.caller.context[0]
        advice = "; start hitlguard mcp with --db, and answer from the queue"
        _form.require_support(call.capabilities.get("elicitation"), advice)
        request = prompt.request
        form = {"message": _form.message(request), "requestedSchema": _form.schema(request)}
        answer = await _elicit(call, form)
        return _form.decision(request, answer.get("action", ""), object_at(answer, "content"))


async def _elicit(call: ClientCall, form: Message) -> Message:
    if not call.has_rounds:
        return object_at(await call.client.request("elicitation/create", form), "result")
    question = {"inputRequests": {KEY: {"method": "elicitation/create", "params": form}}}
    while not (answer := object_at(await call.ask_for_input(question), "inputResponses", KEY)):
        pass  # MCP has a server ask again for input that is missing.
    return answer
