"""The API's requests. Each is a function of the site and of its checked parameters, and runs on a thread."""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from msgspec import Meta, Struct
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, JSONResponse, Response

from streamer import __version__
from streamer.errors import InputError
from streamer.records import Json
from streamer.store import people
from streamer.web import metrics, preview
from streamer.web.scope import Scope
from streamer.web.site import Site, Snapshot

_STALLED_S = 10.0
_FILES = {"csv": "counts.csv", "objects": "objects.csv", "ecotaxa": "ecotaxa.zip", "report": "report.html"}
_Id = Annotated[int, Meta(ge=0, le=2**53)]


class Nothing(Struct, forbid_unknown_fields=True):
    pass


class Download(Scope, kw_only=True):
    format: Literal["csv", "objects", "ecotaxa", "report"] = "csv"


class Picture(Struct):
    id: _Id


class Source(Nothing):
    source: str | None = None


class Page(Nothing):
    order: Literal["groups", "doubt", "likeness", "newest", "labelled", "audit"] = "doubt"
    of: str | None = None
    to: _Id = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 48


class Labelling(Nothing):
    labels: Annotated[dict[_Id, str], Meta(min_length=1, max_length=10_000)]
    audit: bool = False


class Undo(Nothing):
    sitting: _Id


class Note(Nothing):
    run: _Id
    text: str


class Station(Nothing):
    name: str | None


class Alert(Nothing):
    kind: str
    subject: str
    time: float


class Swap(Nothing):
    model: str | None


def status(site: Site, _: Nothing) -> Json:
    if site.snapshot is None:
        model = site.models.in_use
        return {"live": False, "time": time.time(), "software": __version__, "model": model and model.hash}
    stalled = time.monotonic() - site.snapshot.taken > _STALLED_S
    return site.snapshot.status | {"live": True, "stalled": stalled}


def health(site: Site, nothing: Nothing) -> Response:
    """A silent feed is the camera's trouble, and restarting the daemon would not cure it."""
    now = {"stalled": False, "stored": True, "alerts": []} | status(site, nothing)
    body = {"ok": now["stored"] and not now["stalled"]} | {key: now[key] for key in ("stalled", "stored", "alerts")}
    return JSONResponse(body, 200 if body["ok"] else 503)


def prometheus(site: Site, _: Nothing) -> Response:
    return Response(metrics.render(*_live(site)[:2]), media_type="text/plain; version=0.0.4")


def counts(site: Site, _: Nothing) -> list[Json]:
    return site.snapshot.counts if site.snapshot else []


def frame(site: Site, query: Source) -> Json:
    previews = site.snapshot.previews if site.snapshot else ()
    sources = sorted({each.job.header.source for each in previews})
    wanted = [each for each in previews if each.job.header.source == (query.source or sources[0])]
    return {"sources": sources, "latest": preview.describe(wanted[-1]) if wanted else None}


def view(function: str) -> Callable[[Site, Scope], Any]:
    def answer(site: Site, scope: Scope) -> Any:
        return site.views.call(function, scope)

    return answer


def runs(site: Site, _: Nothing) -> Any:
    return site.views.call("catalogue.runs")


def alerts(site: Site, _: Nothing) -> Any:
    return site.views.call("catalogue.alerts")


def crop(site: Site, picture: Picture) -> Response:
    return _png(site.views.call("crops.png", picture.id))


def prototype(site: Site, picture: Picture) -> Response:
    return _png(site.gallery.call("gallery.ask", site.models.in_use, "prototype_picture", picture.id))


def download(site: Site, query: Download) -> Response:
    folder = Path(tempfile.mkdtemp(prefix="streamer-download-"))
    name = _FILES[query.format]
    try:
        notes = site.exports.call("download.write", query, query.format, folder / name)
    except BaseException:
        shutil.rmtree(folder)
        raise
    headers = {"Streamer-Notes": quote(" ".join(notes)[:1000])}
    return FileResponse(folder / name, headers=headers, filename=name, background=BackgroundTask(shutil.rmtree, folder))


