"""The one connection that writes to a data folder."""

import sqlite3
import time
from pathlib import Path

import msgspec

from streamer import __version__
from streamer.base.config import Settings
from streamer.base.errors import InputError
from streamer.base.records import Organism
from streamer.classifier.labels import Labels
from streamer.counting.changes import Batch, RunKey
from streamer.counting.state import RunState
from streamer.store import results
from streamer.store.pictures import Archive
from streamer.store.schema import DATABASE, MIGRATIONS, migrate, text

_COLUMNS = ("id", "run_id", "part", "window", "start_id", *Organism._fields[2:])
_INSERT_OBJECT = f"INSERT INTO objects ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
_PRAGMAS = ("page_size = 8192", "journal_mode = WAL", "synchronous = FULL", f"journal_size_limit = {64 * 2**20}")


class Store:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = lock(folder)
        self._db = sqlite3.connect(folder / DATABASE, isolation_level=None, check_same_thread=False)
        try:
            for pragma in _PRAGMAS:
                self._db.execute(f"PRAGMA {pragma}")
            migrate(self._db, folder, MIGRATIONS)
        except (sqlite3.Error, InputError) as error:
            self.close()
            if isinstance(error, InputError):
                raise
            raise InputError(f"{folder / DATABASE} cannot be opened: {error}.") from error
        self.archive = Archive(self._db, folder, settings.picture_quota_gb * 1e9)
        self._labels: dict[str, Labels] = {}
        self.begin(settings, None)

    def begin(self, settings: Settings, labels: Labels | None) -> None:
        """Say which settings and model are behind the results that follow. They are written with the first."""
        # A webhook's address is often its password, and settings travel with every export.
        self._start = time.time(), __version__, text(msgspec.structs.replace(settings, webhook=None))
        self._start_id: int | None = None
        if labels:
            self._labels[labels.hash] = labels

    def close(self) -> None:
        self._db.close()
        self._lock.close()

    def run(self, key: RunKey) -> RunState | None:
        row = self._db.execute("SELECT state FROM runs WHERE source = ? AND run = ?", key).fetchone()
        return msgspec.json.decode(row[0], type=RunState) if row else None

    def keys(self) -> list[RunKey]:
        return self._db.execute("SELECT source, run FROM runs").fetchall()

    def open_runs(self) -> list[RunState]:
        rows = self._db.execute("SELECT state FROM runs WHERE open ORDER BY id").fetchall()
        return [msgspec.json.decode(state, type=RunState) for (state,) in rows]

    def labels(self, model: str) -> Labels | None:
        row = self._db.execute("SELECT labels FROM models WHERE hash = ?", (model,)).fetchone()
        return msgspec.json.decode(row[0], type=Labels) if row else self._labels.get(model)

    def write(self, batch: Batch) -> None:
        """All of the batch is on the disk when this returns, or none of it is and `sqlite3.Error` is raised."""
        db = self._db
        db.execute("BEGIN IMMEDIATE")
        try:
            start_id = self._start_id or self._record_start()
            self._write(batch, start_id)
            db.execute("COMMIT")
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")
        self._start_id = start_id

    def _record_start(self) -> int:
        self._db.executemany(
            "INSERT OR IGNORE INTO models VALUES (?, ?)", [(h, text(m)) for h, m in self._labels.items()]
        )
        return self._db.execute("INSERT INTO starts VALUES (NULL, ?, ?, ?)", self._start).lastrowid or 0

    def _write(self, batch: Batch, start_id: int) -> None:
        db, ids = self._db, results.write(self._db, batch, start_id)
        db.executemany("INSERT INTO alerts VALUES (NULL, :time, :kind, :subject, :state, :message)", batch.alerts)
        first_id = db.execute("SELECT coalesce(max(id), 0) + 1 FROM objects").fetchone()[0]
        numbered = enumerate(batch.objects, first_id)
        db.executemany(
            _INSERT_OBJECT, ((n, ids[o[:2]], part, window, start_id, *o[2:]) for n, (o, part, window, _) in numbered)
        )
        self.archive.add(first_id, batch.objects)


def lock(folder: Path, name: str = "writer", busy: str | None = None) -> sqlite3.Connection:
    """SQLite's own file lock works on every system, and goes when the process does."""
    try:
        held = sqlite3.connect(folder / f"{name}.lock", timeout=1, isolation_level=None, check_same_thread=False)
    except sqlite3.Error as error:
        raise InputError(f"The data folder {folder} cannot be written to: {error}.") from error
    try:
        held.execute("PRAGMA journal_mode = OFF")
        held.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        held.close()
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise InputError(
                busy or f"Another streamer is writing to {folder}. Stop it, or give another --data folder."
            ) from error
        raise InputError(f"The data folder {folder} cannot be written to: {error}.") from error
    return held
