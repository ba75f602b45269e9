"""Requests for teaching: the gallery, labels and models."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field
from starlette.responses import Response

from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.store import annotations
from streamer.web.routes.common import Id, Nothing, PictureRequest, png
from streamer.web.site import Site


class Page(Nothing):
    order: Literal["groups", "doubt", "likeness", "newest", "labelled", "audit"] = "doubt"
    of: str | None = None
    to: Id = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 48


class Labelling(Nothing):
    labels: Annotated[dict[Id, str], Meta(min_length=1, max_length=10_000)]
    audit: bool = False


class Undo(Nothing):
    batch: Id = field(name="sitting")


class Swap(Nothing):
    model: str | None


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


def prototype(site: Site, picture: PictureRequest) -> Response:
    return png(site.gallery.call("gallery.ask", site.models.in_use, "prototype_picture", picture.id))


def progress(site: Site, _: Nothing) -> Any:
    return site.gallery.call("gallery.ask", site.models.in_use, "progress")


def models(site: Site, _: Nothing) -> Json:
    return site.models.describe() | {"job": site.jobs.status}


def label(site: Site, given: Labelling) -> Json:
    if gone := set(given.labels) - set(site.views.call("crops.describe", list(given.labels))):
        raise InputError(f"Object {min(gone)} has no picture in this folder, so nothing was labelled.")
    return {"sitting": annotations.give_labels(site.folder, given.labels, "audit" if given.audit else "picked")}


def undo(site: Site, given: Undo) -> None:
    annotations.undo(site.folder, given.batch)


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
