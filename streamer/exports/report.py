"""A cruise report: one HTML file, which needs no network."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from streamer.base.records import Json
from streamer.counting.tally import Tally
from streamer.exports import plots
from streamer.exports.bins import Bin, bins, usual_bin_s
from streamer.exports.examples import examples
from streamer.exports.overview import Kind, Overview, Pool, kind_of, line_of
from streamer.exports.pages import render
from streamer.exports.plots import Step
from streamer.exports.selection import Selection, Stretch
from streamer.store.run import StoredPart

_POOLS_DRAWN, _CLASSES_DRAWN, _CLASSES_SHOWN, _TIME_BINS, _DEPTH_BINS = 4, 5, 16, 400, 25
_ALL = None


@dataclass
class _Section:
    """What is drawn of one pool."""

    pool: Pool
    series: dict[str | None, list[Step]] = field(default_factory=lambda: defaultdict(list))
    track: list[tuple[float, float, float | None]] = field(default_factory=list)
    places: list[tuple[Stretch, StoredPart]] = field(default_factory=list)
    metres: dict[int, Tally] = field(default_factory=lambda: defaultdict(Tally))

    @property
    def drawn(self) -> list[str | None]:
        rows = [row for row in self.pool.rows if row.per_litre is not None]
        if len(rows) == 1 and rows[0].count == self.pool.total.body["objects"]:
            return [_ALL]
        return [_ALL, *(row.name for row in rows[:_CLASSES_DRAWN])]

    def add(self, each: Bin) -> None:
        for name in self.drawn:
            self.series[name].append(_step(each.start, each.end, each.body, name))
        if each.position:
            self.track.append((*each.position, each.body["per_litre"]))
        if each.body["objects"]:
            self.places.append((each.stretch, each.part))
        for metre, tally in each.metres.items():
            self.metres[metre].merge(tally)

    def pictures(self, selection: Selection) -> dict[str, object]:
        total, measured = self.pool.total, self.pool.total.body["volume_ml"]
        names = [row.name for row in self.pool.rows if row.kind == "class"][:_CLASSES_SHOWN]
        return {
            "series": {n: plots.series(s, total.start, total.end) for n, s in self.series.items() if measured},
            "profiles": self._profiles(selection.choice.bin_m) if self.metres and measured else {},
            "track": self.track and plots.track(self.track),
            "spectrum": self.pool.sizes and plots.spectrum(self.pool.sizes),
            "examples": examples(selection, self.places, names),
        }

    def _profiles(self, bin_m: float | None) -> dict[str | None, str]:
        least = (max(self.metres) - min(self.metres)) / _DEPTH_BINS
        height = math.ceil(bin_m or next((size for size in (1, 2, 5, 10, 20, 50, 100) if size >= least), least))
        layers: dict[int, Tally] = defaultdict(Tally)
        for metre, tally in self.metres.items():
            layers[metre // height * height].merge(tally)
        bodies = {top: self.pool.total.run.report(self.pool.total.part, tally) for top, tally in layers.items()}
        return {
            name: plots.profile([_step(top, top + height, body, name) for top, body in bodies.items()])
            for name in self.drawn
        }


def write(selection: Selection, path: Path) -> int:
    overview = Overview(selection)
    sections = {kind: _Section(pool) for kind, pool in list(overview.pools.items())[:_POOLS_DRAWN]}
    frames: dict[tuple[float, float], Counter[str]] = defaultdict(Counter)
    bin_s = selection.choice.bin_s or usual_bin_s(selection, _TIME_BINS)
    for each in bins(selection, "time", bin_s, layered=True):
        frames[each.start, each.end].update(each.tally.frames)
        if section := sections.get(kind_of(each)):
            section.add(each)
    stations = bins(selection, "station") if selection.folder.stations() else ()
    runs = [run for run in selection.runs if run.id in overview.run_ids]
    drawn: dict[Kind, dict[str, object]] = {kind: section.pictures(selection) for kind, section in sections.items()}
    page = render(
        "report.html",
        about=selection.metadata,
        choice=selection.choice,
        overview=overview,
        drawn=drawn,
        colours=plots.COLOURS,
        coverage=frames and plots.coverage(frames, overview.start, overview.end),
        stations=[line_of(selection, each) for each in stations if each.stretch.station],
        notes=[(run.name, *note) for run in runs for note in run.notes()],
        amendments=[(run.name, *change) for run in runs for change in _history(selection, run.id)],
    )
    path.write_text(page, encoding="utf-8")
    return len(runs)


def _step(start: float, end: float, body: Json, name: str | None) -> Step:
    figures = body if name is _ALL else body["classes"].get(name) or body["groups"][name]
    return Step(start, end, figures["per_litre"], *(figures["per_litre_95"] or (None, None)))


def _history(selection: Selection, run_id: int) -> list[tuple[float, str, str | None]]:
    query = "SELECT time, change, why FROM amendments WHERE run_id = ? ORDER BY id"
    return selection.folder.db.execute(query, (run_id,)).fetchall()
