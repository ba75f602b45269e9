"""The tables of `streamer.db`, and how the data folder's databases are opened."""

import os
import sqlite3
from pathlib import Path
from typing import Any

import msgspec

from streamer.base.errors import InputError
from streamer.base.records import UNKNOWN, Organism, Verdict
from streamer.counting.facts import Water

DATABASE, FORMAT = "streamer.db", 2

VERDICTS = """
    CREATE TABLE models (hash TEXT PRIMARY KEY, labels TEXT NOT NULL);
    CREATE TABLE verdicts (
        object_id INTEGER PRIMARY KEY, probability REAL NOT NULL, unsure INTEGER NOT NULL, is_foreign INTEGER NOT NULL,
        top_classes BLOB NOT NULL);
"""
# `segments` cuts a run into pieces that are read and cached whole. A piece gets a new stamp whenever it changes.
RECORD = f"""
    {VERDICTS}
    CREATE TABLE starts (id INTEGER PRIMARY KEY, time REAL NOT NULL, software TEXT NOT NULL, settings TEXT NOT NULL);
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY, source TEXT NOT NULL, run TEXT NOT NULL, open INTEGER NOT NULL, start_time REAL,
        end_time REAL, window_s REAL NOT NULL, objects INTEGER NOT NULL, state TEXT NOT NULL, ledger TEXT NOT NULL,
        UNIQUE (source, run));
    CREATE TABLE parts (
        run_id INTEGER NOT NULL, number INTEGER NOT NULL, model TEXT, settings TEXT NOT NULL, wrong_scale TEXT,
        PRIMARY KEY (run_id, number));
    CREATE TABLE water (
        run_id INTEGER NOT NULL, start_id INTEGER NOT NULL, number INTEGER NOT NULL, part INTEGER NOT NULL, start REAL,
        end REAL, top_m REAL, um_x REAL, um_y REAL, dilution REAL, measured INTEGER NOT NULL, boot INTEGER NOT NULL,
        last_frame INTEGER NOT NULL, shallowest_m REAL, deepest_m REAL, fix_time REAL, lat REAL, lon REAL,
        processed INTEGER NOT NULL, unusable INTEGER NOT NULL, shed INTEGER NOT NULL, rejected INTEGER NOT NULL,
        lost INTEGER NOT NULL, repeated INTEGER NOT NULL, amount REAL NOT NULL, extra REAL NOT NULL,
        extra_squares REAL NOT NULL, exposures REAL, sums TEXT NOT NULL, unstored TEXT, pooled_cast TEXT,
        PRIMARY KEY (run_id, number)) WITHOUT ROWID;
    CREATE TABLE gaps (
        run_id INTEGER NOT NULL, number INTEGER NOT NULL, outcome TEXT NOT NULL, gap TEXT NOT NULL,
        PRIMARY KEY (run_id, number)) WITHOUT ROWID;
    CREATE INDEX lost_gaps ON gaps (run_id, number) WHERE outcome = 'lost';
    CREATE TABLE objects (
        id INTEGER PRIMARY KEY, run_id INTEGER NOT NULL, water INTEGER NOT NULL, boot TEXT, frame INTEGER NOT NULL,
        field INTEGER NOT NULL, time REAL NOT NULL, x INTEGER, y INTEGER, width INTEGER, height INTEGER, esd_um REAL,
        length_um REAL, width_um REAL, area_um2 REAL, biovolume_um3 REAL, focus REAL, suspect INTEGER NOT NULL,
        depth_m REAL, lat REAL, lon REAL);
    CREATE TABLE sightings (
        run_id INTEGER NOT NULL, number INTEGER NOT NULL, water INTEGER NOT NULL, object_id INTEGER NOT NULL,
        weight REAL NOT NULL, variance REAL NOT NULL, PRIMARY KEY (run_id, number)) WITHOUT ROWID;
    CREATE TABLE segments (
        run_id INTEGER NOT NULL, first INTEGER NOT NULL, stop INTEGER NOT NULL, first_sighting INTEGER NOT NULL,
        stop_sighting INTEGER NOT NULL, size INTEGER NOT NULL, stamp INTEGER NOT NULL,
        PRIMARY KEY (run_id, first)) WITHOUT ROWID;
    CREATE TABLE alerts (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, kind TEXT NOT NULL, subject TEXT NOT NULL, state TEXT NOT NULL,
        message TEXT NOT NULL);
"""
PICTURES = """
    CREATE TABLE pictures (object_id INTEGER PRIMARY KEY, quota_class TEXT, width INTEGER, data BLOB NOT NULL);
    CREATE INDEX pictures_by_class ON pictures (quota_class);
    CREATE TABLE quota_classes (name TEXT PRIMARY KEY, bytes INTEGER NOT NULL);
"""
OBJECT_FIELDS = Organism._fields[2:-3]
WATER_FIELDS = ", ".join(Water.__struct_fields__)
AMONG = "IN (SELECT value FROM json_each(?))"
SIGHTINGS = "sightings AS seen CROSS JOIN objects ON id = seen.object_id"
# It takes a run's id and a segment's bounds.
IN_SEGMENT = "seen.run_id = ? AND seen.water >= ? AND seen.water < ? AND number >= ? AND number < ?"
_SUMS = msgspec.json.Decoder(dict[int, tuple[float, int]]).decode
_UNSTORED = msgspec.json.Decoder(dict[int, tuple[int, float, float]]).decode


