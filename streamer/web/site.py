"""What the web server's threads share with the daemon, or have to themselves in `streamer view`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamer.pipeline.job import Preview
from streamer.records import Json
from streamer.web.helper import Helper
from streamer.web.jobs import Jobs
from streamer.web.models import Models


class Snapshot(NamedTuple):
    """The daemon replaces it each second, so no client can slow the pipeline by reading it."""

    status: Json
    counts: list[Json]
    taken: float  # monotonic
    previews: Sequence[Preview] = ()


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
