"""The simulator's organisms, as light on black."""

import math
from collections.abc import Callable, Iterable

import cv2
import numpy as np

from streamer.base.records import Image

_SIDE = 200
_MIDDLE = _SIDE // 2
Random = np.random.Generator


def drawing(kind: str, rng: Random) -> Image:
    """One organism at a random size, angle and brightness, cut to its box."""
    sheet: Image = np.zeros((_SIDE, _SIDE), np.uint8)
    (KINDS | NEWCOMERS)[kind](sheet, rng)
    turn = cv2.getRotationMatrix2D((_MIDDLE, _MIDDLE), rng.uniform(0, 360), rng.uniform(0.55, 0.95))
    sheet = cv2.GaussianBlur(cv2.warpAffine(sheet, turn, (_SIDE, _SIDE)), (0, 0), rng.uniform(0.6, 1.1))
    x, y, width, height = cv2.boundingRect(sheet)
    return cv2.convertScaleAbs(sheet[y : y + height, x : x + width], alpha=rng.uniform(0.7, 1.0))


def _line(sheet: Image, points: Iterable[tuple[float, float]], level: int, thickness: int = 2) -> None:
    path = (np.array(list(points)) + _MIDDLE).round().astype(np.int32)
    cv2.polylines(sheet, [path], False, level, thickness, cv2.LINE_AA)


def _oval(sheet: Image, x: float, y: float, long: float, short: float, level: int, angle: float = 0) -> None:
    cv2.ellipse(sheet, ((_MIDDLE + x, _MIDDLE + y), (2 * long, 2 * short), angle), level, cv2.FILLED, cv2.LINE_AA)


def _copepod(sheet: Image, rng: Random) -> None:
    sweep, bend = rng.uniform(0.002, 0.012), rng.uniform(-8, 8)
    _oval(sheet, 0, 0, 28, rng.uniform(10, 13), 200)
    _oval(sheet, -4, 0, 15, 4, 140)
    _line(sheet, [(-26, 0), (-48, bend)], 180, 5)
    for side in (-1, 1):
        _line(sheet, [(24 - sweep * y * y, side * y) for y in range(0, 56, 5)], 150)
        _line(sheet, [(-48, bend), (-60, 1.4 * bend + 5 * side)], 130)


def _diatom_chain(sheet: Image, rng: Random) -> None:
    cells, curve = int(rng.integers(5, 11)), rng.uniform(-0.005, 0.005)
    places = [15 * (cell - (cells - 1) / 2) for cell in range(cells)]
    _line(sheet, [(x, curve * x * x) for x in places], 100)
    for x in places:
        _oval(sheet, x, curve * x * x, 5, 7, 190, math.degrees(2 * curve * x))


def _medusa(sheet: Image, rng: Random) -> None:
    radius = int(rng.integers(28, 38))
    for level, thickness in ((70, cv2.FILLED), (170, 3)):
        cv2.ellipse(sheet, (_MIDDLE, _MIDDLE), (radius, radius), 0, -90, 90, level, thickness, cv2.LINE_AA)
    _line(sheet, [(0, -radius), (0, radius)], 170, 3)
    _oval(sheet, radius / 2.5, 0, 8, 5, 210)
    for y in np.linspace(-radius, radius, 6):
        phase = rng.uniform(0, math.tau)
        _line(sheet, [(-x, y + x / 12 * math.sin(x / 9 + phase)) for x in range(0, int(rng.integers(35, 65)), 4)], 120)


def _arrow_worm(sheet: Image, rng: Random) -> None:
    curve = rng.uniform(-0.002, 0.002)
    for x in (-70, -25):
        _oval(sheet, x, curve * x * x, 13, 10, 75, math.degrees(2 * curve * x))
    spine = [(x, curve * x * x) for x in range(-80, 81, 8)]
    _line(sheet, spine, 110, 8)
    _line(sheet, spine, 160)
    _oval(sheet, *spine[-1], 7, 6, 220)


def _marine_snow(sheet: Image, rng: Random) -> None:
    x = y = 0.0
    for _ in range(rng.integers(15, 45)):
        _oval(sheet, x, y, rng.uniform(4, 9), rng.uniform(3, 6), int(rng.integers(90, 210)), rng.uniform(0, 180))
        x, y = 0.95 * x + rng.uniform(-8, 8), 0.95 * y + rng.uniform(-8, 8)


def _radiolarian(sheet: Image, rng: Random) -> None:
    spines = int(rng.integers(12, 18))
    for spine in range(spines):
        angle, reach = math.tau * spine / spines, rng.uniform(42, 52)
        _line(sheet, [(0, 0), (reach * math.cos(angle), reach * math.sin(angle))], 150)
    _oval(sheet, 0, 0, 17, 17, 210)
    _oval(sheet, 0, 0, 9, 9, 110)


# The demo's model has not met these, so that there is something to teach it.
NEWCOMERS: dict[str, Callable[[Image, Random], None]] = {"radiolarian": _radiolarian}
KINDS: dict[str, Callable[[Image, Random], None]] = {
    "copepod": _copepod,
    "diatom_chain": _diatom_chain,
    "medusa": _medusa,
    "arrow_worm": _arrow_worm,
    "marine_snow": _marine_snow,
}
