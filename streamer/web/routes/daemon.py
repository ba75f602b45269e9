"""Requests about the running daemon: its health, latest counts, latest frame and raised alerts."""

import time

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from streamer import __version__
from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.store import annotations
from streamer.web import metrics, preview
from streamer.web.routes.common import Nothing
from streamer.web.site import Site, Snapshot

_STALLED_S = 10.0


class FrameRequest(Nothing):
    source: str | None = None


class Alert(Nothing):
    kind: str
    subject: str
    time: float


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


def frame(site: Site, query: FrameRequest) -> Json:
    previews = site.snapshot.previews if site.snapshot else ()
    sources = sorted({each.job.header.source for each in previews})
    wanted = [each for each in previews if each.job.header.source == (query.source or sources[0])]
    return {"sources": sources, "latest": preview.describe(wanted[-1]) if wanted else None}


def acknowledge(site: Site, given: Alert) -> None:
    active = {(alert["kind"], alert["subject"], alert["time"]) for alert in _live(site).status["alerts"]}
    if (alert := (given.kind, given.subject, given.time)) not in active:
        raise InputError("That alert is no longer raised.")
    # The banner must go quiet even when the alert is that the disk is full.
    site.acknowledged = site.acknowledged & active | {alert}
    annotations.acknowledge(site.folder, *alert)


def _live(site: Site) -> Snapshot:
    if site.snapshot is None:
        raise HTTPException(404, "No daemon is running here: this is `streamer view`.")
    return site.snapshot
