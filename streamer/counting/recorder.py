"""Turns a run's finished jobs into facts, in the order their messages came."""

import copy
import logging
import math
from collections import Counter, deque
from dataclasses import dataclass, field

import msgspec

from streamer.base.config import Optics
from streamer.base.records import Organism
from streamer.base.wire import Header
from streamer.counting.casts import CastFinder
from streamer.counting.facts import Changes, ClosedWindow, Counted, Part, RunKey, RunMemory, StandIn, Water
from streamer.counting.gaps import Gaps
from streamer.counting.job import Job
from streamer.counting.ledger import Entry
from streamer.counting.organisms import organisms_of
from streamer.counting.windows import Window

log = logging.getLogger(__name__)

_VOTES = 10
# Conditions that were a moment's event stay up this long, so that someone sees them.
_EVENT_S = 60.0
# Senders choose these, so their number and length are bounded.
_MOST_TEXTS, _MOST_SENSORS, _LONGEST_TEXT, _MOST_PARTS = 50, 128, 400, 1000
# A stretch is read whole, so its size is bounded too.
_MOST_SIGHTINGS = 2**14


@dataclass
class Output:
    """What has happened since the last collection."""

    changes: dict[RunKey, Changes] = field(default_factory=dict)
    frames: list[list[Organism]] = field(default_factory=list)  # each message's objects
    conditions: dict[tuple[str, RunKey], str] = field(default_factory=dict)  # what calls for an alert
    outcomes: Counter[str] = field(default_factory=Counter)  # of frames
    ended: bool = False
    windows: int = 0
    picture_bytes: int = 0

    @property
    def pressing(self) -> bool:
        """Whether to store it now, because a run has ended or it is growing large."""
        return self.ended or len(self.frames) > 1000 or self.windows > 200 or self.picture_bytes > 2**25


