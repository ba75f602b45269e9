"""One feed message on its way through the pipeline."""

from dataclasses import dataclass, field
from typing import NamedTuple

from streamer.base.pixel_size import PixelSize
from streamer.base.records import Box, Buffer, Image, Verdict
from streamer.base.wire import Header


class Candidate(NamedTuple):
    """An object that has been found and is not yet described."""

    crop: Image | None  # with square pixels
    frame: int
    field: int
    x: int | None
    y: int | None
    width: int | None
    height: int | None
    esd_um: float | None = None  # the instrument's own figure
    suspect: bool = False
    file: Buffer | None = None  # the picture as the instrument sent it


class Description(NamedTuple):
    """A crop's measurements in pixels, and its class."""

    area: float
    length: float
    width: float
    focus: float
    verdict: Verdict
    left_out: str | None  # the rule that excludes it


class Preview(NamedTuple):
    """One exposure and what was found in it, for the dashboard. `passed_over` is in the pixels of `image`."""

    job: "Job"
    field: int
    image: Image
    origin: tuple[int, int]  # of the region
    threshold: int
    passed_over: list[tuple[str, Box]]  # what the camera left out, and by which rule


@dataclass(slots=True)
class Job:
    kind: str
    header: Header
    outcome: str = "processed"
    pixel_size: PixelSize | None = None
    volume_ml: float | None = None
    exposure_ml: float | None = None
    exposures: float = 0.0  # whole pictures' worth that were searched
    candidates: list[Candidate] = field(default_factory=list)
    descriptions: list[Description] = field(default_factory=list)  # of the candidates that have a crop
    left_out: list[str] = field(default_factory=list)
    woven: bool | None = None  # what its pictures say about interlacing
    wrong_scale: str | None = None
    counted_before: bool = False  # so its objects need no describing
    done: bool = False

    def reject(self, reason: str) -> None:
        self.outcome, self.candidates, self.left_out = "rejected", [], []
        self.header.problems += (f"{self.header.file}: {reason}" if self.header.file else reason,)
