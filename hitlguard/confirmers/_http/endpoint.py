"""The server's address and credentials. No error quotes either, since a URL may hold a secret."""

import re
import secrets
from base64 import b64decode
from ipaddress import ip_address

import httpx2
from standardwebhooks import Webhook

from ..._core.base.clock import now
from ..._core.base.errors import Refusal

# The shortest that Standard Webhooks allows. Its package would accept a single byte.
_MIN_SECRET_BYTES = 24


class Endpoint:
    def __init__(
        self, url: str, secret: str | bytes | None, token: str | None, allow_http: bool
    ) -> None:
        if not isinstance(allow_http, bool):
            raise TypeError("allow_http must be True or False")
        self.url = _parse(url)
        self.name = f"{self.url.scheme}://{self.url.netloc.decode()}"
        local, secure = _is_loopback(self.url.host), self.url.scheme == "https"
        if not (secure or local or allow_http):
            raise ValueError(
                f"anyone on the way to {self.name} could forge an approval; "
                "use https, or pass allow_http=True for a network that you trust"
            )
        # A proxy can answer for a plain server, and an environment variable must not approve.
        self._may_use_proxy = secure and not local
        # Made once, because loading the trusted certificates is slow.
        self._tls = httpx2.create_ssl_context()
        self._signer = None if secret is None else Webhook(_key(secret))
        if token is not None and not (isinstance(token, str) and re.fullmatch("[!-~]+", token)):
            raise ValueError("token must be ASCII text with no space or line break, and not empty")
        self._token = token

    @property
    def is_inbox(self) -> bool:
        """Told by the token and the URL, because to ask would mistake an outage for a no."""
        is_its_token = re.fullmatch(r"hg_[\w-]{43}", self._token or "")
        return bool(is_its_token) and self.url.path.endswith("/api/requests")

    def client(self, keepalive: float = 5) -> httpx2.AsyncClient:
        """A client for few calls. A shared pool would be searched whole for every message."""
        return httpx2.AsyncClient(
            verify=self._tls,
            trust_env=self._may_use_proxy,
            timeout=None,
            limits=httpx2.Limits(keepalive_expiry=keepalive),
        )

    def headers(self, method: str, id: str, body: bytes) -> dict[str, str]:
        # Nothing is decompressed, so a small reply cannot swell.
        headers = {"accept": "application/json", "accept-encoding": "identity"}
        if body:
            headers["content-type"] = "application/json"
        if self._token:
            headers["authorization"] = f"Bearer {self._token}"
        if self._signer:
            sent = now()
            # Receivers drop a message whose id they have seen, which suits only a repeated POST.
            if method != "POST":
                id = f"{id}_{method}_{secrets.token_hex(8)}"
            headers["webhook-id"] = id
            headers["webhook-timestamp"] = str(int(sent.timestamp()))
            headers["webhook-signature"] = self._signer.sign(id, sent, body)
        return headers

    def locate(self, location: str | None) -> httpx2.URL:
        """Where to poll. The token goes there too, so it must be the same server."""
        if not location:
            raise Refusal("error", f"{self.name} answered 202 without a Location to poll")
        try:
            url = self.url.join(location)
            if _origin(url) == _origin(self.url) and not url.userinfo:
                return url
        except httpx2.InvalidURL, ValueError:
            pass
        raise Refusal("error", f"{self.name} gave a Location that is not on the same origin")


def _origin(url: httpx2.URL) -> tuple[str, bytes, int | None]:
    return url.scheme, url.raw_host, url.port


def _parse(text: str) -> httpx2.URL:
    if not isinstance(text, str):
        raise TypeError(f"url must be text, not {type(text).__name__}")
    try:
        url = httpx2.URL(text)
        usable = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16
    except httpx2.InvalidURL, ValueError:
        usable = False
    if not usable:
        raise ValueError("url must be a whole address, such as https://example.com/approvals")
    if url.userinfo:
        raise ValueError("url must not hold a name or password; pass token= or secret=")
    return url


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _key(secret: str | bytes) -> bytes:
    if isinstance(secret, str):
        encoded = secret.removeprefix("whsec_").rstrip("=")
        try:
            secret = b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except ValueError:
            secret = b""
    if not isinstance(secret, bytes) or len(secret) < _MIN_SECRET_BYTES:
        raise ValueError(
            f"secret must be {_MIN_SECRET_BYTES} or more random bytes, as bytes or as whsec_ and "
            "their base64; `openssl rand -base64 32` makes one"
        )
    return secret
