"""Video files and capture devices, which is how an analogue VPR's pictures arrive."""

import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2

from streamer.base.errors import InputError
from streamer.base.records import Image
from streamer.base.wire import Message
from streamer.imaging.decode import grey
from streamer.sources.base import Options, Settled, Source, fingerprint

NEEDS_INTERLACE = (
    "needs --interlace (none, top-first, bottom-first, top-field or bottom-field): "
    "a wrong guess would halve or double every concentration."
)


def raw_fields(image: Image) -> dict[str, Any]:
    """The header fields and payload of a grey frame."""
    height, width = image.shape
    return {"parts": [image.tobytes()], "width": width, "height": height, "dtype": image.dtype.name}


def live_run_name() -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())


def is_video(path: Path) -> bool:
    capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
    try:
        # FFmpeg will also draw a text file, or show one picture as a film.
        codec = int(capture.get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little", signed=True)
        return capture.isOpened() and codec != b"ansi" and capture.read()[0]
    finally:
        capture.release()


class VideoFile(Source):
    kind = "video"

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path.stem, options)
        if options.instrument.interlace is None:
            raise InputError(f"{path} is a video, and {NEEDS_INTERLACE}")
        self._path = path

    def read(self, settled: Settled | None = None) -> Iterator[Message]:
        capture = cv2.VideoCapture(str(self._path.resolve()), cv2.CAP_FFMPEG)
        try:
            fps = self.options.fps or capture.get(cv2.CAP_PROP_FPS)
            if not 0 < fps < 10_000:
                raise InputError(f"{self._path} does not say its frame rate. Give --fps.")
            listed = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
            self.frames = listed if listed > 0 else None
            if self.options.instrument.date is None:
                self.shared["notes"] = ("a video has no clock, so its times count from 1970: give --date",)
            with self._path.open("rb") as file:
                self.boot = fingerprint(file.read(2**20), self._path.stat().st_size)
            seq = 0
            while (frame := capture.read())[0]:
                yield self.message("frame", seq, time=seq / fps, **raw_fields(grey(frame[1])))
                seq += 1
            # Some containers only estimate their length, so a shortfall is a note and not lost frames.
            short = (f"the video lists {listed} frames, but only {seq} could be decoded",) * (seq < 0.98 * listed - 1)
            yield self.message("end", seq, notes=short)
        finally:
            capture.release()


class CaptureDevice(Source):
    kind = "camera"
    live = True

    def __init__(self, device: str, options: Options) -> None:
        super().__init__(live_run_name(), options)
        if options.instrument.interlace is None:
            raise InputError(f"A capture device {NEEDS_INTERLACE}")
        self._device, self.boot = device, uuid.uuid4().hex[:12]

    def read(self, settled: Settled | None = None) -> Iterator[Message]:
        capture = cv2.VideoCapture(int(self._device)) if self._device.isdecimal() else cv2.VideoCapture(self._device)
        try:
            if not capture.isOpened():
                raise InputError(f"Capture device {self._device} cannot be opened. Is it plugged in, and not in use?")
            seq = 0
            while (frame := capture.read())[0]:
                yield self.message("frame", seq, time=time.time(), **raw_fields(grey(frame[1])))
                seq += 1
            yield self.message("end", seq)
            raise InputError(f"Capture device {self._device} stopped giving pictures after {seq} frames.")
        finally:
            capture.release()
