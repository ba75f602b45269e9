"""The one pipeline behind `run` and `process`: messages in, totals out."""

import copy
import secrets
from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from itertools import islice

from streamer.base.config import Settings
from streamer.base.errors import InputError
from streamer.base.overrides import Overrides
from streamer.base.wire import Header, Message
from streamer.classifier.model import Model
from streamer.counting import rerun
from streamer.counting.camera import Camera
from streamer.counting.describe import PIXELS_AT_ONCE, Task
from streamer.counting.describer import Describer
from streamer.counting.facts import Part, RunKey, RunMemory, RunState
from streamer.counting.job import Description, Job, Preview
from streamer.counting.ledger import Entry, Ledger
from streamer.counting.organisms import tasks_for
from streamer.counting.ranges import Ranges
from streamer.counting.recorder import Output, Recorder
from streamer.counting.totals import LiveTotals
from streamer.counting.vendor_crops import VendorCrops
from streamer.counting.windows import Windows
from streamer.sources.sensors import SensorLog

MOST_OPEN_RUNS = 64
IDLE_S = 600.0
# A camera that pauses this long among its first frames gets a background from those alone.
_PAUSE_S = 2.0
_MOST_WAITING = 1000
# Closed runs that are remembered although they are stored, since `end` is often sent again.
_LATEST_CLOSED = 8


class NoScaleError(InputError):
    """It would reject every frame of a run, so offline it stops the work."""


@dataclass
class _OpenRun:
    recorder: Recorder
    overrides: Overrides
    # Runs ahead of the stored ledger, to know a repeat before its pixels are touched.
    ledger: Ledger
    heard: float
    # A stored recording that lacks frames. Its other frames are searched again, so the background is as it was.
    resumed: bool
    unchecked: set[str]  # what has yet to be compared with the stored run
    camera: Camera = field(default_factory=Camera)
    crops: VendorCrops = field(default_factory=VendorCrops)
    jobs: deque[Job] = field(default_factory=deque)
    held_up: int = 0  # messages behind a frame that the camera has not decided


