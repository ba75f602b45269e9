"""Opens the data folders of streamer 0.1.0.

The record is first converted into new files. A reader uses those where they are, beside the old file's pictures.
A writer then moves them into the folder in one transaction, so that a kill leaves one format or the other.
"""

import atexit
import logging
import os
import shutil
import sqlite3
from contextlib import ExitStack, closing
from hashlib import blake2b
from pathlib import Path

import msgspec
import numpy as np

from streamer.base.atomic import scratch_folder
from streamer.base.progress import progress_bar
from streamer.base.records import TOP_CLASSES, Verdict
from streamer.counting.ranges import Ranges
from streamer.store import annotations, reclassified, schema
from streamer.store.format1_runs import RunConverter
from streamer.store.reclassified import RECLASSIFIED, Recount
from streamer.store.schema import DATABASE, FORMAT, insert, open_to_read, open_to_write, reading_uri, version_of

log = logging.getLogger(__name__)

PICTURES_VIEW = "CREATE TEMP VIEW pictures AS SELECT object_id, shelf AS quota_class, width, data FROM old.pictures"
_STAGE = "migration"
_CONVERTED = ("layers", "pools", "windows", "parts", "objects", "runs")
_COPIED = ("starts", "models", "alerts")
_copies: dict[Path, ExitStack] = {}


def is_format1(folder: Path) -> bool:
    if not (folder / DATABASE).is_file():
        return False
    with closing(open_to_read(folder / DATABASE)) as db:
        return version_of(db, folder) == 1


def converted(folder: Path) -> Path:
    """A temporary folder with the converted files. It lasts while the process does, and serves its helpers too."""
    files = [*folder.glob(f"{DATABASE}*"), *folder.glob(f"{RECLASSIFIED}/*.db*")]
    statuses = {str(path.resolve()): path.stat() for path in files if "-shm" not in path.suffix}
    looks = sorted((name, status.st_size, status.st_mtime_ns) for name, status in statuses.items() if status.st_size)
    name = f"STREAMER_CONVERTED_{blake2b(ascii(looks).encode(), digest_size=8).hexdigest()}"
    if not Path(os.environ.get(name, ""), DATABASE).is_file() or name not in os.environ:
        log.info("%s is converted each time that it is read, until you run `streamer upgrade` on it", folder)
        _copies.pop(folder, ExitStack()).close()
        with ExitStack() as stack:
            _convert(folder, copy := stack.enter_context(scratch_folder()))
            _copies[folder], os.environ[name] = stack.pop_all(), str(copy)
        atexit.register(_copies[folder].close)
    return Path(os.environ[name])


def reclassified_files(folder: Path) -> list[Path]:
    """Converted ones stand in for the others, if a migration was stopped just before its end."""
    places = folder / RECLASSIFIED, folder / _STAGE / RECLASSIFIED
    return sorted({path.name: path for place in places for path in place.glob("[!.]*.db")}.values())


def migrate(folder: Path) -> bool:
    """Whether there was anything to do. The caller holds the folder's lock."""
    stage, old = folder / _STAGE, is_format1(folder)
    if old:
        log.info("Bringing %s to data format %d. Earlier releases of streamer cannot read that", folder, FORMAT)
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        _convert(folder, stage)
        _replace_tables(folder, stage)
    elif not (stage / RECLASSIFIED).exists():
        return False
    for path in (stage / RECLASSIFIED).glob("*.db"):
        for ending in ("-wal", "-shm"):
            (folder / RECLASSIFIED / f"{path.name}{ending}").unlink(missing_ok=True)
        path.replace(folder / RECLASSIFIED / path.name)
    shutil.rmtree(stage)
    with annotations.writing(folder):
        return True


