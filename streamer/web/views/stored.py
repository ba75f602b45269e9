"""What a data folder holds: the runs that a view asks for, lists of runs and alerts, and downloads."""

import math
from pathlib import Path

from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.exports import export
from streamer.store.amendments import Amendment
from streamer.store.folder import Folder
from streamer.store.query import Query
from streamer.store.selection import Selection
from streamer.web.view_request import ViewRequest


def select(folder: Folder, request: ViewRequest) -> tuple[Selection, Json]:
    """With the `start` and `end` of its water."""
    runs = folder.runs(ids=None if request.source is not None else request.run or None)
    if missing := set(request.run) - {run.id for run in runs}:
        raise InputError(f"There is no run {min(missing)}.")
    if request.run or request.source is not None:
        runs = [run for run in runs if run.id in request.run or run.source == request.source]
    else:
        runs = sorted(runs, key=lambda run: run.open)[-1:]
    extents = {run.id: run.extent for run in runs if run.extent}
    start = min((first for first, _ in extents.values()), default=0) if request.start is None else request.start
    end = max((last for _, last in extents.values()), default=0) if request.end is None else request.end
    start = max(start, end - (request.last_s or math.inf))
    runs = [run for run in runs if run.id in extents and max(extents[run.id][0], start) < min(extents[run.id][1], end)]
    bounds = (
        -math.inf if request.start is None and not request.last_s else start,
        math.inf if request.end is None else end,
    )
    query = Query([run.names[1] for run in runs], *bounds) if runs else Query()
    return Selection(folder, query, runs), {"start": start, "end": end}


def download(folder: Folder, request: ViewRequest, kind: str, out: Path) -> list[str]:
    """Returns what the file leaves out."""
    if not (selection := select(folder, request)[0]).runs:
        raise InputError("There is nothing to download in this stretch.")
    return export(folder.path, kind, out, selection.query).notes


def runs(folder: Folder) -> Json:
    """The newest first."""
    notes, recorded_models, listed = folder.notes(), folder.recorded_models(), []
    for run in reversed(folder.runs()):
        # Most runs stand as they were recorded, and their sums then need not be read.
        parts = run.parts if run.amendment.excluded or run.recounts else None
        listed.append(
            {"id": run.id, "source": run.source, "run": run.name, "open": bool(run.open)}
            | {"notes": [{"time": time, "text": text} for time, text in notes[run.id]]}
            | dict(zip(("start", "end"), run.extent or (None, None), strict=True))
            | {"objects": run.recorded_objects if parts is None else sum(part.objects for part in parts)}
            | {"models": recorded_models[run.id] if parts is None else [part.model for part in parts]}
            | {"amended": run.amendment != Amendment()}
        )
    return {"runs": listed, "stations": [station._asdict() for station in reversed(folder.stations())]}


def alerts(folder: Folder) -> Json:
    return {"alerts": folder.alerts()}
