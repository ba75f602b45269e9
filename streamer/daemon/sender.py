"""Publishes a source as a feed."""

import logging
import time
from collections.abc import Callable, Iterable

import zmq

from streamer.base import wire
from streamer.base.config import Curve, Instrument
from streamer.base.overrides import Overrides
from streamer.base.sockets import Listener
from streamer.base.wire import Message
from streamer.counting.prefetch import as_raw
from streamer.counting.recorder import describe_exposure
from streamer.daemon.notify import notify
from streamer.sources.sensors import SensorLog

log = logging.getLogger(__name__)

_QUEUE = 64
# Time for a slow daemon to take the last of a recording.
_LINGER_MS = 600_000
# A recording's longer pauses are cut to this, so that the daemon does not take them for a dead feed.
_LONGEST_PAUSE_S = 2.0

Pace = Callable[[Message], float]


def real_time(speed: float) -> Pace:
    """The pause before each message, by the times in the headers."""
    previous: float | None = None

    def pause(message: Message) -> float:
        nonlocal previous
        now = message.header.time
        if now is None:
            return 0.0
        step, previous = 0.0 if previous is None else now - previous, now
        return min(max(step / speed, 0.0), _LONGEST_PAUSE_S)

    return pause


def unpaced(message: Message) -> float:
    return 0.0


class Sender:
    """Unless `live`, it waits for a subscriber and for room rather than drop a frame."""

    def __init__(self, address: str, curve: Curve, instrument: Instrument, sensors: SensorLog, live: bool) -> None:
        self._listener = Listener(address, _QUEUE, _LINGER_MS, curve.secret_key, curve.allowed_keys)
        self._listener.socket.setsockopt(zmq.XPUB_NODROP, not live)
        self._instrument, self._sensors, self._live = instrument, sensors, live
        self._overrides: dict[tuple[str, str, str | None], Overrides] = {}
        self._notified = 0.0
        self.address, self.stop = self._listener.address, False

    def send_all(self, messages: Iterable[Message], pace: Pace) -> None:
        notify("READY=1")
        due = time.monotonic()
        for message in messages:
            if message.kind != "alive":
                message = self._complete(message)
            # After a wait for the subscriber, go on at the usual pace rather than in a burst.
            due = max(due + pace(message), time.monotonic() - 0.1)
            if (pause := due - time.monotonic()) > 0:
                time.sleep(pause)
            self._send(message)
            if self.stop:
                return

    def close(self) -> None:
        if self.stop:
            self._listener.socket.linger = 500
        self._listener.close()

    def _complete(self, message: Message) -> Message:
        header = message.header
        key = header.source, header.run, header.boot
        first = key not in self._overrides
        if first:
            self._overrides[key] = Overrides(self._instrument)
        self._overrides[key].apply(header)
        header.waits = not self._live
        self._sensors.place(header)
        if first:
            log.info("%s: %s", header.run, describe_exposure(header.volume_ml))
        if message.kind == "frame" and header.encoding != "raw" and not message.fault:
            if (raw := as_raw(message)) is message:
                log.warning("%s cannot be decoded", header.file or f"Frame {header.seq}")
            return raw
        if message.fault:
            log.warning("%s: %s", header.file or f"Frame {header.seq}", message.fault)
            # What cannot be read still goes out as something that the daemon will reject, and so account for.
            header.problems += (message.fault,)
            return message._replace(parts=[b"?"])
        return message

    def _send(self, message: Message) -> None:
        parts, topic, waiting = wire.encode(message), message.kind.encode(), False
        while not self.stop:
            if time.monotonic() - self._notified > 1:
                self._notified = time.monotonic()
                notify("WATCHDOG=1")
            # Anyone who takes frames or crops is a subscriber, whether or not they take `end`.
            if self._live or self._listener.wanted(b"frame", 200 * waiting) or self._listener.wanted(b"rois"):
                try:
                    self._listener.socket.send_multipart(parts, zmq.NOBLOCK, copy=False)
                    return
                except zmq.Again:
                    time.sleep(0.002)
            elif topic == b"alive":
                return
            elif not waiting:
                waiting = True
                log.info("Waiting for a subscriber on %s", self.address)
