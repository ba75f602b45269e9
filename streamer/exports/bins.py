"""Cuts a selection into bins of time or depth, or into whole runs. A bin never holds two runs or two models."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.counting.profile import Profile
from streamer.counting.tally import Tally
from streamer.counting.windows import Window
from streamer.exports.checked import Check, Checked
from streamer.exports.selection import Selection, Stretch
from streamer.store.query import By
from streamer.store.results import SPANS_S
from streamer.store.run import Run, StoredPart

MOST_BINS = 5000
_USUAL_S = (60, 600, 3600, 21_600, 86_400, 604_800)
_USUAL_M = 5.0

Pieces = Iterable[tuple[StoredPart, Window]]


@dataclass
class Bin:
    stretch: Stretch
    part: StoredPart
    start: float  # of its first window with frames
    end: float
    tally: Tally
    position: tuple[float, float] | None = None
    means: dict[str, float] = field(default_factory=dict)  # of depth and sensors
    layer: tuple[float, float] | None = None  # the top and bottom of a depth bin
    metres: dict[int, Tally] = field(default_factory=dict)  # the same frames by metre of depth, if they were read
    cast: int | None = None
    direction: str | None = None
    checks: Counter[Check] = field(default_factory=Counter)

    @property
    def run(self) -> Run:
        return self.stretch.run

    @cached_property
    def body(self) -> Json:
        """Its figures, as they would be published."""
        return self.run.report(self.part, self.tally)

    @property
    def remarks(self) -> str | None:
        return "; ".join(self.body["notes"]) or None

    def share(self, counted_as: str) -> float | None:
        """What one object adds to its class's concentration per litre, allowing for shed frames."""
        row = self.body["classes"][counted_as]
        return row["per_litre"] / row["count"] if row["per_litre"] is not None and row["count"] else None


class _Pool:
    """Gathers the pieces of one bin."""

    def __init__(self) -> None:
        self.window = Window(math.inf, -math.inf)
        self.layers: dict[int, Tally] = defaultdict(Tally)
        self._fixes: list[tuple[float, tuple[float, float]]] = []

    def add(self, piece: Window, layered: bool) -> None:
        self.window.merge(piece)
        if piece.position:
            self._fixes.append((piece.start, piece.position))
        for metre, tally in piece.layers.items() if layered else ():
            self.layers[metre].merge(tally)

    def bin(self, stretch: Stretch, part: StoredPart) -> Bin:
        window, middle = self.window, (self.window.start + self.window.end) / 2
        position = min(self._fixes, key=lambda fix: abs(fix[0] - middle))[1] if self._fixes else None
        return Bin(stretch, part, window.start, window.end, window.tally, position, window.means(), metres=self.layers)


def bins(selection: Selection, by: By, bin_s: float | None = None, layered: bool = False) -> Iterator[Bin]:
    """At least one, or an error. `layered` reads every window, which is slower, to learn each bin's `metres`."""
    choice, checked, some = selection.choice, None, False
    bin_s = bin_s or choice.bin_s
    if by == "time" and not bin_s and (bin_s := usual_bin_s(selection, MOST_BINS)):
        selection.note(f"Time is in bins of {bin_s:,g} s. Give --bin-s for others.")
    for stretch in selection.stretches(at_stations=by in ("station", "time")):
        if checked is None or checked.run is not stretch.run:
            checked = Checked(stretch.run, selection.labelled_windows.get(stretch.run.id, []))
        if by == "time":
            found = _by_time(stretch, bin_s or stretch.run.window_s, layered)
        else:
            found = _by_depth(selection, stretch) if by == "depth" else totals(stretch, layered)
        for each in found:
            some, each.position = True, each.position or selection.metadata.position
            if each.direction is None:
                each.checks = checked.within(each.stretch, each.part, each.layer)
            yield each
    if not some and by == "depth" and any(any(stretch.pieces()) for stretch in selection.stretches()):
        raise InputError("No frame of this choice has a depth, or lies in such a cast. Use --by time or --by run.")
    if not some:
        raise selection.nothing()


def usual_bin_s(selection: Selection, most: int) -> float | None:
    """The shortest round length that makes about this many bins at most. None if the stored windows do."""
    lengths = [
        (piece.end - piece.start, stretch.run.window_s)
        for stretch in selection.stretches()
        for _, piece in stretch.pieces()
    ]
    if sum(length / window_s for length, window_s in lengths) <= most:
        return None
    least = max(sum(length for length, _ in lengths) / most, *(window_s for _, window_s in lengths))
    return next((size for size in _USUAL_S if size >= least), _USUAL_S[-1])


