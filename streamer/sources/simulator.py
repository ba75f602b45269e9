"""A towed analogue VPR in patchy water, which knows what it drew."""

import math
import time
import uuid
from collections import Counter
from collections.abc import Iterator

import cv2
import numpy as np

from streamer.base.records import Box, Image, Json
from streamer.base.wire import Message
from streamer.sources.base import Options, Settled, Source
from streamer.sources.drawings import KINDS, drawing
from streamer.sources.video import raw_fields

WIDTH, HEIGHT, FPS = 640, 480, 30
FIELD_ML, UM_PER_PX = 5.1, 26.0
# For each kind: organisms per litre at the heart of its layer, and that layer's depth and half thickness.
_LAYERS = {
    "copepod": (160.0, 25.0, 12.0),
    "diatom_chain": (220.0, 10.0, 8.0),
    "medusa": (40.0, 35.0, 15.0),
    "arrow_worm": (50.0, 45.0, 12.0),
    "marine_snow": (90.0, 50.0, 35.0),
    "radiolarian": (25.0, 20.0, 25.0),
}
# Every few minutes the tow crosses a bloom, which adds so many per litre at every depth.
BLOOM_KIND, BLOOM_PER_LITRE = "medusa", 200.0
_BLOOM_EVERY_S, _BLOOM_AT_S, _BLOOM_HALF_S = 300.0, 45.0, 14.0
_GAP = 24
_DIVE_S = 60.0


class Simulator(Source):
    kind = "simulated-vpr"

    def __init__(self, start: float, frames: int | None = None, seed: int = 0) -> None:
        super().__init__(time.strftime("tow-%Y%m%dT%H%M%SZ", time.gmtime(start)), Options())
        self.frames, self.boot, self._start = frames, uuid.uuid4().hex[:12], start
        self.shared = {"volume_ml": FIELD_ML, "um_per_px": UM_PER_PX, "interlace": "top-first"}
        self.drawn: Counter[str] = Counter()
        self.volume_ml = 0.0
        self._rng = np.random.default_rng(seed)
        y, x = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
        self._ground = (34 - 9 * (x**2 + y**2)).astype(np.uint8)
        self._noise = self._rng.normal(0, 2, 2 * WIDTH * HEIGHT).round().astype(np.int8)

    def read(self, settled: Settled | None = None) -> Iterator[Message]:
        seq = 0
        while self.frames is None or seq < self.frames:
            seconds = seq / FPS
            depth = 30 - 27 * math.cos(math.tau * seconds / _DIVE_S)
            frame = np.empty((HEIGHT, WIDTH), np.uint8)
            for parity in (0, 1):
                means = {kind: per_litre(kind, depth, seconds) * FIELD_ML / 1000 for kind in _LAYERS}
                kinds = [kind for kind, mean in means.items() for _ in range(self._rng.poisson(mean))]
                picture, placed = self.exposure(kinds)
                frame[parity::2] = picture[parity::2]
                self.volume_ml += FIELD_ML
                self.drawn.update(kind for kind, _ in placed)
            water = {
                "temperature_c": round(11 - 5 * math.tanh((depth - 22) / 8), 3),
                "salinity": round(32 + depth / 50, 3),
            }
            place: Json = {"depth_m": round(depth, 2), "lat": 42.2 + 2e-3 * math.sin(seconds / 70)}
            place["lon"] = (seconds * 3e-5 + 112.5) % 360 - 180
            yield self.message("frame", seq, time=self._start + seconds, sensors=water, **place, **raw_fields(frame))
            seq += 1
        yield self.message("end", seq)

    def crowd(self, organisms: int) -> tuple[Image, int]:
        """Four exposures as one 1280×960 frame, and how many organisms found room in it."""
        quarters = [self.exposure(self._rng.choice(list(KINDS), (organisms + n) // 4).tolist()) for n in range(4)]
        pictures = [picture for picture, _ in quarters]
        return np.block([pictures[:2], pictures[2:]]), sum(len(placed) for _, placed in quarters)

    def exposure(self, kinds: list[str]) -> tuple[Image, list[tuple[str, Box]]]:
        """One flash at full height, and the organisms that found room in it, clear of each other and the edges."""
        image, placed = self._ground.copy(), list[tuple[str, Box]]()
        for kind in kinds:
            light = drawing(kind, self._rng)
            height, width = light.shape
            for _ in range(200):
                x, y = int(self._rng.integers(4, WIDTH - width - 4)), int(self._rng.integers(4, HEIGHT - height - 4))
                apart = (
                    not (-width - _GAP < x - b.x < b.width + _GAP and -height - _GAP < y - b.y < b.height + _GAP)
                    for _, b in placed
                )
                if all(apart):
                    window = image[y : y + height, x : x + width]
                    cv2.add(window, light, window)
                    placed.append((kind, Box(x, y, width, height)))
                    break
        start = self._rng.integers(WIDTH * HEIGHT)
        noise = self._noise[start : start + WIDTH * HEIGHT].reshape(HEIGHT, WIDTH)
        return cv2.add(image, noise, dtype=cv2.CV_8U), placed


def per_litre(kind: str, depth_m: float, seconds: float) -> float:
    """Each kind keeps to a layer, and comes in patches along the track."""
    peak, middle, half = _LAYERS[kind]
    patch = 1 + 0.7 * math.sin(math.tau * seconds / 17 + middle)
    bloom = BLOOM_PER_LITRE * math.exp(-(((seconds % _BLOOM_EVERY_S - _BLOOM_AT_S) / _BLOOM_HALF_S) ** 4))
    return (kind == BLOOM_KIND) * bloom + peak * patch * (0.1 + 0.9 * math.exp(-(((depth_m - middle) / half) ** 2)))
