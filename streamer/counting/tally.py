"""Sums of facts, with a row for each stretch or for each bin of them. Every figure is worked out from these."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamer.base.records import TOP_CLASSES, Floats, Integers
from streamer.counting.facts import OUTCOMES, Water

# A row keeps the least, the greatest or the sum of the rows that it pools. Starts are those of windows.
_LEAST = ("run", "part", "number", "start", "top_m", "cast", "direction", "unmeasured", "least_dilution")
_GREATEST = ("last_start", "end", "last_top_m", "most_dilution")
# `measured` and `sized` count the analysed frames that have a volume, and a pixel size.
# The weighted volume is of the water that the analysed frames stand for. Volumes are in frames while `unmeasured`.
_VOLUMES = ("volume_ml", "sampled_ml", "weighted_ml", "squares_ml")
_OF_OBJECTS = ("objects", "judged", "foreign", "suspects", "pictured")
_ADDED = (*OUTCOMES, "measured", "sized", *_VOLUMES, *_OF_OBJECTS)
WATER = np.dtype([(name, float) for name in (*_LEAST, *_GREATEST, *_ADDED)])
SIGHTING = np.dtype(
    [("id", "i8"), ("row", "i8")]
    + [(name, "f8") for name in ("count", "weight", "variance", "scale", "esd_um", "biovolume_um3")]
    + [("suspect", "?"), ("pictured", "?"), ("probability", "f8"), ("named", "?"), ("foreign", "?")]
    + [("top", np.dtype(("<u2", (TOP_CLASSES, 2))))]
)
# Keys join a class with a size bin, or with a cell, by these factors. Class 0 is `unknown`.
CLASSES, SIZES = 2**14, 2**10
_LEAST_SHARE = 5


class Sums(NamedTuple):
    """A sparse table: for a row of water and a key, some values."""

    row: Integers
    key: Integers
    values: Floats

    def take(self, which: Any) -> "Sums":
        return Sums(self.row[which], self.key[which], self.values[which])

    def pooled(self) -> "Sums":
        width = int(self.key.max(initial=0)) + 1
        places, inverse = np.unique(self.row * width + self.key, return_inverse=True)
        values = [np.bincount(inverse, column, len(places)) for column in self.values.T]
        return Sums(places // width, places % width, np.stack(values, axis=1, dtype=float))

    def dense(self, rows: int, keys: int) -> Floats:
        """(values, rows, keys)."""
        places = self.row * keys + self.key
        found = [np.bincount(places, column, rows * keys) for column in self.values.T]
        return np.array(found, float).reshape(-1, rows, keys)


@dataclass
class Tally:
    """`names` are what the keys of the tables `texts` and `checks` stand for."""

    water: Any
    tables: dict[str, Sums] = field(default_factory=dict)
    names: Sequence[tuple[Any, ...]] = ()

    def __len__(self) -> int:
        return len(self.water)

    def entries(self, table: str) -> Iterator[tuple[int, int, list[float]]]:
        """Each one's row, key and values. None if it lacks the table."""
        return zip(*(column.tolist() for column in self.tables.get(table, ())), strict=True)

    def empty(self) -> "Tally":
        """One row with nothing in it."""
        water = np.zeros(1, WATER)
        water["least_dilution"] = np.nan
        return Tally(water, {name: sums.take(slice(0)) for name, sums in self.tables.items()}, self.names)

    def take(self, wanted: Any) -> "Tally":
        """The rows for which `wanted` is true."""
        if wanted.all():
            return self
        rows, tables = np.cumsum(wanted) - 1, {}
        for name, sums in self.tables.items():
            kept = sums.take(wanted[sums.row])
            tables[name] = kept._replace(row=rows[kept.row])
        return Tally(self.water[wanted], tables, self.names)

    def split(self, *keys: Any) -> Iterator["Tally"]:
        """The pieces of a pooled tally in which some of its first keys stay the same."""
        edges = [0, *np.flatnonzero(np.diff(keys).any(axis=0)) + 1, len(self)]
        cuts = {name: np.searchsorted(sums.row, edges) for name, sums in self.tables.items()}
        for n, (first, stop) in enumerate(pairwise(edges)):
            tables = {name: sums.take(slice(*cuts[name][n : n + 2])) for name, sums in self.tables.items()}
            tables = {name: sums._replace(row=sums.row - first) for name, sums in tables.items()}
            yield Tally(self.water[first:stop], tables, self.names)

    def pooled(self, *keys: Any) -> "Tally":
        """A row for each distinct set of keys, in their order."""
        if not len(self):
            return self
        columns = np.nan_to_num(np.stack([np.zeros(len(self)), *keys][::-1]), nan=-1e300)
        order = np.lexsort(columns)
        new = np.append(True, np.diff(columns[:, order]).any(axis=0))
        starts, rows = np.flatnonzero(new), np.empty(len(self), int)
        rows[order] = np.cumsum(new) - 1
        grid = self.water.view((float, WATER.itemsize // 8))[order]
        least, greatest, added = np.split(grid, np.cumsum([len(_LEAST), len(_GREATEST)]), axis=1)
        pooled = np.fmin.reduceat(least, starts), np.fmax.reduceat(greatest, starts), np.add.reduceat(added, starts)
        tables = {name: sums._replace(row=rows[sums.row]) for name, sums in self.tables.items()}
        # Positions are chosen among, and never summed.
        tables = {
            name: sums.take(np.argsort(sums.row, kind="stable")) if name == "fixes" else sums.pooled()
            for name, sums in tables.items()
        }
        return Tally(np.ascontiguousarray(np.hstack(pooled)).view(WATER)[:, 0], tables, self.names)

    def settled(self, frame_ml: float | None) -> "Tally":
        """`frame_ml` serves the frames that came without a volume. If there is none, they add to no concentration."""
        if not (unmeasured := self.water["unmeasured"] > 0).any():
            return self
        water, tables = self.water.copy(), dict(self.tables)
        for name in _VOLUMES:
            water[name][unmeasured] *= frame_ml or 0
        water["measured"][unmeasured] *= bool(frame_ml)
        water["unmeasured"] = 0
        for name, weighted in _WEIGHTED.items():
            if name in tables and not frame_ml:
                tables[name] = tables[name]._replace(values=tables[name].values.copy())
                tables[name].values[np.ix_(unmeasured[tables[name].row], weighted)] = 0
        return Tally(water, tables, self.names)


def joined(tallies: Sequence[Tally]) -> Tally:
    """All their rows. A table that some of them lack is empty there."""
    if len(tallies) == 1:
        return tallies[0]
    names: dict[tuple[Any, ...], int] = {}
    pieces: dict[str, list[Sums]] = {}
    for tally, first in zip(tallies, np.cumsum([0, *map(len, tallies)]), strict=False):
        keys = np.array([names.setdefault(name, len(names)) for name in tally.names], int)
        for name, (row, key, values) in tally.tables.items():
            pieces.setdefault(name, []).append(Sums(row + first, keys[key] if name in _NAMED else key, values))
    tables = {name: Sums(*map(np.concatenate, zip(*sums, strict=True))) for name, sums in pieces.items()}
    water = np.concatenate([np.empty(0), *(tally.water.view(float) for tally in tallies)]).view(WATER)
    return Tally(water, tables, list(names))


def accumulated(tallies: Iterable[Tally], keys: Callable[[Any], Sequence[Any]]) -> Tally:
    """Joined and pooled by some keys of their water, a few at a time so that little is held."""
    waiting, size, most = [], 0, 2**18
    for tally in tallies:
        waiting.append(tally)
        if (size := size + _size(tally)) > most:
            waiting = [(both := joined(waiting)).pooled(*keys(both.water))]
            most = 2**18 + 2 * (size := _size(waiting[0]))
    return (both := joined(waiting)).pooled(*keys(both.water))


def _size(tally: Tally) -> int:
    return 8 * len(tally) + sum(len(sums.row) for sums in tally.tables.values())


class Facts(NamedTuple):
    """Stretches and their sightings, as arrays."""

    stretches: Tally  # with the tables `texts` and `fixes`
    sightings: Any

    @classmethod
    def of(cls, stretches: Sequence[Water], sightings: Any, names: Sequence[tuple[str, str]]) -> "Facts":
        """The stretches are in order, and each sighting's `row` holds its stretch's number."""
        water, count = np.zeros(len(stretches), WATER), len(stretches)
        for name in ("part", "number", "start", "end", "top_m", *OUTCOMES):
            water[name] = [getattr(each, name) for each in stretches]
        amounts = [(w.measured, w.dilution or 0, w.amount, w.extra, w.extra_squares) for w in stretches]
        measured, dilution, amount, extra, squares = np.array(amounts, float).reshape(count, 5).T
        water["last_start"], water["unmeasured"], water["measured"] = water["start"], 1 - measured, water["processed"]
        water["last_top_m"], water["sized"] = water["top_m"], [each.processed * bool(each.um_x) for each in stretches]
        water["least_dilution"] = water["most_dilution"] = np.where(water["processed"] > 0, dilution, np.nan)
        sampled = np.stack([amount, amount + extra, amount + squares]) / np.where(dilution > 0, dilution, 1)
        water["volume_ml"], (water["sampled_ml"], water["weighted_ml"], water["squares_ml"]) = amount, sampled

        sightings["row"] = np.searchsorted(water["number"], sightings["row"])
        unstored = [(row, *item) for row, each in enumerate(stretches) for item in each.unstored.items()]
        if unstored:
            more = np.zeros(len(unstored), SIGHTING)
            more["row"], kinds, figures = sums_of([(row, kind, *sums) for row, kind, sums in unstored], 3)
            more["count"], more["weight"], more["variance"] = figures.T
            more["named"], more["top"][:, 0] = kinds > 0, (kinds > 0)[:, None] * np.c_[kinds - 1, 0 * kinds + 1000]
            sightings = np.concatenate([sightings, more])
        flags = sightings["top"][:, 0, 1] > 0, *(sightings[name] for name in ("foreign", "suspect", "pictured"))
        for name, flag in zip(_OF_OBJECTS, (1, *flags), strict=True):
            water[name] = np.bincount(sightings["row"], sightings["count"] * flag, count)

        texts = [(row, text, *sums) for row, each in enumerate(stretches) for text, sums in each.sums.items()]
        fixes = [(row, 0, w.fix_time, w.lat, w.lon) for row, w in enumerate(stretches) if w.lat is not None]
        return cls(Tally(water, {"texts": sums_of(texts, 2), "fixes": sums_of(fixes, 3)}, names), sightings)

    def of_part(self, part: int) -> Any:
        """Its sightings of objects that are stored."""
        own = (self.stretches.water["part"] == part)[self.sightings["row"]]
        return self.sightings[own & (self.sightings["id"] > 0)]

    def tally(self, tables: Collection[str]) -> Tally:
        made = {name: self.stretches.tables.get(name) or _TABLES[name](self.sightings) for name in tables}
        return replace(self.stretches, tables=made)


def sums_of(entries: Sequence[Sequence[Any]], values: int) -> Sums:
    """From a row, a key and so many values for each entry."""
    table = np.array(entries, float).reshape(-1, 2 + values)
    return Sums(table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2:])


def class_keys(sightings: Any) -> Integers:
    return np.where(sightings["named"], sightings["top"][:, 0, 0].astype(int) + 1, 0)


def _counts(sightings: Any) -> Sums:
    count, weight, biovolume = sightings["count"], sightings["weight"], sightings["biovolume_um3"]
    values = count, weight, sightings["variance"], count * biovolume, weight * biovolume
    return Sums(sightings["row"], class_keys(sightings), np.stack(values, axis=1))


def _sizes(sightings: Any) -> Sums:
    """Bins are a third of an octave of diameter wide, so each doubles the volume."""
    sized = sightings[sightings["esd_um"] > 0]
    sizes = np.floor(3 * np.log2(sized["esd_um"])).astype(int) + SIZES // 2
    return Sums(sized["row"], class_keys(sized) * SIZES + sizes, sized["count"][:, None])


def _cells(sightings: Any) -> Sums:
    """Crops with like probabilities are pooled in a cell, so that correcting a long run stays quick.

    A cell is a likeliest class, a degree of doubt, the runner-up where that is great, and whether they are unknown.
    """
    (first, chance), second = sightings["top"][:, 0].T.astype(int), sightings["top"][:, 1, 0].astype(int)
    doubt = 4 - np.searchsorted([650, 820, 930, 980], chance, "right")
    cells = ((np.where(doubt > 1, second, 0) * CLASSES + first) * 8 + doubt) * 2 + ~sightings["named"]
    values = np.stack([sightings[name] for name in ("count", "weight", "variance")], axis=1)
    return Sums(sightings["row"], cells, values).take(chance > 0)


def _evidence(sightings: Any) -> Sums:
    """Each cell's probabilities, in thousandths so that they add up exactly."""
    (row, cell, values), top = _cells(sightings), sightings["top"][sightings["top"][:, 0, 1] > 0].astype(int)
    owner = np.where(top[:, :, 1] >= _LEAST_SHARE, top[:, :, 0], top[:, :1, 0])
    shares = (top[:, :, 1] * values[:, :1]).reshape(-1, 1)
    return Sums(row.repeat(TOP_CLASSES), (cell[:, None] * CLASSES + owner).ravel(), shares).take(shares[:, 0] > 0)


_TABLES = {"counts": _counts, "sizes": _sizes, "cells": _cells, "evidence": _evidence}
TABLES = (*_TABLES, "texts", "fixes")
# Which of a table's values are of concentrations, and which tables have names for keys.
_WEIGHTED = {"counts": [1, 2, 4], "cells": [1, 2], "checks": [1, 2]}
_NAMED = ("texts", "checks")
