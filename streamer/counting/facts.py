"""What the record keeps of a run, and what is added to it from one moment to the next."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from streamer.base.records import Buffer, Image, Json, Organism, Verdict
from streamer.counting.ledger import Ledger
from streamer.counting.windows import Window, Windows

if TYPE_CHECKING:
    from streamer.counting.totals import LiveTotals

RunKey = tuple[str, str]  # source and run
OUTCOMES = ("processed", "unusable", "shed", "rejected", "lost", "repeated")
# With the model, these decide what is counted. A volume or a dilution only says how much water it was in.
COUNTING_SETTINGS = ("interlace", "bits", "region", "mask", "threshold", "min_size_um", "min_focus", "drop_suspects")
_ADDED = (*OUTCOMES, "amount", "extra", "extra_squares", "exposures")


class Water(Struct):
    """A stretch of one run, within one part, window, cast and metre of depth. Or what is to be added to one."""

    number: int
    part: int
    start: float | None = None  # of its window
    end: float | None = None
    top_m: float | None = None
    um_x: float | None = None
    um_y: float | None = None
    dilution: float | None = None
    measured: bool = True  # whether its frames came with a volume
    boot: int = 0
    last_frame: int = 0
    shallowest_m: float | None = None
    deepest_m: float | None = None
    fix_time: float | None = None  # of the frame nearest the window's middle that has a position
    lat: float | None = None
    lon: float | None = None
    processed: int = 0
    unusable: int = 0
    shed: int = 0
    rejected: int = 0
    lost: int = 0
    repeated: int = 0
    amount: float = 0.0  # mL if measured, and otherwise frames
    # An analysed frame's weight w says how many frames it stands for. These sum its amount times w - 1, and w² - 1.
    extra: float = 0.0
    extra_squares: float = 0.0
    exposures: float | None = 0.0  # whole pictures' worth that were searched
    sums: dict[int, tuple[float, int]] = {}  # of sensor values and remarks, with their number, by `RunState.texts`
    unstored: dict[int, tuple[int, float, float]] = {}  # objects that a failing disk lost: count, weight and variance
    pooled_cast: tuple[int | None, int] | None = None  # see `store.format1`

    def blank(self) -> "Water":
        return Water(*msgspec.structs.astuple(self)[:11])

    def add_sum(self, text: int, value: float, times: int = 1) -> None:
        total, count = self.sums.get(text, (0.0, 0))
        self.sums[text] = total + value, count + times

    def add_depth(self, depth_m: float) -> None:
        self.shallowest_m = depth_m if self.shallowest_m is None else min(self.shallowest_m, depth_m)
        self.deepest_m = depth_m if self.deepest_m is None else max(self.deepest_m, depth_m)

    def add_fix(self, time: float, lat: float | None, lon: float | None) -> None:
        middle = ((self.start or 0) + (self.end or 0)) / 2
        if self.fix_time is None or abs(time - middle) < abs(self.fix_time - middle):
            self.fix_time, self.lat, self.lon = time, lat, lon

    def plus(self, more: "Water") -> "Water":
        own, other = (msgspec.structs.asdict(each) for each in (self, more))
        added = {name: None if None in (own[name], other[name]) else own[name] + other[name] for name in _ADDED}
        both = msgspec.structs.replace(self, sums=dict(self.sums), unstored=dict(self.unstored), **added)
        both.last_frame = max(self.last_frame, more.last_frame)
        for depth_m in {more.shallowest_m, more.deepest_m} - {None}:
            both.add_depth(depth_m or 0.0)
        if more.fix_time is not None:
            both.add_fix(more.fix_time, more.lat, more.lon)
        for text, (total, count) in more.sums.items():
            both.add_sum(text, total, count)
        for kind, (count, weight, variance) in more.unstored.items():
            before = both.unstored.get(kind, (0, 0.0, 0.0))
            both.unstored[kind] = before[0] + count, before[1] + weight, before[2] + variance
        return both


class Counted(NamedTuple):
    """A new object. Its weight is 1 until a `Reweighing` says otherwise."""

    number: int  # of its sighting, within the run
    water: int
    organism: Organism
    verdict: Verdict
    picture: Image | Buffer | None  # our own crop's pixels, or the instrument's file

    @property
    def picture_bytes(self) -> int:
        return (
            0
            if self.picture is None
            else self.picture.size
            if isinstance(self.picture, np.ndarray)
            else len(self.picture)
        )


class StandIn(NamedTuple):
    """An analysed message that also stands for shed frames."""

    water: int
    seq: int
    first_sighting: int
    sightings: int
    frames: int
    amount: float


class Reweighing(NamedTuple):
    before: float
    after: float
    objects: list[Counted]  # known only while the frame is the latest


class Gap(Struct, array_like=True):
    """Frames that were lost or shed, and may yet be filled in."""

    boot: int
    first: int
    stop: int
    number: int
    outcome: str
    water: int
    part: int
    stand_ins: list[tuple[StandIn, float]] = []  # each with its share of every frame


class Part(Struct):
    """What one model counted of a run, with one choice of the counting settings."""

    model: str | None
    settings: Json | None = None  # of its latest frame
    wrong_scale: str | None = None

    @property
    def method(self) -> tuple[str | None, bytes]:
        """Parts that differ in this are never pooled."""
        return self.model, counting_settings(self.settings or {})


def counting_settings(settings: Json) -> bytes:
    kept = {name: settings[name] for name in COUNTING_SETTINGS if settings.get(name) not in (None, 0, "none")}
    if "min_size_um" in kept:
        kept["um_per_px"] = settings.get("um_per_px")
    if kept.get("interlace") == "bottom-field":
        kept["interlace"] = "top-field"  # single fields come by turns
    return msgspec.json.encode(kept)


class RunState(Struct):
    source: str
    run: str
    windows: Windows
    bin_m: float | None = None  # stretches are cut at its multiples too
    total_volume_ml: float | None = None
    clock_shift_s: float | None = None
    closed: str | None = None  # end, idle or crowded
    texts: list[tuple[str, str]] = []  # the kind and the words of each remark or sensor
    latest: tuple[int, int] | None = None  # a stretch and its part, for frames that have no place of their own
    # How many there are so far. `span` counts every frame but the repeated ones.
    stretches: int = 0
    sightings: int = 0
    gaps: int = 0
    span: int = 0

    @property
    def frame_ml(self) -> float | None:
        """Each frame's share of a volume that was given for the whole run."""
        return self.total_volume_ml / self.span if self.total_volume_ml and self.span else None


@dataclass
class RunMemory:
    """What counting goes on from."""

    state: RunState
    parts: list[Part]
    ledger: Ledger = field(default_factory=Ledger)
    gaps: list[Gap] = field(default_factory=list)  # in order
    revised: Json = field(default_factory=dict)  # by setting, the values that amending or reclassifying made true
    totals: "LiveTotals | None" = None


class ClosedWindow(NamedTuple):
    window: Window
    stop: int  # one past its last stretch
    settings: Json


@dataclass
class Changes:
    """To one run. They are stored in one transaction, so that water, objects and the ledger always agree."""

    state: RunState
    first_new: int  # stretches before this one are added to
    ledger: bytes = b""
    parts: dict[int, Part] = field(default_factory=dict)
    water: dict[int, Water] = field(default_factory=dict)
    objects: list[Counted] = field(default_factory=list)
    weights: dict[StandIn, Reweighing] = field(default_factory=dict)
    gaps: dict[int, Gap | None] = field(default_factory=dict)  # None for one that has been filled
    windows: list[ClosedWindow] = field(default_factory=list)
    ended: list[int] = field(default_factory=list)  # parts
    totals: "LiveTotals | None" = None

    @property
    def key(self) -> RunKey:
        return self.state.source, self.state.run
