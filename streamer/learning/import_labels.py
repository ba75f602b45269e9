"""The way back from EcoTaxa: its validated labels become people's labels in the data folder."""

import sqlite3
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.base.wire import VERSION
from streamer.learning import ecotaxa
from streamer.learning.ecotaxa import CATEGORY, ID, STATUS, Annotation
from streamer.sources.pictures import Pictures
from streamer.store import annotations, identity
from streamer.store.folder import Folder
from streamer.store.picture_queries import pictured
from streamer.store.writer import upgrade

_NEEDED = ID, CATEGORY, STATUS


def import_labels(folder: Path, export: Path) -> Json:
    """Says what became of the export's objects. Nothing is added unless all of it can be read."""
    new: dict[str, dict[int, str]] = defaultdict(dict)
    given: dict[str, str | None] = {}
    counts = Counter(dict.fromkeys(("added", "known", "not_validated", "not_here", "without_picture"), 0))
    upgrade(folder)
    with Folder(folder) as opened:
        db = opened.db
        for where, row in _rows(export):
            try:
                label = annotations.class_name(row.label) if row.validated else None
            except InputError as error:
                raise InputError(f"{where}, line {row.line}: {error}") from error
            if (key := row.object_id.lower()) in given and label in (None, given[key]):
                continue
            if given.get(key):
                raise InputError(f"{where}, line {row.line}: {key} is validated as both {given[key]!r} and {label!r}.")
            counts["not_validated"] += (label is None) - (key in given)
            given[key] = label
            if label is None:
                continue
            if (object_id := identity.find(db, key)) is None:
                counts["not_here"] += 1
                continue
            if is_new := _is_new(db, object_id, label):
                new[row.person[: annotations.LONGEST_NAME]][object_id] = label
            counts["added" if is_new else "known"] += 1
            counts["without_picture"] += not pictured(db, [object_id])
    if not counts["added"] + counts["known"]:
        if counts["not_here"]:
            raise InputError(
                f"None of the {counts['not_here']:,} validated objects in {export} was exported from {folder}."
                " To train on another project's archive, give it to `streamer train`."
            )
        raise InputError(f"{export} has no validated object. Predictions are not labels.")
    for person, labels in new.items():
        annotations.give_labels(folder, labels, "ecotaxa", person or None)
    return {"v": VERSION, "objects": len(given), **counts}


def _is_new(db: sqlite3.Connection, object_id: int, label: str) -> bool:
    """An old export must not bring back a label that someone has since corrected here."""
    earlier = annotations.label_history(db, object_id)
    return label not in [name for name, _ in (earlier[:1] if earlier and earlier[0][1] == "ecotaxa" else earlier)]


def _rows(export: Path) -> Iterator[tuple[str, Annotation]]:
    if not export.exists():
        raise InputError(f"There is no file or folder {export}.")
    if export.is_file() and export.suffix.lower() != ".zip" and not zipfile.is_zipfile(export):
        rows = ecotaxa.annotations(lambda: export.open("rb"), str(export), _NEEDED)
        yield from ((str(export), row) for row in rows)
        return
    pictures = Pictures(export)
    if not (sheets := ecotaxa.sheets(pictures) or pictures.names(frozenset({".tsv"}))):
        raise InputError(f"{export} holds no table such as ecotaxa_export.tsv.")
    for sheet in sheets:
        where = pictures.locate(sheet)
        yield from ((where, row) for row in ecotaxa.annotations(partial(pictures.open, sheet), where, _NEEDED))
