"""Judges one rule on the latest windows of one run."""

import math
from collections import deque
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import pdtrik

from streamer.base.config import Rule
from streamer.base.records import UNKNOWN, Floats
from streamer.counting.intervals import count_interval
from streamer.counting.tally import Sample
from streamer.counting.windows import Window

State = Literal["above", "below", "too-little-water", "cannot-judge"]

# A rule is tried thousands of times a day, so water at half its level may pass it only this often.
_FALSE_ALARM = 1e-6
# A rule that states no pool takes this long, and longer until its level means so many particles.
_DEFAULT_S, _DEFAULT_PARTICLES = 60.0, 20
_LONGEST_S = 86_400.0
# A rise is measured against this many pools before it, once it has the least.
_BASELINE_POOLS, _LEAST_BASELINE_POOLS = 30, 5

# Columns of a window's row. Counts are a count, its weighted value and that value's variance.
_END, _LENGTH, _FRAMES, _OBJECTS, _LITRES, _UNMEASURED_FRAMES = range(6)
_MEASURED, _UNMEASURED = slice(6, 9), slice(9, 12)


class Finding(NamedTuple):
    state: State
    message: str
    detection_limit: float | None = None  # the least that could raise the alert in this much water


class Judge:
    """The level is passed when the 95% lower bound is above it, and left when the estimate itself falls below."""

    def __init__(self, rule: Rule, members: Collection[str]) -> None:
        self._rule, self._members, self._name = rule, members, rule.of or "The total"
        self._rows: deque[list[float]] = deque()
        self._dilution: float | None = None

    def add(self, window: Window) -> None:
        tally, rows = window.tally, self._rows
        if rows and window.end < rows[-1][_END]:
            rows.clear()  # the clock has stepped back
        self._dilution = tally.dilutions[0] if tally.dilutions else self._dilution
        litres, frames = (sample.amount + sample.extra_amount for sample in (tally.measured, tally.unmeasured))
        objects = sum(self._counts(sample, sample.counts)[1] for sample in (tally.measured, tally.unmeasured))
        seen = tally.frames["processed"] and tally.frames["processed"] + tally.frames["shed"]
        counts = [n for sample in (tally.measured, tally.unmeasured) for n in self._counts(sample, self._members)]
        rows.append([window.end, window.end - window.start, seen, objects, litres / 1000, frames, *counts])
        kept_s = (self._rule.over_s or _DEFAULT_S) * (_BASELINE_POOLS + 1) if self._rule.rise else self._rule.over_s
        while rows[0][_END] <= window.end - (kept_s or _LONGEST_S) and len(rows) > 1:
            rows.popleft()

    def finding(self, frame_ml: float | None, was_above: bool) -> Finding:
        newest_first = np.array(self._rows)[::-1]
        if self._rule.above_per_litre:
            return self._concentration(newest_first, self._rule.above_per_litre, frame_ml, was_above)
        return self._rise(newest_first, self._rule.rise or 0, was_above)

    def _concentration(self, rows: Floats, level: float, frame_ml: float | None, was_above: bool) -> Finding:
        rule = self._rule
        # Litres of seawater for each cell, so that a count over it is in the rule's own unit.
        scale = 1 / ((self._dilution or 1) * (rule.cells or 1))
        litres = rows[:, _LITRES] + rows[:, _UNMEASURED_FRAMES] * (frame_ml or 0) / 1000
        taken = len(rows)
        if not rule.over_s:
            wanted = rule.over_litres or _DEFAULT_PARTICLES / (level * scale)
            taken = int(np.searchsorted(litres.cumsum(), wanted * (1 - 1e-9))) + 1
            taken = taken if rule.over_litres else max(taken, _within(rows, _DEFAULT_S))
            while len(self._rows) > taken:
                self._rows.popleft()
        pool, water = rows[:taken].sum(axis=0), float(litres[:taken].sum())
        if not water:
            if pool[_FRAMES]:
                return Finding("cannot-judge", "these frames have no volume")
            return Finding("too-little-water", "no water has been analysed lately")
        counts = pool[_MEASURED] + pool[_UNMEASURED] * bool(frame_ml)
        expected, unit = level * water * scale, f"{'cells ' * bool(rule.cells)}per litre"
        value, low, high = (figure / (water * scale) for figure in _with_interval(counts))
        needed = math.ceil(self._needed(expected))
        limit = needed / (water * scale)
        figures = f"{self._name} is at {value:.4g} {unit} ({low:.4g} to {high:.4g})"
        if self._passes(counts, expected) or (was_above and value >= level):
            return Finding("above", f"{figures}, above {level:g}", limit)
        if limit > 2 * level and high >= level:
            return Finding("too-little-water", f"{water:.3g} L can show no less than {limit:.3g} {unit}", limit)
        return Finding("below", figures, limit)

    def _rise(self, rows: Floats, factor: float, was_above: bool) -> Finding:
        """Unknowns are judged as a share of all objects, and anything else frame by frame."""
        pool_s, column = self._rule.over_s or _DEFAULT_S, _OBJECTS if self._rule.of == UNKNOWN else _FRAMES
        recent, before = np.split(rows, [_within(rows, pool_s)])
        baseline_s = before[before[:, column] > 0, _LENGTH].sum()
        if baseline_s < _LEAST_BASELINE_POOLS * pool_s * (1 - 1e-9) or not recent[:, column].any():
            return Finding("too-little-water", f"it needs {_duration((_LEAST_BASELINE_POOLS + 1) * pool_s)} of counts")
        now, then = (part[:, _MEASURED].sum(axis=0) + part[:, _UNMEASURED].sum(axis=0) for part in (recent, before))
        share = recent[:, column].sum() / before[:, column].sum()
        usual, _, at_most = _with_interval(then)
        name = "The share of unknowns" if column == _OBJECTS else self._name
        times = f"{now[1] / (usual * share):.2g} times that of" if usual else f"{now[0]:.0f}, after none in"
        message = f"{name} is {times} the {_duration(baseline_s)} before"
        above = self._passes(now, factor * at_most * share) or (was_above and now[1] > factor * usual * share)
        return Finding("above" if above else "below", message)

    def _passes(self, counts: Floats, expected: float) -> bool:
        """Shed frames make a count worth fewer organisms, as in the gamma interval."""
        count, weighted, variance = counts
        worth = weighted / variance if count else 0
        return bool(count >= self._rule.min_count and weighted * worth >= self._needed(expected * worth))

    def _needed(self, expected: float) -> float:
        """The least count that shows more than `expected`."""
        bounds = pdtrik([0.975, 1 - _FALSE_ALARM], np.clip([expected, expected / 2], 1e-12, 1e9))
        return float(max(self._rule.min_count, expected, *(np.nan_to_num(bounds) + 1)))

    @staticmethod
    def _counts(sample: Sample, names: Collection[str]) -> list[float]:
        count, weights, variances = (
            sum(value for name, value in values.items() if name in names)
            for values in (sample.counts, sample.extra_counts, sample.extra_variances)
        )
        return [count, count + weights, count + variances]


def _within(newest_first: Floats, seconds: float) -> int:
    return int((newest_first[:, _END] > newest_first[0, _END] - seconds + 1e-6).sum()) or 1


def _with_interval(counts: Floats) -> tuple[float, float, float]:
    low, high = count_interval(counts[1:2], counts[2:], max(1.0, counts[2] / max(counts[1], 1)))
    return counts[1], low[0], high[0]


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
