"""The connections to Slack. An error in a token, a scope or the channel names its fix."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError
from slack_sdk.http_retry.builtin_handlers import RateLimitErrorRetryHandler
from slack_sdk.socket_mode.builtin import SocketModeClient
from slack_sdk.web import SlackResponse

from ...ext import visible

log = logging.getLogger("hitlguard.slack")

_TIMEOUT_SECONDS = 10
_ADD_SCOPE = "add the bot scope {} under OAuth & Permissions, and install the app again"
_INVITE = "check the channel's ID, and add the app to the channel with /invite"
_BOT_TOKEN = "set SLACK_BOT_TOKEN to the Bot User OAuth Token (xoxb-...) under OAuth & Permissions"
_APP_TOKEN = (
    "turn Socket Mode on, and set SLACK_APP_TOKEN to an app-level token (xapp-...) "
    "with the scope connections:write, from Basic Information"
)


class Workspace:
    """The bot whose tokens are in the environment, and the channel in which it posts."""

    def __init__(self, channel: str, api_url: str) -> None:
        token = _token("SLACK_BOT_TOKEN", _BOT_TOKEN)
        self._app_token = _token("SLACK_APP_TOKEN", _APP_TOKEN)
        client = partial(WebClient, token, api_url, _TIMEOUT_SECONDS)
        self.client = client(retry_handlers=[RateLimitErrorRetryHandler(3)])
        # The SDK's default sends a request again when its connection breaks, and could post twice.
        self.client_without_retries = client(retry_handlers=[])
        with _checking("the bot token", _BOT_TOKEN):
            bot = self.client.auth_test()
        if not bot.get("bot_id"):
            raise ValueError(f"the token is not a bot's: {_BOT_TOKEN}")
        if "chat:write" not in header(bot, "x-oauth-scopes").replace(" ", "").split(","):
            raise ValueError(f"the app may not post: {_ADD_SCOPE.format('chat:write')}")
        history = "groups:history (for a private channel) or channels:history (for a public one)"
        with _checking(f"the channel {channel}", _INVITE, _ADD_SCOPE.format(history)):
            self.client.conversations_history(channel=channel, limit=1)
        self.channel, self.bot, self.team = channel, bot["bot_id"], bot["team_id"]
        self.is_in_grid = bool(bot.get("enterprise_id"))

    @contextmanager
    def listening(self, listener: Callable[..., None]) -> Iterator[None]:
        """Give the listener each Socket Mode request, while the block runs."""
        # Without a client of ours, this one would make its own, which ignores `api_url`.
        with closing(SocketModeClient(self._app_token, web_client=self.client)) as socket:
            socket.socket_mode_request_listeners.append(listener)
            with _checking("the app token", _APP_TOKEN):
                socket.connect()
            if not socket.is_connected():
                raise OSError("Slack's WebSocket cannot be reached; allow outgoing wss:// traffic")
            yield


def _token(variable: str, fix: str) -> str:
    token = os.environ.get(variable, "").strip()
    # The error for a bad header would print the token.
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError(f"a token is missing or malformed: {fix}")
    return token


@contextmanager
def _checking(what: str, fix: str, scope_fix: str | None = None) -> Iterator[None]:
    try:
        yield
    except (SlackApiError, OSError) as error:
        if not isinstance(error, SlackApiError) or error.response.status_code != 200:
            raise OSError(f"Slack cannot be reached ({cause(error)}); try again") from None
        fix = scope_fix if scope_fix and cause(error) == "missing_scope" else fix
        raise ValueError(f"Slack refused {what} ({cause(error)}): {fix}") from None


def cause(error: Exception) -> str:
    """Slack's name for an error, such as `not_in_channel`, or else the error's own text."""
    text = error.response.get("error") if isinstance(error, SlackApiError) else None
    return visible(str(text or error)[:200])


def header(response: SlackResponse, name: str) -> str:
    return next((str(text) for key, text in response.headers.items() if key.lower() == name), "")
