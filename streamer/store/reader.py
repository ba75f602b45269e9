"""Reads a data folder, live or not. It never writes, so the daemon's connection stays the only one that does."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from streamer.base.errors import InputError
from streamer.base.records import Image
from streamer.store import annotations
from streamer.store.annotations import PEOPLE
from streamer.store.pictures import picture_of
from streamer.store.schema import DATABASE, MIGRATIONS, version_of


def connect(folder: Path) -> closing[sqlite3.Connection]:
    """The tables of `streamer.db` and of `people.db`, whose names differ, on one connection."""
    if not (folder / DATABASE).is_file():
        raise InputError(f"{folder} is not a data folder: it has no {DATABASE}.")
    db = sqlite3.connect(uri(folder / DATABASE, "ro"), uri=True, timeout=20)
    try:
        version_of(db, folder, MIGRATIONS)
        if (folder / PEOPLE).is_file():
            with annotations.writing(folder):
                # Not read-only, or what a killed writer left could not be rolled back.
                db.execute("ATTACH ? AS people", (uri(folder / PEOPLE, "rw"),))
        else:
            with closing(sqlite3.connect(":memory:")) as empty:
                empty.executescript(";".join(annotations.MIGRATIONS))
                db.execute("ATTACH ':memory:' AS people")
                db.deserialize(empty.serialize(), name="people")
    except (sqlite3.Error, InputError) as error:
        db.close()
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            raise InputError(f"The data folder {folder} is damaged: {error}.") from error
        raise
    return closing(db)


def labelled_pictures(folder: Path) -> Iterator[tuple[int, str, Image]]:
    """Each object that a person has labelled, with the latest label."""
    with connect(folder) as db:
        for object_id, label in db.execute("SELECT object_id, label FROM current_labels ORDER BY 1").fetchall():
            if (picture := picture_of(db, object_id)) is not None:
                yield object_id, label, picture


def backup(folder: Path, target: Path) -> None:
    """Copy a folder into a new data folder. Each database is copied as it stands at one moment."""
    if (target / DATABASE).exists():
        raise InputError(f"{target} already holds a data folder. Give a new name.")
    with connect(folder):
        # The main file goes last, so that it holds whatever the others refer to, and its presence means all is there.
        files = [*sorted({*folder.rglob("*.db"), *folder.glob("models/*")} - {folder / DATABASE}), folder / DATABASE]
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", dir=target) as partial:
        for number, path in enumerate(files):
            if path.suffix != ".db":
                shutil.copyfile(path, Path(partial, str(number)))
                continue
            with (
                closing(sqlite3.connect(uri(path, "ro"), uri=True, timeout=20)) as source,
                closing(sqlite3.connect(Path(partial, str(number)))) as copy,
            ):
                source.backup(copy)
        for number, path in enumerate(files):
            (place := target / path.relative_to(folder)).parent.mkdir(exist_ok=True)
            Path(partial, str(number)).replace(place)


def uri(path: Path, mode: str) -> str:
    return f"{path.resolve().as_uri()}?mode={mode}"
