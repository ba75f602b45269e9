"""What a query answers with: the figures of some bins, beside what people's labels say of them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from streamer.base.records import UNKNOWN, Floats, Json
from streamer.counting.casts import DIRECTIONS
from streamer.counting.figures import WITH_LIMITS, Figures, concentration, nulled
from streamer.counting.tally import Tally
from streamer.store.run import Run, ShownPart

CLASS_COLUMNS = (
    "count",
    *(f"{name}{limit}" for name in WITH_LIMITS for limit in ("", "_low", "_high")),
    *("biovolume_mm3_per_litre", "checked_count", "person_count"),
)
Place = tuple[float, float, tuple[float, float] | None]


def depth_bins(water: Any, bin_m: float) -> Any:
    """Their numbers, from 0 at the surface."""
    return np.floor(np.round(water["top_m"] / bin_m, 6))


class ClassTable(NamedTuple):
    """Columns are (bins, names). Every figure is the model's, apart from the two that count people's labels."""

    names: list[str]
    kinds: list[str]  # class, group, or label for a name that only people have given
    columns: dict[str, Floats]
    reasons: Any  # why there is no concentration
    listed: Any  # a label is listed only in the bins that have it


class Identified(NamedTuple):
    """Objects of one bin under one name: a person's label if they have one, and otherwise the model's class."""

    name: str
    validated: bool
    number: int
    per_litre: list[float | None]  # with its limits
    corrected_per_litre: float | None
    people: list[str]


class LabelledFigures(Figures):
    """`chosen` are the classes, groups and labels that are wanted, or None for all."""

    def __init__(self, tally: Tally, part: ShownPart, chosen: Collection[str] | None) -> None:
        super().__init__(tally, part.scheme, part.misfit, chosen)
        self.part, self._chosen = part, chosen

    @cached_property
    def table(self) -> ClassTable:
        scheme, checks = self.scheme, self._checks
        labels = sorted({label for _, _, label, _, _ in checks} - {*scheme.classes, *scheme.groups})
        labels = [label for label in labels if self._chosen is None or label in self._chosen]
        names, holders = [*self.names, *labels], defaultdict(list)
        for place, name in enumerate(names):
            for member in scheme.members(name) or [name]:
                holders[member].append(place)
        checked, given = np.zeros((2, len(self), len(names)))
        for row, counted_as, label, _, (count, _, _) in checks:
            checked[row, holders[counted_as]] += count
            given[row, holders[label]] += count
        none = np.full((len(self), len(labels)), np.nan)
        lacking = np.full((len(self), len(self.names) + 1), np.nan)
        columns = {key: np.hstack([self.columns.get(key, lacking)[:, :-1], none]) for key in CLASS_COLUMNS[:-2]}
        reasons = np.array([[self.reason(row)] for row in range(len(self))], object).repeat(len(names), axis=1)
        reasons[:, [name != UNKNOWN and bool(self.misfit) for name in names]] = self.misfit
        reasons[:, len(self.names) :] = "not a class of the model"
        kinds = ["class" if name in scheme.classes else "group" for name in self.names] + ["label"] * len(labels)
        listed = (given > 0) | (np.arange(len(names)) < len(self.names))
        return ClassTable(names, kinds, columns | {"checked_count": checked, "person_count": given}, reasons, listed)

    def rows(self, row: int = 0) -> list[Json]:
        """One bin's part of the table."""
        names, kinds, columns, _, listed = self.table
        cells = zip(names, kinds, *(nulled(values[row]) for values in columns.values()), strict=True)
        return [dict(zip(("name", "kind", *columns), each, strict=True)) for each in compress(cells, listed[row])]

    def identified(self, row: int) -> Iterator[Identified]:
        """Each object once."""
        raw, classes = self._raw[:3, row], self.scheme.classes
        left, people = {(name, False): raw[:, place].copy() for place, name in enumerate(classes)}, defaultdict(set)
        for _, counted_as, label, person, sums in (each for each in self._checks if each[0] == row):
            left[counted_as, False] -= sums
            left[label, True] = left.get((label, True), 0) + np.array(sums)
            people[label].update([person] if person else [])
        totals = np.round(np.array(list(left.values())).T[:, None], 9)
        limits = np.concatenate(concentration(totals[1], totals[2], self.water[row : row + 1])).T
        corrected = dict(zip(self.names, nulled(self.table.columns["corrected_per_litre"][row]), strict=False))
        for (name, validated), count, figures in zip(left, totals[0, 0].tolist(), nulled(limits), strict=True):
            if count:
                untouched = not validated and count == raw[0, classes.index(name)]
                by = sorted(people[name]) if validated else []
                yield Identified(name, validated, int(count), figures, corrected.get(name) if untouched else None, by)

    @cached_property
    def _checks(self) -> list[tuple[int, str, str, str | None, list[float]]]:
        """The row, the model's class, the label, who gave it, and the count, weight and variance of those objects."""
        found = []
        for row, key, sums in self.tally.entries("checks"):
            _, kind, label, person = self.tally.names[key]
            found.append((row, UNKNOWN if self.misfit else self.scheme.classes[kind - 1], label, person, sums))
        return found


