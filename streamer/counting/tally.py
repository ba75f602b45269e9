"""Running totals for a run, a window or a depth bin."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, field

from streamer.base.records import UNKNOWN, Odds, Organism
from streamer.counting.evidence import Evidence, add_evidence

OUTCOMES = ("processed", "unusable", "shed", "rejected", "lost", "repeated")
_MOST_TEXTS = 50
_LONGEST_TEXT = 400


class Sample(Struct, omit_defaults=True):
    """Counts in a known amount of water. Each processed frame also stands for the shed frames nearest to it."""

    amount: float = 0.0
    frames: int = 0
    counts: dict[str, int] = {}
    biovolume: dict[str, float] = {}
    # What the weights above one add to the amount, the counts and the counts' variances.
    extra_amount: float = 0.0
    extra_counts: dict[str, float] = {}
    extra_variances: dict[str, float] = {}
    top_weight: float = 1.0

    def merge(self, other: "Sample") -> None:
        self.amount += other.amount
        self.frames += other.frames
        self.extra_amount += other.extra_amount
        self.top_weight = max(self.top_weight, other.top_weight)
        for name in ("counts", "biovolume", "extra_counts", "extra_variances"):
            _add(getattr(self, name), getattr(other, name))


class Latest(Struct, array_like=True):
    """The last processed message, which stands in for shed ones."""

    counts: dict[str, int]
    volume_ml: float | None
    frames: int
    weight: float = 1.0
    shed_since: int = 0


class Tally(Struct, omit_defaults=True):
    frames: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    measured: Sample = field(default_factory=Sample)  # frames with a volume; the amount is in mL
    unmeasured: Sample = field(default_factory=Sample)  # the others; the amount is in frames
    latest: Latest | None = None
    spectra: dict[str, dict[int, int]] = {}  # by class and size bin
    evidence: Evidence = {}
    suspects: int = 0
    pictured: int = 0
    left_out: dict[str, int] = {}  # objects that were seen and not counted, by rule
    problems: dict[str, int] = {}
    notes: dict[str, int] = {}
    no_volume: str | None = None
    dilutions: list[float | None] = []

    @property
    def counts(self) -> dict[str, int]:
        counts = dict(self.measured.counts)
        _add(counts, self.unmeasured.counts)
        return counts

    @property
    def span(self) -> int:
        """Every frame of the stretch, whatever became of it."""
        return sum(self.frames.values()) - self.frames["repeated"]

    def in_water(self, frame_ml: float | None) -> Sample:
        """The counts that have a volume. `frame_ml` serves the frames that came without one."""
        if not (frame_ml and self.unmeasured.frames):
            return self.measured
        both = Sample()
        both.merge(self.unmeasured)
        both.amount *= frame_ml
        both.extra_amount *= frame_ml
        both.merge(self.measured)
        return both

    def add_processed(
        self,
        frames: int,
        volume_ml: float | None,
        organisms: Sequence[tuple[Organism, Odds]],
        dilution: float | None = None,
    ) -> None:
        sample = self.unmeasured if volume_ml is None else self.measured
        self.frames["processed"] += frames
        sample.frames += frames
        sample.amount += frames if volume_ml is None else volume_ml
        counts: dict[str, int] = {}
        for organism, odds in organisms:
            name = organism.counted_as
            counts[name] = counts.get(name, 0) + 1
            if odds:
                add_evidence(self.evidence, odds, name == UNKNOWN)
            self.suspects += organism.suspect
            self.pictured += organism.width is not None
            if organism.biovolume_um3:
                sample.biovolume[name] = sample.biovolume.get(name, 0.0) + organism.biovolume_um3
            if organism.esd_um:
                spectrum, size = self.spectra.setdefault(name, {}), size_bin(organism.esd_um)
                spectrum[size] = spectrum.get(size, 0) + 1
        _add(sample.counts, counts)
        # A gap is shared between its two ends. Giving all to the earlier one would stretch every dense patch.
        before, self.latest = self.latest, Latest(counts, volume_ml, frames)
        if before and before.shed_since:
            self._stand_for(before, -before.shed_since / 2)
            self._stand_for(self.latest, before.shed_since / 2)
        if dilution not in self.dilutions and len(self.dilutions) < 2:
            self.dilutions.append(dilution)

    def add_shed(self, frames: int) -> None:
        self.frames["shed"] += frames
        if self.latest:
            self.latest.shed_since += frames
            self._stand_for(self.latest, frames)

    def _stand_for(self, latest: Latest, frames: float) -> None:
        sample = self.unmeasured if latest.volume_ml is None else self.measured
        more = frames / latest.frames
        growth = (latest.weight + more) ** 2 - latest.weight**2
        latest.weight += more
        sample.top_weight = max(sample.top_weight, latest.weight)
        sample.extra_amount += frames if latest.volume_ml is None else more * latest.volume_ml
        _add(sample.extra_counts, {name: more * count for name, count in latest.counts.items()})
        _add(sample.extra_variances, {name: growth * count for name, count in latest.counts.items()})

    def take_back(self, outcome: str, frames: int) -> int:
        """Remove up to `frames` lost or shed frames that have now been analysed. Returns how many are left."""
        taken = min(frames, self.frames[outcome])
        self.frames[outcome] -= taken
        if outcome == "shed" and not self.frames["shed"]:
            self.latest = None
            for sample in (self.measured, self.unmeasured):
                sample.extra_amount, sample.extra_counts, sample.extra_variances, sample.top_weight = 0.0, {}, {}, 1.0
        return frames - taken

    def shift_spectra(self, bins: int) -> None:
        self.spectra = {name: {size + bins: n for size, n in sizes.items()} for name, sizes in self.spectra.items()}

    def merge(self, other: "Tally") -> None:
        self.measured.merge(other.measured)
        self.unmeasured.merge(other.unmeasured)
        self.suspects += other.suspects
        self.pictured += other.pictured
        self.no_volume = self.no_volume or other.no_volume
        self.dilutions = list(dict.fromkeys(self.dilutions + other.dilutions))[:2]
        for name in ("frames", "left_out", "problems", "notes"):
            _add(getattr(self, name), getattr(other, name))
        for key, cell in other.evidence.items():
            _add(self.evidence.setdefault(key, {}), cell)
        for name, spectrum in other.spectra.items():
            _add(self.spectra.setdefault(name, {}), spectrum)


def mention(texts: dict[str, int], text: str, times: int = 1) -> None:
    """Count a reason. Senders choose these texts, so their number and length are bounded."""
    text = text[:_LONGEST_TEXT]
    if text not in texts and len(texts) >= _MOST_TEXTS:
        text = "other reasons"
    texts[text] = texts.get(text, 0) + times


def size_bin(esd_um: float) -> int:
    """Bins are a third of an octave of diameter wide, so each doubles the volume."""
    return math.floor(3 * math.log2(esd_um))


def size_bin_edges(index: int) -> tuple[float, float]:
    return 2 ** (index / 3), 2 ** ((index + 1) / 3)


def _add(total: dict[Any, Any], more: Mapping[Any, Any]) -> None:
    for key, value in more.items():
        total[key] = total.get(key, 0) + value
