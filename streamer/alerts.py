"""Turns standing conditions into alerts that are raised once and cleared once."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from streamer.abundance.report import Scheme, report
from streamer.abundance.tally import Tally
from streamer.abundance.windows import Window
from streamer.config import Rule
from streamer.records import UNKNOWN, Json
from streamer.store.batch import Batch, RunKey
from streamer.wire import VERSION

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


def rule_problems(rules: Sequence[Rule], classes: Sequence[str], groups: Mapping[str, object]) -> list[str]:
    known = {*classes, *groups, UNKNOWN}
    return [
        f"alerts: {rule.of!r} is neither a class of the model nor a group." for rule in rules if rule.of not in known
    ]


class Thresholds:
    """A rule trips when the interval's lower bound passes its level, and clears when the estimate falls below it."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self._recent: dict[RunKey, tuple[int, deque[Window]]] = {}  # with the part that they belong to
        self._tripped: dict[tuple[RunKey, str, float], str] = {}

    def update(self, batch: Batch, open_runs: Collection[RunKey], scheme: Callable[[str | None], Scheme]) -> Conditions:
        wanted = {(rule.of, rule.above_per_litre) for rule in self.rules}
        self._tripped = {
            k: text for k, text in self._tripped.items() if k[0] in open_runs | batch.states.keys() and k[1:] in wanted
        }
        longest = max((rule.over_s for rule in self.rules), default=0)
        for key, number, window, _ in batch.windows if self.rules else ():
            if self._recent.get(key, (0,))[0] != number:
                self._recent[key] = number, deque()
            recent, state = self._recent[key][1], batch.states[key]
            recent.append(window)
            while not window.end - longest < recent[0].end <= window.end:
                recent.popleft()
            part = state.parts[number - 1]
            for rule in self.rules:
                pooled = Tally()
                for earlier in recent:
                    if earlier.end > window.end - rule.over_s:
                        pooled.merge(earlier.tally)
                body = report(pooled, replace(scheme(part.model), correction=None), state.frame_ml, part.misfit)
                self._judge(key, rule, body["classes"].get(rule.of) or body.get("groups", {}).get(rule.of))
        self._recent = {key: recent for key, recent in self._recent.items() if key in open_runs}
        return {
            ("abundance", f"{about_run(key)}: {name} above {level:g}"): text
            for (key, name, level), text in self._tripped.items()
        }

    def _judge(self, run: RunKey, rule: Rule, row: Json | None) -> None:
        if row is None or row["per_litre"] is None:
            return  # no data is no evidence either way
        key, (low, high) = (run, rule.of, rule.above_per_litre), row["per_litre_95"]
        if low > rule.above_per_litre and row["count"] >= rule.min_count:
            figures = f"{row['per_litre']:.4g} per litre ({low:.4g} to {high:.4g})"
            self._tripped[key] = f"{rule.of} is at {figures}, above {rule.above_per_litre:g}"
        elif row["per_litre"] < rule.above_per_litre:
            self._tripped.pop(key, None)
