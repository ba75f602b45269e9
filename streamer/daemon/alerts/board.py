"""Turns standing conditions into alerts that are raised once and cleared once."""

import logging
import time
from collections.abc import Sequence

from streamer.base.records import Json
from streamer.base.wire import VERSION
from streamer.counting.facts import RunKey

log = logging.getLogger(__name__)

_FIELDS = ("kind", "subject", "time", "message")
_SHOWS_WITHIN_S = 6.0
# The message of each condition that holds now, by its kind and what it is about.
Conditions = dict[tuple[str, str], str]


def about_runs(conditions: dict[tuple[str, RunKey], str]) -> Conditions:
    return {(kind, "/".join(key)): text for (kind, key), text in conditions.items()}


class Board:
    """`earlier` alerts were up before a restart. They stay so until their conditions have had time to show again."""

    def __init__(self, earlier: Sequence[Json] = (), sensor_s: float = 0.0) -> None:
        self.active = {
            (each["kind"], each["subject"]): {"v": VERSION, "state": "raised"} | {name: each[name] for name in _FIELDS}
            for each in earlier
        }
        start = time.monotonic() + _SHOWS_WITHIN_S
        self._held = {key: start + sensor_s * (key[0] == "sensor-silent") for key in self.active}

    def update(self, conditions: Conditions) -> list[Json]:
        """The `alert` messages for what has changed."""
        changes, now = [], time.monotonic()
        self._held = {key: until for key, until in self._held.items() if now < until and key not in conditions}
        for key in [key for key in self.active if key not in conditions and key not in self._held]:
            changes.append(self.active.pop(key) | {"state": "cleared", "time": time.time()})
            log.info("Cleared: %s (%s)", *key)
        return changes + self.raise_all(conditions)

    def raise_all(self, conditions: Conditions) -> list[Json]:
        changes = []
        for (kind, subject), message in conditions.items():
            if (kind, subject) not in self.active:
                alert = {"v": VERSION, "kind": kind, "subject": subject, "state": "raised", "time": time.time()}
                changes.append(alert | {"message": message})
                self.active[kind, subject] = changes[-1]
                log.warning("Alert %s (%s): %s", kind, subject, message)
            else:
                self.active[kind, subject] = self.active[kind, subject] | {"message": message}
        return changes
