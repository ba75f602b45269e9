"""What workers do. It imports nothing that reports or stores, which would double the time that each takes to start."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from streamer.base.config import Settings
from streamer.base.pixel_size import PixelSize
from streamer.base.records import Image, Json
from streamer.classifier.model import Model
from streamer.counting.changes import RunKey
from streamer.counting.recorder import Output
from streamer.counting.replay import outputs
from streamer.counting.state import RunState
from streamer.imaging.decode import crop_pixels, square_pixels
from streamer.imaging.measure import measure_all
from streamer.sources.base import Source
from streamer.sources.sensors import SensorLog
from streamer.store.pictures import pixels
from streamer.store.schema import text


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
    states: dict[RunKey, RunState]  # of the stored runs that it could turn out to be


def count(context: Counting, task: Recording) -> Iterator[Output]:
    source, states = task
    for output in outputs(source.read(), context.settings, context.model, context.sensors, states.get):
        states |= output.batch.states
        if not context.pictures:
            output.batch.objects = [sighted._replace(picture=None) for sighted in output.batch.objects]
        yield output


class Picture(NamedTuple):
    object_id: int
    width: int | None
    data: bytes
    settings: Json  # its window's

    def crop(self) -> Image:
        """As the first model saw it. Our own crops were stored that way."""
        if self.width is not None:
            return pixels(self.width, self.data)
        scale = self.settings.get("um_per_px")
        crop = crop_pixels(self.data, self.settings.get("bits"))
        return square_pixels(crop, PixelSize.of(scale))


class Pictures(NamedTuple):
    pictures: Sequence[Picture]
    objects: int = 0  # how far it takes the work
    ends: int | None = None  # the id of the run that has no more


def judge(model: Model, task: Pictures) -> Iterator[tuple[list[tuple[object, ...]], Pictures]]:
    yield classify(model, task.pictures), task._replace(pictures=[])


def classify(model: Model, pictures: Sequence[Picture]) -> list[tuple[object, ...]]:
    """Rows of the table `verdicts`."""
    crops = [picture.crop() for picture in pictures]
    verdicts = model.classify(crops, measure_all(crops))
    return [
        (picture.object_id, said.label, said.probability, said.counted_as, said.foreign, text(said.odds))
        for picture, said in zip(pictures, verdicts, strict=True)
    ]