class Engine:
    """`recall` finds a stored run. `offline`, frames that were once shed are analysed."""

    def __init__(
        self,
        settings: Settings,
        model: Model | None,
        sensors: SensorLog,
        recall: Callable[[RunKey], RunMemory | None],
        offline: bool = False,
    ) -> None:
        self.settings, self.model = settings, model
        self._sensors, self._recall, self._offline = sensors, recall, offline
        # Live, helpers must not be starting while frames are queueing.
        self._describer = Describer(model, settings.workers, eager=not offline)
        self._runs: dict[RunKey, _OpenRun] = {}  # the longest idle first
        self._closed: dict[RunKey, Recorder] = {}
        self._unsent: list[tuple[_OpenRun, Job]] = []
        self._tasks: list[Task] = []
        self._pixels = 0  # of those tasks
        self._held_up = 0  # messages behind them
        self._now, self._token = 0.0, secrets.token_hex(3)
        self.output = Output()

    @property
    def camera_bytes(self) -> int:
        return sum(run.camera.bytes for run in self._runs.values())

    @property
    def previews(self) -> dict[RunKey, Preview]:
        return {key: preview for key, run in self._runs.items() if (preview := run.camera.finished_preview())}

    def resume(self, key: RunKey, now: float) -> None:
        self._recorder(self._open(key, now)).changes  # noqa: B018, so that its totals are published again

    def submit(self, message: Message, now: float, shed: bool = False) -> None:
        """Take one message. `now` is a monotonic clock."""
        self._now, header = now, message.header
        run = self._run_for(header)
        run.overrides.apply(header)
        job = Job(message.kind, header)
        run.jobs.append(job)
        if message.kind == "end":
            run.ledger.end(header)
            job.done = True
            self._settle(run)
            return
        entry = run.ledger.enter(header)
        if run.unchecked and header.recording:
            self._check(run, header, entry)
        run.recorder.state.clock_shift_s = run.overrides.shift_s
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

    def tick(self, now: float, unstored: Container[RunKey] = ()) -> None:
        """Let time pass, for the runs that have gone silent. `recall` cannot yet find the `unstored` whole."""
        self._now = now
        for key in list(self._closed)[:-_LATEST_CLOSED]:
            if key not in unstored and key not in self.output.changes:
                del self._closed[key]
        for key, run in list(self._runs.items()):
            if now - run.heard > IDLE_S or (run.recorder.state.closed and not run.jobs):
                self._close(key, "idle")
            elif now - run.heard > _PAUSE_S:
                if run.camera.learning:
                    self._settle(run)
                elif run.jobs:
                    self.drain()
                self._recorder(run).idle(now)

    def collect(self) -> Output:
        for run in self._runs.values():
            if not run.recorder.state.closed:
                self._note_conditions(run)
        output, self.output = self.output, Output()
        for key, changes in output.changes.items():
            (self._runs[key].recorder if key in self._runs else self._closed[key]).seal(changes)
        return output

    def swap(self, settings: Settings, model: Model | None) -> None:
        """Go on with other settings or another model. Frames taken so far are finished by the old one."""
        self.drain()
        self._describer.use(model)
        self.settings, self.model = settings, model
        for (source, _), run in self._runs.items():
            run.overrides = Overrides(settings.instrument_for(source), run.overrides.shift_s)
            run.recorder.cut()

    def stop(self) -> None:
        """Finish every frame and close the partial windows. Runs stay open, to go on after a restart."""
        for run in self._runs.values():
            self._settle(run)
            self._recorder(run).close_window()

    def finish(self) -> None:
        """Close every run."""
        for key in list(self._runs):
            self._close(key, "idle")

    def close(self) -> None:
        self._describer.close()

    def _find(self, run: _OpenRun, job: Job, message: Message, entry: Entry) -> list[Job]:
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
            new = Ranges.of(entry.fresh)
            job.candidates = [candidate for candidate in job.candidates if candidate.frame in new]
        return [job]

    def _make_room(self, keep: _OpenRun) -> None:
        """Backgrounds may take half of the memory budget; the longest idle are learned again when needed."""
        for run in self._runs.values():
            if self.camera_bytes > self.settings.memory_mb * 2**19 and run is not keep and run.camera.bytes:
                self._queue(run, run.camera.flush())
                run.camera = Camera()

    def _queue(self, run: _OpenRun, jobs: list[Job]) -> None:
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

    def _finish(self, waiting: list[tuple[_OpenRun, Job]], descriptions: list[Description]) -> None:
        remaining = iter(descriptions)
        for run, job in waiting:
            job.descriptions = list(islice(remaining, sum(c.crop is not None for c in job.candidates)))
            job.done = True
            self._commit(run)

    def _commit(self, run: _OpenRun) -> None:
        while run.jobs and run.jobs[0].done:
            job = run.jobs.popleft()
            self._recorder(run).enter(job, self.model.hash if self.model else None, self._now)
            if job.kind == "end":
                self._note_conditions(run)

    def _recorder(self, run: _OpenRun) -> Recorder:
        return run.recorder.begin(self.output)

    def _note_conditions(self, run: _OpenRun) -> None:
        found = run.recorder.conditions(self._now)
        self.output.conditions |= {(kind, run.recorder.key): text for kind, text in found.items()}

    def _settle(self, run: _OpenRun) -> None:
        self._queue(run, run.camera.flush())
        self.drain()

    def _check(self, run: _OpenRun, header: Header, entry: Entry) -> None:
        memory, instrument = run.recorder.memory, self.settings.instrument_for(header.source)
        if "settings" in run.unchecked:
            rerun.check_settings(memory, header, self.model.hash if self.model else None, instrument)
            stored, amended = memory.state.clock_shift_s or 0.0, memory.revised.get("shift_s", 0.0)
            if amended and header.time and run.overrides.shift_s == stored + amended:
                run.overrides.shift_s, header.time = stored, header.time - amended  # or it would be shifted twice
            run.unchecked.remove("settings")
        if entry.repeated:
            rerun.check_time(memory, header, instrument)
            run.unchecked.clear()

    def _run_for(self, header: Header) -> _OpenRun:
        key = header.source, header.run
        try:
            run = self._runs.get(key) or self._open(key, self._now)
        except OSError as error:
            if self._offline or header.run.endswith(self._token):
                raise
            # Counting goes on under another name, since what the stored run holds is not known.
            header.notes += (f"{header.run} could not be read, so these frames are kept apart from it: {error}",)
            header.run = f"{header.run[:230]}-continued-{self._token}"
            return self._run_for(header)
        self._runs[key] = self._runs.pop(key)
        if header.recording and header.boot and run.ledger.boots and not run.ledger.knows(header.boot):
            # Another recording has this name, and two samples must not be pooled.
            header.run, header.recording = f"{header.run[:240]}-{header.boot[:6]}", False
            other = self._run_for(header)
            header.recording = True
            return other
        run.heard = self._now
        return run

    def _open(self, key: RunKey, now: float) -> _OpenRun:
        instrument = self.settings.instrument_for(key[0])
        recorder = self._closed.pop(key, None) or Recorder(self._recall(key) or self._new(key))
        if len(self._runs) >= MOST_OPEN_RUNS:
            self._close(next(iter(self._runs)), "crowded")
        memory, known = recorder.memory, self._offline and bool(recorder.memory.ledger.boots)
        overrides = rerun.clock_for(memory, instrument) if known else Overrides(instrument, memory.state.clock_shift_s)
        resumed = known and (memory.state.closed != "end" or bool(memory.gaps))
        unchecked = {"settings", "time"} if known else set()
        self._runs[key] = _OpenRun(recorder, overrides, copy.deepcopy(memory.ledger), now, resumed, unchecked)
        return self._runs[key]

    def _new(self, key: RunKey) -> RunMemory:
        state = RunState(*key, Windows(self.settings.window_s), self.settings.bin_m)
        parts = [Part(self.model.hash if self.model else None)]
        return RunMemory(state, parts, totals=None if self._offline else LiveTotals())

    def _close(self, key: RunKey, why: str) -> None:
        run = self._runs[key]
        if run.jobs:
            self._settle(run)
        if not run.recorder.state.closed:
            self._note_conditions(run)
            self._recorder(run).close(why)
        self._closed[key] = self._runs.pop(key).recorder