class Segment(msgspec.Struct):
    """A run's stretches from `first` to before `stop`. Their sightings lie among those numbered likewise."""

    first: int
    stop: int
    first_sighting: int = 0
    stop_sighting: int = 0
    size: int = 0
    stamp: int = 0

    @property
    def bounds(self) -> tuple[int, ...]:
        return self.first, self.stop, self.first_sighting, self.stop_sighting


def text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def insert(db: sqlite3.Connection, table: str, rows: list[tuple[Any, ...]]) -> None:
    if rows:
        db.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def water_row(water: Water) -> tuple[Any, ...]:
    *plain, sums, unstored, pooled_cast = msgspec.structs.astuple(water)
    return *plain, text(sums), text(unstored) if unstored else None, pooled_cast and text(pooled_cast)


def read_water(db: sqlite3.Connection, run_id: int, first: int, stop: int) -> list[Water]:
    query = f"SELECT {WATER_FIELDS} FROM water WHERE run_id = ? AND number >= ? AND number < ?"
    return [
        Water(*plain, _SUMS(sums), _UNSTORED(unstored) if unstored else {}, cast and msgspec.json.decode(cast))  # type: ignore[call-arg]
        for *plain, sums, unstored, cast in db.execute(query, (run_id, first, stop))
    ]


def verdict_row(object_id: int, verdict: Verdict) -> tuple[Any, ...]:
    unsure = verdict.counted_as == UNKNOWN and not verdict.foreign
    return object_id, verdict.probability, unsure, verdict.foreign, verdict.top_classes


def version_of(db: sqlite3.Connection, path: Path) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise InputError(f"{path} has data format {version}; this streamer reads up to {FORMAT}. Upgrade it.")
    return version


def open_to_write(path: Path, tables: str, sync: str) -> sqlite3.Connection:
    """A new file gets `tables`. The caller holds the lock, since WAL is safe with only one writer."""
    db = sqlite3.connect(path, timeout=20, isolation_level="IMMEDIATE", check_same_thread=False)
    try:
        version = version_of(db, path)
        db.executescript(f"PRAGMA page_size = 8192; PRAGMA synchronous = {sync}; PRAGMA journal_mode = WAL")
        db.execute(f"PRAGMA journal_size_limit = {2**26}")
        if not version:
            db.executescript(f"BEGIN IMMEDIATE; {tables}; PRAGMA user_version = {FORMAT}; COMMIT;")
    except BaseException:
        db.close()
        raise
    return db


def reading_uri(path: Path) -> str:
    """Reading a WAL file means making two more beside it, unless it is known not to change."""
    fixed = not path.with_name(f"{path.name}-wal").exists() and not writable(path)
    return f"{path.resolve().as_uri()}?mode=ro{'&immutable=1' * fixed}"


def open_to_read(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(reading_uri(path), uri=True, timeout=20, isolation_level=None)


def writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def lock(folder: Path, name: str = "writer", busy: str | None = None) -> sqlite3.Connection:
    """SQLite's own file lock works on every system, and goes when the process does."""
    held = None
    try:
        held = sqlite3.connect(folder / f"{name}.lock", timeout=1, isolation_level=None, check_same_thread=False)
        held.execute("PRAGMA journal_mode = OFF")
        held.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        if held:
            held.close()
        if error.sqlite_errorname == "SQLITE_BUSY":
            busy = busy or f"Another streamer is writing to {folder}. Stop it, or give another --data folder."
            raise InputError(busy) from error
        raise InputError(f"The data folder {folder} cannot be written to: {error}.") from error
    return held
