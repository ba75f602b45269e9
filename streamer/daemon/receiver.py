"""Drains the feeds' sockets on a thread of its own, so that overload shows as shed and not as lost."""

import logging
import threading
import time
from dataclasses import dataclass

import zmq

from streamer.base import sockets, wire
from streamer.base.config import Curve
from streamer.base.errors import InputError
from streamer.daemon.inbox import Inbox

log = logging.getLogger(__name__)
_QUEUE = 64
_POLL_MS = 100
_IN_A_ROW = 32


@dataclass
class Feed:
    address: str
    socket: sockets.Socket
    # Monotonic times.
    started: float
    connected: float
    heard: float | None = None  # any message
    framed: float | None = None  # a frame or crops
    trouble: tuple[str, ...] = ()  # what a bridge says it cannot read


def subscribe(context: zmq.Context[sockets.Socket], address: str, curve: Curve) -> sockets.Socket:
    socket = sockets.new_socket(context, zmq.SUB, _QUEUE)
    socket.maxmsgsize = wire.MAX_PART_BYTES
    socket.subscribe(b"")
    return sockets.connect(socket, address, curve.secret_key, curve.feed_key)


class Receiver:
    def __init__(self, addresses: list[str], curve: Curve, silence_s: float, inbox: Inbox) -> None:
        self._curve, self._silence_s, self._inbox = curve, silence_s, inbox
        self._context: zmq.Context[sockets.Socket] = zmq.Context()
        self._stop = threading.Event()
        self._poller = zmq.Poller()
        self.unreadable: dict[str, int] = {}
        self.feeds: list[Feed] = []
        try:
            for address in addresses:
                self.feeds.append(Feed(address, self._open(address), time.monotonic(), time.monotonic()))
        except InputError:
            self._context.destroy()
            raise
        self.thread = threading.Thread(target=self._run, name="receiver", daemon=True)
        self.thread.start()

    def close(self) -> None:
        self._stop.set()
        self.thread.join()
        self._context.destroy()

    def _open(self, address: str) -> sockets.Socket:
        socket = subscribe(self._context, address, self._curve)
        self._poller.register(socket, zmq.POLLIN)
        return socket

    def _run(self) -> None:
        while not self._stop.is_set():
            ready = dict(self._poller.poll(_POLL_MS))
            now = time.monotonic()
            for number, feed in enumerate(self.feeds):
                if self._inbox.jammed(number):
                    feed.heard = feed.framed = now
                    time.sleep(0.002)
                elif feed.socket in ready:
                    self._drain(number, feed)
                elif now - max(feed.connected, feed.heard or 0) > 2 * self._silence_s:
                    # A half-open connection, or one that an oversize part has killed, never recovers by itself.
                    self._poller.unregister(feed.socket)
                    feed.socket.close()
                    feed.socket, feed.connected = self._open(feed.address), now

    def _drain(self, number: int, feed: Feed) -> None:
        for _ in range(_IN_A_ROW):
            if self._inbox.jammed(number):
                return
            try:
                part = feed.socket.recv(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return
            parts = [part.buffer]
            while part.more:
                part = feed.socket.recv(copy=False)
                # One part past the limit is enough to refuse the message.
                if len(parts) <= wire.MAX_CROPS + 2:
                    # A small part may share a receive buffer, and would keep all of it alive.
                    parts.append(part.buffer if len(part) > 8192 else memoryview(part.bytes))
            feed.heard = now = time.monotonic()
            try:
                message = wire.parse(parts)
            except wire.UnreadableError as error:
                self.unreadable[str(error)] = self.unreadable.get(str(error), 0) + 1
                log.warning("Unreadable message from %s: %s", feed.address, error)
                continue
            if message.kind == "alive":
                feed.trouble = message.header.problems
            else:
                feed.framed = now
                self._inbox.put(number, message, len(parts[1]), now)
