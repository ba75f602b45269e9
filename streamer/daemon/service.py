"""The daemon's loop: take frames, and once a second store the results and then publish them."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from streamer.base import wire
from streamer.base.records import Json
from streamer.base.sockets import Listener
from streamer.counting.engine import Engine
from streamer.counting.messages import Messages, objects_message
from streamer.daemon.alerts.board import Board, Conditions, about_run
from streamer.daemon.alerts.rules import Rules
from streamer.daemon.alerts.webhook import Webhook
from streamer.daemon.changes import Changes
from streamer.daemon.health import Health
from streamer.daemon.inbox import Inbox
from streamer.daemon.notify import notify
from streamer.daemon.receiver import Receiver
from streamer.daemon.setup import DaemonSetup
from streamer.sources.sensors import SensorLog
from streamer.store.backlog import Backlog
from streamer.store.writer import Store
from streamer.web.server import Server
from streamer.web.site import Site, Snapshot

log = logging.getLogger(__name__)

_TICK_S = 1.0
# Results are stored sooner than that when a run ends or they pile up, but never more often than this.
_SOONEST_S = 0.1
# Frames taken a few at a time find their background and code in the cache. None is kept from a publication for that.
_GATHER_S = 0.07
_PUBLISH_QUEUE = 2000
_REMEMBERED_COUNTS = 128


class Daemon:
    """`reload` gives a new setup when one is asked for. `stop` may be set from a signal."""

    def __init__(self, setup: DaemonSetup, reload: Callable[[], DaemonSetup] | None = None) -> None:
        self.stop = False
        self._board, self._rules = Board(), Rules()
        self._latest: dict[tuple[str, str, int], Json] = {}
        settings, curve = setup.settings, setup.settings.curve
        with ExitStack() as stack:
            self._store = stack.enter_context(closing(Store(Path(settings.data), settings)))
            self._backlog = Backlog(self._store)
            self.changes = stack.enter_context(closing(Changes(setup, reload)))
            self._site, setup = Site(Path(settings.data), self.changes.models), self.changes.take() or setup
            self._webhook = stack.enter_context(closing(Webhook(settings.webhook))) if settings.webhook else None
            listener = Listener(settings.publish, _PUBLISH_QUEUE, 1000, curve.secret_key, curve.allowed_keys)
            self.publisher = stack.enter_context(closing(listener))
            sensors = stack.enter_context(closing(SensorLog(settings.sensors, live=True)))
            self._engine = stack.enter_context(closing(Engine(settings, setup.model, sensors, self._backlog.run)))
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
                self._site.snapshot = Snapshot(self._status(time.monotonic()), [], time.monotonic())
                self.server = stack.enter_context(closing(Server(settings.http, self._site, settings.http_names)))
            self._resources = stack.pop_all()

    def run(self) -> None:
        settings = self._setup.settings
        web = f", dashboard on {self.server.url}" if self.server else ""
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
            if due - time.monotonic() > 2 * _GATHER_S:
                self._inbox.gather(_GATHER_S)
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
            if new := self.changes.take():
                self._change(new)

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
        self._rules.update(output.batch, {(s.source, s.run) for s in open_runs}, self._messages.scheme)
        conditions |= self._rules.conditions() | self._health.conditions(settings, now)
        if self.changes.error:
            conditions["reload-failed", "daemon"] = self.changes.error
        if self._webhook and self._webhook.error:
            conditions["webhook-failed", "daemon"] = f"alerts are waiting for the webhook: {self._webhook.error}"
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
        self._site.snapshot = Snapshot(status, list(self._latest.values()), now, list(engine.previews.values()))
        self._site.rest()
        if self._webhook:
            self._webhook.send(alerts)
        for topic, body in [*(("alert", alert) for alert in alerts), *messages, ("status", status)]:
            self.publisher.socket.send_multipart(wire.publication(topic, body))

    def _status(self, now: float) -> Json:
        model = self._setup.model
        return self._health.status(self._setup.settings, now) | {
            "model": model.hash if model else None,
            "open_runs": len(self._engine.open_runs),
            "alerts": [
                alert | {"acknowledged": (*key, alert["time"]) in self._site.acknowledged}
                for key, alert in self._board.active.items()
            ],
            "rules": self._rules.status(),
        }

    def _change(self, new: DaemonSetup) -> None:
        # What the old model counted is stored under the old settings.
        self._engine.drain()
        self._publish(time.monotonic())
        self._engine.swap(*new)
        self._adopt(new)
        log.info("The model is now %s", new.model.hash if new.model else "none")

    def _adopt(self, setup: DaemonSetup) -> None:
        labels = setup.model.labels if setup.model else None
        self._setup = setup
        self._rules.use(setup.settings)
        self._store.begin(setup.settings, labels)
        self._messages = Messages(labels, setup.settings.groups, self._store.labels)
