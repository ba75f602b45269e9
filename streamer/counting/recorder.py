"""Enters finished jobs in a run's totals, windows and depth bins, in the order their messages came."""

import logging
import math
from collections import Counter, deque
from dataclasses import dataclass, field

import msgspec

from streamer.base.config import Optics
from streamer.base.records import Odds, Organism
from streamer.base.wire import Header
from streamer.counting.changes import Batch, ClosedWindow, RunKey, Sighted
from streamer.counting.job import Job
from streamer.counting.ledger import Entry
from streamer.counting.organisms import organisms_of
from streamer.counting.profile import Profile
from streamer.counting.state import Part, RunState
from streamer.counting.tally import Tally, mention
from streamer.counting.windows import LATE_S, Window

log = logging.getLogger(__name__)

_VOTES = 10
# Conditions that were a moment's event stay up this long, so that someone sees them.
_EVENT_S = 60.0


@dataclass
class Output:
    """What has happened since the last collection."""

    batch: Batch = field(default_factory=Batch)
    frames: list[list[Organism]] = field(default_factory=list)  # each message's objects
    finished: list[tuple[RunKey, int]] = field(default_factory=list)  # parts that have closed
    conditions: dict[tuple[str, RunKey], str] = field(default_factory=dict)  # what calls for an alert
    outcomes: Counter[str] = field(default_factory=Counter)  # of frames

    @property
    def pressing(self) -> bool:
        """Whether to store it now, because a run has ended or it is growing large."""
        return (
            bool(self.finished)
            or len(self.frames) > 1000
            or len(self.batch.windows) > 200
            or self.batch.picture_bytes > 2**25
        )


