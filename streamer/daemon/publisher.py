"""Works out the totals and alerts, and publishes them once they are on the disk.

It has a thread of its own, so that the status goes out each second however slow the model or the disk is.
"""

import logging
import threading
import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from queue import Empty, Queue

from streamer.base import wire
from streamer.base.records import Json
from streamer.base.sockets import Listener
from streamer.counting import messages
from streamer.counting.facts import RunKey
from streamer.counting.figures import Scheme
from streamer.counting.job import Preview
from streamer.counting.recorder import Output
from streamer.daemon.alerts.board import Board, about_runs
from streamer.daemon.alerts.rules import Rules
from streamer.daemon.alerts.webhook import Webhook
from streamer.daemon.health import Health
from streamer.daemon.setup import DaemonSetup
from streamer.store.backlog import Backlog
from streamer.store.writer import Store
from streamer.web.site import Site, Snapshot

log = logging.getLogger(__name__)

# Results come each second. When they are this late, the last ones go out again.
_LATE_S = 1.08
_PUBLISH_QUEUE = 2000
_REMEMBERED_COUNTS = 128


@dataclass
class Collected:
    output: Output
    previews: list[Preview]
    time: float  # monotonic
    profiles: dict[RunKey, dict[int, list[Json]]] = field(default_factory=dict)  # by part, once they are stored


@dataclass
class _Held:
    """Messages that wait for the backlog to reach their ticket."""

    ticket: int
    messages: list[tuple[str, Json]]
    profiles: dict[RunKey, dict[int, list[Json]]]


