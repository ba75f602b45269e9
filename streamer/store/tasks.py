"""What workers do. It imports nothing that stores or reads a data folder, which would slow the start of each."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from streamer.base.config import Settings
from streamer.base.records import Verdict
from streamer.classifier.model import Model
from streamer.counting.facts import RunKey, RunMemory
from streamer.counting.recorder import Output
from streamer.counting.replay import outputs
from streamer.imaging.measure import measure_all
from streamer.sources.base import Source
from streamer.sources.sensors import SensorLog


@dataclass
class Counting:
    settings: Settings
    model: Model | None
    pictures: bool  # whether they will be stored

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Counting, (self.settings, self.model, self.pictures)  # each process reads the logs for itself

    @cached_property
    def sensors(self) -> SensorLog:
        with closing(SensorLog(self.settings.sensors)) as log:
            return log


class Recording(NamedTuple):
    source: Source
    stored: dict[RunKey, RunMemory]  # the runs that it could turn out to be


def count(context: Counting, task: Recording) -> Iterator[Output]:
    for output in outputs(task.source.read(), context.settings, context.model, context.sensors, task.stored.get):
        for changes in () if context.pictures else output.changes.values():
            changes.objects = [each._replace(picture=None) for each in changes.objects]
        yield output


class CropBatch(NamedTuple):
    crops: Sequence[Any]  # each a `StoredCrop`
    objects: int = 0  # how far it takes the work
    ends: int | None = None  # the id of the run that has no more


def judge(model: Model, task: CropBatch) -> Iterator[tuple[list[tuple[int, Verdict]], CropBatch]]:
    crops = [crop.pixels() for crop in task.crops]
    verdicts = zip((crop.object_id for crop in task.crops), model.classify(crops, measure_all(crops)), strict=True)
    yield list(verdicts), task._replace(crops=[])