def gallery(site: Site, page: Page) -> Any:
    question = {
        "groups": ("groups",),
        "audit": ("audit",),
        "doubt": ("by_doubt", page.of),
        "likeness": ("by_likeness", page.to),
        "newest": ("newest", page.of),
        "labelled": ("labelled", page.of),
    }[page.order]
    return site.gallery.call("gallery.ask", site.models.in_use, *question, page.limit)


def progress(site: Site, _: Nothing) -> Any:
    return site.gallery.call("gallery.ask", site.models.in_use, "progress")


def models(site: Site, _: Nothing) -> Json:
    return site.models.describe() | {"job": site.jobs.status}


def label(site: Site, given: Labelling) -> Json:
    if gone := set(given.labels) - set(site.views.call("crops.describe", list(given.labels))):
        raise InputError(f"Object {min(gone)} has no picture in this folder, so nothing was labelled.")
    return {"sitting": people.give_labels(site.folder, given.labels, "audit" if given.audit else "picked")}


def undo(site: Site, given: Undo) -> None:
    people.undo(site.folder, given.sitting)


def note(site: Site, given: Note) -> None:
    if given.run not in {run["id"] for run in site.views.call("catalogue.runs")["runs"]}:
        raise InputError(f"There is no run {given.run}.")
    people.add_note(site.folder, given.run, given.text)


def station(site: Site, given: Station) -> None:
    people.start_station(site.folder, given.name, site.data_time())


def acknowledge(site: Site, given: Alert) -> None:
    active = {(alert["kind"], alert["subject"], alert["time"]) for alert in _live(site).status["alerts"]}
    if (alert := (given.kind, given.subject, given.time)) not in active:
        raise InputError("That alert is no longer raised.")
    # The banner must go quiet even when the alert is that the disk is full.
    site.acknowledged = site.acknowledged & active | {alert}
    people.acknowledge(site.folder, *alert)


def retrain(site: Site, _: Nothing) -> None:
    model = site.models.in_use
    site.jobs.start("teach", [str(site.folder), *([f"--model={model.name}"] if model else [])], site.models.keep)


def swap(site: Site, given: Swap) -> None:
    site.models.swap(given.model)


def roll_back(site: Site, _: Nothing) -> None:
    site.models.roll_back()


def reclassify(site: Site, _: Nothing) -> None:
    if (model := site.models.in_use) is None:
        raise InputError("There is no model to reclassify with.")
    head = [f"--prototypes={model.prototypes}"] if model.prototypes else []
    site.jobs.start("reclassify", [str(site.folder), f"--model={model.name}", "--workers=1", *head])


def _live(site: Site) -> Snapshot:
    if site.snapshot is None:
        raise HTTPException(404, "No daemon is running here: this is `streamer view`.")
    return site.snapshot


def _png(data: bytes | None) -> Response:
    if data is None:
        raise HTTPException(404, "There is no such picture.")
    return Response(data, headers={"Cache-Control": "private, max-age=3600"}, media_type="image/png")


READS: dict[str, Callable[[Site, Any], Any]] = {
    "/healthz": health,
    "/metrics": prometheus,
    "/api/status": status,
    "/api/counts": counts,
    "/api/frame": frame,
    "/api/runs": runs,
    "/api/alerts": alerts,
    "/api/totals": view("counts.totals"),
    "/api/series": view("counts.series"),
    "/api/depth": view("depth.depth"),
    "/api/crops": view("crops.newest"),
    "/api/crop": crop,
    "/api/download": download,
    "/api/gallery": gallery,
    "/api/prototype": prototype,
    "/api/progress": progress,
    "/api/models": models,
}
CHANGES: dict[str, Callable[[Site, Any], Any]] = {
    "/api/labels": label,
    "/api/undo": undo,
    "/api/notes": note,
    "/api/stations": station,
    "/api/acknowledge": acknowledge,
    "/api/retrain": retrain,
    "/api/swap": swap,
    "/api/rollback": roll_back,
    "/api/reclassify": reclassify,
}
