"""What people add to a data folder: labels, notes, stations, amendments, model swaps and acknowledgements.

They have a file of their own, which any program may write to while the daemon runs. Rows are only ever added.
"""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from streamer.base.errors import InputError
from streamer.base.records import UNKNOWN
from streamer.store.schema import migrate, text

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
]

# `audit` is for objects that were drawn at random, and so are a fair sample.
How = Literal["picked", "audit", "ecotaxa"]


@contextmanager
def writing(folder: Path) -> Iterator[sqlite3.Connection]:
    """One transaction. The file keeps a rollback journal, since WAL is safe with only one writer."""
    with closing(sqlite3.connect(folder / PEOPLE, timeout=20, isolation_level="IMMEDIATE")) as db:
        migrate(db, folder, MIGRATIONS)
        with db:
            yield db


def give_labels(folder: Path, labels: Mapping[int, str], how: How, person: str | None = None) -> int:
    """Label objects by their ids. Returns the sitting, by which they can be undone together."""
    names = {label: class_name(label) for label in labels.values()}
    with writing(folder) as db:
        sitting = db.execute("INSERT INTO sittings VALUES (NULL, ?, ?, ?)", (time.time(), how, person)).lastrowid or 0
        db.executemany("INSERT INTO labels VALUES (?, ?, ?)", [(n, sitting, names[name]) for n, name in labels.items()])
    return sitting


def class_name(label: str) -> str:
    name = _checked(label, "A class name", LONGEST_NAME)
    # People's "unknown" is a class to learn. The model keeps that name for what it does not know itself.
    return "unidentified" if name == UNKNOWN else name


def undo(folder: Path, sitting: int) -> None:
    with writing(folder) as db:
        if not db.execute("SELECT 1 FROM sittings WHERE id = ?", (sitting,)).fetchone():
            raise InputError(f"No labels were given as number {sitting}.")
        db.execute("INSERT OR IGNORE INTO undone VALUES (?, ?)", (sitting, time.time()))


def ever_labelled(folder: Path, object_ids: Sequence[int]) -> set[int]:
    if not (folder / PEOPLE).exists():
        return set()
    with writing(folder) as db:
        rows = db.execute(
            "SELECT object_id FROM labels WHERE object_id IN (SELECT value FROM json_each(?))", (text(object_ids),)
        )
        return {object_id for (object_id,) in rows}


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
