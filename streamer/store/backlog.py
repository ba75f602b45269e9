"""Holds results while the disk fails, so that counting goes on and storing catches up."""

import sqlite3
import time

from streamer.counting.changes import Batch, RunKey
from streamer.counting.state import RunState
from streamer.store.writer import Store

_RETRY_S = 2.0
# What memory may hold. Pictures go first, then object rows, then windows; a run's totals go last of all.
_MOST_PICTURE_BYTES = 32 * 2**20
_MOST_OBJECTS = 100_000
_MOST_WINDOWS = 20_000
_MOST_RUNS = 2_000


class Backlog:
    def __init__(self, store: Store) -> None:
        self._store, self._waiting = store, Batch()
        self._retry_at = 0.0
        self.error: str | None = None
        self.dropped = {"pictures": 0, "objects": 0, "windows": 0, "runs": 0}

    def run(self, key: RunKey) -> RunState | None:
        return self._waiting.states.get(key) or self._store.run(key)

    def write(self, batch: Batch, at_once: bool = False) -> bool:
        """Whether this batch and all before it are now on the disk."""
        self._waiting.extend(batch)
        if self._waiting and (at_once or time.monotonic() >= self._retry_at):
            try:
                self._store.write(self._waiting)
                self._waiting, self.error = Batch(), None
            except (sqlite3.Error, OSError) as error:
                self.error, self._retry_at = str(error), time.monotonic() + _RETRY_S
        if self.error:
            self._trim()
        return self.error is None

    def _trim(self) -> None:
        batch = self._waiting
        if batch.picture_bytes > _MOST_PICTURE_BYTES:
            self.dropped["pictures"] += sum(sighted.picture is not None for sighted in batch.objects)
            batch.objects, batch.picture_bytes = [sighted._replace(picture=None) for sighted in batch.objects], 0
        for key in [key for key, state in batch.states.items() if state.closed][
            : max(0, len(batch.states) - _MOST_RUNS)
        ]:
            self.dropped["runs"] += 1
            del batch.states[key]
        if self.dropped["runs"]:
            batch.counts = {part: body for part, body in batch.counts.items() if part[0] in batch.states}
            batch.objects = [sighted for sighted in batch.objects if sighted.organism[:2] in batch.states]
            batch.windows = [closed for closed in batch.windows if closed.run in batch.states]
        self.dropped["objects"] += max(0, len(batch.objects) - _MOST_OBJECTS)
        self.dropped["windows"] += max(0, len(batch.windows) - _MOST_WINDOWS)
        del batch.objects[:-_MOST_OBJECTS], batch.windows[:-_MOST_WINDOWS], batch.alerts[:-_MOST_WINDOWS]
