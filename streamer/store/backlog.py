"""Stores on a thread of its own, and holds what waits while the disk is slow or fails, so that counting goes on."""

import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from streamer.base.records import UNKNOWN, Json, best_class
from streamer.counting.facts import Changes, RunKey, Water
from streamer.store.writer import Store

_RETRY_S = 2.0
# A write that takes longer than this has failed, for all that anyone can wait.
_STALLED_S = 5.0
# What memory may hold. Pictures go first, then objects, then the stretches' detail; a run's totals go last of all.
_MOST_PICTURE_BYTES = 32 * 2**20
_MOST_OBJECTS = 100_000
_MOST_STRETCHES = 50_000
_MOST_RUNS = _MOST_ALERTS = 2_000


@dataclass
class _Waiting:
    runs: dict[RunKey, Changes] = field(default_factory=dict)
    alerts: list[Json] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)

    def add(self, runs: Iterable[Changes], alerts: Sequence[Json], afterwards: Sequence[Callable[[], None]]) -> None:
        self.alerts = [*self.alerts, *alerts][-_MOST_ALERTS:]
        self.afterwards = [*self.afterwards, *afterwards][-_MOST_RUNS:]
        for later in runs:
            own = self.runs.setdefault(later.key, Changes(later.state, later.first_new))
            own.state, own.ledger, own.ended = later.state, later.ledger, (own.ended + later.ended)[-1:]
            own.objects += later.objects
            own.water |= {n: own.water[n].plus(water) if n in own.water else water for n, water in later.water.items()}
            own.weights |= {stand_in: weight._replace(objects=[]) for stand_in, weight in later.weights.items()}
            own.parts |= later.parts
            own.gaps |= later.gaps


class Backlog:
    """What is added gets a ticket. It is on the disk, with all before it, once `stored` has reached that."""

    def __init__(self, store: Store, on_stored: Callable[[], None]) -> None:
        self._store, self._on_stored = store, on_stored
        self._waiting, self._writing = _Waiting(), _Waiting()
        self._changed, self._closing = threading.Condition(), False
        self._error: str | None = None
        self._since: float | None = None  # when the present write began
        self.tickets = self.stored = 0
        self.dropped = Counter(dict.fromkeys(("pictures", "objects", "windows", "runs"), 0))
        self.thread = threading.Thread(target=self._run, name="store", daemon=True)
        self.thread.start()

    def __contains__(self, key: object) -> bool:
        with self._changed:
            return key in self._waiting.runs or key in self._writing.runs

    @property
    def error(self) -> str | None:
        stalled = (since := self._since) and time.monotonic() - since > _STALLED_S
        return self._error or ("the disk does not answer" if stalled else None)

    def add(self, runs: Sequence[Changes] = (), alerts: Sequence[Json] = (), *afterwards: Callable[[], None]) -> int:
        with self._changed:
            self._waiting.add(runs, alerts, afterwards)
            if self.error:
                self._trim()
            self.tickets += bool(runs or alerts or afterwards)
            self._changed.notify()
            return self.tickets

    def close(self) -> None:
        """After one more try."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self.thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closing, _RETRY_S if self._error else 0)
                self._changed.wait_for(lambda: self._closing or self.stored < self.tickets)
                taken, self._waiting, ticket, last = self._waiting, _Waiting(), self.tickets, self._closing
                self._writing, self._since = taken, time.monotonic()
            try:
                ripe = self._store.write(taken.runs.values(), taken.alerts) if taken.runs or taken.alerts else []
            except (sqlite3.Error, OSError) as error:
                with self._changed:
                    taken.add(self._waiting.runs.values(), self._waiting.alerts, self._waiting.afterwards)
                    self._error, self._waiting, ripe = str(error), taken, []
                    self._trim()
            else:
                self._error = self._since = None
                for step in taken.afterwards:
                    step()
                self.stored = ticket
            self._writing = taken = _Waiting()
            self._since = None
            self._on_stored()
            if last:
                return
            if ripe:
                self._store.cache(ripe)

    def _trim(self) -> None:
        runs = self._waiting.runs
        for key in [key for key, changes in runs.items() if changes.state.closed][: max(0, len(runs) - _MOST_RUNS)]:
            self.dropped["runs"] += 1
            del runs[key]
        picture_bytes = sum(each.picture_bytes for changes in runs.values() for each in changes.objects)
        objects, stretches = (sum(len(getattr(each, name)) for each in runs.values()) for name in ("objects", "water"))
        for changes in runs.values():
            if picture_bytes > _MOST_PICTURE_BYTES:
                self.dropped["pictures"] += sum(each.picture is not None for each in changes.objects)
                changes.objects = [each._replace(picture=None) for each in changes.objects]
            if objects > _MOST_OBJECTS or stretches > _MOST_STRETCHES:
                self.dropped["objects"] += _keep_only_counts(changes)
            if stretches > _MOST_STRETCHES:
                self.dropped["windows"] += _pool_stretches(changes)


def _keep_only_counts(changes: Changes) -> int:
    """Except for the latest stretch with objects, whose last frame may yet be weighted."""
    weights = {s.first_sighting + n: weight.after for s, weight in changes.weights.items() for n in range(s.sightings)}
    kept = [each for each in changes.objects if each.water == changes.objects[-1].water and not changes.state.closed]
    dropped = [each for each in changes.objects if not kept or each.water != kept[0].water]
    for number, water, _, verdict, _ in dropped:
        kind = 0 if verdict.counted_as == UNKNOWN else best_class(verdict.top_classes) + 1
        weight = weights.get(number, 1.0)
        changes.water[water] = changes.water[water].plus(Water(water, 0, unstored={kind: (1, weight, weight**2)}))
    changes.objects = kept
    return len(dropped)


def _pool_stretches(changes: Changes) -> int:
    """New stretches of closed windows become long ones with no depth. Their gaps can then no longer be filled."""
    window, pools, pooled = changes.state.windows.open, dict[object, Water](), set()
    closed = range(changes.first_new, (window and window.first) or changes.state.stretches)
    for number in sorted({n for n in changes.water if n in closed} - {each.water for each in changes.objects}):
        water = changes.water.pop(number)
        key = water.part, water.um_x, water.um_y, water.dilution, water.measured, water.start is None
        both = pools[key] = pools[key].plus(water) if key in pools else water.plus(water.blank())
        both.end, both.top_m, both.shallowest_m, both.deepest_m = water.end, None, None, None
        pooled.add(number)
    changes.water |= {water.number: water for water in pools.values()}
    changes.gaps = {number: gap for number, gap in changes.gaps.items() if not (gap and gap.water in pooled)}
    changes.weights = {each: weight for each, weight in changes.weights.items() if each.water not in pooled}
    return len(pooled) - len(pools)
