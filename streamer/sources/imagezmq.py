"""Cameras that send with the imagezmq library, in either of its modes."""

import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import numpy as np
import zmq

from streamer.base.config import Side
from streamer.base.errors import InputError
from streamer.base.wire import MAX_PART_BYTES, Message
from streamer.imaging.decode import grey
from streamer.sources.base import Options, Settled, Source
from streamer.sources.video import live_run_name, raw_fields

_MOST_SENDERS = 64


class _ImageHeader(msgspec.Struct):
    msg: Any = ""
    dtype: Literal["uint8", "uint16"] | None = None
    shape: list[Side] = []


class ImageZmq(Source):
    """Each sender's `msg` becomes its source name. Senders number nothing, so lost frames cannot be seen."""

    kind = "imagezmq"
    live = True

    def __init__(self, address: str, subscribe: bool, options: Options) -> None:
        super().__init__(live_run_name(), options)
        self._address, self._subscribe, self.boot = address, subscribe, uuid.uuid4().hex[:12]
        self._next: dict[str, int] = {}

    def read(self, settled: Settled | None = None) -> Iterator[Message]:
        with zmq.Context() as context, context.socket(zmq.SUB if self._subscribe else zmq.REP) as socket:
            socket.linger, socket.rcvhwm, socket.maxmsgsize, socket.tcp_keepalive = 0, 64, MAX_PART_BYTES, 1
            try:
                if self._subscribe:
                    socket.subscribe(b"")
                    socket.connect(self._address)
                else:
                    socket.bind(self._address)
            except zmq.ZMQError as error:
                raise InputError(f"imagezmq cannot use {self._address}: {error.strerror}.") from error
            while True:
                if not socket.poll(1000):
                    yield self.message("alive", 0)
                    continue
                parts = socket.recv_multipart()
                if not self._subscribe:
                    socket.send(b"OK")
                yield self._frame(parts)

    def _frame(self, parts: list[bytes]) -> Message:
        name, fields, fault = "", {}, None
        try:
            text, payload = parts
            described = msgspec.json.decode(text, type=_ImageHeader)
            name = str(described.msg)[:200]
            if described.dtype is None:
                fields = {"parts": [payload], "encoding": "jpeg"}
            elif len(described.shape) == 2 or described.shape[2:] in ([1], [3], [4]):
                image = np.frombuffer(payload, described.dtype).reshape(described.shape)
                fields = raw_fields(grey(image[:, :, 0] if described.shape[2:] == [1] else image))
            else:
                raise ValueError(described.shape)
        except (ValueError, msgspec.DecodeError, RecursionError):
            fault = "the imagezmq message is not an 8-bit or 16-bit picture with its description"
        source = self.options.name or name or self.kind
        if source not in self._next and len(self._next) >= _MOST_SENDERS:
            raise InputError("imagezmq: over 64 different `msg` values. If they are not camera names, give --name.")
        seq = self._next.get(source, 0)
        self._next[source] = seq + 1
        return self.message("frame", seq, fault=fault, source=source, time=time.time(), **fields)
