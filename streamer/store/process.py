"""Counts recordings into a record, with nothing shed, and reads each run's totals back from it."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from streamer.base.atomic import scratch_folder
from streamer.base.config import Casts, Settings
from streamer.base.records import Json, Organism
from streamer.base.wire import Message
from streamer.classifier.model import Model
from streamer.counting import messages
from streamer.counting.facts import RunKey, RunMemory
from streamer.counting.recorder import Output
from streamer.counting.replay import outputs
from streamer.sources.sensors import SensorLog
from streamer.store import objects
from streamer.store.folder import Folder
from streamer.store.query import Query
from streamer.store.recall import recall
from streamer.store.run import Run
from streamer.store.selection import Selection
from streamer.store.writer import Store

OnOutput = Callable[[Output], None]
_IN_A_BIN = ("frames", "volume_ml", "sampled_ml", "objects", "per_litre", "per_litre_95", "classes", "groups", "reason")
_TABLES = ("counts", "sizes", "cells", "texts")


def process(
    messages: Iterable[Message],
    settings: Settings,
    model: Model | None,
    data: Path | None = None,
    on_output: OnOutput = lambda output: None,
) -> Generator[Json, None, None]:
    """Each part's final `counts` message. With a data folder, frames that it already holds count as repeated."""
    with Keeper(settings, model, data, on_output) as keeper:
        yield from keeper.count(messages)


class Keeper(ExitStack):
    """Stores outputs in a data folder, or else in a temporary one without their pictures."""

    def __init__(self, settings: Settings, model: Model | None, data: Path | None, on_output: OnOutput) -> None:
        super().__init__()
        self.settings, self.model, self.data, self._on_output = settings, model, data, on_output
        self._ended: dict[int, None] = {}
        with ExitStack() as stack:
            path = data or stack.enter_context(scratch_folder())
            own = settings if data else replace(settings, picture_quota_gb=0)
            self.store = stack.enter_context(Store(path, own, "FULL" if data else "OFF"))
            self.store.begin(settings, model.labels if model else None)
            self.folder = stack.enter_context(Folder(path))
            self.push(stack.pop_all())

    def recall(self, key: RunKey) -> RunMemory | None:
        return recall(self.folder, key, live=False)

    def count(self, messages: Iterable[Message]) -> Generator[Json, None, None]:
        with closing(SensorLog(self.settings.sensors)) as sensors:
            for output in outputs(messages, self.settings, self.model, sensors, self.recall):
                yield from self.keep(output, sensors.problems)

    def keep(self, output: Output, sensor_problems: dict[str, int]) -> list[Json]:
        """Returns the final `counts` messages of each run that has closed."""
        self._on_output(output)
        if output.changes:
            self.store.write(output.changes.values())
        ended = (self.folder.run(*key) for key, each in output.changes.items() if each.ended and each.state.closed)
        more = {"stored": self.data is not None} | ({"sensor_problems": sensor_problems} if sensor_problems else {})
        return [body | more for run in ended if run for body in self._finals(run)]

    def organisms(self) -> Iterator[Organism]:
        """Every object of the runs that have closed, whenever it was counted."""
        for run in self.folder.runs(ids=self._ended):
            if run.extent and run.parts:
                for _, page in objects.pages(Selection(self.folder, Query(), [run])):
                    yield from objects.organisms(page)

    def _finals(self, run: Run) -> Iterator[Json]:
        self._ended[run.id], state, parts = None, run.outline.state, run.parts
        if self.data:
            run.fill_cache()
        bin_m = self.settings.bin_m or state.bin_m
        by_depth = profiles(run, bin_m, self.settings.casts) if bin_m else {}
        for found in Selection(self.folder, Query(), [run]).bins_of(run, "run", None, _TABLES):
            part, following = found.part, parts[parts.index(found.part) + 1 :]
            closed = messages.why_ended(part.recorded, following[0].recorded) if following else state.closed
            body = messages.counts(state, part.number, part.recorded, closed, found)
            body["time"] = body["time"] and body["time"] + run.amendment.shift_s
            yield body | ({"profile": by_depth[part.number]} if bin_m else {})


def profiles(run: Run, bin_m: float, casts: Casts) -> defaultdict[int, list[Json]]:
    """By part, the depth bins of its final `counts` message."""
    found = defaultdict(list)
    selection = Selection(run.folder, Query(bin_m=bin_m, casts=casts), [run])
    for bins in selection.bins_of(run, "depth", None, _TABLES):
        for each in bins:
            body, (top, bottom) = bins.body(each.row), each.layer or (0, 0)
            place = {"cast": each.cast, "direction": each.direction or "all", "top_m": top, "bottom_m": bottom}
            found[bins.part.number].append(place | {key: body[key] for key in _IN_A_BIN if key in body})
    return found
