"""Draws any crop onto a canvas of one size, so that every later step takes constant time."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from streamer.base.records import Floats, Image
from streamer.imaging.measure import Shape

HEIGHT, WIDTH = 48, 96
# The ground's level on the canvas. The organism peaks at 255; halos fall below the ground.
GROUND = 64
SHAPE_FEATURES = 6
_MARGIN = 8
_MOST_STRETCH = 2.0


def draw(crop: Image, shape: Shape, canvas: Image) -> None:
    """Fill `canvas` with the organism: level, heavy end first, stretched to fit, bright on dark."""
    height, width = canvas.shape
    along = width / (shape.length + _MARGIN)
    across = min(height / (shape.width + _MARGIN), _MOST_STRETCH * along)
    x, y = shape.x, shape.y
    while min(along, across) < 0.25:
        crop = cv2.pyrDown(crop)
        along, across, x, y = 2 * along, 2 * across, x / 2, y / 2
    # Without this, shrinking would step over thin spines.
    if (sigma := 0.35 / min(along, across)) > 0.5:
        side = 3 if sigma < 0.8 else 5
        crop = cv2.GaussianBlur(crop, (side, side), sigma)

    cos, sin = math.cos(shape.angle), math.sin(shape.angle)
    if shape.mirrored:
        across = -across
    a, b, c, d = cos / along, -sin / across, sin / along, cos / across
    u, v = (width - 1) / 2, (height - 1) / 2
    warp = np.array(((a, b, x - a * u - b * v), (c, d, y - c * u - d * v)))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    cv2.warpAffine(crop, warp, (width, height), canvas, flags, cv2.BORDER_CONSTANT, shape.ground)
    gain = (255 - GROUND) / shape.contrast if shape.contrast else 0.0
    cv2.addWeighted(canvas, gain, canvas, 0, GROUND - gain * shape.ground, canvas)


def draw_all(crops: Sequence[Image], shapes: Sequence[Shape], size: tuple[int, int] = (HEIGHT, WIDTH)) -> Image:
    """Canvases as uint8 (crops, height, width)."""
    canvases = np.empty((len(crops), *size), np.uint8)
    for crop, shape, canvas in zip(crops, shapes, canvases, strict=True):
        draw(crop, shape, canvas)
    return canvases


def shape_features(shapes: Sequence[Shape]) -> Floats:
    """What the canvas leaves out, near zero for a usual organism: float32 (crops, SHAPE_FEATURES)."""
    rows = [
        (
            (s.length + 2) / 90,
            (s.width + 2) / 35,
            (s.area + 4) / 1500,
            (s.perimeter + 4) / 300,
            (abs(s.contrast) + 1) / ((s.ground if s.contrast < 0 else 255 - s.ground) + 1),
            (s.pieces + 1) ** 0.5 / 1.5,
        )
        for s in shapes
    ]
    return np.log(np.array(rows, np.float64).reshape(-1, SHAPE_FEATURES)).astype(np.float32)