class Books:
    def __init__(self, state: RunState, recover: bool) -> None:
        self.state, self.key = state, (state.source, state.run)
        self._recover = recover
        self._woven: deque[bool] = deque(maxlen=_VOTES)
        self._events: dict[str, tuple[float, str]] = {}
        self._contradiction: str | None = None
        self._backfilled = False
        self._entered_at = 0.0
        self._announced = False

    def conditions(self, now: float) -> dict[str, str]:
        found = {kind: text for kind, (at, text) in self._events.items() if now - at < _EVENT_S}
        if misfit := self.state.parts[-1].misfit:
            found["model-misfit"] = misfit
        if self._contradiction:
            found["interlace-mismatch"] = self._contradiction
        return found

    def enter(self, job: Job, model: str | None, now: float, output: Output) -> None:
        state, header = self.state, job.header
        output.batch.states[self.key] = state
        if job.kind == "end":
            self._end(header, output)
            return
        entry = state.ledger.enter(header, job.outcome == "shed", self._recover)
        state.closed = None
        frames = header.frames - entry.repeated
        output.outcomes["repeated"] += entry.repeated
        output.outcomes["lost"] += max(entry.lost, 0)
        output.outcomes[job.outcome] += frames
        if not entry.fresh:
            for tally in (state.parts[-1].tally, *([state.windows.open.tally] if state.windows.open else [])):
                tally.frames["repeated"] += entry.repeated
                tally.frames["lost"] += entry.lost
            return

        part = self._part(model, output)
        tallies = [part.tally, *self._bins(header, entry, now, output)]
        organisms = self._organisms(job, part, output) if job.outcome == "processed" else []
        volume_ml = job.volume_ml and job.volume_ml * frames / header.frames
        for tally in tallies:
            tally.frames["repeated"] += entry.repeated
            tally.frames["lost"] += max(entry.lost, 0)
            if job.outcome == "processed":
                tally.add_processed(frames, volume_ml, organisms, header.dilution)
                if volume_ml is None:
                    tally.no_volume = header.no_volume and header.no_volume[:400]
            elif job.outcome == "shed":
                tally.add_shed(frames)
            else:
                tally.frames[job.outcome] += frames
            for rule in job.left_out:
                mention(tally.left_out, rule)
            _remark(tally, header)
        for outcome, filled in (("lost", -entry.lost), ("shed", entry.recovered)):
            for earlier in state.parts if filled > 0 else ():
                filled = earlier.tally.take_back(outcome, filled)

    def idle(self, now: float, output: Output) -> None:
        """Close the windows that a silent feed has run past, so that the gap shows as no data."""
        windows = self.state.windows
        # The allowance is for frames that are merely on their way.
        if windows.time is not None and self._entered_at and (waited := now - self._entered_at - 2.0) > 0:
            self._emit(windows.close_until(windows.time + waited), output)

    def close_window(self, output: Output) -> None:
        self._emit(self.state.windows.close(), output)

    def close(self, why: str, output: Output) -> None:
        self.close_window(output)
        self.state.closed = why
        output.batch.states[self.key] = self.state
        output.finished.append((self.key, len(self.state.parts)))

    def _end(self, header: Header, output: Output) -> None:
        state, tally = self.state, self.state.parts[-1].tally
        lost, total = state.ledger.end(header), header.total_volume_ml or state.total_volume_ml
        if state.closed == "end" and not lost and total == state.total_volume_ml:
            return
        for each in (tally, *([state.windows.open.tally] if state.windows.open else [])):
            each.frames["lost"] += lost
        output.outcomes["lost"] += lost
        state.total_volume_ml = total
        _remark(tally, header)
        if tally.unmeasured.frames and header.no_volume:
            tally.no_volume = header.no_volume[:400]
        if (frame_ml := state.frame_ml) and tally.measured.frames:
            own = tally.measured.amount / tally.measured.frames
            if not math.isclose(own, frame_ml, rel_tol=0.01):
                mention(tally.notes, f"total_volume_ml gives {frame_ml:.6g} mL a frame; used the frames' own {own:.6g}")
        self.close("end", output)

    def _part(self, model: str | None, output: Output) -> Part:
        """Counts made by different models are never mixed."""
        parts = self.state.parts
        if parts[-1].model != model:
            if parts[-1].tally.frames["processed"]:
                self.close_window(output)
                output.finished.append((self.key, len(parts)))
                profile = parts[-1].profile
                parts.append(Part(model, profile=profile and Profile(profile.bin_m, profile.apart)))
            parts[-1].model = model
        return parts[-1]

    def _bins(self, header: Header, entry: Entry, now: float, output: Output) -> list[Tally]:
        """The tallies of the window and the depth bin that a message falls in."""
        windows, tallies = self.state.windows, []
        if header.time is not None:
            backfill = entry.lost < 0 or entry.recovered > 0
            jump = windows.jump(header.time, now - self._entered_at if self._entered_at else math.inf)
            jumped = jump is not None
            if backfill or self._backfilled:
                jumped = abs(header.time - (windows.time or 0)) > LATE_S
            elif jump is not None:
                text = (
                    f"the clock jumped {'forward' if jump > 0 else 'back'} by {abs(jump):,.0f} s at frame {header.seq}"
                )
                self._events["clock-jump"] = now, text
                header.notes += (text,)
            window, closed = windows.advance(header.time, jumped)
            self._emit(closed, output)
            window.place(header, header.time)
            self._backfilled, self._entered_at = backfill, now
        if windows.open:
            tallies.append(windows.open.tally)
            if header.depth_m is not None:
                tallies.append(windows.open.layer(header.depth_m))
        if (profile := self.state.parts[-1].profile) and header.depth_m is not None:
            tallies.append(profile.tally_at(header.depth_m))
        return tallies

    def _organisms(self, job: Job, part: Part, output: Output) -> list[tuple[Organism, Odds]]:
        header = job.header
        self._record_settings(job, part)
        self._check_interlace(job)
        if job.wrong_scale:
            part.wrong_scale = job.wrong_scale
            header.notes += (job.wrong_scale,)
        for description in job.descriptions:
            part.judged += description.verdict.label is not None
            part.foreign += description.verdict.foreign
        organisms, batch, window = [], output.batch, self.state.windows.open
        for organism, odds, candidate in organisms_of(job, named=not part.misfit):
            organisms.append((organism, odds))
            picture = candidate.crop if candidate.file is None else bytes(candidate.file) or None
            batch.objects.append(Sighted(organism, len(self.state.parts), window.number if window else 0, picture))
            batch.picture_bytes += len(candidate.file or b"") or getattr(picture, "size", 0)
        if organisms:
            output.frames.append([organism for organism, _ in organisms])
        return organisms

    def _record_settings(self, job: Job, part: Part) -> None:
        """What the latest frame was analysed with. A focus limit is kept beside the volume that it implies."""
        values = ((name, getattr(job.header, name)) for name in Optics.__struct_fields__)
        part.settings = {name: value for name, value in values if value is not None}
        if job.exposure_ml:
            part.settings["exposure_ml"] = job.exposure_ml
        if not self._announced:
            self._announced = True
            log.info("%s: %s", self.state.run, describe_exposure(job.exposure_ml))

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

    def _emit(self, windows: list[Window], output: Output) -> None:
        parts = self.state.parts
        for window in windows:
            output.batch.states[self.key] = self.state
            settings = msgspec.to_builtins(parts[-1].settings)
            output.batch.windows.append(ClosedWindow(self.key, len(parts), window, settings))


def describe_exposure(volume_ml: float | None) -> str:
    if volume_ml is None:
        return "the volume of one exposure is not known"
    return f"one exposure images {volume_ml:.6g} mL ({1000 * volume_ml:,.6g} mm³)"


def _remark(tally: Tally, header: Header) -> None:
    for text in header.problems[:100]:
        mention(tally.problems, text)
    for text in header.notes[:100]:
        mention(tally.notes, text)
