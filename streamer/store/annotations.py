"""What people add to a data folder: labels, notes, stations, amendments, model swaps and acknowledgements.

They have a file of their own, which any program may write to while the daemon runs. Rows are only ever added.
"""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

from streamer.base.errors import InputError
from streamer.base.records import as_class
from streamer.store.schema import AMONG, DATABASE, FORMAT, text, version_of, writable

PEOPLE = "people.db"
LONGEST_NAME, LONGEST_NOTE = 200, 10_000

# Step N takes format N to N + 1. A released step is never edited.
MIGRATIONS = [
    """
    CREATE TABLE sittings (id INTEGER PRIMARY KEY, time REAL NOT NULL, how TEXT NOT NULL, person TEXT);
    CREATE TABLE undone (sitting INTEGER PRIMARY KEY REFERENCES sittings, time REAL NOT NULL);
    CREATE TABLE labels (
        object_id INTEGER NOT NULL, sitting INTEGER NOT NULL REFERENCES sittings, label TEXT NOT NULL,
        PRIMARY KEY (object_id, sitting)) WITHOUT ROWID;
    CREATE VIEW current_labels AS
        SELECT object_id, label, how, person, time FROM labels AS given JOIN sittings ON sittings.id = sitting
        WHERE sitting = (
            SELECT max(sitting) FROM labels
            WHERE object_id = given.object_id AND sitting NOT IN (SELECT sitting FROM undone));
    CREATE TABLE notes (id INTEGER PRIMARY KEY, time REAL NOT NULL, run_id INTEGER NOT NULL, text TEXT NOT NULL);
    CREATE TABLE stations (id INTEGER PRIMARY KEY, time REAL NOT NULL, name TEXT);
    CREATE TABLE amendments (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, run_id INTEGER NOT NULL, change TEXT NOT NULL, why TEXT);
    CREATE TABLE swaps (id INTEGER PRIMARY KEY, time REAL NOT NULL, configured TEXT, model TEXT);
    CREATE TABLE acknowledgements (
        kind TEXT NOT NULL, subject TEXT NOT NULL, raised REAL NOT NULL, time REAL NOT NULL,
        PRIMARY KEY (kind, subject, raised));
    """,
    """
    ALTER TABLE sittings RENAME TO label_batches;
    ALTER TABLE labels RENAME sitting TO batch;
    ALTER TABLE undone RENAME sitting TO batch;
    """,
]

_GIVEN = "labels JOIN label_batches ON id = batch WHERE batch NOT IN (SELECT batch FROM undone)"
# `audit` is for objects that were drawn at random, and so are a fair sample.
How = Literal["picked", "audit", "ecotaxa"]


@contextmanager
def writing(folder: Path) -> Iterator[sqlite3.Connection]:
    """One transaction. The file keeps a rollback journal, since WAL is safe with only one writer."""
    path = folder / PEOPLE
    if not writable(path if path.exists() else folder / DATABASE):
        raise InputError(f"The data folder {folder} is write-protected. Copy it with `streamer backup`, and use that.")
    with closing(sqlite3.connect(path, timeout=20, isolation_level="IMMEDIATE")) as db:
        _migrate(db, path)
        with db:
            yield db


def attach(db: sqlite3.Connection, folder: Path) -> None:
    """For reading. A file that is missing or in an earlier format is stood in for, and stays as it is."""
    with closing(sqlite3.connect(":memory:")) as copy:
        if (path := folder / PEOPLE).is_file():
            # Not read-only if that can be helped, or what a killed writer left could not be rolled back.
            uri = f"{path.resolve().as_uri()}?mode={'rw' if writable(path) else 'ro'}"
            with closing(sqlite3.connect(uri, uri=True, timeout=20)) as stored:
                if version_of(stored, path) == FORMAT:
                    db.execute("ATTACH ? AS people", (uri,))
                    return
                stored.backup(copy)
            _migrate(copy, path)
        db.execute("ATTACH ':memory:' AS people")
        db.deserialize(copy.serialize() if path.is_file() else _empty(), name="people")


@cache
def _empty() -> bytes:
    with closing(sqlite3.connect(":memory:")) as db:
        _migrate(db, Path())
        return db.serialize()


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    """Each step and its version number are one transaction, so a power cut leaves one format or the other."""
    while (version := version_of(db, path)) < len(MIGRATIONS):
        try:
            db.executescript(f"BEGIN IMMEDIATE; {MIGRATIONS[version]}; PRAGMA user_version = {version + 1}; COMMIT;")
        except sqlite3.OperationalError:
            db.rollback()
            # Another program may have taken this step first.
            if version_of(db, path) == version:
                raise


