"""Other ways in which the same organism could have been pictured."""

import math
import random
from collections.abc import Sequence

import cv2
import numpy as np

from streamer.base.records import Image
from streamer.imaging.deinterlace import full_height
from streamer.imaging.measure import Shape, measure

_NOISE = np.random.default_rng(0).normal(0, 1, (512, 512)).astype(np.float32)


def vary(
    crops: Sequence[Image], shapes: Sequence[Shape], rng: random.Random, strength: float = 1.0
) -> tuple[list[Image], list[Shape]]:
    """A random variant of each crop, with the outline to draw it by."""
    varied, outlines = [], []
    for crop, shape in zip(crops, shapes, strict=True):
        if rng.random() < 0.3 * strength:
            crop = _through_another_camera(crop, shape, rng)
            shape = measure(crop)
        varied.append(crop)
        outlines.append(_loosen(shape, rng, strength))
    return varied, outlines


def _through_another_camera(crop: Image, shape: Shape, rng: random.Random) -> Image:
    if rng.random() < 0.3:
        gamma = math.exp(rng.gauss(0, 0.2))
        crop = cv2.LUT(crop, (255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8))
        shape = shape._replace(ground=255 * (shape.ground / 255) ** gamma)
    if rng.random() < 0.4:
        scale = math.exp(rng.gauss(0, 0.1))
        crop = cv2.resize(crop, (max(1, round(crop.shape[1] * scale)), max(1, round(crop.shape[0] * scale))))
    if rng.random() < 0.6:
        trim = rng.randrange(4) if min(crop.shape) > 24 else 0
        crop = crop[trim : crop.shape[0] - trim, trim : crop.shape[1] - trim]
        top, bottom, left, right = (rng.randrange(12) for _ in range(4))
        crop = cv2.copyMakeBorder(crop, top, bottom, left, right, cv2.BORDER_CONSTANT, value=shape.ground)
    if rng.random() < 0.7 and max(crop.shape) <= 448:
        y, x = rng.randrange(64), rng.randrange(64)
        noise = _NOISE[y : y + crop.shape[0], x : x + crop.shape[1]]
        crop = cv2.addWeighted(crop, 1, noise, rng.uniform(1, 3.5), 0, dtype=cv2.CV_8U)
    if rng.random() < 0.35 and min(crop.shape) > 3:
        if rng.random() < 0.5:
            crop = cv2.transpose(crop)
        parity = rng.randrange(2)
        crop = full_height(crop[parity::2], parity, len(crop))
    return crop


def _loosen(shape: Shape, rng: random.Random, strength: float) -> Shape:
    def noise(sigma: float) -> float:
        return rng.gauss(0, sigma * strength)

    angle = shape.angle + noise(0.12 * shape.width / shape.length)
    if rng.random() < 0.35 * strength:
        angle += math.pi
    # A round organism has no long axis, so any turn of it could be measured.
    if shape.length < 1.2 * shape.width and rng.random() < 0.5 * strength:
        round_ = shape.area < 0.83 * shape.length * shape.width
        angle += rng.uniform(0, math.tau) if round_ else math.pi / 2
    along, across = noise(0.02) * shape.length, noise(0.03) * shape.width
    cos, sin = math.cos(angle), math.sin(angle)
    return shape._replace(
        x=shape.x + along * cos - across * sin,
        y=shape.y + along * sin + across * cos,
        length=shape.length * math.exp(noise(0.045)),
        width=shape.width * math.exp(noise(0.06)),
        contrast=shape.contrast * math.exp(noise(0.08)),
        angle=angle,
        mirrored=shape.mirrored != (rng.random() < 0.35 * strength),
    )


def through_other_optics(crop: Image, shape: Shape, rng: random.Random) -> Image:
    """The crop as a different kind of instrument might show it. A model learns from these what is not its own."""
    light = np.maximum((crop - np.float32(shape.ground)) / (shape.contrast or 1), -1)
    change = max(0, rng.randrange(-1, 5))
    if change == 0:  # another magnification
        scale = rng.uniform(2.4, 3.5) if rng.random() < 0.3 and max(crop.shape) < 200 else 0.42 * 0.25 ** rng.random()
        size = max(4, round(crop.shape[1] * scale)), max(4, round(crop.shape[0] * scale))
        light = cv2.resize(light, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
        light = cv2.copyMakeBorder(light, *[rng.randrange(8)] * 4, cv2.BORDER_CONSTANT, value=0)  # type: ignore[call-overload]
    elif change == 1:  # light scattered by edges and grains
        edges = cv2.morphologyEx(light, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        light = cv2.GaussianBlur(edges + rng.uniform(0, 0.5) * np.abs(light), (0, 0), rng.uniform(0.5, 2))
    elif change == 2:  # a silhouette
        light = cv2.GaussianBlur((light > rng.uniform(0.12, 0.3)).astype(np.float32), (0, 0), rng.uniform(0.4, 1.5))
    elif change == 3:  # a softer lens
        light = cv2.GaussianBlur(np.maximum(light, 0), (0, 0), rng.uniform(1.8, 3.5))
    else:  # another response to light, on a grainy sensor
        grain = cv2.resize(_NOISE[: max(1, crop.shape[0] // 3), : max(1, crop.shape[1] // 3)], crop.shape[::-1])
        light = np.maximum(light, 0) ** rng.uniform(1, 2.5) * (1 + rng.uniform(0.15, 0.35) * grain)
        light = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.7, 1.8))
    contrast = math.copysign(rng.uniform(0.4, 1), shape.contrast) * (
        shape.ground if shape.contrast < 0 else 255 - shape.ground
    )
    noise = cv2.resize(_NOISE[: light.shape[0], : light.shape[1]], light.shape[::-1]) * rng.choice((0, 1, 2, 3))
    return cv2.addWeighted(light, contrast / max(float(light.max()), 1e-3), noise, 1, shape.ground, dtype=cv2.CV_8U)
