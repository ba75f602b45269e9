"""Keeps other web sites, and anyone without the token, from using the API through a browser on the ship."""

import ipaddress
import os
import secrets
import socket
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

TOKEN_FILE = "token"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def token_of(folder: Path) -> str:
    """Made once for each data folder, and readable by its owner alone."""
    path = folder / TOKEN_FILE
    if not path.exists() or not path.read_text().strip():
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_urlsafe(18))
    return path.read_text().strip()


class Guard:
    """`token` is None on loopback. `names` are those, beside this computer's own, by which it may be reached."""

    def __init__(self, app: ASGIApp, token: str | None, names: Iterable[str]) -> None:
        own = [name := socket.gethostname(), f"{name}.local"] if token else []
        self._app, self._token, self._names = app, token, {name.lower() for name in ("localhost", *own, *names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        refusal = self._refusal(scope["method"], scope["path"], Headers(scope=scope))
        app = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, method: str, path: str, headers: Headers) -> tuple[int, str] | None:
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            return 400, "This server does not go by that name. Use its address, or add the name to `http_names`."
        origin = headers.get("origin")
        foreign = origin is not None and origin.lower().partition("://")[2] != host
        if foreign or (path.startswith("/api/") and headers.get("sec-fetch-site") in ("cross-site", "same-site")):
            return 403, "Requests from other sites are refused."
        if method in ("GET", "HEAD"):
            return None
        # A page elsewhere cannot send this type without asking first, which is never granted.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return 415, "Send the request as application/json."
        given = headers.get("authorization", "").removeprefix("Bearer ").encode()
        if self._token and not secrets.compare_digest(given, self._token.encode()):
            return 401, f"Changes need the token, which is in the file `{TOKEN_FILE}` in the data folder."
        return None

    def _is_ours(self, host: str) -> bool:
        """An address cannot have been pointed here by a stranger's DNS, as a name can."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ipaddress.ip_address(name) is not None
        except ValueError:
            return False
