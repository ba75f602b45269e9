"""Abundance in a scope: in all, and over time."""

import math
from collections.abc import Iterator

from streamer.base.records import Json
from streamer.counting.windows import Window
from streamer.learning.teaching.audit import validated
from streamer.store.folder import Folder
from streamer.store.run import Run, StoredPart
from streamer.web.scope import Scope
from streamer.web.views.water import Water, decoder, find, pool

# Correcting a point takes several times as long as counting it.
_MOST_POINTS, _MOST_CORRECTED_POINTS = 160, 48
_KEPT = ("model", "frames", "volume_ml", "objects", "per_litre", "per_litre_95", "reason", "misfit")


def totals(folder: Folder, scope: Scope) -> Json:
    """For the latest model in the scope. `other_objects` were counted by other models."""
    water = find(folder, scope)
    pools = pool((None, *piece) for run in water.runs for piece in _pieces(run, water, scope))
    about = {"start": water.start, "end": water.end, "runs": [run.id for run in water.runs]}
    if not pools:
        return about | {"objects": None, "classes": {}}
    latest = pools[-1]
    body = latest.report(folder, scope.corrected)
    model = latest.part.model
    return (
        about
        | {key: body[key] for key in _KEPT if key in body}
        | {
            "classes": {name: _row(row, scope) for name, row in body["classes"].items()},
            "groups": {name: _row(row, scope) for name, row in body.get("groups", {}).items()},
            "seawater": latest.diluted,
            "other_objects": sum(sum(other.window.tally.counts.values()) for other in pools[:-1]),
            "correctable": folder.scheme(model).correction is not None,
            "validated": model is not None and validated(folder.db, model),
        }
    )


def series(folder: Folder, scope: Scope) -> Json:
    """A point for each step that has frames. A step without any has no point."""
    water = find(folder, scope)
    if not water.runs:
        return {"start": water.start, "end": water.end, "step_s": None, "points": []}
    step, decode = water.step_s(_MOST_CORRECTED_POINTS if scope.corrected else _MOST_POINTS), decoder(scope.corrected)
    pools = pool(
        ((run.source, round(window.start - run.amendment.shift_s, 3) // step), part, window)
        for run in water.runs
        for part, window in run.pools(water.start, water.end, step, decode)
    )
    points = []
    for each in pools:
        body, window = each.report(folder, scope.corrected), each.window
        rows = body["classes"] | body.get("groups", {})
        lat, lon = window.position or (None, None)
        points.append(
            {"start": window.start, "end": window.end, "lat": lat, "lon": lon, "sensors": window.means()}
            | {key: body[key] for key in _KEPT if key in body}
            | {"classes": {name: _row(rows[name], scope) for name in scope.classes if name in rows}}
        )
    return {"start": water.start, "end": water.end, "step_s": step, "points": points}


def _pieces(run: Run, water: Water, scope: Scope) -> Iterator[tuple[StoredPart, Window]]:
    first, last = run.extent or (0, 0)
    pieces: Iterator[tuple[StoredPart, Window]]
    if len(water.runs) == 1 and water.start <= first and last <= water.end:
        # One whole run shows exactly what was published.
        pieces = ((part, Window(first, last, tally)) for part, tally in run.totals().items())
    else:
        pieces = run.pools(water.start, water.end, math.inf, decoder(scope.corrected, scope.classes))
    for part, window in pieces:
        window.tally.shift_spectra(round(3 * math.log2(run.amendment.scale_factor)))
        yield part, window


def _row(row: Json, scope: Scope) -> Json:
    """The corrected figures, if they were asked for, take the place of the raw ones."""
    shown: Json = {key: row[key] for key in ("count", "per_litre", "per_litre_95", "size_spectrum") if key in row}
    if scope.corrected and (count := row.get("corrected_count")) is not None:
        shown["count"], shown["per_litre"] = count, row["corrected_per_litre"]
        if row["per_litre"] is not None:
            shown["per_litre_95"] = _corrected_interval(row)
    return shown


def _corrected_interval(row: Json) -> list[float]:
    """The corrected count's interval as a concentration, at least as wide as shedding makes the raw one."""
    value, (low, high), (raw_low, raw_high) = row["corrected_per_litre"], row["corrected_count_95"], row["per_litre_95"]
    if not value or not row["corrected_count"]:
        return [0.0, raw_high]
    per_count = value / row["corrected_count"]
    if not row["per_litre"]:
        return [low * per_count, high * per_count]
    shift = value / row["per_litre"]
    return [min(low * per_count, raw_low * shift), max(high * per_count, value + raw_high - row["per_litre"])]
