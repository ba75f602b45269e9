"""Turns standing conditions into alerts that are raised once and cleared once."""

import logging
import time

from streamer.base.records import Json
from streamer.base.wire import VERSION
from streamer.counting.changes import RunKey

log = logging.getLogger(__name__)

# The message of each condition that holds now, by its kind and what it is about.
Conditions = dict[tuple[str, str], str]


def about_run(key: RunKey) -> str:
    return "/".join(key)


class Board:
    def __init__(self) -> None:
        self.active: dict[tuple[str, str], Json] = {}

    def update(self, conditions: Conditions) -> list[Json]:
        """The `alert` messages for what has changed."""
        changes = []
        for key in [key for key in self.active if key not in conditions]:
            changes.append(self.active.pop(key) | {"state": "cleared", "time": time.time()})
            log.info("Cleared: %s (%s)", *key)
        for (kind, subject), message in conditions.items():
            if (kind, subject) not in self.active:
                alert = {"v": VERSION, "kind": kind, "subject": subject, "state": "raised", "time": time.time()}
                changes.append(alert | {"message": message})
                self.active[kind, subject] = changes[-1]
                log.warning("Alert %s (%s): %s", kind, subject, message)
            else:
                self.active[kind, subject] = self.active[kind, subject] | {"message": message}
        return changes