def _replace_tables(folder: Path, stage: Path) -> None:
    with closing(sqlite3.connect((folder / DATABASE).resolve().as_uri(), uri=True, timeout=20)) as db:
        db.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF")
        db.execute("ATTACH ? AS new", (reading_uri(stage / DATABASE),))
        tables = [name for (name,) in db.execute("SELECT name FROM new.sqlite_master WHERE type = 'table'")]
        steps = [f"DROP TABLE main.{name}" for name in (*_CONVERTED, *_COPIED)]
        steps += [*schema.RECORD.split(";"), *(f"INSERT INTO main.{name} SELECT * FROM new.{name}" for name in tables)]
        steps += ["ALTER TABLE pictures RENAME shelf TO quota_class", "ALTER TABLE shelves RENAME shelf TO name"]
        steps += ["ALTER TABLE shelves RENAME TO quota_classes", f"PRAGMA user_version = {FORMAT}"]
        with db, progress_bar("Replacing the tables", "step", len(steps)) as bar:
            for step in ("BEGIN", *steps):
                db.execute(step)
                bar.update()


def _convert(folder: Path, target: Path) -> None:
    (target / RECLASSIFIED).mkdir()
    with ExitStack() as stack:
        old = stack.enter_context(closing(open_to_read(folder / DATABASE)))
        new = stack.enter_context(closing(open_to_write(target / DATABASE, schema.RECORD, "FULL")))
        old.execute("BEGIN")
        later = {}
        for path in (folder / RECLASSIFIED).glob("[!.]*.db"):
            if version_of(db := stack.enter_context(closing(open_to_read(path))), path):
                made = open_to_write(target / RECLASSIFIED / path.name, reclassified.TABLES, "FULL")
                later[path.stem] = db, stack.enter_context(closing(made))
                _copy_verdicts(*later[path.stem])
        for table in _COPIED:
            rows = old.execute(f"SELECT * FROM {table}")
            while page := rows.fetchmany(1000):
                insert(new, table, page)
        (objects,) = old.execute("SELECT coalesce(max(id), 0) FROM objects").fetchone()
        with progress_bar(f"Converting to data format {FORMAT}", "object", objects) as bar:
            for (run_id,) in old.execute("SELECT id FROM runs ORDER BY id").fetchall():
                run = RunConverter(old, new, run_id, bar.update)
                for model, (db, made) in later.items():
                    if recount := _recount(db, model, run_id, run):
                        insert(made, "recounts", [recount.row(run_id)])
        for db in (new, *(made for _, made in later.values())):
            db.commit()


def _copy_verdicts(old: sqlite3.Connection, new: sqlite3.Connection) -> None:
    insert(new, "models", old.execute("SELECT * FROM models").fetchall())
    rows = old.execute("SELECT * FROM verdicts")
    while page := rows.fetchmany(10_000):
        tops = (np.array([*msgspec.json.decode(row[5]), *[(0, 0)] * TOP_CLASSES][:TOP_CLASSES], "<u2") for row in page)
        verdicts = (Verdict._make((*row[1:5], top.tobytes())) for row, top in zip(page, tops, strict=True))
        insert(new, "verdicts", list(map(schema.verdict_row, (row[0] for row in page), verdicts)))


def _recount(db: sqlite3.Connection, model: str, run_id: int, run: RunConverter) -> Recount | None:
    """It covers the windows that it gave to its model, unless one has had objects since."""
    if not (found := db.execute("SELECT time, covered FROM recounts WHERE run_id = ?", (run_id,)).fetchone()):
        return None
    query = "SELECT number FROM windows JOIN parts USING (run_id, part) WHERE run_id = ? AND model = ?"
    numbers, spans = {number for (number,) in db.execute(query, (run_id, model))}, []
    for number, first, stop, last_id in run.windows:
        predicted = not last_id or db.execute("SELECT 1 FROM predictions WHERE object_id = ?", (last_id,)).fetchone()
        spans += [(first, stop)] * bool(first < stop and (not found[1] or (number in numbers and predicted)))
    return Recount(model, found[0], Ranges.of(spans), run.state.stretches, run.state.sightings)
