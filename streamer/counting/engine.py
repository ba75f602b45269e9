"""The one pipeline behind `run` and `process`: messages in, totals out."""

import copy
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from streamer.base.config import Settings
from streamer.base.errors import InputError
from streamer.base.overrides import Overrides
from streamer.base.wire import Header, Message
from streamer.classifier.model import Model
from streamer.counting.camera import Camera
from streamer.counting.changes import RunKey
from streamer.counting.describe import PIXELS_AT_ONCE, Task
from streamer.counting.describer import Describer
from streamer.counting.job import Description, Job, Preview
from streamer.counting.ledger import Entry, Ledger
from streamer.counting.organisms import tasks_for
from streamer.counting.profile import Profile
from streamer.counting.ranges import Ranges
from streamer.counting.recorder import Books, Output
from streamer.counting.state import Part, RunState
from streamer.counting.vendor_crops import VendorCrops
from streamer.counting.windows import Windows
from streamer.sources.sensors import SensorLog

MOST_OPEN_RUNS = 64
IDLE_S = 600.0
# A camera that pauses this long among its first frames gets a background from those alone.
_PAUSE_S = 2.0
_MOST_WAITING = 1000


class NoScaleError(InputError):
    """It would reject every frame of a run, so offline it stops the work."""


@dataclass
class _Run:
    books: Books
    overrides: Overrides
    # Runs ahead of the stored ledger, to know a repeat before its pixels are touched.
    ledger: Ledger
    heard: float
    # A recording that was stopped midway. Its earlier frames are searched again, so the background is as it was.
    resumed: bool
    camera: Camera = field(default_factory=Camera)
    crops: VendorCrops = field(default_factory=VendorCrops)
    jobs: deque[Job] = field(default_factory=deque)
    held_up: int = 0  # messages behind a frame that the camera has not decided