class PooledBins(LabelledFigures):
    """Of several parts that were counted alike."""

    def __init__(self, tally: Tally, parts: list[ShownPart], chosen: Collection[str] | None) -> None:
        super().__init__(tally, parts[-1], chosen)
        self.parts, self.kind = parts, parts[-1].kind

    def profile(self, bin_m: float, chosen: Collection[str]) -> "PooledBins":
        """The same water, by depth alone."""
        return PooledBins(self.tally.pooled(depth_bins(self.water, bin_m)), self.parts, chosen)


class Bins(LabelledFigures):
    """Of one part."""

    def __init__(
        self,
        tally: Tally,
        part: ShownPart,
        chosen: Collection[str] | None,
        stations: Sequence[str | None],
        places: Sequence[Place],
        bin_m: float | None,
        casts: str,
    ) -> None:
        super().__init__(tally, part, chosen)
        self._where = stations, places, bin_m, casts

    def __iter__(self) -> Iterator["Bin"]:
        stations, places, bin_m, casts = self._where
        for row, (water, station, place) in enumerate(zip(self.water, stations, places, strict=True)):
            layer = cast = None
            if bin_m:
                index = depth_bins(water, bin_m)
                layer = round(float(index * bin_m), 9), round(float((index + 1) * bin_m), 9)
            direction = None if casts == "all" else casts
            if casts == "each":
                cast, direction = int(water["cast"]), DIRECTIONS[water["direction"]]
            start, end, position = place or (float(water["start"]), float(water["end"]), None)
            yield Bin(self, row, start, end, position, station, layer, cast, direction, self.body(row, names=False))


class Bin(NamedTuple):
    figures: Bins
    row: int
    start: float  # of its first window with frames
    end: float
    position: tuple[float, float] | None
    station: str | None
    layer: tuple[float, float] | None  # the top and bottom of a depth bin
    cast: int | None
    direction: str | None
    total: Json  # as it would be published, without the classes

    @property
    def part(self) -> ShownPart:
        return self.figures.part

    @property
    def run(self) -> Run:
        return self.figures.part.run

    @property
    def sensors(self) -> dict[str, float]:
        """Their means, with `depth_m`. A depth bin has only its middle."""
        return {"depth_m": round(sum(self.layer) / 2, 9)} if self.layer else self.figures.sensors(self.row)

    @property
    def depths(self) -> tuple[float, float] | tuple[None, None]:
        """The top and bottom of a depth bin, or of the whole metres that any other has frames in."""
        top, last = (float(self.figures.water[name][self.row]) // 1 for name in ("top_m", "last_top_m"))
        return self.layer or ((None, None) if np.isnan(top) else (int(top), int(last) + 1))

    @property
    def remarks(self) -> str | None:
        return "; ".join(self.total["notes"]) or None
