"""Lost and shed frames, and the weights by which analysed frames stand for the shed ones."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from streamer.counting.facts import Changes, Counted, Gap, Reweighing, RunMemory, StandIn, Water
from streamer.counting.ledger import MOST_GAPS


def _place(gap: Gap) -> tuple[int, int]:
    return gap.boot, gap.first


class Gaps:
    """Crowded frames take longer and so are shed more, and count over volume would read low without the weights.

    A gap is shared between its two ends, since giving all to the earlier one would stretch every dense patch.
    `add_to` gives what is to be added to a stretch.
    """

    def __init__(self, memory: RunMemory, add_to: Callable[[Water], Water]) -> None:
        self._state, self._fillable, self._add_to = memory.state, memory.gaps, add_to
        self._stood_for: dict[StandIn, float] = defaultdict(float)  # frames
        for gap in memory.gaps:
            for stand_in, share in gap.stand_ins:
                self._stood_for[stand_in] += share * (gap.stop - gap.first)
        self._latest: tuple[StandIn, Water, list[Counted]] | None = None
        self._since: list[Gap] = []  # shed since the latest analysed message

    def lose(self, boot: int, first: int, stop: int, water: Water, changes: Changes) -> None:
        water.lost += stop - first
        gap = Gap(boot, first, stop, 0, "lost", water.number, water.part)
        insort(self._fillable, self._new(gap, changes), key=_place)
        if len(self._fillable) > 2 * MOST_GAPS and self._fillable[0].outcome == "lost":
            del self._fillable[0]

    def shed(self, boot: int, first: int, stop: int, water: Water, changes: Changes) -> None:
        water.shed += stop - first
        if self._since and ((last := self._since[-1]).boot, last.stop, last.water) == (boot, first, water.number):
            last.stop, changes.gaps[last.number] = stop, last
        else:
            stand_ins = [(self._latest[0], 1.0)] if self._latest else []
            gap = Gap(boot, first, stop, 0, "shed", water.number, water.part, stand_ins)
            self._since.append(self._new(gap, changes))
            del self._since[:-MOST_GAPS]
        if self._latest:
            self._reweigh(*self._latest, stop - first, changes)

    def analysed(self, stand_in: StandIn, water: Water, objects: list[Counted], changes: Changes) -> None:
        before, self._latest = self._latest, (stand_in, water, objects)
        if self._since:
            share = 0.5 if before else 1.0
            frames = share * sum(gap.stop - gap.first for gap in self._since)
            for gap in self._since:
                gap.stand_ins = [*((earlier, share) for earlier, _ in gap.stand_ins), (stand_in, share)]
                changes.gaps[gap.number] = gap
            self._since = []
            self._reweigh(*self._latest, frames, changes)
            if before:
                self._reweigh(*before, -frames, changes)
        if before:
            self._stood_for.pop(before[0], None)

    def start_afresh(self) -> None:
        """No frame stands for one of another part."""
        self._latest, self._since = None, []

    def fill(self, boot: int, first: int, stop: int, changes: Changes) -> int | None:
        """Take frames that have now come out of their gaps, with the weight that they gave. Returns their part."""
        at, part = bisect_right(self._fillable, (boot, stop - 1), key=_place) - 1, None
        while at >= 0 and (gap := self._fillable[at]).boot == boot and gap.stop > first:
            frames, part = min(stop, gap.stop) - max(first, gap.first), gap.part
            water = self._add_to(Water(gap.water, gap.part))
            setattr(water, gap.outcome, getattr(water, gap.outcome) - frames)
            self._state.span -= frames
            for stand_in, share in gap.stand_ins:
                self._reweigh(stand_in, Water(stand_in.water, gap.part), [], -share * frames, changes)
            changes.gaps[gap.number] = None
            left = replace(gap, stop=first), replace(gap, first=stop)
            self._fillable[at : at + 1] = [self._new(each, changes) for each in left if each.first < each.stop]
            at -= 1
        return part

    def _new(self, gap: Gap, changes: Changes) -> Gap:
        gap.number, changes.gaps[self._state.gaps] = self._state.gaps, gap
        self._state.gaps += 1
        return gap

    def _reweigh(
        self, stand_in: StandIn, water: Water, objects: list[Counted], frames: float, changes: Changes
    ) -> None:
        before = 1 + round(self._stood_for[stand_in], 9) / stand_in.frames
        self._stood_for[stand_in] += frames
        after, water = 1 + round(self._stood_for[stand_in], 9) / stand_in.frames, self._add_to(water)
        water.extra += (after - before) * stand_in.amount
        water.extra_squares += (after**2 - before**2) * stand_in.amount
        earlier = changes.weights.get(stand_in)
        changes.weights[stand_in] = Reweighing(earlier.before if earlier else before, after, objects)
