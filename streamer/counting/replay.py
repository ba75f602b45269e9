"""Drives the engine with a recording's messages, as fast as they can be read."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from streamer.base.config import Settings
from streamer.base.wire import Message
from streamer.classifier.model import Model
from streamer.counting.engine import Engine
from streamer.counting.facts import RunKey, RunMemory
from streamer.counting.prefetch import prefetch
from streamer.counting.recorder import Output
from streamer.sources.sensors import SensorLog

_STORE_EVERY_S = 1.0


def outputs(
    messages: Iterable[Message],
    settings: Settings,
    model: Model | None,
    sensors: SensorLog,
    recall: Callable[[RunKey], RunMemory | None],
) -> Iterator[Output]:
    """What the engine makes of the messages. `recall` must know of each output before the next is asked for."""
    with closing(Engine(settings, model, sensors, recall, True)) as engine:
        due = time.monotonic() + _STORE_EVERY_S
        for message in prefetch(messages, settings.workers):
            if message.kind != "alive":
                # The clock stands still: how long a recording takes to read must change nothing.
                engine.submit(message, now=1.0)
            if message.kind == "end" or engine.output.pressing or time.monotonic() > due:
                engine.catch_up()
                yield engine.collect()
                engine.tick(1.0)
                due = time.monotonic() + _STORE_EVERY_S
        engine.finish()
        yield engine.collect()
