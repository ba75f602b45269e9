"""Example pictures for the report: spread through the cruise, and not the model's best."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import TypeVar

from streamer.base.records import UNKNOWN
from streamer.exports.pictures import picture_files, pictured
from streamer.exports.plots import data_uri
from streamer.exports.selection import Selection, Stretch
from streamer.store.run import StoredObject, StoredPart

_PLACES, _LOOKED_AT, _TRIED, _SHOWN = 40, 40_000, 400, 8
_MOST_BYTES = 100_000
T = TypeVar("T")


def examples(
    selection: Selection, places: Sequence[tuple[Stretch, StoredPart]], names: Sequence[str]
) -> dict[str, list[tuple[str, StoredObject]]]:
    """For each class, a few pictures as data URIs, with their objects."""
    found: dict[str, list[StoredObject]] = defaultdict(list)
    places = _spread(places, _PLACES)
    for stretch, part in places:
        for stored in islice(stretch.run.objects(stretch.start, stretch.end), _LOOKED_AT // len(places)):
            if stored.part == part.number:
                found[UNKNOWN if part.misfit else stored.organism.counted_as].append(stored)
    shown = {}
    for name in names:
        tried = {stored.id: stored for stored in _spread(found[name], _TRIED)}
        ids = _spread(pictured(selection.folder.db, list(tried)), _SHOWN)
        files = (file for file in picture_files(selection.folder.db, ids) if len(file[2]) <= _MOST_BYTES)
        if pictures := [(data_uri(kind, data), tried[number]) for number, kind, data in files]:
            shown[name] = pictures
    return shown


def _spread(items: Sequence[T], most: int) -> Sequence[T]:
    return items if len(items) <= most else [items[i * len(items) // most] for i in range(most)]
