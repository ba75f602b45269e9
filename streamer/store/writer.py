"""The one connection that writes a data folder's record."""

import dataclasses
import logging
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from streamer import __version__
from streamer.base.config import Settings
from streamer.base.errors import InputError
from streamer.base.progress import progress
from streamer.base.records import Json
from streamer.classifier.labels import Labels
from streamer.counting.facts import Changes, Counted
from streamer.store import format1
from streamer.store.changes import write_changes
from streamer.store.folder import Folder
from streamer.store.pictures import Quota
from streamer.store.run import Run
from streamer.store.schema import DATABASE, PICTURES, RECORD, insert, lock, open_to_write, text

log = logging.getLogger(__name__)
# A run with fewer objects is read as quickly without a cache.
_WORTH_CACHING = 200


def upgrade(folder: Path) -> None:
    """For commands that change a folder without counting into it."""
    if format1.is_format1(folder):
        with closing(lock(folder, busy=f"An earlier release of streamer is writing to {folder}. Stop it first.")):
            _migrate(folder)


def _migrate(folder: Path) -> None:
    if format1.migrate(folder):
        with Folder(folder) as opened:
            fill_caches(opened.runs())


def fill_caches(runs: list[Run]) -> None:
    for run in progress(runs, "Summing", "run"):
        dataclasses.replace(run).fill_cache()  # a copy, so that nothing is held of it afterwards


class Store(ExitStack):
    def __init__(self, folder: Path, settings: Settings, sync: str = "FULL") -> None:
        super().__init__()
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(closing(lock(folder)))
            try:
                _migrate(folder)
                self._db = stack.enter_context(closing(open_to_write(folder / DATABASE, RECORD + PICTURES, sync)))
            except sqlite3.Error as error:
                raise InputError(f"{folder / DATABASE} cannot be opened: {error}.") from error
            self.push(stack.pop_all())
        self.quota = Quota(self._db, folder, settings.picture_quota_gb * 1e9)
        self.labels: dict[str, Labels] = {}
        self._written: tuple[object, int] = None, 0
        self.begin(settings, None)

    def begin(self, settings: Settings, labels: Labels | None) -> None:
        """Say which settings and model are behind the facts that follow. They are written with the first."""
        self.labels = self.labels | ({labels.hash: labels} if labels else {})
        # A webhook's address is often its password, and settings travel with every export.
        self._start = time.time(), __version__, text(msgspec.structs.replace(settings, webhook=None))

    def write(self, runs: Iterable[Changes], alerts: Sequence[Json] = ()) -> list[int]:
        """All of it is on the disk when this returns, or none of it is and `sqlite3.Error` is raised.

        Returns the runs that are worth caching now.
        """
        db, start, (written, start_id), ripe = self._db, self._start, self._written, []
        objects: list[tuple[int, Counted]] = []
        with db:
            db.execute("BEGIN IMMEDIATE")
            if start is not written:
                insert(db, "models", [(model, text(labels)) for model, labels in self.labels.items()])
                start_id = db.execute("INSERT INTO starts VALUES (NULL, ?, ?, ?)", start).lastrowid or 0
            db.executemany("INSERT INTO alerts VALUES (NULL, :time, :kind, :subject, :state, :message)", alerts)
            for changes in runs:
                run_id, first_id, filled = write_changes(db, changes, start_id)
                objects += enumerate(changes.objects, first_id)
                ripe += [run_id] * (filled or bool(changes.ended and changes.state.sightings > _WORTH_CACHING))
            self.quota.add(objects)
        self._written = start, start_id
        return ripe

    def cache(self, run_ids: Sequence[int]) -> None:
        """So that the first to look at a long cruise need not wait for all of it to be read."""
        try:
            with Folder(self.folder) as folder:
                for run in folder.runs(ids=run_ids):
                    run.fill_cache(only_latest=run.open)
        except (InputError, OSError, sqlite3.Error) as error:
            log.warning("The totals could not be cached: %s", error)
