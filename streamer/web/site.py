"""What the web server's threads share with the daemon, or have to themselves in `streamer view`."""

import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from streamer.base.records import Json
from streamer.base.workers import WorkerPool
from streamer.counting.job import Preview
from streamer.web import views
from streamer.web.jobs import Jobs
from streamer.web.models import Models

# A helper that nobody asks anything gives its memory back.
_IDLE_S = 120.0


class Snapshot(NamedTuple):
    """The daemon replaces it each second, so no client can slow the pipeline by reading it."""

    status: Json
    counts: list[Json]
    taken: float  # monotonic
    previews: Sequence[Preview] = ()


class Helper:
    """Runs the functions in `views` in another process, at a lower priority than the pipeline's."""

    def __init__(self, folder: Path, niceness: int) -> None:
        self._folder, self._niceness, self._pool = folder, niceness, WorkerPool(niceness)
        self._turn, self._used = threading.Lock(), 0.0

    def call(self, function: str, *arguments: object) -> Any:
        """`function` is `module.name` within `views`. It is given the open folder first."""
        with self._turn:
            if not self._pool.started:
                self._pool.add_worker()
            try:
                return self._pool.submit(views.answer, self._folder, function, arguments).result()
            finally:
                self._used = time.monotonic()

    def rest(self) -> None:
        if self._pool.started and time.monotonic() - self._used > _IDLE_S and self._turn.acquire(blocking=False):
            self.close()
            self._turn.release()

    def close(self) -> None:
        pool, self._pool = self._pool, WorkerPool(self._niceness)
        pool.shutdown()


class Site:
    def __init__(self, folder: Path, models: Models) -> None:
        self.folder, self.models, self.jobs = folder.resolve(), models, Jobs()
        self.snapshot: Snapshot | None = None  # None without a daemon
        self.acknowledged: set[tuple[str, str, float]] = set()
        self.views, self.gallery, self.exports = (Helper(self.folder, niceness) for niceness in (3, 6, 10))

    def data_time(self) -> float:
        """Now, by the clock of the frames if any are coming."""
        times = [body["time"] for body in self.snapshot.counts if not body["final"]] if self.snapshot else []
        return float(max(filter(None, times), default=time.time()))

    def rest(self) -> None:
        for helper in (self.views, self.gallery, self.exports):
            helper.rest()

    def close(self) -> None:
        for part in (self.jobs, self.views, self.gallery, self.exports):
            part.close()
