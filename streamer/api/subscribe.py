"""A daemon's live messages."""

import time
from collections.abc import Iterator

from streamer.base.config import DEFAULT_PUBLISH
from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.base.sockets import subscription

_TOPICS = ("counts", "window", "alert", "status", "objects")


def subscribe(
    address: str = DEFAULT_PUBLISH,
    topic: str = "counts",
    timeout_s: float | None = None,
    secret_key: str | None = None,
    server_key: str | None = None,
) -> Iterator[Json]:
    """A daemon's messages on one topic. `TimeoutError` is raised if none comes for `timeout_s`."""
    if topic not in _TOPICS:
        raise InputError(f"There is no topic {topic!r}. The topics are: {', '.join(_TOPICS)}.")
    with subscription(address, (topic,), secret_key, server_key) as receive:
        while True:
            waiting_since = time.monotonic()
            while not (message := receive(0.1)):
                if timeout_s is not None and time.monotonic() - waiting_since >= timeout_s:
                    raise TimeoutError(f"No {topic} message came from {address} in {timeout_s:g} s.")
            yield message[1]
