"""Measures the daemon with everything on: the socket, the shipped model, the store with its pictures, and HTTP."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from benchmark_inputs import OPTICS, Inputs
from rig import Rig, message, rig

Table = list[list[object]]
_SETTLE_S = 4


class Load(NamedTuple):
    """Messages that are sent in turn, over and over."""

    kind: str
    parts: list[list[Any]]
    fields: dict[str, Any]


class _Mark(NamedTuple):
    counts: dict[str, int]
    clocks: tuple[float, float, float]  # the daemon's CPU, the sender's CPU and the wall


class Played(NamedTuple):
    cpu_s: float
    sender_s: float
    wall_s: float
    processed: int
    shed: int
    objects: int
    latencies: list[float]
    peak_mb: float

    @property
    def rate(self) -> float:
        return self.processed / self.cpu_s


def frames_load(frames: list[np.ndarray], **fields: Any) -> Load:
    height, width = frames[0].shape
    fields |= {"width": width, "height": height, "dtype": frames[0].dtype.name}
    return Load("frame", [[frame] for frame in frames], fields)


class Player:
    """Sends one run to a daemon, in stretches."""

    def __init__(self, bench: Rig, load: Load) -> None:
        self.bench, self._load, self._camera = bench, load, bench.camera()
        self._sent: list[float] = []
        self._counts = {"processed": 0, "shed": 0, "objects": 0}
        self._latencies: list[float] = []
        self._peak_mb = self._due = 0.0
        # The first frames wait for a background, and the first results for tables and caches.
        self.play(10, 20)

    def play(self, count: int, fps: float) -> Played:
        """Send so many messages, and wait until they have been counted."""
        start, self._latencies = self._mark(), []
        self._send(count, fps)
        while self._counts["processed"] + self._counts["shed"] < len(self._sent):
            if time.monotonic() > self._sent[-1] + 60:
                raise TimeoutError(f"frames went uncounted: {self._counts}\n{self.bench.log()}")
            self._listen(0.2)
        return self._since(start)

    def saturate(self, seconds: int, fps: float) -> Played:
        """Offer a tenth more than is analysed, starting at `fps`. Measure for `seconds` once that has settled."""
        marks = [self._mark()]
        while marks[-1].clocks[2] - marks[0].clocks[2] < _SETTLE_S + seconds:
            before = self._counts
            while self._counts is before:
                self._send(1, fps)
            marks.append(self._mark())
            recent = self._since(marks[-3:][0])
            fps = 1.1 * recent.processed / recent.wall_s if recent.shed else 1.1 * fps
        return self._since(next(mark for mark in marks if mark.clocks[2] - marks[0].clocks[2] >= _SETTLE_S))

    def _mark(self) -> _Mark:
        return _Mark(self._counts, (self.bench.cpu_seconds(), time.process_time(), time.monotonic()))

    def _since(self, start: _Mark) -> Played:
        more = {name: self._counts[name] - before for name, before in start.counts.items()}
        spent = np.subtract(self._mark().clocks, start.clocks).tolist()
        return Played(*spent, **more, latencies=self._latencies, peak_mb=self._peak_mb)

    def _send(self, count: int, fps: float) -> None:
        kind, parts, fields = self._load
        for _ in range(count):
            seq, now = len(self._sent), time.monotonic()
            # A sender that was held up catches up on a few frames, as a camera's buffer would.
            self._due = max(self._due + 1 / fps, now - 0.05)
            self._listen(max(0, self._due - now))
            time.sleep(max(0, self._due - time.monotonic()))
            self._sent.append(time.monotonic())
            self._camera.send(message(kind, seq, *parts[seq % len(parts)], time=time.time(), **fields, **OPTICS))

    def _listen(self, seconds: float) -> None:
        for topic, body in self.bench.receive(seconds):
            if topic == "counts":
                now, counted = time.monotonic(), self._counts["processed"] + self._counts["shed"]
                self._counts = {name: body["frames"][name] for name in ("processed", "shed")}
                self._latencies += [now - sent for sent in self._sent[counted : sum(self._counts.values())]]
                self._counts["objects"] = body["objects"]
                self._peak_mb = max(self._peak_mb, self.bench.memory_mb())


@contextmanager
def playing(inputs: Inputs, load: Load, *arguments: object) -> Iterator[Player]:
    with tempfile.TemporaryDirectory(dir=inputs.scratch) as folder, rig(Path(folder)) as bench:
        bench.start("--model", "flowcam", *arguments)
        yield Player(bench, load)


def loads(inputs: Inputs) -> Table:
    """The daemon's CPU time for each message, in a short stretch and in one ten times as long."""
    files = [cv2.imencode(".png", crop)[1].tobytes() for crop in inputs.crops[:1000]]
    kinds = {
        "Empty": (200, lambda: frames_load(inputs.frames(0, 20))),
        "10 organisms": (100, lambda: frames_load(inputs.usual)),
        "200 organisms, at half size": (12, lambda: frames_load(inputs.crowded)),
        "Interlaced 640x480, 10 in each field": (80, lambda: frames_load(inputs.woven, interlace="top-first")),
        "16-bit, 10 organisms": (80, lambda: frames_load([frame * np.uint16(16) for frame in inputs.usual])),
        "5 megapixels, 10 organisms": (40, lambda: frames_load(inputs.frames(10, 20, (2448, 2048)))),
        "`rois`, 10 PNG crops": (100, lambda: Load("rois", [files[i : i + 10] for i in range(0, 1000, 10)], {})),
    }
    table: Table = [["Message", "Sent a second", "Objects in each", "CPU ms, 1 s", "CPU ms, 10 s", "Shed", "Peak MB"]]
    for name, (fps, make) in kinds.items():
        with playing(inputs, make()) as player:
            short, long = player.play(fps, fps), player.play(10 * fps, fps)
        costs = [f"{1000 / played.rate:.2f}" for played in (short, long)]
        table.append([name, fps, f"{long.objects / long.processed:.1f}", *costs, long.shed, round(long.peak_mb)])
    return table


