"""Serves the site over HTTP, on a thread of its own."""

import ipaddress
import logging
import socket
import threading
from collections.abc import Iterable

import uvicorn

from streamer.base.errors import InputError
from streamer.web.app import application
from streamer.web.guard import TOKEN_FILE, token_of
from streamer.web.site import Site

log = logging.getLogger(__name__)


def listen(address: str) -> socket.socket:
    host, _, port = address.removeprefix("http://").rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    try:
        return socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, ValueError, OverflowError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not HOST:PORT"
        raise InputError(f"Cannot serve HTTP on {address}: {cause}. Give another --http address, or `off`.") from error


class Server:
    def __init__(self, address: str, site: Site, names: Iterable[str] = ()) -> None:
        self.site, listener, token = site, listen(address), None
        # asyncio sets this only on sockets of its own, and without it each small answer waits 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host, port = listener.getsockname()[:2]
        ip = ipaddress.ip_address(host)
        name = "localhost" if ip.is_unspecified else f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{port}"
        # A name of its own means that a proxy brings others here.
        if not ip.is_loopback or names:
            token = token_of(site.folder)
            log.info("Changes made in the dashboard need the token in %s", site.folder / TOKEN_FILE)
        config = uvicorn.Config(
            application(site, token, names),
            log_config=None,
            log_level="error",
            lifespan="off",
            timeout_graceful_shutdown=1,
            ws="none",
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._server.should_exit = True
        self.site.close()
        self._thread.join()
        self.site.close()
