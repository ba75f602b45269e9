"""The `status` message, and the conditions that call for a health alert."""

import shutil
import time
from collections import Counter, deque
from collections.abc import Container
from contextlib import suppress

from streamer import __version__
from streamer.base.config import Settings
from streamer.base.records import Json
from streamer.base.wire import VERSION
from streamer.counting.facts import OUTCOMES
from streamer.counting.recorder import Output
from streamer.daemon.alerts.board import Conditions
from streamer.daemon.receiver import Feed, Receiver
from streamer.daemon.reloads import Reloads
from streamer.sources.sensors import SensorLog
from streamer.store.backlog import Backlog
from streamer.store.writer import Store

_RATE_S = 5.0
_SHEDDING_S = 10.0
_FEW_FRAMES = 4


class Health:
    def __init__(
        self, receiver: Receiver, sensors: SensorLog, store: Store, backlog: Backlog, reloads: Reloads
    ) -> None:
        self._receiver, self._sensors, self._store, self._backlog = receiver, sensors, store, backlog
        self._reloads, self._started = reloads, time.monotonic()
        self._totals: Counter[str] = Counter(dict.fromkeys((*OUTCOMES, "objects"), 0))
        self._history = deque([(self._started, self._totals.copy())])
        self._shed_at: float | None = None
        self.lag_s = 0.0  # the longest wait since the last status

    def count(self, output: Output, now: float) -> None:
        self._totals.update(output.outcomes)
        self._totals["objects"] += sum(len(changes.objects) for changes in output.changes.values())
        if output.outcomes["shed"]:
            self._shed_at = now
        self._history.append((now, self._totals.copy()))
        while len(self._history) > 2 and now - self._history[1][0] >= _RATE_S:
            self._history.popleft()

    def conditions(self, settings: Settings, raised: Container[tuple[str, str]]) -> Conditions:
        found, now = Conditions(), time.monotonic()
        for feed in self._receiver.feeds:
            state = _feed_state(feed, settings.silence_s, now)
            if state == "silent" or (state == "waiting" and ("feed-silent", feed.address) in raised):
                since = f"for {now - feed.heard:.0f} s" if feed.heard else "yet"
                found["feed-silent", feed.address] = f"nothing has come from {feed.address} {since}"
            elif feed.trouble:
                found["bridge-trouble", feed.address] = feed.trouble[0][:400]
        for address, heard in list(self._sensors.heard.items()):
            if now - heard > settings.sensors.max_age_s:
                found["sensor-silent", address] = f"{address} has given no usable reading for {now - heard:.0f} s"
        if self._shed_at is not None and now - self._shed_at < _SHEDDING_S:
            found["shedding", "daemon"] = (
                "frames come faster than they can be analysed, so some are shed: try more --workers"
            )
        recent = self._totals - self._history[0][1]
        if recent["rejected"] + recent["unusable"] > max(recent["processed"], _FEW_FRAMES):
            found["bad-frames", "daemon"] = "most frames are malformed or show no water: see the run's `problems`"
        if self._store.quota.warning:
            found["pictures-full", "daemon"] = self._store.quota.warning
        if error := self._backlog.error:
            found["not-stored", "daemon"] = f"counting goes on, but {self._store.folder} cannot be written: {error}"
        if error := self._reloads.error:
            found["reload-failed", "daemon"] = error
        return found

    def status(self, settings: Settings, now: float) -> Json:
        (then, before), totals = self._history[0], self._totals
        recent = {name: (totals[name] - before[name]) / max(now - then, 1e-3) for name in totals}
        offered = sum(recent[name] for name in ("processed", "unusable", "shed", "rejected"))
        unreadable = self._receiver.unreadable.copy()
        free = None
        with suppress(OSError):
            free = shutil.disk_usage(self._store.folder).free
        status = {
            "v": VERSION,
            "time": time.time(),
            "software": __version__,
            "uptime_s": round(now - self._started, 1),
            "lag_s": round(self.lag_s, 3),
            "frames_per_s": round(recent["processed"], 2),
            "objects_per_s": round(recent["objects"], 2),
            "shed_share": round(recent["shed"] / offered, 4) if offered else 0.0,
            "frames": {outcome: totals[outcome] for outcome in OUTCOMES},
            "objects": totals["objects"],
            "unreadable": sum(unreadable.values()),
            "unreadable_reasons": unreadable,
            "feeds": [
                {"address": f.address, "state": _feed_state(f, settings.silence_s, now)} for f in self._receiver.feeds
            ],
            "sensor_problems": self._sensors.problems,
            "stored": self._backlog.error is None,
            "never_stored": dict(self._backlog.dropped),
            "disk_free_bytes": free,
            "picture_bytes": self._store.quota.bytes,
        }
        self.lag_s = 0.0
        return status


def _feed_state(feed: Feed, silence_s: float, now: float) -> str:
    """`quiet` is a bridge that is alive and has nothing new to send."""
    if now - (feed.heard or feed.started) > silence_s:
        return "silent"
    if feed.heard is None:
        return "waiting"
    return "live" if feed.framed and now - feed.framed <= silence_s else "quiet"
