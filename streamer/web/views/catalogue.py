"""Lists of what a data folder holds: runs, stations and past alerts."""

from collections import defaultdict

from streamer.base.records import Json
from streamer.store.amendment import Amendment
from streamer.store.folder import Folder

_MOST_ALERTS = 300


def runs(folder: Folder) -> Json:
    """The newest first."""
    notes = defaultdict(list)
    for run_id, time, text in folder.db.execute("SELECT run_id, time, text FROM notes ORDER BY id"):
        notes[run_id].append({"time": time, "text": text})
    listed = [
        {"id": run.id, "source": run.source, "run": run.name, "open": bool(run.open), "notes": notes[run.id]}
        | dict(zip(("start", "end"), run.extent or (None, None), strict=True))
        | {"objects": sum(part.objects for part in run.parts), "models": [part.model for part in run.parts]}
        | {"amended": run.amendment != Amendment()}
        for run in reversed(folder.runs())
    ]
    return {"runs": listed, "stations": [station._asdict() for station in reversed(folder.stations())]}


def alerts(folder: Folder) -> Json:
    """The latest that were raised, the newest first, with when each was cleared and acknowledged."""
    seen = {row[:3]: row[3] for row in folder.db.execute("SELECT kind, subject, raised, time FROM acknowledgements")}
    rows = folder.db.execute(
        "SELECT kind, subject, state, message, time FROM alerts ORDER BY id DESC LIMIT ?", (2 * _MOST_ALERTS,)
    )
    cleared, found = {}, []
    for kind, subject, state, message, time in rows:
        if state == "cleared":
            cleared[kind, subject] = time
        else:
            times = {"cleared": cleared.pop((kind, subject), None), "acknowledged": seen.get((kind, subject, time))}
            found.append({"kind": kind, "subject": subject, "message": message, "time": time} | times)
    return {"alerts": found}
