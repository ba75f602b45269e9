"""Stored crops, and what is needed to draw them to scale."""

from collections.abc import Sequence

import msgspec

from streamer.base.records import Json
from streamer.imaging.decode import encode
from streamer.store.folder import Folder
from streamer.store.pictures import picture_of
from streamer.store.run import Run
from streamer.store.schema import text
from streamer.web.scope import Scope
from streamer.web.views.water import Water, find

_EACH = 12
# How far back to look for a rare class, in windows and in runs.
_MOST_WINDOWS, _MOST_RUNS = 2000, 20


def newest(folder: Folder, scope: Scope) -> Json:
    """Each chosen class's latest crops in the scope."""
    water = find(folder, scope)
    found: dict[str, list[int]] = {name: [] for name in scope.classes}
    for run in sorted(water.runs, key=lambda run: run.extent or ())[: -_MOST_RUNS - 1 : -1]:
        for name, ids in found.items():
            if len(ids) < _EACH:
                ids += _newest(folder, run, water, name, _EACH - len(ids))
    sizes = describe(folder, [object_id for ids in found.values() for object_id in ids])
    return {"classes": {name: [sizes[n] for n in ids if n in sizes] for name, ids in found.items()}}


def describe(folder: Folder, ids: Sequence[int]) -> dict[int, Json]:
    rows = folder.db.execute(
        "SELECT id, run_id, part, time, esd_um, depth_m, pictures.width FROM objects JOIN pictures ON object_id = id"
        " WHERE id IN (SELECT value FROM json_each(?))",
        (text(ids),),
    ).fetchall()
    runs = {run.id: run for run in folder.runs()} if rows else {}
    scales = {part: _um_per_px(folder, *part) for part in {row[1:3] for row in rows}}
    described = {}
    for object_id, run_id, part, time, esd_um, depth_m, our_width in rows:
        amendment = runs[run_id].amendment_at(time)
        scale, factor = scales[run_id, part], amendment.scale_factor
        if factor != 1:
            scale = amendment.wrong.get("um_per_px", (0, scale))[1]
        if isinstance(scale, list):
            # Our own crops have square pixels, and an instrument's are as it sent them.
            scale = min(scale) if our_width else scale[0]
        described[object_id] = {"id": object_id, "time": time + amendment.shift_s, "depth_m": depth_m} | {
            "esd_um": esd_um and esd_um * factor,
            "um_per_px": scale and scale * factor,
        }
    return described


def png(folder: Folder, object_id: int) -> bytes | None:
    picture = picture_of(folder.db, object_id)
    return None if picture is None else encode(picture)


def _newest(folder: Folder, run: Run, water: Water, name: str, count: int) -> list[int]:
    names = {member for part in run.parts for member in folder.scheme(part.model).groups.get(name, [name])}
    found: list[int] = []
    for first, stop in reversed(run.stretches(water.start, water.end)):
        oldest, latest = run.db.execute(
            "SELECT min(number), max(number) FROM (SELECT number FROM windows WHERE run_id = ? AND start_time >= ?"
            " AND start_time < ? ORDER BY start_time DESC LIMIT ?)",
            (run.id, first, stop, _MOST_WINDOWS),
        ).fetchone()
        if unclosed := run.open_window(water.start, water.end):
            oldest, latest = oldest or unclosed.number, unclosed.number
        rows = run.db.execute(
            "SELECT id FROM objects WHERE run_id = ? AND window BETWEEN ? AND ?"
            " AND counted_as IN (SELECT value FROM json_each(?))"
            " AND EXISTS (SELECT 1 FROM pictures WHERE object_id = id) ORDER BY window DESC, id DESC LIMIT ?",
            (run.id, oldest, latest, text(sorted(names)), count - len(found)),
        )
        found += [object_id for (object_id,) in rows if object_id not in found]
    return found


def _um_per_px(folder: Folder, run_id: int, part: int) -> float | list[float] | None:
    query = "SELECT json_quote(json_extract(counts, '$.settings.um_per_px')) FROM parts WHERE run_id = ? AND part = ?"
    scale: float | list[float] | None = msgspec.json.decode(folder.db.execute(query, (run_id, part)).fetchone()[0])
    return scale