class Engine:
    """`recall` finds a run that is no longer open. `offline`, frames that were once shed are analysed."""

    def __init__(
        self,
        settings: Settings,
        model: Model | None,
        sensors: SensorLog,
        recall: Callable[[RunKey], RunState | None],
        offline: bool = False,
    ) -> None:
        self.settings, self.model = settings, model
        self._sensors, self._recall, self._offline = sensors, recall, offline
        # Live, helpers must not be starting while frames are queueing.
        self._describer = Describer(model, settings.workers, eager=not offline)
        self._runs: dict[RunKey, _Run] = {}  # the longest idle first
        self._unsent: list[tuple[_Run, Job]] = []
        self._tasks: list[Task] = []
        self._pixels = 0  # of those tasks
        self._held_up = 0  # messages behind them
        self._now = 0.0
        self.output = Output()

    @property
    def open_runs(self) -> list[RunState]:
        return [run.books.state for run in self._runs.values() if not run.books.state.closed]

    @property
    def camera_bytes(self) -> int:
        return sum(run.camera.bytes for run in self._runs.values())

    @property
    def previews(self) -> dict[RunKey, Preview]:
        return {key: preview for key, run in self._runs.items() if (preview := run.camera.finished_preview())}

    def resume(self, state: RunState, now: float) -> None:
        self._open(state, now)

    def submit(self, message: Message, now: float, shed: bool = False) -> None:
        """Take one message. `now` is a monotonic clock."""
        self._now, header = now, message.header
        run = self._run_for(header)
        run.overrides.apply(header)
        run.books.state.clock_shift_s = run.overrides.shift_s
        job = Job(message.kind, header)
        run.jobs.append(job)
        if message.kind == "end":
            run.ledger.end(header)
            job.done = True
            self._settle(run)
            return
        entry = run.ledger.enter(header, shed, self._offline)
        self._sensors.place(header)
        decided = [job]
        if shed:
            job.outcome = "shed"
        elif message.fault:
            job.reject(message.fault)
        elif entry.fresh or run.resumed:
            job.counted_before = not entry.fresh
            try:
                decided = self._find(run, job, message, entry)
            except InputError as error:
                if self._offline and isinstance(error, NoScaleError):
                    raise
                job.reject(str(error))
        self._queue(run, decided)
        run.held_up = run.held_up + 1 if run.camera.holding else 0
        self._held_up += bool(self._unsent)
        if run.held_up > _MOST_WAITING:
            self._settle(run)
        elif self._held_up > _MOST_WAITING:
            self.drain(wait=False)
        self._describer.collect(wait=False)

    def drain(self, wait: bool = True) -> None:
        """Describe the crops that are waiting for a fuller batch."""
        if self._unsent:
            waiting, tasks = self._unsent, self._tasks
            self._unsent, self._tasks, self._pixels, self._held_up = [], [], 0, 0
            self._describer.submit(tasks, lambda descriptions: self._finish(waiting, descriptions))
        self._describer.collect(wait)

    def catch_up(self) -> None:
        """Drain, unless helpers have a queue: they would stand idle while the results are stored."""
        self.drain(wait=not self._describer.backed_up)

    def tick(self, now: float) -> None:
        """Let time pass, for the runs that have gone silent."""
        self._now = now
        for key, run in list(self._runs.items()):
            if now - run.heard > IDLE_S or (run.books.state.closed and not run.jobs):
                self._close(key, "idle")
            elif now - run.heard > _PAUSE_S:
                if run.camera.learning:
                    self._settle(run)
                elif run.jobs:
                    self.drain()
                run.books.idle(now, self.output)

    def collect(self) -> Output:
        for key, run in self._runs.items():
            if not run.books.state.closed:
                self._note_conditions(key, run)
        output, self.output = self.output, Output()
        return output

    def swap(self, settings: Settings, model: Model | None) -> None:
        """Go on with another model. Frames taken so far are finished by the old one."""
        self.drain()
        self._describer.use(model)
        self.settings, self.model = settings, model
        for (source, _), run in self._runs.items():
            run.overrides = Overrides(settings.instrument_for(source), run.overrides.shift_s)

    def stop(self) -> None:
        """Finish every frame and close the partial windows. Runs stay open, to go on after a restart."""
        for run in self._runs.values():
            self._settle(run)
            run.books.close_window(self.output)

    def finish(self) -> None:
        """Close every run."""
        for key in list(self._runs):
            self._close(key, "idle")

    def close(self) -> None:
        self._describer.close()

    def _find(self, run: _Run, job: Job, message: Message, entry: Entry) -> list[Job]:
        header = job.header
        job.pixel_size = header.pixel_size
        if header.min_size_um and not header.um_per_px:
            sized = header.rois is not None and all(roi.esd_um for roi in header.rois)
            if message.parts and not sized:
                raise NoScaleError("--min-size-um needs a pixel size: give --um-per-px, or leave the minimum out")
        job.wrong_scale = self.model.wrong_scale(job.pixel_size) if self.model else None
        if message.kind == "frame":
            fresh = not run.camera.bytes
            decided = run.camera.read(job, message.parts[0])
            if fresh:
                self._make_room(run)
            return decided
        overlaps = entry.repeated and entry.fresh
        if overlaps and message.parts and not (header.rois and all(r.frame is not None for r in header.rois)):
            raise InputError("the message overlaps earlier frames, and its crops do not say which frame they are from")
        run.crops.read(job, message.parts)
        if overlaps:
            new = Ranges([edge for span in entry.fresh for edge in span])
            job.candidates = [candidate for candidate in job.candidates if candidate.frame in new]
        return [job]

    def _make_room(self, keep: _Run) -> None:
        """Backgrounds may take half of the memory budget; the longest idle are learned again when needed."""
        for run in self._runs.values():
            if self.camera_bytes > self.settings.memory_mb * 2**19 and run is not keep and run.camera.bytes:
                self._queue(run, run.camera.flush())
                run.camera = Camera()

    def _queue(self, run: _Run, jobs: list[Job]) -> None:
        for job in jobs:
            if tasks := tasks_for(job) if job.candidates and not job.counted_before else None:
                self._unsent.append((run, job))
                self._tasks += tasks
                self._pixels += sum([task.crop.size for task in tasks])
            else:
                job.done = True
        self._commit(run)
        if len(self._tasks) >= self._describer.batch_size or self._pixels >= PIXELS_AT_ONCE:
            self.drain(wait=False)

    def _finish(self, waiting: list[tuple[_Run, Job]], descriptions: list[Description]) -> None:
        remaining = iter(descriptions)
        for run, job in waiting:
            job.descriptions = list(islice(remaining, sum(c.crop is not None for c in job.candidates)))
            job.done = True
            self._commit(run)

    def _commit(self, run: _Run) -> None:
        while run.jobs and run.jobs[0].done:
            job = run.jobs.popleft()
            run.books.enter(job, self.model.hash if self.model else None, self._now, self.output)
            if job.kind == "end":
                self._note_conditions(run.books.key, run)

    def _note_conditions(self, key: RunKey, run: _Run) -> None:
        self.output.conditions |= {(kind, key): text for kind, text in run.books.conditions(self._now).items()}

    def _settle(self, run: _Run) -> None:
        self._queue(run, run.camera.flush())
        self.drain()

    def _run_for(self, header: Header) -> _Run:
        key = header.source, header.run
        run = self._runs.pop(key, None) or self._open(self._state_of(key), self._now)
        self._runs.pop(key, None)
        self._runs[key] = run
        if header.recording and header.boot and run.ledger.stretches and not run.ledger.knows(header.boot):
            # Another recording has this name, and two samples must not be pooled.
            header.run, header.recording = f"{header.run[:240]}-{header.boot[:6]}", False
            return self._run_for(header)
        run.heard = self._now
        return run

    def _state_of(self, key: RunKey) -> RunState:
        if state := self.output.batch.states.get(key) or self._recall(key):
            return state
        profile = Profile(self.settings.bin_m, self.settings.casts == "each") if self.settings.bin_m else None
        part = Part(self.model.hash if self.model else None, profile=profile)
        return RunState(*key, Windows(self.settings.window_s), [part])

    def _open(self, state: RunState, now: float) -> _Run:
        if len(self._runs) >= MOST_OPEN_RUNS:
            self._close(next(iter(self._runs)), "crowded")
        overrides = Overrides(self.settings.instrument_for(state.source), state.clock_shift_s)
        resumed = self._offline and bool(state.ledger.stretches) and state.closed != "end"
        run = _Run(Books(state, self._offline), overrides, copy.deepcopy(state.ledger), now, resumed)
        self._runs[run.books.key] = run
        return run

    def _close(self, key: RunKey, why: str) -> None:
        run = self._runs.pop(key)
        if run.jobs:
            self._settle(run)
        if not run.books.state.closed:
            self._note_conditions(key, run)
            run.books.close(why, self.output)
