"""A FlowCam run as feed messages: one for each camera frame, empty ones included."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from streamer.base.errors import InputError
from streamer.base.text import parse_time
from streamer.base.wire import MAX_CROPS, Message, Roi
from streamer.sources.base import OVER_S, Options, Settled, Source, all_settled, fingerprint, listing
from streamer.sources.flowcam.crops import Crops, NotYetError
from streamer.sources.flowcam.particles import Particle, is_export, read_particles
from streamer.sources.flowcam.totals import Totals, read_totals

_MOST_FRAMES = 10**7
# A followed run whose totals are there but whose pictures are not is given up on after this long.
_ABANDONED_S = 60.0


def find_tables(files: list[Path]) -> list[Path]:
    """The particle table of each run in a folder. A list makes the exports beside it redundant."""
    lists = [path for path in files if path.suffix.lower() == ".lst"]
    return lists or [path for path in files if path.suffix.lower() in (".csv", ".tsv") and is_export(path)]


class FlowCamRun(Source):
    kind = "flowcam"

    def __init__(self, table: Path, options: Options) -> None:
        super().__init__(table.stem.removesuffix("_data"), options)
        self._table = table
        self._particles_sent = 0
        self._next = 0  # the seq of the first frame not yet sent
        self._time = 0.0  # of the frame before it
        self._start: float | None = None
        self._ended = False

    def read(self, settled: Settled | None = None) -> Iterator[Message]:
        files = [path for path in listing(self._table.parent) if path.is_file()]
        alone = len(find_tables(files)) <= 1
        over = settled is None or all_settled(settled, files, OVER_S)
        totals = self._totals(files, alone) if over else Totals()
        complete = settled is None or bool(totals.frames or totals.volume_ml)
        particles = read_particles(self._table, self.options.instrument.date, not complete, self._particles_sent)
        if settled and complete and not all_settled(settled, files, _ABANDONED_S):
            complete = self._particles_sent + len(particles) >= (totals.particles or 0)
        elif complete:
            settled = None
        if complete and not self._particles_sent:
            # A list may have been saved sorted by size. Ids are in the order of capture.
            particles.sort(key=lambda particle: particle.id)
        if not particles and (self._ended or not complete):
            return

        if self.boot is None:
            self._begin(particles, totals)
        frames = [(seq, list(group)) for seq, group in _by_frame(particles, self._next)]
        if not complete:
            frames = frames[:-1]  # its other particles may be still to come
        stop = max(frames[-1][0] + 1 if frames else self._next, self.first + (totals.frames or 0))
        if stop - self.first > _MOST_FRAMES:
            raise InputError(f"{self._table} spans more than {_MOST_FRAMES:,} frames, which no FlowCam run does.")
        self._share(totals, stop if complete else None)
        crops = Crops(self._table, self.run, alone, [particle.id for particle in particles], settled)
        try:
            for seq, group in frames:
                yield from self._frame(seq, group, crops)
        except NotYetError:
            return
        if complete:
            yield from self._finish(stop, totals)

    def _totals(self, files: list[Path], alone: bool) -> Totals:
        own = [
            path
            for path in files
            if alone or path.stem.lower().removesuffix("_summary").removesuffix("_run") == self.run.lower()
        ]
        contexts = sorted(
            (p for p in own if p.suffix.lower() == ".ctx"), key=lambda p: p.stem.lower() != self.run.lower()
        )
        if len(contexts) > 1 and contexts[0].stem.lower() != self.run.lower():
            raise InputError(f"{self._table.parent} has several .ctx files, and none is named {self.run}.ctx.")
        summaries = [path for path in own if path.name.lower().endswith(("summary.csv", "summary.txt"))]
        # The CSV summary gives the volume to one more digit.
        return read_totals(contexts[0] if contexts else None, sorted(summaries, key=lambda path: path.suffix.lower()))

    def _begin(self, particles: list[Particle], totals: Totals) -> None:
        first = particles[0] if particles else None
        if first:
            self.boot = fingerprint(first.id, first.frame, first.x, first.y, first.width, first.height)
            self.first = self._next = first.frame or 0
        else:
            self.boot = fingerprint(totals)
        if first and first.time is not None:
            self._time = first.time
            self._start = first.time - (first.elapsed or 0)
        else:
            try:
                self._start = parse_time(totals.start or "", self.options.instrument.date)
            except ValueError:
                self._start = None
            self._time = self._time_of(first) if first else self._start or 0.0

    def _share(self, totals: Totals, stop: int | None) -> None:
        notes = totals.notes + self.clock_note()
        if self._start is None and self.options.instrument.date is None:
            notes += ("the run gives no start time, so its times count from 1970: give --date",)
        self.shared |= {"notes": notes, "no_volume": totals.no_volume or "the run's volume is not known until it ends"}
        self.shared.setdefault("um_per_px", totals.scale)
        if stop is not None and self._next == self.first:
            self.frames = stop - self.first
            self.shared["volume_ml"] = totals.volume_ml and totals.volume_ml / max(self.frames, 1)

    def _frame(self, seq: int, group: list[Particle], crops: Crops) -> Iterator[Message]:
        if len(group) > MAX_CROPS:
            raise InputError(f"{self._table} has more than {MAX_CROPS:,} particles in frame {seq}.")
        pictures = [crops.picture(particle) for particle in group]
        # Rows are not always in time order, and that is no jump of the clock.
        time = max(self._time, self._time_of(group[0]))
        self.shared["um_per_px"] = group[0].scale or self.shared["um_per_px"]
        first_empty, since = self._next, self._time
        for empty in range(first_empty, seq):
            yield self.message(
                "rois", empty, time=since + (time - since) * (empty - first_empty + 1) / (seq - first_empty + 1)
            )
        self._next, self._time, self._ended = seq + 1, time, False
        self._particles_sent += len(group)
        rois = [Roi(particle.x, particle.y, seq, particle.esd) for particle in group]
        problems = tuple(problem for _, problem in pictures if problem)
        yield self.message("rois", seq, [file for file, _ in pictures], time=time, rois=rois, problems=problems)

    def _finish(self, stop: int, totals: Totals) -> Iterator[Message]:
        for empty in range(self._next, stop):
            yield self.message("rois", empty, time=self._time)
        self._next, self._ended = stop, True
        notes = self.shared["notes"]
        if totals.particles not in (None, self._particles_sent):
            notes += (f"the run summary counts {totals.particles} particles, the list {self._particles_sent}",)
        yield self.message("end", stop, total_volume_ml=totals.volume_ml, notes=notes)

    def _time_of(self, particle: Particle) -> float:
        if particle.time is not None and 0 <= particle.time < 2e11:
            return particle.time
        return (self._start or 0.0) + (particle.elapsed or 0.0)


def _by_frame(particles: list[Particle], earliest: int) -> Iterator[tuple[int, Iterator[Particle]]]:
    """Group rows into rising frames. Without frame numbers, each moment is a frame."""
    seq, moment = earliest - 1, object()

    def frame_of(particle: Particle) -> int:
        nonlocal seq, moment
        if particle.frame is not None:
            seq = max(seq, earliest, particle.frame)
        elif (now := (particle.time, particle.elapsed)) != moment or now == (None, None):
            seq, moment = seq + 1, now
        return seq

    return groupby(particles, frame_of)
