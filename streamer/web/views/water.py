"""Finds the runs and times of a scope, and pools their tallies in litres of seawater."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.counting.figures import report
from streamer.counting.tally import Sample, Tally
from streamer.counting.windows import Window
from streamer.store.folder import Folder
from streamer.store.run import Run, StoredPart
from streamer.web.scope import Scope

# Each is a multiple of the longest stored span that fits in it.
_STEPS_S = (60, 120, 300, 600, 1200, 1800, 3600, 7200, 10_800, 21_600, 43_200)
_DAY_S = 86_400


class Water(NamedTuple):
    runs: list[Run]
    start: float
    end: float

    def step_s(self, most_steps: int) -> float:
        least, window_s = (self.end - self.start) / most_steps, max(run.window_s for run in self.runs)
        if (windows := window_s * max(1, math.ceil(least / window_s))) <= _STEPS_S[0] / 2 or windows == window_s:
            return windows
        return next((step for step in _STEPS_S if step >= max(least, window_s)), _DAY_S * math.ceil(least / _DAY_S))


def find(folder: Folder, scope: Scope) -> Water:
    runs = folder.runs()
    if missing := set(scope.run) - {run.id for run in runs}:
        raise InputError(f"There is no run {min(missing)}.")
    if scope.run or scope.source is not None:
        runs = [run for run in runs if run.id in scope.run or run.source == scope.source]
    else:
        runs = sorted(runs, key=lambda run: run.open)[-1:]
    extents = {run.id: run.extent for run in runs if run.extent}
    if not extents:
        return Water([], 0, 0)
    start = min(first for first, _ in extents.values()) if scope.start is None else scope.start
    end = max(last for _, last in extents.values()) if scope.end is None else scope.end
    start = max(start, end - (scope.last_s or math.inf))
    runs = [run for run in runs if run.id in extents and extents[run.id][0] < end and extents[run.id][1] > start]
    return Water(runs, start, end)


class Pool:
    """Windows that one model counted. Counts by different models are never pooled."""

    def __init__(self, part: StoredPart, window: Window) -> None:
        self.part, self.window, self.diluted = part, Window(window.start, window.end), False

    def add(self, window: Window) -> None:
        tally = window.tally
        if len(tally.dilutions) == 1 and (dilution := tally.dilutions[0]):
            tally.measured.amount /= dilution
            tally.measured.extra_amount /= dilution
            self.diluted = True
        tally.dilutions = []
        self.window.merge(window)

    def report(self, folder: Folder, corrected: bool) -> Json:
        scheme = folder.scheme(self.part.model)
        return report(
            self.window.tally, scheme if corrected else replace(scheme, correction=None), None, self.part.misfit
        )


def pool(pieces: Iterator[tuple[Any, StoredPart, Window]]) -> list[Pool]:
    """A pool for each key and model, in time order."""
    pools: dict[Any, Pool] = {}
    for key, part, window in pieces:
        if window.tally.span:
            key = key, part.model, part.misfit
            pools[key] = pools.pop(key) if key in pools else Pool(part, window)
            pools[key].add(window)
    return sorted(pools.values(), key=lambda found: found.window.end)


class _Sample(Struct):
    amount: float = 0.0
    frames: int = 0
    counts: dict[str, int] = {}
    extra_amount: float = 0.0
    extra_counts: dict[str, float] = {}
    extra_variances: dict[str, float] = {}
    top_weight: float = 1.0


class _Tally(Struct):
    frames: dict[str, int] = {}
    measured: _Sample = msgspec.field(default_factory=_Sample)
    unmeasured: _Sample = msgspec.field(default_factory=_Sample)
    no_volume: str | None = None
    dilutions: list[float | None] = []
    spectra: dict[str, Raw] = {}
    evidence: Raw = Raw(b"{}")


class _Window(Struct):
    start: float
    end: float
    tally: _Tally = msgspec.field(default_factory=_Tally)
    sums: dict[str, tuple[float, int]] = {}
    position: tuple[float, float] | None = None


def decoder(evidence: bool, spectra: Collection[str] = ()) -> Callable[[str], Window]:
    """Reads only the wanted parts of a stored window. The rest is most of its bytes."""
    window = msgspec.json.Decoder(_Window)
    cells, sizes = msgspec.json.Decoder(dict[int, dict[int, int]]), msgspec.json.Decoder(dict[int, int])

    def decode(text: str) -> Window:
        brief = window.decode(text)
        kept = brief.tally
        measured, unmeasured = (Sample(**msgspec.structs.asdict(s)) for s in (kept.measured, kept.unmeasured))
        tally = Tally(measured=measured, unmeasured=unmeasured, no_volume=kept.no_volume, dilutions=kept.dilutions)
        tally.frames |= kept.frames
        tally.evidence = cells.decode(kept.evidence) if evidence else {}
        tally.spectra = {name: sizes.decode(kept.spectra[name]) for name in spectra if name in kept.spectra}
        return Window(brief.start, brief.end, tally, brief.sums, brief.position)

    return decode
