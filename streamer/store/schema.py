"""The tables of `streamer.db`, and the steps from each format version to the next."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

import msgspec

from streamer.base.errors import InputError

DATABASE = "streamer.db"

# Step N takes format N to N + 1. A released step is never edited.
MIGRATIONS = [
    """
    CREATE TABLE starts (id INTEGER PRIMARY KEY, time REAL NOT NULL, software TEXT NOT NULL, settings TEXT NOT NULL);
    CREATE TABLE models (hash TEXT PRIMARY KEY, labels TEXT NOT NULL);
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY, source TEXT NOT NULL, run TEXT NOT NULL, open INTEGER NOT NULL, start_time REAL,
        end_time REAL, window_s REAL NOT NULL, frame_ml REAL, state TEXT NOT NULL, UNIQUE (source, run));
    CREATE INDEX open_runs ON runs (id) WHERE open;
    CREATE TABLE parts (
        run_id INTEGER NOT NULL REFERENCES runs, part INTEGER NOT NULL, model TEXT, misfit TEXT,
        objects INTEGER NOT NULL, processed INTEGER NOT NULL, dilution REAL, counts TEXT NOT NULL,
        PRIMARY KEY (run_id, part));
    CREATE TABLE windows (
        id INTEGER PRIMARY KEY, run_id INTEGER NOT NULL REFERENCES runs, part INTEGER NOT NULL, number INTEGER NOT NULL,
        start_id INTEGER NOT NULL REFERENCES starts, start_time REAL NOT NULL, end_time REAL NOT NULL,
        lat REAL, lon REAL, sensors TEXT NOT NULL, settings TEXT NOT NULL, detail TEXT NOT NULL);
    CREATE INDEX windows_by_run ON windows (run_id, start_time, number);
    CREATE TABLE pools (
        run_id INTEGER NOT NULL REFERENCES runs, span_s INTEGER NOT NULL, start_time REAL NOT NULL,
        part INTEGER NOT NULL, detail TEXT NOT NULL, PRIMARY KEY (run_id, span_s, start_time, part));
    CREATE TABLE layers (
        run_id INTEGER NOT NULL REFERENCES runs, span_s INTEGER NOT NULL, name TEXT NOT NULL, start_time REAL NOT NULL,
        part INTEGER NOT NULL, metre INTEGER NOT NULL, measured INTEGER NOT NULL, count INTEGER NOT NULL,
        weighted REAL NOT NULL, variance REAL NOT NULL, amount REAL NOT NULL,
        PRIMARY KEY (run_id, span_s, name, start_time, part, metre, measured)) WITHOUT ROWID;
    CREATE TABLE objects (
        id INTEGER PRIMARY KEY, run_id INTEGER NOT NULL REFERENCES runs, part INTEGER NOT NULL, window INTEGER NOT NULL,
        start_id INTEGER NOT NULL REFERENCES starts, boot TEXT, frame INTEGER NOT NULL, field INTEGER NOT NULL,
        time REAL NOT NULL, x INTEGER, y INTEGER, width INTEGER, height INTEGER, esd_um REAL, length_um REAL,
        width_um REAL, area_um2 REAL, biovolume_um3 REAL, focus REAL, suspect INTEGER NOT NULL, depth_m REAL,
        lat REAL, lon REAL, label TEXT, probability REAL, counted_as TEXT NOT NULL);
    CREATE INDEX objects_by_window ON objects (run_id, window);
    CREATE TABLE pictures (
        object_id INTEGER PRIMARY KEY REFERENCES objects, shelf TEXT, width INTEGER, data BLOB NOT NULL);
    CREATE INDEX pictures_by_shelf ON pictures (shelf);
    CREATE TABLE shelves (shelf TEXT PRIMARY KEY, bytes INTEGER NOT NULL);
    CREATE TABLE alerts (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, kind TEXT NOT NULL, subject TEXT NOT NULL, state TEXT NOT NULL,
        message TEXT NOT NULL);
    """,
]


def text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def version_of(db: sqlite3.Connection, folder: Path, steps: Sequence[str]) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(steps):
        raise InputError(f"{folder} has data format {version}; this streamer reads up to {len(steps)}. Upgrade it.")
    return version


def migrate(db: sqlite3.Connection, folder: Path, steps: Sequence[str]) -> None:
    """Each step and its version number are one transaction, so a power cut leaves one format or the other."""
    while (version := version_of(db, folder, steps)) < len(steps):
        try:
            db.executescript(f"BEGIN IMMEDIATE; {steps[version]}; PRAGMA user_version = {version + 1}; COMMIT;")
        except sqlite3.OperationalError:
            db.rollback()
            # Another program may have taken this step first.
            if version_of(db, folder, steps) == version:
                raise
