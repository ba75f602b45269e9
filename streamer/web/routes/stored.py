"""Requests about stored runs: views, downloads, notes and stations."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response

from streamer.base.errors import InputError
from streamer.store import annotations
from streamer.web.routes.common import Id, Nothing, PictureRequest, png
from streamer.web.scope import Scope
from streamer.web.site import Site

_FILES = {"csv": "counts.csv", "objects": "objects.csv", "ecotaxa": "ecotaxa.zip", "report": "report.html"}


class Download(Scope, kw_only=True):
    format: Literal["csv", "objects", "ecotaxa", "report"] = "csv"


class Note(Nothing):
    run: Id
    text: str


class StationChange(Nothing):
    name: str | None


def view(function: str) -> Callable[[Site, Scope], Any]:
    def answer(site: Site, scope: Scope) -> Any:
        return site.views.call(function, scope)

    return answer


def runs(site: Site, _: Nothing) -> Any:
    return site.views.call("catalogue.runs")


def alerts(site: Site, _: Nothing) -> Any:
    return site.views.call("catalogue.alerts")


def crop(site: Site, picture: PictureRequest) -> Response:
    return png(site.views.call("crops.png", picture.id))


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


def note(site: Site, given: Note) -> None:
    if given.run not in {run["id"] for run in site.views.call("catalogue.runs")["runs"]}:
        raise InputError(f"There is no run {given.run}.")
    annotations.add_note(site.folder, given.run, given.text)


def station(site: Site, given: StationChange) -> None:
    annotations.start_station(site.folder, given.name, site.data_time())
