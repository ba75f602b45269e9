"""Tails a folder that the vendor's software is still writing to."""

import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from streamer.base.errors import InputError
from streamer.base.wire import Header, Message
from streamer.sources.base import Options, Source
from streamer.sources.find import find_runs

log = logging.getLogger(__name__)
POLL_S, _SLOWEST_POLL_S = 0.5, 2.0


class Stillness:
    """How long each file has been unchanged, by our own clock: a copy keeps its old date, and a share has its own."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._seen: dict[Path, tuple[tuple[int, int], float]] = {}

    def __call__(self, path: Path, seconds: float) -> bool:
        status, now = path.stat(), self._clock()
        state = status.st_size, status.st_mtime_ns
        if path not in self._seen or self._seen[path][0] != state:
            self._seen[path] = state, now
        return now - self._seen[path][1] >= seconds


class Follower:
    """It keeps no record of its own. After a restart it sends the same frames with the same identities."""

    def __init__(self, folder: Path, options: Options, clock: Callable[[], float] = time.monotonic) -> None:
        if not folder.is_dir():
            raise InputError(f"--follow needs a folder, and {folder} is not one.")
        self._folder, self._options = folder, options
        self._settled = Stillness(clock)
        self._sources: dict[Path, Source] = {}
        self._resting: dict[Path, object] = {}  # runs that have ended, with how their folder looked then
        self._troubles: dict[Path, str] = {}

    def poll(self) -> Iterator[Message]:
        """What has been written since the last look, and a sign of life."""
        try:
            found = find_runs(self._folder, following=True)
            self._troubles.pop(self._folder, None)
        except (InputError, OSError) as error:
            found = []
            self._complain(self._folder, error)
        for key, make in found:
            try:
                if key in self._resting and self._resting[key] == _looks(key):
                    continue
                if key not in self._sources:
                    self._sources[key] = make(self._options)
                    log.info("Following %s", key)
                looks = _looks(key)
                for message in self._sources[key].read(self._settled):
                    yield message
                    if message.kind == "end" and key.is_file():
                        self._resting[key] = looks
                self._troubles.pop(key, None)
            except (InputError, OSError) as error:
                # Windows locks a file while it is written, and a share can drop out. Both pass.
                self._complain(key, error)
        name = self._options.name or "bridge"
        yield Message("alive", Header(source=name, run=name, seq=0, problems=tuple(self._troubles.values())))

    def __iter__(self) -> Iterator[Message]:
        while True:
            before = time.thread_time()
            yield from self.poll()
            # A large folder is looked at less often, so that the vendor's software keeps its processor.
            time.sleep(min(max(POLL_S, 4 * (time.thread_time() - before)), _SLOWEST_POLL_S))

    def _complain(self, key: Path, error: Exception) -> None:
        if self._troubles.get(key) != str(error):
            log.warning("%s; trying again", str(error).rstrip("."))
        self._troubles[key] = str(error)


def _looks(key: Path) -> object:
    return key.stat().st_size, key.stat().st_mtime_ns
