"""Splits a tow into down and up casts, and tallies each by depth."""

import math
from collections.abc import Iterator

from msgspec import Struct

from streamer.base.config import Casts
from streamer.counting.tally import Tally

# The instrument must go back this far before it has turned; less is the ship's heave.
TURN_M = 3.0

Bins = dict[int, Tally]


class Cast(Struct):
    down: bool | None  # None until the depth has changed by TURN_M
    bins: Bins = {}


class Profile(Struct):
    bin_m: float
    apart: bool  # otherwise casts of one direction are pooled as they come, and a long tow stays small
    casts: list[Cast] = []
    # Frames since the furthest depth. They join this cast if it goes further, and start the next if it turns.
    undecided: Bins = {}
    furthest: float = 0.0
    shallowest: float = 0.0
    turns: list[int] = []  # how many objects came before each turn, by which a recount finds their casts

    @property
    def decided(self) -> int:
        """How many objects are in a cast."""
        return sum(sum(tally.counts.values()) for cast in self.casts for tally in cast.bins.values())

    def index(self, depth_m: float) -> int:
        return math.floor(round(depth_m / self.bin_m, 9))

    def tally_at(self, depth_m: float) -> Tally:
        """The tally that a frame at this depth belongs to. Call it for frames in time order."""
        if not self.casts:
            self.casts.append(Cast(None))
            self.furthest = self.shallowest = depth_m
        cast = self.casts[-1]
        if cast.down is None:
            self.furthest, self.shallowest = max(self.furthest, depth_m), min(self.shallowest, depth_m)
            if self.furthest - self.shallowest >= TURN_M:
                cast.down, self.furthest = depth_m == self.furthest, depth_m
            bins = cast.bins
        elif (back := self.furthest - depth_m if cast.down else depth_m - self.furthest) < 0:
            _merge(cast.bins, self.undecided)
            bins, self.undecided, self.furthest = cast.bins, {}, depth_m
        elif back >= TURN_M:
            self.turns.append(self.decided)
            if not self.apart and len(self.casts) > 1:
                _merge(self.undecided, self.casts.pop(0).bins)
            self.casts.append(Cast(not cast.down, self.undecided))
            bins, self.undecided, self.furthest = self.undecided, {}, depth_m
        else:
            bins = self.undecided
        if (index := self.index(depth_m)) not in bins:
            bins[index] = Tally()
        return bins[index]

    def rows(self, which: Casts) -> Iterator[tuple[int | None, str, float, float, Tally]]:
        """(cast number, direction, top, bottom, tally) for each bin with frames. Pooling adds counts and volumes."""
        pooled: dict[tuple[int | None, str], Bins] = {}
        for number, cast in enumerate(self.casts, 1):
            direction = {True: "down", False: "up", None: "level"}[cast.down]
            if which in ("each", "all", direction):
                bins = pooled.setdefault((number, direction) if which == "each" else (None, which), {})
                _merge(bins, cast.bins)
                _merge(bins, self.undecided if number == len(self.casts) else {})
        for (cast_number, direction), bins in pooled.items():
            for index in sorted(bins):
                top, bottom = round(index * self.bin_m, 9), round((index + 1) * self.bin_m, 9)
                yield cast_number, direction, top, bottom, bins[index]


def _merge(total: Bins, more: Bins) -> None:
    for index, tally in more.items():
        total.setdefault(index, Tally()).merge(tally)
