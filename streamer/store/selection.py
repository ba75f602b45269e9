"""The one query: chooses water and objects, bins them, and gives the figures."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.base.text import iso, names_like
from streamer.counting.figures import Figures, Scheme
from streamer.counting.tally import Facts, Sums, Tally, accumulated, class_keys, joined
from streamer.counting.windows import NEAR_S
from streamer.store import annotations
from streamer.store.bins import Bin, Bins, PooledBins, depth_bins
from streamer.store.folder import Folder
from streamer.store.query import By, Query
from streamer.store.run import ROLLUPS, Run, ShownPart
from streamer.store.schema import Segment

USUAL_TABLES = ("counts", "cells", "texts", "fixes", "checks")
MOST_BINS = 5000
_USUAL_S = (60, 600, 3600, 21_600, 86_400, 604_800)
_USUAL_M, _HEIGHTS_M = 5.0, (1, 2, 5, 10, 20, 50, 100, 200, 500)
_BINS_AT_ONCE = 256


class Selection:
    """A window is never split: it lies in the time, bin and station in which it starts.

    `position` serves whatever was recorded without one.
    """

    def __init__(
        self, folder: Folder, query: Query, runs: list[Run] | None = None, position: tuple[float, float] | None = None
    ) -> None:
        self.folder, self.query, self.position = folder, query, position
        self.notes: dict[str, None] = {}
        self.runs = folder.runs(query.runs) if runs is None else runs
        marks = sorted(folder.stations(), key=lambda station: station.start)
        # All of time, as (start, name): a station, or the passage between two.
        timeline: list[tuple[float, str | None]] = [(-math.inf, None)]
        for station, end in zip(marks, [*(station.start for station in marks[1:]), math.inf], strict=False):
            timeline.append((station.start, station.name))
            if station.end is not None and station.start <= station.end < end:
                timeline.append((station.end, None))
        self._starts, self._stations = np.array([start for start, _ in timeline]), [name for _, name in timeline]
        if missing := [name for name in query.stations if name not in self._stations]:
            some = ", ".join(list(dict.fromkeys(filter(None, self._stations)))[-10:]) or "none"
            raise InputError(f"{folder.path} has no station {missing[0]!r}. Its latest stations are: {some}.")

    def note(self, words: str) -> None:
        self.notes[words] = None

    def nothing(self) -> InputError:
        extents = [run.extent for run in self.runs if run.extent]
        if not extents:
            return InputError(f"{self.folder.path} has no frames to export.")
        first, last = min(start for start, _ in extents), max(end for _, end in extents)
        return InputError(f"No frames lie in this choice. The runs go from {iso(first)} to {iso(last)}.")

    @cached_property
    def schemes(self) -> dict[str | None, Scheme]:
        return {part.model: part.scheme for run in self._overlapping() for part in run.parts}

    @cached_property
    def labels(self) -> dict[int, list[tuple[int, int, str, str | None]]]:
        """By run: each labelled object's id and stretch, its label, and who gave that."""
        return annotations.labels_by_run(self.folder.db)

    @cached_property
    def person_labels(self) -> list[str]:
        return sorted({label for labels in self.labels.values() for _, _, label, _ in labels})

    @cached_property
    def names(self) -> set[str] | None:
        """The classes, groups and people's labels that were chosen. None if all were."""
        if not self.query.classes:
            return None
        known = {name for scheme in self.schemes.values() for name in (*scheme.classes, *scheme.groups)}
        known.update(self.person_labels)
        found = {pattern: names_like(pattern, known) for pattern in self.query.classes}
        if missing := [pattern for pattern, names in found.items() if not names]:
            raise InputError(f"These runs have no class like {missing[0]!r}. They have: {', '.join(sorted(known))}.")
        return {name for names in found.values() for name in names}

    def wants(self, name: str) -> bool:
        return self.names is None or name in self.names

    def counted_as(self, scheme: Scheme) -> set[str]:
        """The chosen classes, and the members of the chosen groups."""
        names = filter(self.wants, (*scheme.classes, *scheme.groups))
        return {member for name in names for member in scheme.members(name)}

    def stations_at(self, starts: Any) -> list[str | None]:
        return [self._stations[place] for place in self._station_places(starts).tolist()]

    def usual_bin_s(self, most: int) -> float | None:
        """The shortest round length that makes about this many bins at most. None if single windows do."""
        lengths, windows_s = [], [run.window_s for run in self._overlapping()]
        for run in self._overlapping():
            water = self._pooled([run], (), self._keys(3600)).water
            lengths.append(np.nansum(water["end"] - water["start"]))
        if sum(np.divide(lengths, windows_s)) <= most:
            return None
        return next((size for size in _USUAL_S if size >= max(sum(lengths) / most, *windows_s)), _USUAL_S[-1])

    def usual_bin_m(self, most: int) -> int | None:
        """The least round height that makes so many bins at most. None if no chosen water has a depth."""
        water = self._pooled(list(self._overlapping()), (), lambda water, start="start": []).water
        if np.isnan(height := np.fmax.reduce(water["last_top_m"] // 1 - water["top_m"] // 1, initial=np.nan)):
            return None
        return next((size for size in _HEIGHTS_M if height < size * most), _HEIGHTS_M[-1])

    def sensor_names(self) -> list[str]:
        texts = (text for run in self._overlapping() for text in run.outline.state.texts)
        return sorted({name for kind, name in texts if kind == "sensors"} - {"depth_m"})

    def each_bin(self, by: By, bin_s: float | None = None, tables: Collection[str] = USUAL_TABLES) -> Iterator[Bin]:
        return (each for bins in self.bins(by, bin_s, tables) for each in bins)

    def bins(self, by: By, bin_s: float | None = None, tables: Collection[str] = USUAL_TABLES) -> Iterator[Bins]:
        """Run by run and part by part. At least one, or an error. A bin never holds two runs or two parts."""
        bin_s, some, depthless = bin_s or self.query.bin_s, False, False
        if by == "time" and not bin_s and (bin_s := self.usual_bin_s(MOST_BINS)):
            self.note(f"Time is in bins of {bin_s:,g} s. Give --bin-s for others.")
        for run in self._overlapping():
            if run.extent is None:
                self.note(f"{run.name} is left out: it has no frame with a time.")
                continue
            for found in self.bins_of(run, by, bin_s, tables):
                some = True
                yield found
            depthless = depthless or (by == "depth" and not some and len(self._pooled([run], (), self._keys())) > 0)
        if not some:
            words = "No frame of this choice has a depth, or lies in such a cast. Use --by time or --by run."
            raise InputError(words) if depthless else self.nothing()

    def bins_of(self, run: Run, by: By, bin_s: float | None, tables: Collection[str]) -> Iterator[Bins]:
        if bin_s and by in ("time", "depth") and bin_s < run.window_s:
            raise InputError(f"--bin-s is less than the {run.window_s:g} s windows of {run.name}.")
        bin_s = (bin_s or run.window_s) if by == "time" else bin_s if by == "depth" else None
        bin_m = (self.query.bin_m or run.outline.state.bin_m or _USUAL_M) if by == "depth" else None
        casts = self.query.casts if by == "depth" else "all"
        at_stations = by in ("time", "station") or bool(self.query.stations)
        keys = self._keys(bin_s, at_stations, casts == "each", bin_m)
        tally = self._pooled([run], tables, keys, bin_m, self._casts(run, bin_m, bin_s) if bin_m else None)
        if bin_m and (without := int(tally.water["processed"][np.isnan(tally.water["top_m"])].sum())):
            self.note(f"{without:,} frames of {run.name} have no depth, and are in no depth bin.")
        placed = ~np.isnan(tally.water["top_m" if bin_m else "start"]) | (by == "run")
        for part in run.parts:
            own, mix = tally.take(placed & (tally.water["part"] == part.number)), "cells" in tables and run.mix(part)
            places = self._places(own, keys, bool(bin_m))
            pages = own.split(np.arange(len(own)) // _BINS_AT_ONCE)
            for first, page in zip(range(0, len(own), _BINS_AT_ONCE), pages, strict=False):
                stations = self.stations_at(page.water["start"]) if at_stations else [None] * len(page)
                where = stations, places[first : first + _BINS_AT_ONCE], bin_m, casts
                yield Bins(mix.corrected(page) if mix else page, part, self.names, *where)

    def pools(
        self,
        tables: Collection[str],
        step_s: float | None = None,
        bin_m: float | None = None,
        names: Collection[str] | None = None,
    ) -> list[PooledBins]:
        """All runs together, in steps of time and of depth. The pool with the latest water comes last.

        Only parts of one source, model and choice of counting settings are pooled, and only if it fits all or none.
        """
        keys, runs = self._keys(step_s, bin_m=bin_m), list(self._overlapping())
        tally, kinds = self._pooled(runs, tables, keys, bin_m), defaultdict[object, list[ShownPart]](list)
        if not len(tally := tally.take(~np.isnan(tally.water["top_m" if bin_m else "start" if step_s else "run"]))):
            return []
        owners = tally.water["run"] + 1j * tally.water["part"]
        present = set(owners.tolist())
        for part in (part for run in runs for part in run.parts if complex(run.id, part.number) in present):
            kinds[part.kind].append(part)
        found = []
        for parts in kinds.values():
            own = tally.take(np.isin(owners, [complex(part.run.id, part.number) for part in parts]))
            if "cells" in tables and parts[0].scheme.correction:
                each_part = zip(parts, own.split(own.water["run"], own.water["part"]), strict=True)
                own = joined([mix.corrected(each) for part, each in each_part if (mix := part.run.mix(part))])
            found.append(PooledBins(own.pooled(*keys(own.water)[2:]), parts, self.names if names is None else names))
        return sorted(found, key=lambda pool: pool.water["end"].max())

    def facts(self, run: Run, newest_first: bool = False) -> Iterator[Callable[[], Facts]]:
        """For each segment that has something chosen, how to read its facts with only the chosen sightings."""

        def read(segment: Segment) -> Facts:
            stretches, sightings = run.facts(segment)
            return Facts(stretches, sightings[self._chosen(stretches.water)[sightings["row"]] & (sightings["id"] > 0)])

        for segment in run.outline.segments[:: -1 if newest_first else 1]:
            if self._touched(run.rollup(segment, "hours", ()).water):
                yield partial(read, segment)

    def provenance(self, part: ShownPart) -> Json:
        return part.provenance(self._software)

    @cached_property
    def _software(self) -> str:
        return self.folder.software()

    def _overlapping(self) -> Iterator[Run]:
        start, end = self.query.start, self.query.end
        return (run for run in self.runs if not run.extent or (run.extent[0] < end and run.extent[1] > start))

    def _station_places(self, starts: Any) -> Any:
        return np.searchsorted(self._starts, np.nan_to_num(starts, nan=-np.inf) + NEAR_S, "right") - 1

    def _chosen(self, water: Any, start: str = "start") -> Any:
        times = water[start] + NEAR_S
        chosen = ~(times < self.query.start) & ~(times >= self.query.end)
        if self.query.stations:
            wanted = np.array([name in self.query.stations for name in self._stations])
            chosen &= wanted[self._station_places(water[start])]
        return chosen

    def _touched(self, water: Any) -> bool:
        outside = (water["last_start"] + NEAR_S < self.query.start) | (water["start"] + NEAR_S >= self.query.end)
        return not outside.all()

    def _keys(
        self, bin_s: float | None = None, at_stations: bool = False, each_cast: bool = False, bin_m: float | None = None
    ) -> Callable[..., list[Any]]:
        """Bins of time are counted from midnight, 1 January 1970."""

        def keys(water: Any, start: str = "start") -> list[Any]:
            found = [water["run"], water["part"], *([(water[start] + NEAR_S) // bin_s] if bin_s else [])]
            found += [self._station_places(water[start])] if at_stations else []
            found += [water["cast"]] * each_cast
            return found + ([depth_bins(water, bin_m)] if bin_m else [])

        return keys

    def _pooled(
        self,
        runs: Sequence[Run],
        tables: Collection[str],
        keys: Callable[..., list[Any]],
        bin_m: float | None = None,
        casts: Callable[[Collection[str]], Iterator[Tally]] | None = None,
    ) -> Tally:
        def tallies(run: Run) -> Iterator[Tally]:
            found = (self._read(run, segment, tables, keys, bin_m) for segment in run.outline.segments)
            for tally in casts(tables) if casts else filter(None, found):
                yield tally.take(self._chosen(tally.water)).settled(run.frame_ml)

        return accumulated((tally for run in runs for tally in tallies(run)), keys)

    def _read(
        self, run: Run, segment: Segment, tables: Collection[str], keys: Any, bin_m: float | None
    ) -> Tally | None:
        """From a roll-up, unless one of its rows lies in two bins or only partly in the choice."""
        kind, stored = "depths" if bin_m else "hours", [name for name in tables if name != "checks"]
        labels = self.labels.get(run.id, ()) if "checks" in tables else ()
        labelled = any(segment.first <= stretch < segment.stop for _, stretch, _, _ in labels)
        water = (rollup := run.rollup(segment, kind, stored)).water
        if not self._touched(water):
            return None
        ends = [
            [*keys(water, start), self._chosen(water, start), water[start] < self.query.start]
            + ([self._station_places(water[start])] if self.query.stations else [])
            for start in ("start", "last_start")
        ]
        if labelled or not set(stored) <= set(ROLLUPS[kind][0]) or not np.array_equal(ends[0], ends[1], equal_nan=True):
            return self._tally(run, run.facts(segment), tables)
        return rollup

    def _tally(self, run: Run, facts: Facts, tables: Collection[str]) -> Tally:
        tally = facts.tally([name for name in tables if name != "checks"])
        if "checks" in tables and (labels := {each[0]: each[2:] for each in self.labels.get(run.id, ())}):
            checked, names = facts.sightings[np.isin(facts.sightings["id"], list(labels))], list(tally.names)
            kinds = zip(class_keys(checked).tolist(), checked["id"].tolist(), strict=True)
            given = [("checks", kind, *labels[n]) for kind, n in kinds]
            keys = {name: key for key, name in enumerate(dict.fromkeys(given), len(names))}
            values = np.stack([checked[name] for name in ("count", "weight", "variance")], axis=1)
            checks = Sums(checked["row"], np.array([keys[each] for each in given], int), values)
            tally = Tally(tally.water, tally.tables | {"checks": checks}, [*names, *keys])
        return tally

    def _casts(self, run: Run, bin_m: float, bin_s: float | None) -> Any:
        """How to read a run if casts or fractions of a metre are wanted, which no roll-up keeps."""
        casts, outline, query = self.query.casts, run.outline, self.query
        if casts == "all" and not bin_m % 1:
            return None
        if bin_m % 1 and not (outline.state.bin_m and round(bin_m / outline.state.bin_m, 9) % 1 == 0):
            raise InputError(
                f"{run.name} was not counted with --bin-m {bin_m:g}, which fractions of a metre need."
                " Give whole metres, or process it again."
            )
        first, last = run.extent or (0, 0)
        whole = not (bin_s or query.stations or run.amendment.excluded) and query.start <= first and last <= query.end
        whole = whole and bin_m == outline.state.bin_m and sum(len(p.pieces) for p in run.parts) <= len(outline.parts)

        def tallies(tables: Collection[str]) -> Iterator[Tally]:
            (numbers, own_casts, directions), earlier = run.casts, 0
            for segment in (*outline.pooled, *outline.segments):
                water = (tally := self._tally(run, run.facts(segment), tables)).water
                if segment.first < 0:
                    known = np.ones(len(water), bool)
                    earlier = np.fmax.reduce(water["cast"], initial=earlier)
                    lacking = not whole or (casts == "each" and np.isnan(water["cast"]).any())
                else:
                    known = np.isin(water["number"], numbers)
                    places = np.searchsorted(numbers, water["number"][known])
                    water["cast"][known], water["direction"][known] = own_casts[places] + earlier, directions[places]
                    known |= np.isnan(water["top_m"])
                    lacking = not outline.pooled and (water["processed"] * ~known).any()
                if lacking:
                    raise InputError(
                        f"{run.name} was counted by streamer 0.1.0, which kept casts and fractions of a metre only as"
                        " --bin-m and --casts then asked, and only for all of a run. Give whole metres and no --casts."
                    )
                direction = {"down": 1, "up": -1}.get(casts)
                yield tally.take(known & (water["direction"] == direction) if direction else known)

        return tallies

    def _places(self, tally: Tally, keys: Any, by_depth: bool) -> list[Any]:
        """Each bin's start, end and position. Depth bins have those of their profile."""
        if "fixes" not in tally.tables or not len(tally):
            return [None] * len(tally)
        shared = keys(tally.water)[: -1 if by_depth else None]
        profiles = Figures(Tally(tally.water, {"fixes": tally.tables["fixes"]}).pooled(*shared), Scheme(), None)
        spans = zip(profiles.water[["start", "end"]].tolist(), profiles.positions, strict=True)
        places = [(*span, position or self.position) for span, position in spans]
        return [places[row] for row in np.append(0, np.diff(np.nan_to_num(shared)).any(axis=0).cumsum())]
