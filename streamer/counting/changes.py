"""Results on their way to the disk."""

from dataclasses import dataclass, field
from typing import NamedTuple

from streamer.base.records import Buffer, Image, Json, Organism
from streamer.counting.state import RunState
from streamer.counting.windows import Window

RunKey = tuple[str, str]  # source and run


class ClosedWindow(NamedTuple):
    run: RunKey
    part: int
    window: Window
    settings: Json


class Sighted(NamedTuple):
    organism: Organism
    part: int
    window: int
    picture: Image | Buffer | None  # our own crop's pixels, or the instrument's file


@dataclass
class Batch:
    """Written in one transaction, so that totals, windows and objects always agree."""

    states: dict[RunKey, RunState] = field(default_factory=dict)
    counts: dict[tuple[RunKey, int], Json] = field(default_factory=dict)  # by run and part
    windows: list[ClosedWindow] = field(default_factory=list)
    objects: list[Sighted] = field(default_factory=list)
    alerts: list[Json] = field(default_factory=list)
    picture_bytes: int = 0

    def __bool__(self) -> bool:
        return bool(self.states or self.windows or self.objects or self.alerts)

    def extend(self, later: "Batch") -> None:
        self.states |= later.states
        self.counts |= later.counts
        self.windows += later.windows
        self.objects += later.objects
        self.alerts += later.alerts
        self.picture_bytes += later.picture_bytes
