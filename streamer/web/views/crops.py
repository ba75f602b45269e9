"""Stored crops, and what is needed to draw them to scale."""

from collections.abc import Sequence

from streamer.base.records import Json
from streamer.imaging.decode import encode
from streamer.store.folder import Folder
from streamer.store.objects import by_id, newest_pictured
from streamer.store.picture_queries import pictured
from streamer.store.pictures import pictures_of
from streamer.web.view_request import ViewRequest
from streamer.web.views.stored import select

_EACH = 12


def newest(folder: Folder, request: ViewRequest) -> Json:
    """Each chosen class's latest crops."""
    found = newest_pictured(select(folder, request)[0], request.classes, _EACH)
    sizes = describe(folder, [object_id for ids in found.values() for object_id in ids])
    return {"classes": {name: [sizes[n] for n in ids if n in sizes] for name, ids in found.items()}}


def describe(folder: Folder, ids: Sequence[int]) -> dict[int, Json]:
    """Those that have a picture."""
    return {
        n: {"id": n, "time": each.time, "depth_m": each.depth_m, "esd_um": each.esd_um}
        | {"um_per_px": each.pixel_size and each.pixel_size.side}
        for n, each in by_id(folder, pictured(folder.db, ids)).items()
    }


def png(folder: Folder, object_id: int) -> bytes | None:
    return next(map(encode, pictures_of(folder.db, [object_id]).values()), None)