def give_labels(folder: Path, labels: Mapping[int, str], how: How, person: str | None = None) -> int:
    """Label objects by their ids. Returns the batch, by which they can be undone together."""
    names = {label: class_name(label) for label in labels.values()}
    with writing(folder) as db:
        batch = db.execute("INSERT INTO label_batches VALUES (NULL, ?, ?, ?)", (time.time(), how, person)).lastrowid
        db.executemany("INSERT INTO labels VALUES (?, ?, ?)", [(n, batch, names[name]) for n, name in labels.items()])
    return batch or 0


def class_name(label: str) -> str:
    return as_class(_checked(label, "A class name", LONGEST_NAME))


def undo(folder: Path, batch: int) -> None:
    with writing(folder) as db:
        if not db.execute("SELECT 1 FROM label_batches WHERE id = ?", (batch,)).fetchone():
            raise InputError(f"No labels were given as number {batch}.")
        db.execute("INSERT OR IGNORE INTO undone VALUES (?, ?)", (batch, time.time()))


def ever_labelled(folder: Path, object_ids: Sequence[int]) -> set[int]:
    if not (folder / PEOPLE).exists():
        return set()
    with writing(folder) as db:
        return {n for (n,) in db.execute(f"SELECT object_id FROM labels WHERE object_id {AMONG}", (text(object_ids),))}


def labels_by_run(db: sqlite3.Connection) -> dict[int, list[tuple[int, int, str, str | None]]]:
    found: dict[int, list[Any]] = {}
    query = "SELECT run_id, id, water, label, person FROM current_labels CROSS JOIN objects ON id = object_id"
    for row in db.execute(query).fetchall():
        found.setdefault(row[0], []).append(row[1:])
    return found


def label_counts(db: sqlite3.Connection) -> dict[str, int]:
    return dict(db.execute("SELECT label, count(*) FROM current_labels GROUP BY 1 ORDER BY 2 DESC, 1"))


def label_history(db: sqlite3.Connection, object_id: int) -> list[tuple[str, How]]:
    """Those that have not been undone, the latest first."""
    query = f"SELECT label, how FROM {_GIVEN} AND object_id = ? ORDER BY batch DESC"
    return db.execute(query, (object_id,)).fetchall()


def audited(db: sqlite3.Connection, since: float = -1.0) -> dict[int, str]:
    """The present labels of the objects that audits drew after this time. One that was put right still counts."""
    drawn = f"SELECT object_id FROM {_GIVEN} AND how = 'audit' AND time > ?"
    return dict(db.execute(f"SELECT object_id, label FROM current_labels WHERE object_id IN ({drawn})", (since,)))


def first_label_time(db: sqlite3.Connection) -> float:
    return float(db.execute("SELECT coalesce((SELECT time FROM label_batches ORDER BY id LIMIT 1), 0)").fetchone()[0])


def swaps(folder: Path) -> list[tuple[str | None, str | None]]:
    """Each one's configured model and the taught one that took its place, the oldest first."""
    with closing(sqlite3.connect(":memory:", uri=True)) as db:
        attach(db, folder)
        return db.execute("SELECT configured, model FROM swaps ORDER BY id").fetchall()


def add_swap(folder: Path, configured: str | None, taught: str | None) -> None:
    with writing(folder) as db:
        db.execute("INSERT INTO swaps VALUES (NULL, ?, ?, ?)", (time.time(), configured, taught))


def add_note(folder: Path, run_id: int, note: str, at: float | None = None) -> None:
    row = time.time() if at is None else at, run_id, checked_note(note)
    with writing(folder) as db:
        db.execute("INSERT INTO notes VALUES (NULL, ?, ?, ?)", row)


def checked_note(note: str) -> str:
    return _checked(note, "A note", LONGEST_NOTE)


def start_station(folder: Path, name: str | None, at: float) -> None:
    """A station lasts until the next one starts. No name just ends the present one."""
    row = at, None if name is None else _checked(name, "A station's name", LONGEST_NAME)
    with writing(folder) as db:
        db.execute("INSERT INTO stations VALUES (NULL, ?, ?)", row)


def acknowledge(folder: Path, kind: str, subject: str, raised: float) -> None:
    with writing(folder) as db:
        db.execute("INSERT OR IGNORE INTO acknowledgements VALUES (?, ?, ?, ?)", (kind, subject, raised, time.time()))


def _checked(words: str, what: str, longest: int) -> str:
    if not 0 < len(words := words.strip()) <= longest:
        raise InputError(f"{what} needs 1 to {longest:,} characters.")
    return words
