"""Runs recordings through the pipeline, with nothing shed."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from pathlib import Path

from streamer.base.config import Settings
from streamer.base.records import Json
from streamer.base.wire import Message
from streamer.classifier.model import Model
from streamer.counting.changes import RunKey
from streamer.counting.messages import Messages
from streamer.counting.recorder import Output
from streamer.counting.replay import outputs
from streamer.counting.state import RunState
from streamer.sources.sensors import SensorLog
from streamer.store.writer import Store

OnOutput = Callable[[Output], None]


def process(
    messages: Iterable[Message],
    settings: Settings,
    model: Model | None,
    data: Path | None = None,
    on_output: OnOutput = lambda output: None,
) -> Generator[Json, None, None]:
    """Each run's final `counts` message. With a data folder, frames that it already holds count as repeated."""
    with closing(Keeper(settings, model, data, on_output)) as keeper, closing(SensorLog(settings.sensors)) as sensors:
        for output in outputs(messages, settings, model, sensors, keeper.recall):
            yield from keeper.keep(output, sensors.problems)


class Keeper:
    """Stores outputs in a data folder, or without one remembers their runs."""

    def __init__(self, settings: Settings, model: Model | None, data: Path | None, on_output: OnOutput) -> None:
        labels = model.labels if model else None
        self._casts, self._on_output = settings.casts, on_output
        self._messages = Messages(labels, settings.groups, lambda m: self._store.labels(m) if self._store else None)
        self._states: dict[RunKey, RunState] = {}
        self._store = Store(data, settings) if data else None
        if self._store:
            self._store.begin(settings, labels)

    def close(self) -> None:
        if self._store:
            self._store.close()

    def recall(self, key: RunKey) -> RunState | None:
        return self._store.run(key) if self._store else self._states.get(key)

    def keys(self) -> Iterable[RunKey]:
        return self._store.keys() if self._store else self._states

    def keep(self, output: Output, sensor_problems: dict[str, int]) -> list[Json]:
        """Returns the final `counts` message of each part that has closed."""
        finals = self._messages.totals(output, self._casts)
        self._on_output(output)
        if not self._store:
            self._states |= output.batch.states
        elif output.batch:
            self._store.write(output.batch)
        more = {"stored": self._store is not None} | ({"sensor_problems": sensor_problems} if sensor_problems else {})
        return [body | more for body in finals]
