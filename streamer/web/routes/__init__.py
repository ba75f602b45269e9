"""The API's requests. Each is a function of the site and of its checked parameters, and runs on a thread."""

from collections.abc import Callable
from typing import Any

from streamer.web.routes import daemon, stored, teaching
from streamer.web.site import Site

READS: dict[str, Callable[[Site, Any], Any]] = {
    "/healthz": daemon.health,
    "/metrics": daemon.prometheus,
    "/api/status": daemon.status,
    "/api/counts": daemon.counts,
    "/api/frame": daemon.frame,
    "/api/runs": stored.runs,
    "/api/alerts": stored.alerts,
    "/api/totals": stored.view("counts.totals"),
    "/api/series": stored.view("counts.series"),
    "/api/depth": stored.view("counts.depth"),
    "/api/crops": stored.view("crops.newest"),
    "/api/crop": stored.crop,
    "/api/download": stored.download,
    "/api/gallery": teaching.gallery,
    "/api/prototype": teaching.prototype,
    "/api/progress": teaching.progress,
    "/api/models": teaching.models,
}
CHANGES: dict[str, Callable[[Site, Any], Any]] = {
    "/api/labels": teaching.label,
    "/api/undo": teaching.undo,
    "/api/notes": stored.note,
    "/api/stations": stored.station,
    "/api/acknowledge": daemon.acknowledge,
    "/api/retrain": teaching.retrain,
    "/api/swap": teaching.swap,
    "/api/rollback": teaching.roll_back,
    "/api/reclassify": teaching.reclassify,
}
# These only read the snapshot, so they answer even while every thread waits for a helper.
INSTANT = daemon.status, daemon.health, daemon.counts
