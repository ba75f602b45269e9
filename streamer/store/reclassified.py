"""Results by later models: one file for each, `reclassified/HASH.db`, with the result tables of `streamer.db`.

A run's recount stands in for its first `covered` parts, for as long as those have not grown. Later parts follow it.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamer.base.errors import InputError
from streamer.counting.state import RunState
from streamer.store import reader, schema

RECLASSIFIED = "reclassified"
_LAST_USED = "SELECT coalesce(max(time), 0) FROM recounts"

# Step N takes format N to N + 1. A released step is never edited. `verdicts` has what the model said of each picture,
# and `predictions` what each object of a finished recount then counts as.
MIGRATIONS = [
    f"""
    {schema.MIGRATIONS[0]}
    CREATE TABLE verdicts (
        object_id INTEGER PRIMARY KEY, label TEXT NOT NULL, probability REAL NOT NULL, counted_as TEXT NOT NULL,
        is_foreign INTEGER NOT NULL, odds TEXT NOT NULL);
    CREATE TABLE predictions (
        object_id INTEGER PRIMARY KEY, part INTEGER NOT NULL, label TEXT, probability REAL, counted_as TEXT NOT NULL);
    CREATE TABLE recounts (
        run_id INTEGER PRIMARY KEY, time REAL NOT NULL, covered INTEGER NOT NULL, parts INTEGER NOT NULL,
        objects INTEGER NOT NULL, processed INTEGER NOT NULL, summary TEXT NOT NULL);
    CREATE INDEX recounts_by_time ON recounts (time);
    """,
]


class Recount(NamedTuple):
    file: "Reclassified"
    time: float
    covered: int  # how many of the original parts it stands for: 0 if this model counted them in the first place
    parts: int  # how many it makes of them
    objects: int
    processed: int

    def laid_over(self, original: RunState, run_id: int) -> RunState:
        if self.covered:
            (state,) = self.file.db.execute("SELECT state FROM runs WHERE id = ?", (run_id,)).fetchone()
            if len(original.parts) == self.covered:
                original.windows.open = None  # it is among the recount's stored windows
            original.parts[: self.covered] = msgspec.json.decode(state, type=RunState).parts
        return original


class Reclassified:
    """One model's file, open for reading."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self.model, self._path, self._resources = path.stem, path, resources
        self.db = resources.enter_context(closing(sqlite3.connect(reader.uri(path, "ro"), uri=True, timeout=20)))
        try:
            # A file that is only now being made has no tables.
            self.made = schema.version_of(self.db, path, MIGRATIONS) > 0
            self.time: float = self.db.execute(_LAST_USED).fetchone()[0] if self.made else 0
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} cannot be read: {error}. Delete it, and reclassify again.") from error

    @cached_property
    def joined(self) -> sqlite3.Connection:
        """The data folder, with views that hide its result tables behind the recounted ones."""
        db = self._resources.enter_context(reader.connect(self._path.parents[1]))
        db.execute("ATTACH ? AS later", (reader.uri(self._path, "ro"),))
        # Without a type, SQLite would not merge the halves of a view by their indexes, and would sort for every page.
        renumbered = "CAST(first.part + recounts.parts - covered AS INTEGER)"

        def columns(table: str, **changed: str) -> str:
            names = [row[1] for row in db.execute(f"PRAGMA main.table_info({table})").fetchall()]
            return ", ".join(f"{changed.get(name, f'first.{name}')} AS {name}" for name in names)

        for table in ("parts", "windows", "pools", "layers"):
            # Most runs have no next part, and looking for that first spares reading their original rows.
            db.execute(
                f"CREATE TEMP VIEW {table} AS SELECT {columns(table)} FROM later.{table} AS first UNION ALL"
                f" SELECT {columns(table, part=renumbered)} FROM later.recounts"
                " CROSS JOIN main.parts AS next ON next.run_id = recounts.run_id AND next.part = covered + 1"
                f" CROSS JOIN main.{table} AS first ON first.run_id = recounts.run_id AND first.part > covered"
            )
        said = {n: f"iif(new.part, new.{n}, first.{n})" for n in ("label", "probability", "counted_as")}
        db.execute(
            f"CREATE TEMP VIEW objects AS SELECT {columns('objects', part=f'coalesce(new.part, {renumbered})', **said)}"
            " FROM main.objects AS first JOIN later.recounts USING (run_id)"
            " LEFT JOIN later.predictions AS new ON new.object_id = first.id AND first.part <= covered"
        )
        return db


@contextmanager
def open_all(folder: Path) -> Iterator[list[Reclassified]]:
    """The one last used comes first."""
    with ExitStack() as resources:
        files = [Reclassified(path, resources) for path in sorted((folder / RECLASSIFIED).glob("[!.]*.db"))]
        yield sorted((file for file in files if file.made), key=lambda file: -file.time)


def latest(db: sqlite3.Connection, files: Iterable[Reclassified]) -> dict[int, Recount]:
    """Each run's latest recount that still holds all the frames of the parts that it stands for."""
    totals, run_ids = {}, []
    for run_id, part, objects, processed in db.execute(
        "SELECT run_id, part, objects, processed FROM parts ORDER BY 1, 2"
    ).fetchall():
        if part == 1:
            run_ids.append(run_id)
            totals[run_id, 0] = 0, 0
        before = totals[run_id, part - 1]
        totals[run_id, part] = before[0] + objects, before[1] + processed
    found: dict[int, Recount] = {}
    for file in files:
        oldest = min((recount.time for recount in found.values()), default=file.time)
        for row in file.db.execute(
            "SELECT run_id, time, covered, parts, objects, processed FROM recounts"
            " WHERE time > ? OR run_id IN (SELECT value FROM json_each(?))",
            (oldest, schema.text([run_id for run_id in run_ids if run_id not in found])),
        ).fetchall():
            run_id, time, covered = row[:3]
            if totals.get((run_id, covered)) == row[4:] and (run_id not in found or time > found[run_id].time):
                found[run_id] = Recount(file, *row[1:])
    return found
