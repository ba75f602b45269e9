"""Abundance in the water that a view asks for: in all, over time and by depth."""

import math
from operator import itemgetter

import numpy as np

from streamer.base.records import Json
from streamer.counting.figures import ALL, nulled
from streamer.counting.windows import NEAR_S
from streamer.learning.teaching.audit import validated
from streamer.store.bins import PooledBins
from streamer.store.folder import Folder
from streamer.store.selection import Selection
from streamer.web.view_request import ViewRequest
from streamer.web.views.stored import select

# Correcting a point takes several times as long as counting it.
_MOST_POINTS, _MOST_CORRECTED_POINTS, _MOST_COLUMNS, _MOST_DEPTH_BINS = 160, 48, 90, 30
# From an hour on, each is a multiple of what the record's roll-ups pool.
_STEPS_S = (60, 120, 300, 600, 1200, 1800, 3600, 7200, 10_800, 21_600, 43_200)
_DAY_S = 86_400
_KEPT = ("model", "frames", "volume_ml", "sampled_ml", "objects", "per_litre", "per_litre_95", "reason", "misfit")


def totals(folder: Folder, request: ViewRequest) -> Json:
    """Of what was counted in the same way as the latest water. `other_objects` were not, for `other_reason`."""
    selection, about = select(folder, request)
    about["runs"] = [run.id for run in selection.runs]
    if not (pools := selection.pools(["counts", "sizes", "texts", *["cells"] * request.corrected])):
        return about | {"objects": None, "classes": {}}
    *others, latest = pools
    body = latest.body()
    about |= {key: body[key] for key in _KEPT if key in body}
    about |= {kind: {name: _row(row) for name, row in body.get(kind, {}).items()} for kind in ("classes", "groups")}
    return about | {
        "seawater": body["sampled_ml"] != body["volume_ml"],
        "other_objects": int(sum(other.water["objects"].sum() for other in others)),
        "other_reason": " or ".join(dict.fromkeys(_difference(other, latest) for other in others)) or None,
        "correctable": latest.scheme.correction is not None,
        "validated": validated(folder, latest.part.model),
    }


def series(folder: Folder, request: ViewRequest) -> Json:
    """A point for each step that has frames. A step without any has no point."""
    selection, about = select(folder, request)
    step_s, points = _step_s(selection, about, _MOST_CORRECTED_POINTS if request.corrected else _MOST_POINTS), []
    tables = ["counts", "texts", "fixes", *["cells"] * request.corrected]
    for pool in selection.pools(tables, step_s, names=request.classes):
        for row, (start, end) in enumerate(pool.water[["start", "end"]].tolist()):
            body, (lat, lon) = pool.body(row), pool.positions[row] or (None, None)
            points.append(
                {"start": start, "end": end, "lat": lat, "lon": lon, "sensors": pool.sensors(row)}
                | {key: body[key] for key in _KEPT if key in body}
                | {"classes": {name: _row(each) for name, each in (body["classes"] | body.get("groups", {})).items()}}
            )
    return about | {"step_s": step_s, "points": sorted(points, key=itemgetter("end"))}


def depth(folder: Folder, request: ViewRequest) -> Json:
    """A profile of each chosen class in the water that `totals` has, and a section of the first. Counts are raw."""
    (selection, about), names = select(folder, request), request.classes or [""]
    bin_m, step_s = selection.usual_bin_m(_MOST_DEPTH_BINS), _step_s(selection, about, _MOST_COLUMNS)
    if not (bin_m and step_s):
        return {"bin_m": None}
    sections = selection.pools(["counts"], step_s, bin_m, names[:1])
    layers = [(pool.water["top_m"] // bin_m).astype(int) for pool in sections]
    top, first = min(each.min() for each in layers), about["start"] // step_s
    grid = np.full((math.ceil(about["end"] / step_s - first), max(each.max() for each in layers) - top + 1), np.nan)
    for pool, own in zip(sections, layers, strict=True):
        columns = np.clip((pool.water["start"] + NEAR_S) // step_s - first, 0, len(grid) - 1).astype(int)
        known = ~np.isnan(values := pool.concentrations(names[0] or ALL)[0])
        grid[columns[known], own[known] - top] = values[known]
    latest, profiles = sections[-1].profile(bin_m, names), {}
    for name in names:
        profile = np.full((3, grid.shape[1]), np.nan)
        profile[:, (latest.water["top_m"] // bin_m).astype(int) - top] = latest.concentrations(name or ALL)
        profiles[name] = dict(zip(("per_litre", "low", "high"), nulled(profile), strict=True))
    section = {"of": names[0], "start": first * step_s, "step_s": step_s, "per_litre": nulled(grid)}
    return {"bin_m": bin_m, "top_m": float(top * bin_m), "profiles": profiles, "section": section}


def _step_s(selection: Selection, about: Json, most: int) -> float | None:
    if not selection.runs:
        return None
    least, window_s = (about["end"] - about["start"]) / most, max(run.window_s for run in selection.runs)
    if (windows := window_s * max(1, math.ceil(least / window_s))) <= _STEPS_S[0] / 2 or windows == window_s:
        return float(windows)
    return next((step for step in _STEPS_S if step >= max(least, window_s)), _DAY_S * math.ceil(least / _DAY_S))


def _difference(other: PooledBins, latest: PooledBins) -> str:
    if other.part.run.source != latest.part.run.source:
        return "another instrument saw"
    if other.part.model != latest.part.model:
        return "another model counted"
    if other.part.recorded.method != latest.part.recorded.method:
        return "were counted with other settings"
    return "the model does not fit" if other.misfit else "the model fits"


def _row(row: Json) -> Json:
    """The corrected figures, if they were asked for, take the place of the raw ones."""
    corrected = row.get("corrected_count") is not None
    shown = {key: row["corrected_" * corrected + key] for key in ("count", "per_litre", "per_litre_95")}
    return shown | {key: row[key] for key in ["size_spectrum"] if key in row}
