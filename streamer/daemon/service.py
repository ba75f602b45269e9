"""The daemon's loop: take frames, and once a second hand the results on to be stored and then published."""

import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from streamer.base.errors import InputError
from streamer.base.tuning import release_memory
from streamer.counting.engine import Engine
from streamer.counting.facts import RunKey, RunMemory
from streamer.daemon.health import Health
from streamer.daemon.inbox import Inbox
from streamer.daemon.notify import notify
from streamer.daemon.publisher import Collected, Publisher
from streamer.daemon.receiver import Receiver
from streamer.daemon.reloads import Reloads
from streamer.daemon.setup import DaemonSetup
from streamer.sources.sensors import SensorLog
from streamer.store.backlog import Backlog
from streamer.store.folder import ORIGINAL, Folder
from streamer.store.process import profiles
from streamer.store.recall import recall
from streamer.store.writer import Store
from streamer.web.server import Server
from streamer.web.site import Site

log = logging.getLogger(__name__)

_TICK_S = 1.0
# Results are stored sooner than that when a run ends or they pile up, but never more often than this.
_SOONEST_S = 0.1
# Frames taken a few at a time find their background and code in the cache. None is kept from a publication for that.
_GATHER_S = 0.07
_RELEASE_S = 10.0


class Daemon:
    """`reload` gives a new setup when one is asked for. `stop` may be set from a signal."""

    def __init__(self, setup: DaemonSetup, reload: Callable[[], DaemonSetup] | None = None) -> None:
        self.stop, settings, self._data = False, setup.settings, Path(setup.settings.data)
        with ExitStack() as stack:
            self._store = stack.enter_context(Store(self._data, settings))
            with Folder(self._data, ORIGINAL) as folder:
                # Known by name, so that a new run never waits for the disk.
                self._stored = {(run.source, run.name): run.open for run in folder.runs()}
                self._store.labels = {model: folder.labels(model) for model in folder.models()}
                alerts = folder.alerts(only_up=True)
            self.reloads = stack.enter_context(closing(Reloads(setup, reload)))
            site, self._setup = Site(self._data, self.reloads.models), self.reloads.take() or setup
            self._store.begin(self._setup.settings, self._setup.model.labels if self._setup.model else None)
            self.publisher = stack.enter_context(Publisher(self._setup, self._store, site, alerts))
            self._backlog = stack.enter_context(closing(Backlog(self._store, self.publisher.wake)))
            sensors = stack.enter_context(closing(SensorLog(settings.sensors, live=True)))
            self._engine = stack.enter_context(closing(Engine(settings, self._setup.model, sensors, self._recall)))
            for key in [key for key, is_open in self._stored.items() if is_open]:
                self._engine.resume(key, time.monotonic())
            self._inbox = Inbox(len(settings.feed), settings.memory_mb * 2**20)
            receiver = Receiver(settings.feed, settings.curve, settings.silence_s, self._inbox)
            self._receiver = stack.enter_context(closing(receiver))
            self._health = Health(receiver, sensors, self._store, self._backlog, self.reloads)
            self.publisher.attach(self._backlog, self._health)
            self.server = None
            if settings.http.lower() != "off":
                self.server = stack.enter_context(closing(Server(settings.http, site, settings.http_names)))
            self._resources = stack.pop_all()

    def run(self) -> None:
        settings, web = self._setup.settings, f", dashboard on {self.server.url}" if self.server else ""
        feeds = ", ".join(settings.feed)
        log.info("Reading %s, publishing on %s%s, data in %s", feeds, self.publisher.address, web, settings.data)
        with self._resources:
            self.publisher.thread.start()
            notify("READY=1")
            self._loop()
            notify("STOPPING=1")
            self._receiver.close()
            while len(self._inbox):
                self._work()
            self._engine.stop()
            self._collect(time.monotonic())
            self.publisher.finish()

    def _loop(self) -> None:
        collected = released = 0.0
        due = time.monotonic()
        while not self.stop:
            if due - time.monotonic() > 2 * _GATHER_S:
                self._inbox.gather(_GATHER_S)
            if self._inbox.wait(min(due - time.monotonic(), _SOONEST_S)):
                self._work()
            now = time.monotonic()
            if now >= due or (self._engine.output.pressing and now >= collected + _SOONEST_S):
                for thread in (self._receiver.thread, self._backlog.thread, self.publisher.thread):
                    if not thread.is_alive():
                        raise RuntimeError(f"The {thread.name} thread has died")
                if now >= due:
                    due = max(due + _TICK_S, now + _TICK_S / 2)
                self._collect(collected := now)
                notify("WATCHDOG=1")
                if now > released + _RELEASE_S:
                    released = now
                    release_memory()
            if new := self.reloads.take():
                self._change(new)

    def _work(self) -> None:
        start = time.monotonic()
        feed, arrivals = self._inbox.take(start)
        self._health.lag_s = max(self._health.lag_s, start - arrivals[0].time)
        for arrival in arrivals:
            self._engine.submit(arrival.message, arrival.time, arrival.shed)
        self._inbox.charge(feed, time.monotonic() - start)

    def _collect(self, now: float) -> None:
        engine, memory_bytes = self._engine, self._setup.settings.memory_mb * 2**20
        engine.catch_up()
        engine.tick(now, self._backlog)
        self._inbox.budget_bytes = max(memory_bytes - engine.camera_bytes, memory_bytes // 4)
        collected = Collected(output := engine.collect(), list(engine.previews.values()), time.monotonic())
        self._stored |= dict.fromkeys(output.changes, False)
        ended = {key: changes.state.bin_m for key, changes in output.changes.items() if changes.ended}
        afterwards = (partial(self._read_profiles, key, bin_m, collected) for key, bin_m in ended.items() if bin_m)
        self._backlog.add(list(output.changes.values()), (), *afterwards)
        self.publisher.put(collected)

    def _recall(self, key: RunKey) -> RunMemory | None:
        if key not in self._stored:
            return None
        try:
            with Folder(self._data, ORIGINAL) as folder:
                return recall(folder, key, live=True)
        except (sqlite3.Error, InputError) as error:
            raise OSError(error) from error

    def _read_profiles(self, key: RunKey, bin_m: float, collected: Collected) -> None:
        """On the store's thread, once the run is on the disk."""
        try:
            with Folder(self._data, ORIGINAL) as folder:
                if run := folder.run(*key):
                    run.history = []  # live messages are of what was recorded
                    collected.profiles[key] = profiles(run, bin_m, self._setup.settings.casts)
        except (sqlite3.Error, InputError, OSError) as error:
            log.warning("The profile of %s could not be read: %s", key[1], error)

    def _change(self, new: DaemonSetup) -> None:
        # What the old model counted is stored under the old settings.
        self._engine.drain()
        self._collect(time.monotonic())
        self._engine.swap(*new)
        self._store.begin(new.settings, new.model.labels if new.model else None)
        self._setup = new
        self.publisher.put(new)
        log.info("The model is now %s", new.model.hash if new.model else "none")
