"""A live run's totals, kept in memory so that counting goes on when the disk fails."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamer.base.records import UNKNOWN, Json
from streamer.counting import messages
from streamer.counting.facts import Changes, ClosedWindow, Counted, RunState
from streamer.counting.figures import Figures, Scheme, misfit_of
from streamer.counting.tally import SIGHTING, TABLES, Facts, Tally, joined

PART_TABLES = ("counts", "sizes", "cells", "evidence", "texts")
WINDOW_TABLES = ("counts", "sizes", "cells", "texts", "fixes")


class PartTotals(NamedTuple):
    """One part as it now stands, with its windows that have just closed. Their tallies are not yet settled."""

    state: RunState
    number: int
    scheme: Scheme
    misfit: str | None
    counts: Json
    windows: list[tuple[ClosedWindow, Tally, Json]]


@dataclass
class LiveTotals:
    """The same sums as a query makes of the stored facts, before any amendment."""

    part: int = 1
    total: list[Tally] = field(default_factory=list)  # of that part
    window: list[Tally] = field(default_factory=list)  # of the open one

    def add(self, changes: Changes, scheme_of: Callable[[str | None], Scheme]) -> Iterator[PartTotals]:
        """The part that was the latest, and any that have begun since."""
        state, added = changes.state, _facts(changes).tally(TABLES)
        windows = list(zip(changes.windows, self._windows(changes, _only(added, WINDOW_TABLES)), strict=True))
        last = max(changes.parts)
        for number in range(self.part, last + 1):
            own = _only(added, PART_TABLES).take(added.water["part"] == number)
            self.part, total = number, joined([*self.total, own])
            self.total = [total.pooled(total.water["unmeasured"])]
            part = changes.parts[number]
            scheme, misfit = scheme_of(part.model), misfit_of(part, self.total[0].water)
            whole = _one_row(self.total[0], state)
            mix = scheme.correction and scheme.correction.mix(whole.tables["evidence"])
            closed = state.closed if number == last else messages.why_ended(part, changes.parts[number + 1])
            figures = Figures(mix.corrected(whole) if mix else whole, scheme, misfit)
            found = PartTotals(state, number, scheme, misfit, messages.counts(state, number, part, closed, figures), [])
            for window, tally in (each for each in windows if each[0].window.part == number):
                one = _one_row(tally, state)
                figures = Figures(mix.corrected(one) if mix else one, scheme, misfit)
                found.windows.append((window, tally, messages.window(state, window, figures)))
            yield found
            self.total = self.total if number == last else []

    def _windows(self, changes: Changes, added: Tally) -> Iterator[Tally]:
        """The tally of each window that has closed. What is added to an earlier one is in none of them."""
        rest, still_open = joined([*self.window, added]), changes.state.windows.open
        for window, stop, _ in [*changes.windows, *([(still_open, np.inf, {})] if still_open else [])]:
            numbers = rest.water["number"]
            tally = rest.take((numbers >= (stop if window.first is None else window.first)) & (numbers < stop))
            self.window = [tally.pooled(tally.water["unmeasured"])]
            if window is not still_open:
                yield self.window.pop()


def _only(tally: Tally, tables: tuple[str, ...]) -> Tally:
    return Tally(tally.water, {name: tally.tables[name] for name in tables}, tally.names)


def _one_row(tally: Tally, state: RunState) -> Tally:
    return tally.settled(state.frame_ml).pooled() if len(tally) else tally.empty()


def _facts(changes: Changes) -> Facts:
    rows = [_sighting(each, 1, 1, 1) for each in changes.objects]
    for before, after, objects in changes.weights.values():
        rows += [_sighting(each, 0, after - before, after**2 - before**2) for each in objects]
    sightings = np.zeros(len(rows), SIGHTING)
    for name, column in zip(SIGHTING.names or (), zip(*rows, strict=True), strict=False):
        sightings[name] = np.frombuffer(b"".join(column), "<u2").reshape(len(rows), -1, 2) if name == "top" else column
    return Facts.of([changes.water[number] for number in sorted(changes.water)], sightings, changes.state.texts)


def _sighting(counted: Counted, *sums: float) -> tuple[Any, ...]:
    _, water, o, verdict, _ = counted
    sizes, named = (o.esd_um or 0, o.biovolume_um3 or 0), verdict.counted_as != UNKNOWN
    return 0, water, *sums, 1, *sizes, o.suspect, o.width is not None, 0, named, verdict.foreign, verdict.top_classes