class Recorder:
    """Call `begin` with the engine's output before each other step."""

    def __init__(self, memory: RunMemory) -> None:
        self.memory, self.state, self.key = memory, memory.state, (memory.state.source, memory.state.run)
        self._gaps, self._part = Gaps(memory, self._add_to), len(memory.parts)
        self._texts = {text: number for number, text in enumerate(self.state.texts)}
        self._kinds = Counter(kind for kind, _ in self.state.texts)
        self._stretches: dict[object, Water] = {}  # those that frames may still join
        self._casts, self._extreme, self._next = CastFinder(), 0, (-1, 0)
        self._woven: deque[bool] = deque(maxlen=_VOTES)
        self._events: dict[str, tuple[float, str]] = {}
        self._contradiction: str | None = None
        self._backfilled, self._entered_at = False, 0.0
        self._own_ml: float | None = None  # of the latest frame that had a volume
        self._announced = False

    def begin(self, output: Output) -> "Recorder":
        self._output = output
        return self

    @property
    def changes(self) -> Changes:
        if self.key not in self._output.changes:
            self._output.changes[self.key] = Changes(self.state, self.state.stretches, totals=self.memory.totals)
        return self._output.changes[self.key]

    def seal(self, changes: Changes) -> None:
        """Copy what goes on changing here, since other threads take them from now on."""
        parts = self.memory.parts
        changes.state = msgspec.structs.replace(self.state, texts=list(self.state.texts))
        changes.state.windows = copy.deepcopy(self.state.windows)
        changes.ledger = msgspec.json.encode(self.memory.ledger)
        changes.parts = {number: copy.copy(parts[number - 1]) for number in (*changes.parts, len(parts))}
        changes.gaps = {number: copy.copy(gap) for number, gap in changes.gaps.items()}

    def conditions(self, now: float) -> dict[str, str]:
        found = {kind: text for kind, (at, text) in self._events.items() if now - at < _EVENT_S}
        return found | ({"interlace-mismatch": self._contradiction} if self._contradiction else {})

    def enter(self, job: Job, model: str | None, now: float) -> None:
        state, header, changes, outcomes = self.state, job.header, self.changes, self._output.outcomes
        if job.kind == "end":
            self._end(header)
            return
        entry, state.closed = self.memory.ledger.enter(header), None
        frames = header.frames - entry.repeated
        if frames:
            earlier = [self._gaps.fill(entry.boot, *span, changes) for span in entry.fresh] if entry.backfill else []
            if job.outcome == "processed":
                self._choose_part(job, model, earlier)
        water = self._stretch(job, entry, now) if frames and header.time is not None else self._latest()
        water.repeated += entry.repeated
        self._lose(entry, water)
        outcomes["repeated"] += entry.repeated
        outcomes[job.outcome] += frames
        state.span += frames
        if job.outcome == "shed":
            for span in entry.fresh:
                self._gaps.shed(entry.boot, *span, water, changes)
        elif job.outcome != "processed":
            setattr(water, job.outcome, getattr(water, job.outcome) + frames)
        elif frames:
            self._count(job, frames, water)
        if frames:
            self._remark(water, header)

    def idle(self, now: float) -> None:
        """Close the windows that a silent feed has run past, so that the gap shows as no data."""
        windows = self.state.windows
        # The allowance is for frames that are merely on their way.
        if windows.time is not None and self._entered_at and (waited := now - self._entered_at - 2.0) > 0:
            self._emit(windows.close_until(windows.time + waited))

    def cut(self) -> None:
        """Frames from here on are in new stretches."""
        self._stretches = {}

    def close_window(self) -> None:
        self._emit(self.state.windows.close())

    def close(self, why: str) -> None:
        self.close_window()
        self.state.closed, self._output.ended = why, True
        self.changes.ended.append(len(self.memory.parts))

    def _end(self, header: Header) -> None:
        state = self.state
        entry, total = self.memory.ledger.end(header), header.total_volume_ml or state.total_volume_ml
        if state.closed == "end" and not entry.lost and total == state.total_volume_ml:
            return
        state.total_volume_ml, water = total, self._latest()
        self._lose(entry, water)
        if state.frame_ml and self._own_ml and not math.isclose(self._own_ml, state.frame_ml, rel_tol=0.01):
            words = f"total_volume_ml gives {state.frame_ml:.6g} mL a frame; used the frames' own {self._own_ml:.6g}"
            header.notes += (words,)
        self._remark(water, header)
        if header.no_volume:
            self._mention(water, "no_volume", header.no_volume)
        self.close("end")

    def _lose(self, entry: Entry, water: Water) -> None:
        for first, stop in entry.lost:
            self._gaps.lose(entry.boot, first, stop, water, self.changes)
            self._output.outcomes["lost"] += stop - first
            self.state.span += stop - first

    def _choose_part(self, job: Job, model: str | None, earlier: list[int | None]) -> None:
        """Counts made in different ways are never mixed. A frame that fills a gap joins an earlier part if it can."""
        parts, values = self.memory.parts, ((name, getattr(job.header, name)) for name in Optics.__struct_fields__)
        settings = {name: value for name, value in values if value is not None}
        if job.exposure_ml:
            settings["exposure_ml"] = job.exposure_ml
        own, number = Part(model, settings, job.wrong_scale), len(parts)
        if earlier or parts[-1] != own:
            for number in filter(None, [*earlier, *range(len(parts), 0, -1)] if earlier else [len(parts)]):
                part = parts[number - 1]
                if part.settings is None or (part.method, part.wrong_scale) == (own.method, own.wrong_scale):
                    break
            else:
                if len(parts) == _MOST_PARTS:
                    job.reject(f"the settings have changed {_MOST_PARTS:,} times in this run")
                    return
                self.close_window()
                self.changes.ended.append(len(parts))
                self.changes.parts[len(parts)] = parts[-1]
                parts.append(own)
                number, self._output.ended = len(parts), True
            if not earlier or parts[number - 1].settings is None:
                parts[number - 1] = own
        if number != self._part:
            self.close_window()
            self._gaps.start_afresh()
            self._part = number

    def _stretch(self, job: Job, entry: Entry, now: float) -> Water:
        """What is to be added to the stretch that a message lies in."""
        state, header, depth_m = self.state, job.header, job.header.depth_m
        window, top_m = self._window(header, entry.backfill, now), None
        if depth_m is not None:
            # Casts are found when the record is read, since a gap may hide a turn. No stretch may span one.
            if (entry.boot, header.seq) != self._next:
                self._casts, self._extreme = CastFinder(), 2
            before, self._extreme = self._extreme, self._casts.see(depth_m)
            if before == 2 or before not in (0, self._extreme):
                self.cut()
            top_m = max(math.floor(round(depth_m / size, 9)) * size for size in (1.0, state.bin_m or 1.0))
        self._next = entry.boot, header.seq + header.frames
        measured = bool(job.volume_ml if job.outcome == "processed" else header.volume_ml)
        shared = top_m, *(job.pixel_size or (None, None)), header.dilution, measured, entry.boot
        key = shared, header.volumeless, state.sightings // _MOST_SIGHTINGS
        if key not in self._stretches:
            self._stretches[key] = self._new_stretch(window.start, window.end, *shared)
        water = self._add_to(self._stretches[key])
        water.last_frame, state.latest = max(water.last_frame, self._next[1] - 1), (water.number, water.part)
        if depth_m is not None:
            water.add_depth(depth_m)
            self._mention(water, "sensors", "depth_m", depth_m)
        for name, value in (header.sensors or {}).items():
            self._mention(water, "sensors", name, value)
        if header.lat is not None and header.lon is not None:
            water.add_fix(header.time or 0.0, header.lat, header.lon)
        return water

    def _window(self, header: Header, backfill: bool, now: float) -> Window:
        windows, time = self.state.windows, header.time or 0.0
        jump = windows.jump(time, now - self._entered_at if self._entered_at else math.inf)
        jumped = jump is not None
        if backfill or self._backfilled:
            jumped = not (windows.open and windows.open.start <= time < windows.open.end)
        elif jump is not None:
            text = f"the clock jumped {'forward' if jump > 0 else 'back'} by {abs(jump):,.0f} s at frame {header.seq}"
            self._events["clock-jump"] = now, text
            header.notes += (text,)
        window, closed = windows.advance(time, jumped)
        self._emit(closed)
        if window.first is None:
            window.part, window.first = self._part, self.state.stretches
        self._backfilled, self._entered_at = backfill, now
        return window

    def _new_stretch(self, *facts: object) -> Water:
        self.state.stretches += 1
        return Water(self.state.stretches - 1, self._part, *facts)  # type: ignore[arg-type]

    def _latest(self) -> Water:
        water = Water(*self.state.latest) if self.state.latest else self._new_stretch()
        self.state.latest = water.number, water.part
        return self._add_to(water)

    def _add_to(self, stretch: Water) -> Water:
        added, number = self.changes.water, stretch.number
        if number not in added:
            added[number] = stretch.blank()
        elif added[number].start is None and stretch.start is not None:
            added[number] = stretch.blank().plus(added[number])  # so far it was known only by its number
        return added[number]

    def _count(self, job: Job, frames: int, water: Water) -> None:
        state, header, share = self.state, job.header, frames / job.header.frames
        self._check_interlace(job)
        if not self._announced:
            self._announced = True
            log.info("%s: %s", state.run, describe_exposure(job.exposure_ml))
        objects: list[Counted] = []
        for number, (organism, verdict, candidate) in enumerate(organisms_of(job), state.sightings):
            picture = candidate.crop if candidate.file is None else bytes(candidate.file) or None
            objects.append(Counted(number, water.number, organism, verdict, picture))
            self._output.picture_bytes += objects[-1].picture_bytes
        if objects:
            self.changes.objects += objects
            self._output.frames.append([each.organism for each in objects])
        amount = job.volume_ml * share if job.volume_ml else frames
        water.processed, water.amount = water.processed + frames, water.amount + amount
        water.exposures = (water.exposures or 0.0) + job.exposures * share * (not header.volumeless)
        stand_in = StandIn(water.number, header.seq, state.sightings, len(objects), frames, amount)
        self._gaps.analysed(stand_in, water, objects, self.changes)
        state.sightings += len(objects)
        for rule in job.left_out:
            self._mention(water, "left_out", rule)
        if job.wrong_scale:
            header.notes += (job.wrong_scale,)
        if job.volume_ml:
            self._own_ml = amount / frames
        elif header.no_volume:
            self._mention(water, "no_volume", header.no_volume)

    def _remark(self, water: Water, header: Header) -> None:
        for kind, texts in (("problems", header.problems), ("notes", header.notes)):
            for text in texts[:100]:
                self._mention(water, kind, text)

    def _mention(self, water: Water, kind: str, words: str, value: float = 0.0) -> None:
        if (text := (kind, words[:_LONGEST_TEXT])) not in self._texts:
            if self._kinds[kind] >= (_MOST_SENSORS if kind == "sensors" else _MOST_TEXTS):
                if kind == "sensors":
                    return
                text = kind, "other reasons"
            if self._texts.setdefault(text, len(self._texts)) == len(self.state.texts):
                self.state.texts.append(text)
                self._kinds[kind] += 1
        water.add_sum(self._texts[text], value)

    def _check_interlace(self, job: Job) -> None:
        if job.woven is None:
            return
        interlace = job.header.interlace or "none"
        self._woven.append(job.woven)
        against = self._woven.count(interlace == "none")
        if against >= 0.8 * _VOTES:
            look = "two woven fields" if interlace == "none" else "one exposure, not two fields"
            self._contradiction = f"interlace is {interlace}, but the pictures look like {look}: check --interlace"
            job.header.notes += (self._contradiction,)
        elif against <= 0.2 * _VOTES:
            self._contradiction = None

    def _emit(self, windows: list[Window]) -> None:
        for window in windows:
            self.cut()
            window.part = window.part or len(self.memory.parts)
            part = self.changes.parts[window.part] = self.memory.parts[window.part - 1]
            self.changes.windows.append(ClosedWindow(window, self.state.stretches, part.settings or {}))
            self._output.windows += 1


def describe_exposure(volume_ml: float | None) -> str:
    if volume_ml is None:
        return "the volume of one exposure is not known"
    return f"one exposure images {volume_ml:.6g} mL ({1000 * volume_ml:,.6g} mm³)"
