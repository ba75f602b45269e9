"""A cruise report: one HTML file, which needs no network."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from streamer.counting.figures import ALL, nulled
from streamer.exports import plots
from streamer.exports.metadata import Metadata
from streamer.exports.overview import Overview, PooledTotal, line_of
from streamer.exports.pages import render
from streamer.exports.plots import Step
from streamer.store.amendments import in_words
from streamer.store.bins import PooledBins
from streamer.store.picture_queries import pictured
from streamer.store.pictures import stored_crops
from streamer.store.selection import Selection

_TOTALS_DRAWN, _CLASSES_DRAWN, _CLASSES_SHOWN, _TIME_BINS, _DEPTH_BINS = 4, 5, 16, 400, 25
_PLACES, _TRIED, _SHOWN, _MOST_BYTES = 16, 400, 8, 100_000
T = TypeVar("T")


def write(selection: Selection, metadata: Metadata, path: Path) -> int:
    overview = Overview(selection, ("cells", "sizes"))
    drawn = {total.pool.kind: _drawn(total) for total in overview.totals[:_TOTALS_DRAWN]}
    names = {name for each in drawn.values() for name in each if name}
    step_s = selection.query.bin_s or selection.usual_bin_s(_TIME_BINS) or min(run.window_s for run in selection.runs)
    series = {pool.kind: pool for pool in selection.pools(("counts", "fixes"), step_s, names=names)}
    bin_m = math.ceil(selection.query.bin_m or selection.usual_bin_m(_DEPTH_BINS) or 0)
    profiles = {pool.kind: pool for pool in selection.pools(["counts"], None, bin_m, names)} if bin_m else {}
    frames: dict[tuple[float, float], Counter[str]] = defaultdict(Counter)
    for water in (water for pool in series.values() for water in pool.water):
        frames[water["start"], water["end"]].update({outcome: water[outcome] for outcome in plots.COLOURS})

    def pictures(total: PooledTotal) -> dict[str, object]:
        kind, (start, end) = total.pool.kind, total.pool.water[["start", "end"]][0]
        shown, timed = drawn[kind] if total.body["volume_ml"] else [], series[kind]
        track = [(*at, step.value) for at, step in zip(timed.positions, _steps(timed, ALL), strict=True) if at]
        sizes = Counter[tuple[float, float]]()
        for name in selection.counted_as(total.pool.scheme) & (spectra := total.pool.spectra(0)).keys():
            sizes.update({(low, high): int(count) for low, high, count in spectra[name]})
        return {
            "series": {name: plots.series(_steps(timed, name), start, end) for name in shown},
            "profiles": {
                name: plots.profile(_steps(profiles[kind], name, bin_m)) for name in shown if kind in profiles
            },
            "track": track and plots.track(track),
            "spectrum": sizes and plots.spectrum(sizes),
            "examples": _examples(selection, total),
        }

    stations = selection.each_bin("station", tables=("counts", "texts", "fixes")) if selection.folder.stations() else ()
    runs, notes = [run for run in selection.runs if run.id in overview.run_ids], selection.folder.notes()
    page = render(
        "report.html",
        about=metadata,
        choice=selection.query,
        overview=overview,
        drawn=[pictures(total) for total in overview.totals[:_TOTALS_DRAWN]],
        colours=plots.COLOURS,
        coverage=plots.coverage({span: n for span, n in frames.items() if n.total()}, overview.start, overview.end),
        stations=[line_of(selection, each) for each in stations if each.station],
        notes=[(run.name, *note) for run in runs for note in notes[run.id]],
        amendments=[(run.name, each.time, in_words(each.given), each.why) for run in runs for each in run.history],
    )
    path.write_text(page, encoding="utf-8")
    return len(runs)


def _drawn(total: PooledTotal) -> list[str | None]:
    rows = [row for row in total.rows if row["per_litre"] is not None]
    only_one = len(rows) == 1 and rows[0]["count"] == total.body["objects"]
    return [ALL, *(row["name"] for row in rows[: 0 if only_one else _CLASSES_DRAWN])]


def _steps(pool: PooledBins, name: str | None, bin_m: float | None = None) -> list[Step]:
    """Through time, or by depth."""
    tops = pool.water["top_m"] // (bin_m or 1) * (bin_m or 1)
    edges = (tops, tops + bin_m) if bin_m else (pool.water["start"], pool.water["end"])
    return list(map(Step, *map(nulled, (*edges, *pool.concentrations(name)))))


def _examples(selection: Selection, total: PooledTotal) -> dict[str, list[tuple[str, float, str | None]]]:
    """For each class a few pictures, spread through the cruise and not the model's best, with a size and a label."""
    found, labels = defaultdict[str, dict[int, float]](dict), dict[int, str]()
    places = [(part, read) for part in total.pool.parts for read in selection.facts(part.run)]
    for part, read in _spread(places, _PLACES):
        own = read().of_part(part.number)
        labels |= {number: label for number, _, label, _ in selection.labels.get(part.run.id, ())}
        for name, number, esd_um in zip(part.counted_as(own), own["id"].tolist(), own["esd_um"].tolist(), strict=True):
            found[name][number] = esd_um
    shown: dict[str, list[Any]] = defaultdict(list)
    for name in [row["name"] for row in total.rows if row["kind"] == "class"][:_CLASSES_SHOWN]:
        db = selection.folder.db
        for crop in stored_crops(db, _spread(pictured(db, _spread(list(found[name]), _TRIED)), _SHOWN)):
            if len((file := crop.file())[1]) <= _MOST_BYTES:
                shown[name].append((plots.data_uri(*file), found[name][crop.object_id], labels.get(crop.object_id)))
    return shown


def _spread(items: Sequence[T], most: int) -> Sequence[T]:
    return items if len(items) <= most else [items[i * len(items) // most] for i in range(most)]
