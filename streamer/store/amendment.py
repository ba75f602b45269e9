"""Corrections to a run, applied whenever it is read. What was recorded never changes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from streamer.base.records import Json, Organism
from streamer.counting.tally import Sample, Tally

Stretch = tuple[float, float]
# The factor that corrects each setting.
FACTORS = {"volume_ml": "volume_factor", "um_per_px": "scale_factor"}


class Amendment(Struct, omit_defaults=True):
    """Factors and times are relative to what was recorded, not to an earlier amendment."""

    volume_factor: float = 1.0
    frame_ml: float | None = None  # for frames that were recorded without a volume
    scale_factor: float = 1.0
    dilution: float | None = None
    shift_s: float = 0.0
    excluded: list[Stretch] = []  # every window that overlaps one is left out
    # Of a run that was open: by setting, where the run had got to and the value that was then being recorded.
    wrong: dict[str, tuple[float, Any]] = {}

    def tally(self, tally: Tally, frame_ml: float | None) -> Tally:
        """Amend in place. Every volume is then in mL, so tallies of different runs can be pooled."""
        frame_ml = self.frame_ml or frame_ml
        if frame_ml:
            tally.measured, tally.unmeasured = tally.in_water(frame_ml), Sample()
        tally.measured.amount *= self.volume_factor
        tally.measured.extra_amount *= self.volume_factor
        if self.dilution:
            tally.dilutions = [self.dilution]
        for sample in (tally.measured, tally.unmeasured) if self.scale_factor != 1 else ():
            sample.biovolume = {name: um3 * self.scale_factor**3 for name, um3 in sample.biovolume.items()}
        return tally

    def organism(self, organism: Organism) -> Organism:
        if self.scale_factor != 1:
            powers = {"esd_um": 1, "length_um": 1, "width_um": 1, "area_um2": 2, "biovolume_um3": 3}
            sizes = {name: getattr(organism, name) for name in powers}
            organism = organism._replace(
                **{name: size and round(size * self.scale_factor ** powers[name], 4) for name, size in sizes.items()}
            )
        return organism._replace(time=organism.time + self.shift_s) if self.shift_s else organism


class Amended(NamedTuple):
    """One step in a run's history."""

    time: float
    given: Json | None  # what the user said
    change: Json  # the fields of `Amendment` that it set
    why: str | None


def combined(changes: Sequence[str]) -> Amendment:
    """Each change is a JSON object of the fields that it sets, the oldest first."""
    if not changes:
        return Amendment()
    fields = {name: value for change in changes for name, value in msgspec.json.decode(change).items()}
    return msgspec.convert(fields, Amendment)
