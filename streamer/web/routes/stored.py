"""Requests about stored runs: views, downloads, notes and stations."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal
from urllib.parse import quote

from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response

from streamer.base.atomic import scratch_folder
from streamer.base.errors import InputError
from streamer.store import annotations
from streamer.web.routes.common import Id, Nothing, PictureRequest, png
from streamer.web.site import Site
from streamer.web.view_request import ViewRequest

_FILES = {"csv": "counts.csv", "objects": "objects.csv", "ecotaxa": "ecotaxa.zip", "report": "report.html"}


class Download(ViewRequest, kw_only=True):
    format: Literal["csv", "objects", "ecotaxa", "report"] = "csv"


class Note(Nothing):
    run: Id
    text: str


class StationChange(Nothing):
    name: str | None


def view(function: str) -> Callable[[Site, ViewRequest], Any]:
    def answer(site: Site, request: ViewRequest) -> Any:
        return site.views.call(function, request)

    return answer


def runs(site: Site, _: Nothing) -> Any:
    return site.views.call("stored.runs")


def alerts(site: Site, _: Nothing) -> Any:
    return site.views.call("stored.alerts")


def crop(site: Site, picture: PictureRequest) -> Response:
    return png(site.views.call("crops.png", picture.id))


def download(site: Site, query: Download) -> Response:
    name = _FILES[query.format]
    with ExitStack() as stack:
        out = stack.enter_context(scratch_folder()) / name
        notes, clear_up = site.exports.call("stored.download", query, query.format, out), stack.pop_all().close
    headers = {"Streamer-Notes": quote(" ".join(notes)[:1000])}
    return FileResponse(out, headers=headers, filename=name, background=BackgroundTask(clear_up))


def note(site: Site, given: Note) -> None:
    if given.run not in {run["id"] for run in site.views.call("stored.runs")["runs"]}:
        raise InputError(f"There is no run {given.run}.")
    annotations.add_note(site.folder, given.run, given.text)


def station(site: Site, given: StationChange) -> None:
    annotations.start_station(site.folder, given.name, site.data_time())
