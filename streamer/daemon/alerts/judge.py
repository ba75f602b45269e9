"""Judges one rule on the latest windows of one run."""

import math
from collections import deque
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import pdtrik

from streamer.base.config import Rule
from streamer.base.records import UNKNOWN, Floats
from streamer.counting.figures import Scheme, next_weight
from streamer.counting.intervals import count_interval
from streamer.counting.tally import Tally
from streamer.counting.windows import Window

State = Literal["above", "below", "too-little-water", "cannot-judge"]

# A rule is tried thousands of times a day, so water at half its level may pass it only this often.
_FALSE_ALARM = 1e-6
# A rule that states no pool takes this long, and longer until its level means so many particles.
_DEFAULT_S, _DEFAULT_PARTICLES = 60.0, 20
_LONGEST_S = 86_400.0
# A rise is measured against this many pools before it, once it has the least.
_BASELINE_POOLS, _LEAST_BASELINE_POOLS = 30, 5

# Columns of a window's row. Then, for the frames with a volume and for the others: a count, its weighted value and that
# value's variance, and the water's weighted volume and the same with its weights squared.
_END, _LENGTH, _FRAMES, _OBJECTS = range(4)
_MEASURED, _UNMEASURED = slice(4, 9), slice(9, 14)


class Judgement(NamedTuple):
    state: State
    message: str
    detection_limit: float | None = None  # the least that could raise the alert in this much water


class Judge:
    """The level is passed when the 95% lower bound is above it, and left when the estimate itself falls below."""

    def __init__(self, rule: Rule, scheme: Scheme) -> None:
        self._rule, self._name, members = rule, rule.of or "The total", scheme.members(rule.of)
        self._members = np.array([scheme.classes[key - 1] in members for key in range(len(scheme.classes))])
        self._rows: deque[list[float]] = deque()

    def add(self, window: Window, tally: Tally) -> None:
        rows, water, (row, key, values) = self._rows, tally.water, tally.tables["counts"]
        if rows and window.end < rows[-1][_END]:
            rows.clear()  # the clock has stepped back
        frames = (water["processed"] * water["weighted_ml"] / np.maximum(water["sampled_ml"], 1e-300)).sum()
        rows.append([window.end, window.end - window.start, frames, values[:, 1].sum()])
        for own in (water["unmeasured"] == 0, water["unmeasured"] > 0):
            volumes = (water[name][own].sum() for name in ("weighted_ml", "squares_ml"))
            rows[-1] += [*values[own[row] & self._members[key], :3].sum(axis=0), *volumes]
        kept_s = (self._rule.over_s or _DEFAULT_S) * (_BASELINE_POOLS + 1) if self._rule.rise else self._rule.over_s
        while rows[0][_END] <= window.end - (kept_s or _LONGEST_S) and len(rows) > 1:
            rows.popleft()

    def finding(self, frame_ml: float | None, was_above: bool) -> Judgement:
        newest_first = np.array(self._rows)[::-1]
        if self._rule.above_per_litre:
            return self._concentration(newest_first, self._rule.above_per_litre, frame_ml, was_above)
        return self._rise(newest_first, self._rule.rise or 0, was_above)

    def _concentration(self, rows: Floats, level: float, frame_ml: float | None, was_above: bool) -> Judgement:
        rule = self._rule
        # Particles for each cell, so that a count over it is in the rule's own unit.
        scale = 1 / (rule.cells or 1)
        sums = rows[:, _MEASURED] + rows[:, _UNMEASURED] * [*[bool(frame_ml)] * 3, *[frame_ml or 0] * 2]
        litres = sums[:, 3] / 1000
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
                return Judgement("cannot-judge", "these frames have no volume")
            return Judgement("too-little-water", "no water has been analysed lately")
        counts = sums[:taken].sum(axis=0)
        expected, unit = level * water * scale, f"{'cells ' * bool(rule.cells)}per litre"
        value, low, high = (figure / (water * scale) for figure in _with_interval(counts))
        needed = math.ceil(self._needed(expected))
        limit = needed / (water * scale)
        figures = f"{self._name} is at {value:.4g} {unit} ({low:.4g} to {high:.4g})"
        if self._passes(counts, expected) or (was_above and value >= level):
            return Judgement("above", f"{figures}, above {level:g}", limit)
        if limit > 2 * level and high >= level:
            return Judgement("too-little-water", f"{water:.3g} L can show no less than {limit:.3g} {unit}", limit)
        return Judgement("below", figures, limit)

    def _rise(self, rows: Floats, factor: float, was_above: bool) -> Judgement:
        """Unknowns are judged as a share of all objects, and anything else frame by frame."""
        pool_s, column = self._rule.over_s or _DEFAULT_S, _OBJECTS if self._rule.of == UNKNOWN else _FRAMES
        recent, before = np.split(rows, [_within(rows, pool_s)])
        baseline_s = before[before[:, column] > 0, _LENGTH].sum()
        if baseline_s < _LEAST_BASELINE_POOLS * pool_s * (1 - 1e-9) or not recent[:, column].any():
            needed = _duration((_LEAST_BASELINE_POOLS + 1) * pool_s)
            return Judgement("too-little-water", f"it needs {needed} of counts")
        now, then = (part[:, _MEASURED].sum(axis=0) + part[:, _UNMEASURED].sum(axis=0) for part in (recent, before))
        share = recent[:, column].sum() / before[:, column].sum()
        usual, _, at_most = _with_interval(then)
        name = "The share of unknowns" if column == _OBJECTS else self._name
        times = f"{now[1] / (usual * share):.2g} times that of" if usual else f"{now[0]:.0f}, after none in"
        message = f"{name} is {times} the {_duration(baseline_s)} before"
        above = self._passes(now, factor * at_most * share) or (was_above and now[1] > factor * usual * share)
        return Judgement("above" if above else "below", message)

    def _passes(self, counts: Floats, expected: float) -> bool:
        """Shed frames make a count worth fewer organisms, as in the gamma interval."""
        count, weighted, variance = counts[:3]
        worth = weighted / variance if count else 0
        return bool(count >= self._rule.min_count and weighted * worth >= self._needed(expected * worth))

    def _needed(self, expected: float) -> float:
        """The least count that shows more than `expected`."""
        bounds = pdtrik([0.975, 1 - _FALSE_ALARM], np.clip([expected, expected / 2], 1e-12, 1e9))
        return float(max(self._rule.min_count, expected, *(np.nan_to_num(bounds) + 1)))


def _within(newest_first: Floats, seconds: float) -> int:
    return int((newest_first[:, _END] > newest_first[0, _END] - seconds + 1e-6).sum()) or 1


def _with_interval(counts: Floats) -> tuple[float, float, float]:
    weight = next_weight({"weighted_ml": counts[3], "squares_ml": counts[4]})
    low, high = count_interval(counts[1:2], counts[2:3], weight)
    return counts[1], low[0], high[0]


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
