"""Totals over many runs, for the report and the summary."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from streamer.base.records import Json
from streamer.counting.tally import Tally
from streamer.exports.bins import Bin, bins
from streamer.exports.counts import Row, class_rows
from streamer.exports.selection import Selection


class Kind(NamedTuple):
    """Only bins that agree in these are pooled."""

    source: str
    model: str | None
    misfit: str | None
    dilution: float | None


def kind_of(each: Bin) -> Kind:
    return Kind(each.run.source, each.part.model, each.part.misfit, each.body.get("dilution"))


@dataclass
class Pool:
    selection: Selection
    total: Bin
    runs: set[int] = field(default_factory=set)
    sizes: Counter[tuple[float, float]] = field(default_factory=Counter)

    def add(self, each: Bin) -> None:
        total = self.total
        total.start, total.end = min(total.start, each.start), max(total.end, each.end)
        total.tally.merge(each.tally)
        total.checks += each.checks
        self.runs.add(each.run.id)
        for name in self.selection.counted_as(self.selection.schemes[each.part.model]):
            for low, high, count in each.body["classes"][name].get("size_spectrum", ()):
                self.sizes[low, high] += count

    @cached_property
    def rows(self) -> list[Row]:
        """Groups and then classes, the commonest first. Those never seen are left out, unless they were asked for."""
        rows = class_rows(self.selection, self.total)
        seen = (row for row in rows if row.count or row.person_count or self.selection.choice.classes)
        return sorted(seen, key=lambda row: (row.kind != "group", -(row.count or 0)))


class Line(NamedTuple):
    """What is kept of each sample, since a whole bin is large."""

    source: str
    run: str
    station: str | None
    start: float
    end: float
    position: tuple[float, float] | None
    layer: tuple[float, float] | None
    body: Json
    commonest: list[Row]


def line_of(selection: Selection, each: Bin) -> Line:
    rows = (
        row for row in class_rows(selection, each) if row.count and (row.kind == "class" or selection.choice.classes)
    )
    body = {key: value for key, value in each.body.items() if key not in ("classes", "groups")}
    place = each.stretch.station, each.start, each.end, each.position, each.layer
    return Line(each.run.source, each.run.name, *place, body, sorted(rows, key=lambda row: -(row.count or 0))[:3])


class Overview:
    def __init__(self, selection: Selection) -> None:
        pools: dict[Kind, Pool] = {}
        self.lines: list[Line] = []
        self.frames = Counter[str]()
        self.provenance: dict[tuple[str | None, ...], list[str]] = {}
        for each in bins(selection, "run"):
            if (kind := kind_of(each)) not in pools:
                pools[kind] = Pool(selection, Bin(each.stretch, each.part, each.start, each.end, Tally()))
            pools[kind].add(each)
            self.lines.append(line_of(selection, each))
            self.frames.update(each.tally.frames)
            made = tuple(selection.provenance(each.run, each.part).values())
            self.provenance.setdefault(made, []).append(each.run.name)
        self.pools = dict(sorted(pools.items(), key=lambda item: -item[1].total.body["objects"]))
        self.run_ids = {number for pool in pools.values() for number in pool.runs}
        self.start, self.end = min(line.start for line in self.lines), max(line.end for line in self.lines)
        self.objects = sum(line.body["objects"] for line in self.lines)
        self.litres = sum(line.body["volume_ml"] or 0 for line in self.lines) / 1000 or None
        # Alerts go by this computer's clock, and those of a recording are raised long after it was made.
        self.alerts = selection.folder.db.execute(
            "SELECT kind, count(*), max(time), message FROM alerts WHERE state = 'raised' AND time >= ? AND time < ?"
            " GROUP BY kind ORDER BY 2 DESC",
            (self.start, self.end),
        ).fetchall()
