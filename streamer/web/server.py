"""Serves the daemon's latest messages. It reads a snapshot, so no client can slow the pipeline."""

import ipaddress
import socket
import threading
import time
from typing import NamedTuple

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from streamer.errors import InputError
from streamer.records import Json
from streamer.web import metrics

_STALLED_S = 10.0


class Snapshot(NamedTuple):
    status: Json
    counts: list[Json]
    taken: float  # monotonic


def listen(address: str) -> socket.socket:
    host, _, port = address.removeprefix("http://").rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    try:
        return socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, ValueError, OverflowError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not HOST:PORT"
        raise InputError(f"Cannot serve HTTP on {address}: {cause}. Give another --http address, or `off`.") from error


class Server:
    def __init__(self, address: str, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        listener = listen(address)
        host, port = listener.getsockname()[:2]
        name = f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{port}"
        # On loopback, any other name is a web page that has pointed its own domain here.
        hosts = ["localhost", name] if ipaddress.ip_address(host).is_loopback else ["*"]
        pages = {
            "/api/status": self._status,
            "/api/counts": self._counts,
            "/healthz": self._health,
            "/metrics": self._metrics,
        }
        self._paths = list(pages)
        routes = [Route(path, page) for path, page in (pages | {"/": self._index}).items()]
        app = Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=hosts)])
        config = uvicorn.Config(
            app, log_config=None, log_level="error", lifespan="off", timeout_graceful_shutdown=1, ws="none"
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()

    async def _index(self, request: Request) -> Response:
        return _json({"paths": self._paths})

    async def _status(self, request: Request) -> Response:
        return _json(self.snapshot.status)

    async def _counts(self, request: Request) -> Response:
        return _json(self.snapshot.counts)

    async def _health(self, request: Request) -> Response:
        """A silent feed is the camera's trouble, and restarting the daemon would not cure it."""
        status, _, taken = self.snapshot
        stalled = time.monotonic() - taken > _STALLED_S
        ok = status["stored"] and not stalled
        body = {"ok": ok, "stalled": stalled, "stored": status["stored"], "alerts": status["alerts"]}
        return _json(body, 200 if ok else 503)

    async def _metrics(self, request: Request) -> Response:
        return Response(metrics.render(*self.snapshot[:2]), media_type="text/plain; version=0.0.4")


def _json(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, {"Cache-Control": "no-store"}, "application/json")