class Publisher(ExitStack):
    """`alerts` are those that were up when the daemon last stopped."""

    def __init__(self, setup: DaemonSetup, store: Store, site: Site, alerts: list[Json]) -> None:
        super().__init__()
        self._store, self._site, settings = store, site, setup.settings
        keys = settings.curve.secret_key, settings.curve.allowed_keys
        self._listener = self.enter_context(closing(Listener(settings.publish, _PUBLISH_QUEUE, 1000, *keys)))
        self._webhook = self.enter_context(closing(Webhook(settings.webhook))) if settings.webhook else None
        self._rules, self._board = Rules(), Board(alerts, settings.sensors.max_age_s)
        self._use(setup)
        self._rules.restore(alerts)
        site.acknowledged = {(each["kind"], each["subject"], each["time"]) for each in alerts if each["acknowledged"]}
        self._queue: Queue[Collected | DaemonSetup | None] = Queue()
        self._held: deque[_Held] = deque()
        self._latest: dict[tuple[str, str, int], Json] = {}
        self._misfits: dict[RunKey, str | None] = {}  # of the open runs
        self._collected, self._ticket, self._closed = Collected(Output(), [], time.monotonic()), 0, False
        self.address = self._listener.address
        self.thread = threading.Thread(target=self._run, name="publisher", daemon=True)
        self.callback(self._stop)

    def attach(self, backlog: Backlog, health: Health) -> None:
        self._backlog, self._health = backlog, health
        self._site.snapshot = Snapshot(self._status(time.monotonic()), [], time.monotonic())

    def put(self, item: Collected | DaemonSetup) -> None:
        self._queue.put(item)

    def wake(self) -> None:
        self._queue.put(None)

    def finish(self) -> None:
        """Store and publish all that has been put."""
        self._stop()
        self._backlog.close()
        if self._backlog.error:
            log.error("The latest results could not be stored: %s", self._backlog.error)
        self._publish()

    def _stop(self) -> None:
        self._closed = True
        self.wake()
        if self.thread.is_alive():
            self.thread.join()

    def _run(self) -> None:
        due = time.monotonic() + _LATE_S
        while not (self._closed and self._queue.empty()):
            item = None
            with suppress(Empty):
                item = self._queue.get(timeout=max(due - time.monotonic(), 0))
            if isinstance(item, DaemonSetup):
                self._use(item)
            elif item:
                self._hold(self._take(item), item.profiles)
            if late := time.monotonic() >= due:
                self._hold([], {})
            if late or (self._held and self._is_due(self._held[0])):
                due = time.monotonic() + _LATE_S
                self._publish()

    def _use(self, setup: DaemonSetup) -> None:
        self._setup, self._schemes = setup, dict[str | None, Scheme]()
        self._rules.use(setup.settings)

    def _scheme(self, model: str | None) -> Scheme:
        if model not in self._schemes:
            self._schemes[model] = Scheme.of(self._store.labels[model] if model else None, self._setup.settings.groups)
        return self._schemes[model]

    def _take(self, collected: Collected) -> list[tuple[str, Json]]:
        output, windows, counts = collected.output, [], []
        self._health.count(output, collected.time)
        for key, changes in output.changes.items():
            for part in changes.totals.add(changes, self._scheme) if changes.totals else ():
                self._rules.update(part)
                self._misfits[key] = part.misfit
                windows += [("window", body) for _, _, body in part.windows]
                counts += [("counts", part.counts)] * (part.number in changes.ended or not part.counts["final"])
        frames = output.frames if self._listener.wanted(b"objects") else []
        objects = [("objects", messages.objects(each, bool(self._misfits.get(each[0][:2])))) for each in frames]
        conditions = output.conditions | {("model-misfit", key): why for key, why in self._misfits.items() if why}
        for key in [key for key, changes in output.changes.items() if changes.state.closed]:
            self._misfits.pop(key, None)
            self._rules.forget(key)
        self._collected = Collected(Output(conditions=conditions), collected.previews, collected.time)
        return [*objects, *windows, *counts]

    def _hold(self, found: list[tuple[str, Json]], profiles: dict[RunKey, dict[int, list[Json]]]) -> None:
        conditions = about_runs(self._collected.output.conditions)
        conditions |= self._rules.conditions() | self._health.conditions(self._setup.settings, self._board.active)
        if self._webhook and self._webhook.error:
            conditions["webhook-failed", "daemon"] = f"alerts are waiting for the webhook: {self._webhook.error}"
        alerts = self._board.update(conditions)
        found = [*(("alert", each) for each in alerts), *found]
        self._held.append(_Held(self._backlog.add((), alerts), found, profiles))

    def _is_due(self, held: _Held) -> bool:
        return held.ticket <= self._backlog.stored or self._backlog.error is not None

    def _publish(self) -> None:
        found = []
        while self._held and self._is_due(self._held[0]):
            self._ticket = (held := self._held.popleft()).ticket
            for topic, body in held.messages:
                if topic == "counts":
                    key = body["source"], body["run"], body["part"]
                    self._latest.pop(key, None)
                    self._latest[key] = body
                    if body["final"] and key[:2] in held.profiles:
                        body["profile"] = held.profiles[key[:2]][key[2]]
                found += [(topic, body)] * (topic != "counts" or body["final"])
        for key in [key for key, body in self._latest.items() if body["final"]][:-_REMEMBERED_COUNTS]:
            del self._latest[key]
        found += [("counts", body) for body in self._latest.values() if not body["final"]]
        for topic, body in found:
            body |= {} if topic == "alert" else {"stored": self._ticket <= self._backlog.stored}
        status, latest = self._status(time.monotonic()), self._collected
        self._site.snapshot = Snapshot(status, list(self._latest.values()), latest.time, latest.previews)
        self._site.rest()
        if self._webhook:
            self._webhook.send(body for topic, body in found if topic == "alert")
        for topic, body in (*found, ("status", status)):
            self._listener.socket.send_multipart(wire.publication(topic, body))

    def _status(self, now: float) -> Json:
        model, acknowledged = self._setup.model, self._site.acknowledged
        return self._health.status(self._setup.settings, now) | {
            "model": model.hash if model else None,
            "open_runs": len(self._misfits),
            "alerts": [
                each | {"acknowledged": (*key, each["time"]) in acknowledged}
                for key, each in self._board.active.items()
            ],
            "rules": self._rules.status(),
        }