def totals(stretch: Stretch, layered: bool = False) -> Iterator[Bin]:
    """A bin for each part. Those of a whole run hold the totals that were published."""
    first, last = stretch.run.extent or (0, 0)
    # Several pieces, so that one of them starts near the middle and gives its position.
    longest_s = (min(last, stretch.end) - max(first, stretch.start)) / 8
    published = stretch.run.totals() if stretch.whole else {}
    for part, pool in _pools(stretch.windows() if layered else stretch.pieces(longest_s), layered):
        pool.window.tally = published.get(part, pool.window.tally)
        yield pool.bin(stretch, part)


def _pools(pieces: Pieces, layered: bool) -> list[tuple[StoredPart, _Pool]]:
    pools: dict[StoredPart, _Pool] = defaultdict(_Pool)
    for part, piece in pieces:
        pools[part].add(piece, layered)
    return sorted(pools.items(), key=lambda item: item[0].number)


def _slices(stretch: Stretch, bin_s: float, layered: bool) -> Iterator[tuple[Stretch, Pieces]]:
    """Bins of time are counted from midnight, 1 January 1970. Those without frames are passed over."""
    if bin_s < stretch.run.window_s:
        raise InputError(f"--bin-s is less than the {stretch.run.window_s:g} s windows of {stretch.run.name}.")

    def index(time: float) -> int:
        return math.floor((time + 1e-4) / bin_s)

    def cut(number: int, early_s: float = 0.0) -> Stretch:
        return stretch.within(number * bin_s - early_s, (number + 1) * bin_s - early_s)

    if layered or bin_s < 2 * SPANS_S[0]:
        for number, windows in groupby(stretch.windows(), lambda found: index(found[1].start)):
            yield cut(number, 1e-4), windows
        return
    numbers = {n for _, piece in stretch.pieces() for n in range(index(piece.start) - 1, index(piece.end) + 1)}
    yield from ((cut(number), cut(number).pieces(bin_s / 2)) for number in sorted(numbers))


def _by_time(stretch: Stretch, bin_s: float, layered: bool) -> Iterator[Bin]:
    for cut, pieces in _slices(stretch, bin_s, layered):
        yield from (pool.bin(cut, part) for part, pool in _pools(pieces, layered))


def _by_depth(selection: Selection, stretch: Stretch) -> Iterator[Bin]:
    """One profile for each part, or for each bin of time if that has a length."""
    choice, run, without = selection.choice, stretch.run, 0
    recorded = run.state.parts[-1].profile
    bin_m = choice.bin_m or (recorded.bin_m if recorded else _USUAL_M)
    if not choice.bin_m and choice.casts == "all" and (choice.bin_s or not stretch.whole):
        bin_m = math.ceil(bin_m)
    if choice.casts != "all" or bin_m % 1:
        yield from _casts(selection, stretch, bin_m)
        return
    for cut, pieces in _slices(stretch, choice.bin_s, True) if choice.bin_s else [(stretch, stretch.windows())]:
        for part, pool in _pools(pieces, True):
            whole, layers = pool.bin(cut, part), defaultdict[int, Tally](Tally)
            for metre, tally in pool.layers.items():
                layers[metre // int(bin_m)].merge(tally)
            without += whole.tally.frames["processed"] - sum(tally.frames["processed"] for tally in layers.values())
            yield from (_layer(whole, n * bin_m, (n + 1) * bin_m, layers[n]) for n in sorted(layers))
    if without:
        selection.note(f"{without:,} frames of {run.name} have no depth, and are in no depth bin.")


def _casts(selection: Selection, stretch: Stretch, bin_m: float) -> Iterator[Bin]:
    """From the profile that was tallied as the run was counted, since windows know only whole metres and no casts."""
    choice, run = selection.choice, stretch.run
    for whole in totals(stretch):
        profile: Profile | None = run.state.parts[whole.part.number - 1].profile
        if not (profile and profile.bin_m == bin_m and (profile.apart or choice.casts != "each")):
            raise InputError(
                f"{run.name} was not counted with --bin-m {bin_m:g}{' --casts each' * (choice.casts == 'each')},"
                " which casts and fractions of a metre need. Give whole metres and no --casts, or process it again."
            )
        if not stretch.whole or choice.bin_s:
            raise InputError(
                f"Casts and fractions of a metre are kept only for all of {run.name}, with no time chosen, binned or"
                " excluded. Give whole metres and no --casts."
            )
        for cast, direction, top, bottom, tally in profile.rows(choice.casts):
            each = _layer(whole, top, bottom, run.amendment.tally(tally, run.frame_ml))
            each.cast, each.direction = cast, None if direction == "all" else direction
            yield each


def _layer(whole: Bin, top: float, bottom: float, tally: Tally) -> Bin:
    layer = float(top), float(bottom)
    means = {"depth_m": round((top + bottom) / 2, 9)}
    return Bin(whole.stretch, whole.part, whole.start, whole.end, tally, whole.position, means, layer)
