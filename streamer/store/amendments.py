"""What people say is true of a run. It is compared with each stretch as that is read, so it cannot apply twice."""

import datetime
import math
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from streamer.base.config import Pair, Positive, stated
from streamer.base.pixel_size import PixelSize
from streamer.base.records import Json
from streamer.base.text import iso
from streamer.counting.facts import Water
from streamer.counting.windows import NEAR_S

Interval = tuple[float, float]
VOLUMES = ("volume_ml", "total_volume_ml", "volume_factor")

# These are stored as they were worked out at the time. The rest follows from what was said.
_WORKED_OUT = ("frame_ml", "shift_s", "excluded", "wrong")
_WORDS = {
    "reset": "back to what was recorded",
    "volume_ml": "one exposure is {:g} mL",
    "total_volume_ml": "the whole run is {:g} mL",
    "volume_factor": "the volume is {:g} times the recorded one",
    "um_per_px": "a pixel is {} µm",
    "dilution": "the dilution is {:g}",
    "shift_s": "the clock is moved by {:+,.10g} s",
    "date": "it began on {}",
}


class Truth(Struct, kw_only=True, omit_defaults=True):
    volume_ml: Positive | None = None  # of one exposure
    total_volume_ml: Positive | None = None
    volume_factor: Positive | None = None
    um_per_px: Positive | Pair | None = None
    dilution: Positive | None = None


class Statement(Truth, kw_only=True, omit_defaults=True):
    """What someone says at one time. Intervals are in UTC as the results show it, after this statement's own clock."""

    shift_s: float | None = None
    date: datetime.date | None = None
    exclude: list[Interval] | None = None
    include: list[Interval] | None = None
    reset: bool | None = None

    @property
    def only_intervals(self) -> bool:
        return bool(stated(self)) and stated(self).keys() <= {"exclude", "include"}


class Amendment(Truth, kw_only=True, omit_defaults=True):
    """All that stands of a run's statements. Times are recorded ones."""

    frame_ml: float | None = None  # from streamer 0.1.0, which let a factor multiply an amended volume
    shift_s: float = 0.0
    excluded: list[Interval] = []
    # A factor is no truth in itself. From this time on, it corrects only stretches with this volume for an exposure.
    # Format 1 stored it by setting.
    wrong: dict[str, tuple[float, Positive | Pair]] = {}

    def after(self, given: Json) -> "Amendment":
        """With the volume, pixel size and dilution that a statement gives."""
        fields = {} if given.get("reset") else msgspec.to_builtins(self)
        fields |= dict.fromkeys(VOLUMES) if given.keys() & VOLUMES else {}
        return msgspec.convert(fields | {k: v for k, v in given.items() if k in Truth.__struct_fields__}, Amendment)

    def excludes(self, start: float | None) -> bool:
        return start is not None and any(first - NEAR_S <= start < last - NEAR_S for first, last in self.excluded)

    def scale(self, um_x: float | None) -> float:
        """What lengths are multiplied by, in a stretch that was recorded with pixels this wide."""
        size = PixelSize.of(self.um_per_px)
        return size.x / um_x if size and um_x else 1.0

    def apply(self, water: Water) -> None:
        factor = 1.0
        if self.total_volume_ml and water.amount:
            factor, water.measured = water.processed / water.amount, False
        elif self.volume_ml and water.exposures:
            factor, water.measured = self.volume_ml * water.exposures / water.amount, True
        elif self.volume_factor and self._is_wrong(water):
            factor = self.volume_factor
        for name in ("amount", "extra", "extra_squares"):
            setattr(water, name, factor * getattr(water, name))
        water.dilution = self.dilution or water.dilution
        if water.start is not None and water.end is not None:
            water.start, water.end = water.start + self.shift_s, water.end + self.shift_s
            water.fix_time = water.fix_time and water.fix_time + self.shift_s

    def _is_wrong(self, water: Water) -> bool:
        since, volume_ml = self.wrong.get("volume_ml", (math.inf, 0.0))
        if (water.start or 0) < since or not (water.measured and water.exposures) or isinstance(volume_ml, tuple):
            return True
        return math.isclose(water.amount / water.exposures, volume_ml, rel_tol=1e-6)


class Amended(NamedTuple):
    """One step in a run's history."""

    time: float
    given: Json  # the statement
    change: Json  # the fields of `Amendment` that it set
    why: str | None

    @classmethod
    def of(cls, time: float, stored: str, why: str | None) -> "Amended":
        change = msgspec.json.decode(stored)
        return cls(time, change.pop("given", {}), change, why)


def standing(history: Iterable[Amended]) -> Amendment:
    amendment = Amendment()
    for step in history:
        worked_out = {name: value for name, value in step.change.items() if name in _WORKED_OUT}
        amendment = msgspec.convert(msgspec.to_builtins(amendment.after(step.given)) | worked_out, Amendment)
    return amendment


def in_words(given: Json) -> str:
    said = [words.format(given[name]) for name, words in _WORDS.items() if given.get(name) is not None]
    for name in ("include", "exclude"):
        for first, last in given.get(name, ()):
            said.append(f"{name} {'start' if first is None else iso(first)} to {'end' if last is None else iso(last)}")
    return "; ".join(said)
