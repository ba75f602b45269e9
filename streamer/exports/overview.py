"""Totals over many runs, for the report and the summary."""

from collections import Counter
from typing import NamedTuple

from streamer.base.records import Json
from streamer.store.bins import Bin, PooledBins
from streamer.store.selection import Selection


class PooledTotal(NamedTuple):
    """Of the parts that were counted alike."""

    pool: PooledBins
    body: Json
    rows: list[Json]  # groups and then classes, the commonest first. Those never seen only if they were asked for

    @property
    def source(self) -> str:
        return self.pool.part.run.source

    @property
    def runs(self) -> int:
        return len({part.run.id for part in self.pool.parts})


class SampleLine(NamedTuple):
    """What is kept of each sample, since a whole bin is large."""

    run: str
    station: str | None
    start: float
    end: float
    position: tuple[float, float] | None
    layer: tuple[float, float] | None
    body: Json
    commonest: list[Json]


def line_of(selection: Selection, each: Bin) -> SampleLine:
    rows = (row for row in each.figures.rows(each.row) if row["count"] and (row["kind"] == "class" or selection.names))
    place = each.station, each.start, each.end, each.position, each.layer
    return SampleLine(each.run.name, *place, each.total, sorted(rows, key=lambda row: -row["count"])[:3])


class Overview:
    def __init__(self, selection: Selection, tables: tuple[str, ...] = ()) -> None:
        self.lines: list[SampleLine] = []
        self.frames, self.run_ids = Counter[str](), set[int]()
        self.provenance: dict[tuple[str | None, ...], list[str]] = {}
        for each in selection.each_bin("run", tables=("counts", "texts", "fixes")):
            self.lines.append(line_of(selection, each))
            self.frames.update(each.total["frames"])
            self.run_ids.add(each.run.id)
            self.provenance.setdefault(tuple(selection.provenance(each.part).values()), []).append(each.run.name)
        self.totals = []
        for pool in selection.pools(("counts", "texts", "checks", *tables)):
            seen = (row for row in pool.rows() if row["count"] or row["person_count"] or selection.names)
            rows = sorted(seen, key=lambda row: (row["kind"] != "group", -(row["count"] or 0)))
            self.totals.append(PooledTotal(pool, pool.body(names=False), rows))
        self.totals.sort(key=lambda total: -total.body["objects"])
        self.start, self.end = min(line.start for line in self.lines), max(line.end for line in self.lines)
        self.objects = sum(line.body["objects"] for line in self.lines)
        self.litres = sum(line.body["sampled_ml"] or 0 for line in self.lines) / 1000 or None
        # Alerts go by this computer's clock, and those of a recording are raised long after it was made.
        self.alerts = selection.folder.alerts_by_kind(self.start, self.end)
