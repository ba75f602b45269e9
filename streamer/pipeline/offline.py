"""Runs recordings through the pipeline, with nothing shed."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from streamer.abundance.state import RunState
from streamer.config import Settings
from streamer.model.classifier import Model
from streamer.pipeline.ahead import decoded_ahead
from streamer.pipeline.books import Output
from streamer.pipeline.engine import Engine
from streamer.pipeline.messages import Messages
from streamer.records import Json
from streamer.sources.sensors import SensorLog
from streamer.store.batch import RunKey
from streamer.store.writer import Store
from streamer.wire import Message

_STORE_EVERY_S = 1.0


def process(
    messages: Iterable[Message],
    settings: Settings,
    model: Model | None,
    data: Path | None = None,
    on_output: Callable[[Output], None] = lambda output: None,
) -> Iterator[Json]:
    """Each run's final `counts` message. With a data folder, frames that it already holds count as repeated."""
    labels = model.labels if model else None
    finished: dict[RunKey, RunState] = {}
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(data, settings))) if data else None
        sensors = stack.enter_context(closing(SensorLog(settings.sensors)))
        engine = stack.enter_context(
            closing(Engine(settings, model, sensors, store.run if store else finished.get, True))
        )
        builder = Messages(labels, settings.groups, store.labels if store else lambda model: None)
        if store:
            store.begin(settings, labels)

        def collect() -> Iterator[Json]:
            output = engine.collect()
            finals = builder.totals(output, settings.casts)
            on_output(output)
            if store:
                store.write(output.batch)
            else:
                finished.update(output.batch.states)
            for body in finals:
                yield (
                    body
                    | {"stored": store is not None}
                    | ({"sensor_problems": sensors.problems} if sensors.problems else {})
                )

        due = time.monotonic() + _STORE_EVERY_S
        for message in decoded_ahead(messages, settings.workers):
            if message.kind != "alive":
                # The clock stands still: how long a recording takes to read must change nothing.
                engine.submit(message, now=1.0)
            if message.kind == "end" or engine.output.pressing or time.monotonic() > due:
                engine.catch_up()
                yield from collect()
                engine.tick(1.0)
                due = time.monotonic() + _STORE_EVERY_S
        engine.finish()
        yield from collect()
