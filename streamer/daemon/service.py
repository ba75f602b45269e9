"""The daemon's loop: take frames, and once a second store the results and then publish them."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from streamer import wire
from streamer.alerts import Board, Conditions, Thresholds, about_run
from streamer.daemon.health import Health
from streamer.daemon.inbox import Inbox
from streamer.daemon.notify import notify
from streamer.daemon.receiver import Receiver
from streamer.daemon.setup import Setup
from streamer.daemon.sockets import Listener
from streamer.errors import InputError
from streamer.pipeline.engine import Engine
from streamer.pipeline.messages import Messages, objects_message
from streamer.records import Json
from streamer.sources.sensors import SensorLog
from streamer.store.backlog import Backlog
from streamer.store.writer import Store
from streamer.web.server import Server, Snapshot

log = logging.getLogger(__name__)

_TICK_S = 1.0
# Results are stored sooner than that when a run ends or they pile up, but never more often than this.
_SOONEST_S = 0.1
_PUBLISH_QUEUE = 2000
_REMEMBERED_COUNTS = 128
_RELOADABLE = frozenset({"model", "prototypes", "groups", "alerts", "instrument", "sources"})


class Daemon:
    """`reload` gives a new setup when one is asked for. `stop` and `reload_wanted` may be set from a signal."""

    def __init__(self, setup: Setup, reload: Callable[[], Setup] | None = None) -> None:
        self.stop, self.reload_wanted = False, False
        self._setup, self._reload = setup, reload
        self._loading: Future[Setup] | None = None
        self._reload_error: str | None = None
        self._board, self._thresholds = Board(), Thresholds(setup.settings.alerts)
        self._latest: dict[tuple[str, str, int], Json] = {}
        settings, curve = setup.settings, setup.settings.curve
        with ExitStack() as stack:
            self._store = stack.enter_context(closing(Store(Path(settings.data), settings)))
            self._backlog = Backlog(self._store)
            listener = Listener(settings.publish, _PUBLISH_QUEUE, 1000, curve.secret_key, curve.allowed_keys)
            self.publisher = stack.enter_context(closing(listener))
            sensors = stack.enter_context(closing(SensorLog(settings.sensors, live=True)))
            self._engine = stack.enter_context(closing(Engine(settings, setup.model, sensors, self._backlog.run)))
            self._loader = stack.enter_context(ThreadPoolExecutor(1, "reload"))
            self._adopt(setup)
            for state in self._store.open_runs():
                self._engine.resume(state, time.monotonic())
            self._inbox = Inbox(len(settings.feed), settings.memory_mb * 2**20)
            self._receiver = stack.enter_context(
                closing(Receiver(settings.feed, curve, settings.silence_s, self._inbox))
            )
            self._health = Health(self._receiver, sensors, self._store, self._backlog)
            self.server = None
            if settings.http.lower() != "off":
                first = Snapshot(self._status(time.monotonic()), [], time.monotonic())
                self.server = stack.enter_context(closing(Server(settings.http, first)))
            self._resources = stack.pop_all()

    def run(self) -> None:
        settings = self._setup.settings
        web = f", HTTP on {self.server.url}" if self.server else ""
        log.info(
            "Reading %s, publishing on %s%s, data in %s",
            ", ".join(settings.feed),
            self.publisher.address,
            web,
            settings.data,
        )
        with self._resources:
            notify("READY=1")
            self._loop()
            notify("STOPPING=1")
            self._receiver.close()
            while len(self._inbox):
                self._work()
            self._engine.stop()
            self._publish(time.monotonic(), last=True)

    def _loop(self) -> None:
        published, due = 0.0, time.monotonic()
        while not self.stop:
            if self._inbox.wait(min(due - time.monotonic(), _SOONEST_S)):
                self._work()
            now = time.monotonic()
            if now >= due or (self._engine.output.pressing and now >= published + _SOONEST_S):
                if not self._receiver.alive:
                    raise RuntimeError("The thread that receives frames has died")
                if now >= due:
                    due = max(due + _TICK_S, now + _TICK_S / 2)
                self._publish(published := now)
                notify("WATCHDOG=1")
            if self.reload_wanted or self._loading:
                self._check_reload()

    def _work(self) -> None:
        start = time.monotonic()
        feed, arrivals = self._inbox.take(start)
        for arrival in arrivals:
            self._engine.submit(arrival.message, arrival.time, arrival.shed)
        self._health.lag_s = max(self._health.lag_s, start - arrivals[0].time)
        self._inbox.charge(feed, time.monotonic() - start)

    def _publish(self, now: float, last: bool = False) -> None:
        engine, settings = self._engine, self._setup.settings
        engine.catch_up()
        engine.tick(now)
        self._inbox.budget_bytes = max(settings.memory_mb * 2**20 - engine.camera_bytes, settings.memory_mb * 2**18)
        output, open_runs = engine.collect(), engine.open_runs
        self._health.count(output, now)
        messages = self._messages.publications(output, open_runs, settings.casts)

        conditions: Conditions = {(kind, about_run(key)): text for (kind, key), text in output.conditions.items()}
        conditions |= self._thresholds.update(
            output.batch, {(s.source, s.run) for s in open_runs}, self._messages.scheme
        )
        conditions |= self._health.conditions(settings, now)
        if self._reload_error:
            conditions["reload-failed", "daemon"] = self._reload_error
        alerts = output.batch.alerts = self._board.update(conditions)
        stored = self._backlog.write(output.batch, at_once=last)
        if last and not stored:
            log.error("The latest results could not be stored: %s", self._backlog.error)

        if self.publisher.wanted(b"objects"):
            messages[:0] = [("objects", objects_message(organisms)) for organisms in output.frames]
        for topic, body in messages:
            body["stored"] = stored
            if topic == "counts":
                key = body["source"], body["run"], body["part"]
                self._latest.pop(key, None)
                self._latest[key] = body
        self._latest = dict(list(self._latest.items())[-_REMEMBERED_COUNTS:])
        status = self._status(now)
        if self.server:
            self.server.snapshot = Snapshot(status, list(self._latest.values()), now)
        for topic, body in [*(("alert", alert) for alert in alerts), *messages, ("status", status)]:
            self.publisher.socket.send_multipart(wire.publication(topic, body))

    def _status(self, now: float) -> Json:
        model = self._setup.model
        return self._health.status(self._setup.settings, now) | {
            "model": model.hash if model else None,
            "open_runs": len(self._engine.open_runs),
            "alerts": list(self._board.active.values()),
        }

    def _check_reload(self) -> None:
        """The new files are read on another thread, so frames go on meanwhile."""
        if self._loading is None:
            self.reload_wanted = False
            self._loading = self._loader.submit(self._reload) if self._reload else None
        elif self._loading.done():
            loading, self._loading = self._loading, None
            try:
                new = loading.result()
            except (InputError, OSError) as error:
                self._reload_error = f"the old settings and model stay in use: {error}"
                return
            old = self._setup.settings
            fixed = [
                n for n in old.__struct_fields__ if n not in _RELOADABLE and getattr(old, n) != getattr(new.settings, n)
            ]
            self._reload_error = f"these settings change only at a restart: {', '.join(fixed)}" if fixed else None
            new = new._replace(settings=msgspec.structs.replace(new.settings, **{n: getattr(old, n) for n in fixed}))
            # What the old model counted is stored under the old settings.
            self._engine.drain()
            self._publish(time.monotonic())
            self._engine.swap(*new)
            self._adopt(new)
            log.info("Reloaded; the model is %s", new.model.hash if new.model else "none")

    def _adopt(self, setup: Setup) -> None:
        labels = setup.model.labels if setup.model else None
        self._setup, self._thresholds.rules = setup, setup.settings.alerts
        self._store.begin(setup.settings, labels)
        self._messages = Messages(labels, setup.settings.groups, self._store.labels)
