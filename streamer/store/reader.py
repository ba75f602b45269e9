"""Reads a data folder, live or not. It never writes, so the daemon's connection stays the only one that does."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from streamer.errors import InputError
from streamer.records import Image
from streamer.store.pictures import pixels
from streamer.store.schema import DATABASE, version_of


def connect(folder: Path) -> closing[sqlite3.Connection]:
    if not (folder / DATABASE).is_file():
        raise InputError(f"{folder} is not a data folder: it has no {DATABASE}.")
    db = sqlite3.connect(f"{(folder / DATABASE).resolve().as_uri()}?mode=ro", uri=True)
    try:
        version_of(db, folder)
    except (sqlite3.Error, InputError):
        db.close()
        raise
    return closing(db)


def labelled_pictures(folder: Path) -> Iterator[tuple[int, str, Image]]:
    """Each object that a person has labelled, with the latest label."""
    with connect(folder) as db:
        rows = db.execute(
            "SELECT object_id, label, width, data FROM labels JOIN pictures USING (object_id)"
            " WHERE id IN (SELECT max(id) FROM labels GROUP BY object_id) ORDER BY object_id"
        )
        for object_id, label, width, data in rows:
            yield object_id, label, pixels(width, data)


def backup(folder: Path, target: Path) -> None:
    """Copy one moment of a folder into a new data folder."""
    if (target / DATABASE).exists():
        raise InputError(f"{target} already holds a data folder. Give a new name.")
    partial = target / f"{DATABASE}.partial"
    with connect(folder) as db:
        target.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        try:
            with closing(sqlite3.connect(partial)) as copy:
                db.backup(copy)
        except sqlite3.Error:
            partial.unlink(missing_ok=True)
            raise
    partial.replace(target / DATABASE)
