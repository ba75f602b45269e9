"""People's labels, gathered so that any bin can ask which of them it holds."""

import math
from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from streamer.base.records import UNKNOWN
from streamer.exports.selection import Stretch
from streamer.store.run import Run, StoredPart
from streamer.store.schema import text

# Far less than any window, and more than the rounding of a shifted time.
_NEAR_S = 1e-3


class Check(NamedTuple):
    counted_as: str
    label: str
    person: str | None


class Checked:
    """Only the windows with these numbers are read: those that hold a labelled object."""

    def __init__(self, run: Run, numbers: list[int]) -> None:
        self.run = run
        self._windows: list[tuple[float, Counter[tuple[int, float | None, Check]]]] = []
        if not numbers:
            return
        rows = run.db.execute(
            "SELECT start_time FROM windows WHERE run_id = ? AND number IN (SELECT value FROM json_each(?))",
            (run.id, text(numbers)),
        )
        starts = {start for (start,) in rows.fetchall()}
        if run.state.windows.open:
            starts.add(run.state.windows.open.start)
        for start in sorted(start + run.amendment.shift_s for start in starts):
            found = Counter(
                (part, _depth(organism.depth_m), Check(organism.counted_as, label, person))
                for _, part, organism, label, person in run.objects(start - _NEAR_S, start + _NEAR_S)
                if label is not None
            )
            self._windows.append((start, found))

    def within(self, stretch: Stretch, part: StoredPart, layer: tuple[float, float] | None) -> Counter[Check]:
        first, stop = (bisect_left(self._windows, at, key=lambda w: w[0]) for at in (stretch.start, stretch.end))
        checks: Counter[Check] = Counter()
        for _, found in self._windows[first:stop]:
            for (number, depth_m, check), count in found.items():
                if number == part.number and (not layer or (depth_m is not None and layer[0] <= depth_m < layer[1])):
                    checks[check._replace(counted_as=UNKNOWN) if part.misfit else check] += count
        return checks


def _depth(depth_m: float | None) -> float | None:
    """To the centimetre below, the finest that a bin can be."""
    return None if depth_m is None else math.floor(round(100 * depth_m, 7)) / 100
