"""Abundance by depth: a profile of each chosen class, and a time-depth section of the first."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamer.base.records import UNKNOWN, Floats, Json
from streamer.counting.intervals import count_interval
from streamer.counting.windows import Window
from streamer.store.folder import Folder
from streamer.store.results import EVERYTHING, layer_rows
from streamer.store.run import Run, StoredPart
from streamer.store.schema import text
from streamer.web.scope import Scope
from streamer.web.views.water import Water, find

_MOST_COLUMNS, _MOST_BINS = 90, 30
_BINS_M = (1, 2, 5, 10, 20, 50, 100, 200, 500)


class _Cells(NamedTuple):
    """Columns with a row for each piece of water or count."""

    time: Floats
    metre: Floats
    weighted: Floats
    variance: Floats
    litres: Floats


def depth(folder: Folder, scope: Scope) -> Json:
    """Counts are raw. The profile is for the latest model in the scope."""
    water, names = find(folder, scope), scope.classes or [EVERYTHING]
    if not water.runs:
        return {"bin_m": None}
    step, model = water.step_s(_MOST_COLUMNS), max(water.runs, key=lambda run: run.extent or ()).parts[-1].model
    section = _cells(folder, water, names[:1], step)[names[0]]
    profiles = _cells(folder, water, names, math.inf, (model,))
    metres = np.concatenate([cells.metre for cells in (section, *profiles.values())])
    if not len(metres):
        return {"bin_m": None}
    bin_m = next((size for size in _BINS_M if np.ptp(metres) < size * _MOST_BINS), _BINS_M[-1])
    top = metres.min() // bin_m
    bins = int(metres.max() // bin_m - top) + 1

    def per_litre(cells: _Cells, places: Floats, size: int) -> Floats:
        weighted, variance, litres = (np.bincount(places.astype(int), column, size) for column in cells[2:])
        interval = count_interval(weighted, variance, np.maximum(1, variance / np.maximum(weighted, 1)))
        return np.asarray(np.stack([weighted, *interval]) / np.where(litres > 0, litres, np.nan))

    first = water.start // step
    columns = int(math.ceil(water.end / step) - first)
    column = np.clip(section.time // step - first, 0, columns - 1)
    grid = per_litre(section, column * bins + section.metre // bin_m - top, columns * bins)[0]
    # The encoder writes NaN, which here is no water, as null.
    return {
        "bin_m": bin_m,
        "top_m": float(top * bin_m),
        "profiles": {
            name: dict(
                zip(("per_litre", "low", "high"), per_litre(c, c.metre // bin_m - top, bins).tolist(), strict=True)
            )
            for name, c in profiles.items()
        },
        "section": {
            "of": names[0],
            "start": first * step,
            "step_s": step,
            "per_litre": grid.reshape(-1, bins).tolist(),
        },
    }


def _cells(
    folder: Folder, water: Water, names: Sequence[str], step: float, models: Sequence[str | None] = ()
) -> dict[str, _Cells]:
    found: dict[str, list[Floats]] = {name: [np.empty((0, 5))] for name in names}
    for run in water.runs:
        parts = [part for part in run.parts if not models or part.model in models]
        members = {(part, name): _members(folder, part, name) for part in parts for name in names}
        rows = defaultdict(list)
        for name, number, *figures in _rows(run, water, step, {EVERYTHING}.union(*members.values())):
            rows[number, name].append(figures)
        for (part, name), stored in members.items():
            if stored and (part.number, EVERYTHING) in rows:
                litres = _amended(run, part, rows[part.number, EVERYTHING]) * (1, 1, 0, 0, 1)
                counts = [
                    _amended(run, part, rows.get((part.number, member), [])) * (1, 1, 1, 1, 0) for member in stored
                ]
                found[name] += [litres, *counts]
    return {name: _Cells(*np.concatenate(pieces).T) for name, pieces in found.items()}


def _members(folder: Folder, part: StoredPart, name: str) -> Sequence[str]:
    """The stored names that make up a class or group. None do if it was not looked for."""
    scheme = folder.scheme(part.model)
    if name == EVERYTHING or part.misfit:
        return [EVERYTHING] if name in (EVERYTHING, UNKNOWN) else []
    return [name] if name in scheme.classes else scheme.groups.get(name, [])


def _rows(run: Run, water: Water, step: float, names: set[str]) -> Iterator[tuple[Any, ...]]:
    """Name, part, time, metre, weighted count, variance, amount, and whether that amount is in mL."""
    unclosed = run.open_window(water.start, water.end)
    windows = [(len(run.parts), unclosed)] if unclosed else []
    for span, first, stop in run.cover(water.start, water.end, step):
        if span:
            yield from run.db.execute(
                "SELECT name, part, start_time, metre, weighted, variance, amount, measured FROM layers"
                " WHERE run_id = ? AND span_s = ? AND name IN (SELECT value FROM json_each(?))"
                " AND start_time >= ? AND start_time < ?",
                (run.id, span, text(sorted(names)), first, stop),
            ).fetchall()
        else:
            rows = run.db.execute(
                "SELECT part, detail FROM windows WHERE run_id = ? AND start_time >= ? AND start_time < ?",
                (run.id, first, stop),
            )
            windows += [(part, msgspec.json.decode(detail, type=Window)) for part, detail in rows]
    for part, window in windows:
        for name, metre, measured, _, *figures in layer_rows(window):
            if name in names:
                yield name, part, window.start, metre, *figures, measured


def _amended(run: Run, part: StoredPart, rows: Sequence[Sequence[float]]) -> Floats:
    """The columns of `_Cells`, for the rows that have a volume."""
    table, amendment = np.array(rows, float).reshape(-1, 6), run.amendment
    ml = np.where(table[:, 5] > 0, 1.0, amendment.frame_ml or run.frame_ml or 0)
    if table[:, 4].any():
        found = run.db.execute("SELECT dilution FROM parts WHERE run_id = ? AND part = ?", (run.id, part.number))
        factor = np.where(table[:, 0] < run.put_right.get("volume_factor", math.inf), amendment.volume_factor, 1)
        table[:, 4] *= ml * factor / 1000 / (amendment.dilution or found.fetchone()[0] or 1)
    table[:, 0] += amendment.shift_s
    return table[ml > 0, :5]
