"""Tallies with the same frames and water as before, and their objects under new names."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from streamer.base.records import Odds, Organism
from streamer.counting.profile import Bins, Cast, Profile
from streamer.counting.state import Part
from streamer.counting.tally import Sample, Tally, mention
from streamer.counting.windows import Window, metre_of

_GONE = "an object's picture is gone, so it counts as unknown"


class Renamed(NamedTuple):
    organism: Organism  # with the new prediction, if it has one
    odds: Odds
    was: str  # what it counted as
    measured: bool = True  # whether its frame has a volume
    extra: float = 0.0  # what shed frames add to its weight

    @property
    def gone(self) -> bool:
        return self.organism.width is not None and self.organism.label is None


class NewTally:
    """What shed frames added to a class is shared out among the new classes of its objects, so totals stay."""

    def __init__(self, old: Tally, wrong_scale: str | None) -> None:
        self._old, self._wrong_scale, self._new, self._gone = old, wrong_scale, Tally(), 0
        self._shed = bool(old.measured.extra_counts or old.unmeasured.extra_counts)
        self._moved: dict[tuple[bool, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def add(self, objects: Sequence[Renamed]) -> None:
        for measured in {each.measured for each in objects}:
            alike = [(each.organism, each.odds) for each in objects if each.measured == measured]
            self._new.add_processed(0, 0.0 if measured else None, alike)
        self._gone += sum(each.gone for each in objects)
        for each in objects if self._shed else ():
            # The small term shares by number where the objects' own windows shed nothing.
            self._moved[each.measured, each.was][each.organism.counted_as] += each.extra + 1e-12

    def tally(self) -> Tally:
        old, new = self._old, self._new
        problems = {text: times for text, times in old.problems.items() if text != _GONE}
        if self._gone:
            mention(problems, _GONE, self._gone)
        return replace(
            old,
            measured=self._sample(True, old.measured, new.measured),
            unmeasured=self._sample(False, old.unmeasured, new.unmeasured),
            latest=None,
            spectra=new.spectra,
            evidence=new.evidence,
            pictured=new.pictured - self._gone,
            problems=problems,
            notes={text: times for text, times in old.notes.items() if text != self._wrong_scale},
        )

    def _sample(self, measured: bool, old: Sample, new: Sample) -> Sample:
        counts, variances = defaultdict[str, float](float), defaultdict[str, float](float)
        for was, extra in old.extra_counts.items():
            moved = self._moved[measured, was]
            total = sum(moved.values())
            for name, weight in moved.items():
                counts[name] += extra * weight / total
                variances[name] += old.extra_variances[was] * weight / total
        return replace(
            old, counts=new.counts, biovolume=new.biovolume, extra_counts=dict(counts), extra_variances=dict(variances)
        )


class NewWindow:
    def __init__(self, old: Window, wrong_scale: str | None) -> None:
        self._old, self._whole = old, NewTally(old.tally, wrong_scale)
        self._layers = {metre: NewTally(tally, wrong_scale) for metre, tally in old.layers.items()}
        # How many objects of each depth and class had no volume. Which ones is not stored, so the first are taken.
        self._unmeasured: dict[tuple[int | None, str], int] = defaultdict(int)
        for name, count in old.tally.unmeasured.counts.items():
            self._unmeasured[None, name] = count
        for metre, tally in old.layers.items():
            for name, count in tally.unmeasured.counts.items():
                self._unmeasured[metre, name] = count
                self._unmeasured[None, name] -= count

    def add(self, objects: Iterable[Renamed]) -> list[Renamed]:
        """Returns them with what this window knows of their water."""
        placed, by_metre = [], defaultdict(list)
        for organism, odds, was, *_ in objects:
            metre = None if organism.depth_m is None else metre_of(organism.depth_m)
            self._unmeasured[metre, was] -= 1
            measured = self._unmeasured[metre, was] < 0
            sample = self._old.tally.measured if measured else self._old.tally.unmeasured
            placed.append(Renamed(organism, odds, was, measured, sample.extra_counts.get(was, 0) / sample.counts[was]))
            if metre is not None:
                by_metre[metre].append(placed[-1])
        self._whole.add(placed)
        for metre, some in by_metre.items():
            self._layers[metre].add(some)
        return placed

    def window(self) -> Window:
        layers = {metre: layer.tally() for metre, layer in self._layers.items()}
        return replace(self._old, tally=self._whole.tally(), layers=layers)


class NewPart:
    """Give it all of a part's objects, in the order they came."""

    def __init__(self, old: Part) -> None:
        self._old, self._whole = old, NewTally(old.tally, old.wrong_scale)
        stretches = [*(cast.bins for cast in old.profile.casts), old.profile.undecided] if old.profile else []
        self._bins = [{index: NewTally(tally, old.wrong_scale) for index, tally in b.items()} for b in stretches]
        self._decided, self._with_depth = old.profile.decided if old.profile else 0, 0

    def add(self, objects: Sequence[Renamed]) -> None:
        self._whole.add(objects)
        if not (profile := self._old.profile):
            return
        by_bin = defaultdict(list)
        for each in objects:
            if each.organism.depth_m is not None:
                by_bin[self._next_cast(profile), profile.index(each.organism.depth_m)].append(each)
        for (cast, index), some in by_bin.items():
            self._bins[cast][index].add(some)

    def part(self, model: str) -> Part:
        profile = self._old.profile
        if profile:
            bins: list[Bins] = [{index: new.tally() for index, new in each.items()} for each in self._bins]
            casts = [Cast(cast.down, own) for cast, own in zip(profile.casts, bins, strict=False)]
            profile = replace(profile, casts=casts, undecided=bins[-1])
        return Part(model, self._whole.tally(), self._old.settings, profile)

    def _next_cast(self, profile: Profile) -> int:
        """Counted from the end, where the undecided frames are."""
        number, self._with_depth = self._with_depth, self._with_depth + 1
        if number >= self._decided:
            return -1
        turns_since = len(profile.turns) - bisect_right(profile.turns, number)
        return -2 - (turns_since if profile.apart else turns_since % 2)
