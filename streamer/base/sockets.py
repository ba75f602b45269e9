"""Opens ZeroMQ sockets, with CURVE where keys are configured."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import zmq

from streamer.base.errors import InputError
from streamer.base.records import Json

if TYPE_CHECKING:
    from zmq.auth.thread import ThreadAuthenticator

Socket = zmq.Socket[bytes]


def new_socket(context: zmq.Context[Socket], kind: int, queue: int, linger_ms: int = 0) -> Socket:
    socket = context.socket(kind)
    socket.linger, socket.sndhwm, socket.rcvhwm = linger_ms, queue, queue
    # ZeroMQ's own heartbeat can abort the process when a queue is full.
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 1, 10, 5, 3
    return socket


def connect(socket: Socket, address: str, secret_key: str | None = None, server_key: str | None = None) -> Socket:
    try:
        if server_key:
            socket.curve_publickey, socket.curve_secretkey = _key_pair(secret_key)
            socket.curve_serverkey = _keys(server_key)[0]
        socket.connect(address)
    except zmq.ZMQError as error:
        socket.close()
        raise InputError(f"Cannot connect to {address}: {error.strerror}. Write it as tcp://HOST:PORT.") from error
    except InputError:
        socket.close()
        raise
    return socket


class Listener:
    """An XPUB socket, which also tells who subscribes. With `allowed_keys`, only their owners may."""

    def __init__(
        self, address: str, queue: int, linger_ms: int, secret_key: str | None = None, allowed_keys: str | None = None
    ) -> None:
        self._context: zmq.Context[Socket] = zmq.Context()
        self._guard: ThreadAuthenticator | None = None
        self._topics: set[bytes] = set()
        self.socket = new_socket(self._context, zmq.XPUB, queue, linger_ms)
        # Subscribers send nothing but topic names.
        self.socket.maxmsgsize, self.socket.rcvhwm = 4096, 1000
        try:
            if allowed_keys:
                self._protect(secret_key, allowed_keys)
            self.socket.bind(address)
        except (zmq.ZMQError, InputError) as error:
            self.close()
            if isinstance(error, InputError):
                raise
            cure = "Is another streamer running?" if error.errno == zmq.EADDRINUSE else "Write it as tcp://IP:PORT."
            raise InputError(f"Cannot listen on {address}: {zmq.strerror(error.errno or 0)}. {cure}") from error
        self.address = self.socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def wanted(self, topic: bytes, wait_ms: int = 0) -> bool:
        while self.socket.poll(wait_ms):
            change, wait_ms = self.socket.recv(), 0
            if change[:1] == b"\x01" and len(self._topics) < 1000:
                self._topics.add(change[1:])
            elif change[:1] == b"\x00":
                self._topics.discard(change[1:])
        return any(topic.startswith(prefix) for prefix in self._topics)

    def close(self) -> None:
        self.socket.close()
        if self._guard:
            self._guard.stop()
        self._context.term()

    def _protect(self, secret_key: str | None, allowed_keys: str) -> None:
        from zmq.auth.thread import ThreadAuthenticator

        if not any(Path(allowed_keys).glob("*.key")):
            raise InputError(f"{allowed_keys} holds no .key file, so nobody could connect.")
        self.socket.curve_publickey, self.socket.curve_secretkey = _key_pair(secret_key)
        self.socket.curve_server = True
        # Without this, CURVE admits anyone who knows the server's public key.
        self._guard = ThreadAuthenticator(self._context)
        self._guard.start()
        self._guard.configure_curve("*", allowed_keys)


def _key_pair(path: str | None) -> tuple[bytes, bytes]:
    if path is None:
        raise InputError("CURVE needs this side's secret key as well. Make one with `streamer keys`.")
    public, secret = _keys(path)
    if secret is None:
        raise InputError(f"{path} is a public key. Give the .key_secret file.")
    return public, secret


def _keys(path: str) -> tuple[bytes, bytes | None]:
    from zmq.auth import load_certificate

    try:
        return load_certificate(path)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing, or is not a key made by `streamer keys`.") from error


@contextmanager
def subscription(
    address: str, topics: tuple[str, ...], secret_key: str | None = None, server_key: str | None = None
) -> Iterator[Callable[[float], tuple[str, Json] | None]]:
    """A function that waits so many seconds for the next message."""
    with zmq.Context() as context, new_socket(context, zmq.SUB, 1000) as socket:
        for topic in topics:
            socket.subscribe(topic)
        connect(socket, address, secret_key, server_key)

        def receive(seconds: float) -> tuple[str, Json] | None:
            if not socket.poll(int(1000 * seconds)):
                return None
            topic, body = socket.recv_multipart()[:2]
            return topic.decode(), msgspec.json.decode(body)

        yield receive
