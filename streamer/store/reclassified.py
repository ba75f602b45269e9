"""Verdicts of later models: one file for each, `reclassified/HASH.db`, which the daemon's own writing never touches."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamer.base.errors import InputError
from streamer.counting.ranges import Ranges
from streamer.store.schema import VERDICTS, open_to_read, text, version_of

RECLASSIFIED = "reclassified"
TABLES = f"""
    {VERDICTS}
    CREATE TABLE recounts (
        run_id INTEGER PRIMARY KEY, time REAL NOT NULL, covered TEXT NOT NULL, stretches INTEGER NOT NULL,
        sightings INTEGER NOT NULL);
"""
# A stretch that is still open gets no more sightings than this.
_MOST_LATER = 2**15


class Recount(NamedTuple):
    """Says which of a run's stretches are read by a model's verdicts. The latest has the last word."""

    model: str
    time: float
    covered: Ranges
    # How many the run had then.
    stretches: int
    sightings: int

    def row(self, run_id: int) -> tuple[object, ...]:
        return run_id, self.time, text(self.covered), self.stretches, self.sightings

    def standing(self, db: sqlite3.Connection, run_id: int) -> "Recount":
        """As the run now is. Clear water at its end is the model's too, until an object comes that it has not seen.

        Taking only the clear stretches of a run that goes on would thin the model's concentrations.
        """
        query = "SELECT min(water) FROM sightings WHERE run_id = ?1 AND number >= ?2 AND number < ?2 + ?3"
        (grown,) = db.execute(query, (run_id, self.sightings, _MOST_LATER)).fetchone()
        covered = Ranges(list(self.covered.edges))
        if grown is not None:
            covered.remove(grown, 2**62)
        elif self.stretches - 1 in covered:
            covered.add(self.stretches, 2**62)
        return self._replace(covered=covered)


def open_all(paths: list[Path], resources: ExitStack) -> Iterator[tuple[str, sqlite3.Connection]]:
    for path in paths:
        db = resources.enter_context(closing(open_to_read(path)))
        try:
            # A file that is only now being made has no tables.
            if version_of(db, path):
                db.execute("SELECT covered FROM recounts LIMIT 1").fetchall()
                yield path.stem, db
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} cannot be read: {error}. Delete it, and reclassify again.") from error


def recounts(model: str, db: sqlite3.Connection, run_ids: str) -> Iterator[tuple[int, Recount]]:
    query = "SELECT recounts.* FROM json_each(?) CROSS JOIN recounts ON run_id = value"
    for run_id, time, covered, *sizes in db.execute(query, (run_ids,)).fetchall():
        yield run_id, Recount(model, time, msgspec.json.decode(covered, type=Ranges), *sizes)