def cameras(inputs: Inputs) -> Table:
    """Twenty seconds of a camera at 30 frames a second. Latency runs from sending a frame to receiving its count."""
    kinds = {
        "VPR, 60 fields of 10 organisms": frames_load(inputs.woven, interlace="top-first"),
        "1 megapixel, 10 organisms": frames_load(inputs.frames(10, 60, (1024, 1024))),
    }
    table: Table = [["Camera", "Share of a core", "Latency, median", "99th percentile", "Shed", "Peak MB"]]
    for name, load in kinds.items():
        with playing(inputs, load) as player:
            played = player.play(600, 30)
        latencies = [f"{seconds:.2f} s" for seconds in np.percentile(played.latencies, (50, 99))]
        table.append([name, f"{30 / played.rate:.2f}", *latencies, played.shed, round(played.peak_mb)])
    return table


def cores(inputs: Inputs) -> Table:
    """The daemon on one core, and with `--workers 2` on two, offered a tenth more frames than it can analyse."""
    table: Table = [["Frames", "A second, one core", "Two cores", "Times", "Sender's share of those two", "Peak MB"]]
    for name, frames, fps in (("10 organisms", inputs.usual, 100), ("200 organisms", inputs.crowded, 10)):
        one, two = (_saturated(inputs, frames_load(frames), fps, count) for count in (1, 2))
        slow, fast = (played.processed / played.wall_s for played in (one, two))
        shared = two.sender_s / two.wall_s / 2 if len(os.sched_getaffinity(0)) == 2 else 0
        memory = f"{one.peak_mb:.0f}; {two.peak_mb:.0f}"
        table.append([name, f"{slow:.1f}", f"{fast:.1f}", f"{fast / slow:.2f}", f"{shared:.0%}", memory])
    return table


def _saturated(inputs: Inputs, load: Load, easy_fps: int, cores: int) -> Played:
    """The sender takes the cores that are left, if there are any."""
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, allowed[:cores])
    try:
        with playing(inputs, load, "--workers", cores) as player:
            _move_this_process(allowed[cores:] or allowed)
            return player.saturate(8, 1.2 * cores * player.play(easy_fps, easy_fps).rate)
    finally:
        _move_this_process(allowed)


def _move_this_process(cpus: list[int]) -> None:
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), cpus)


def seconds_until_ready(inputs: Inputs) -> float:
    """From starting the daemon until it has subscribed to its feed and so loses no frame."""
    with tempfile.TemporaryDirectory(dir=inputs.scratch) as folder, rig(Path(folder)) as bench:
        start = time.monotonic()
        bench.start("--model", "flowcam", wait=False)
        bench.camera()
        return time.monotonic() - start
