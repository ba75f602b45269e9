"""Pictures with a known number of objects, for trials and tests."""

from collections.abc import Sequence

import cv2
import numpy as np


def water(
    seed: int, discs: Sequence[tuple[int, int, int]] = (), shape: tuple[int, int] = (240, 320), ground: int = 190
) -> np.ndarray:
    """Noisy bright water with dark discs at (x, y, radius)."""
    image = np.full(shape, ground, np.uint8)
    for x, y, radius in discs:
        cv2.circle(image, (x, y), radius, ground // 3, cv2.FILLED)
    return (image + np.random.default_rng(seed).normal(0, 2, shape)).round().clip(0, 255).astype(np.uint8)


def drifting(seq: int, count: int) -> list[tuple[int, int, int]]:
    """Up to five discs for the default shape, somewhere else in each frame."""
    return [(30 + (seq * 37 + row * 53) % 260, 25 + 45 * row, 7 + (seq + row) % 4) for row in range(count)]


def crop(radius: int = 8) -> bytes:
    side = 2 * radius + 13
    return cv2.imencode(".png", water(radius, [(side // 2, side // 2, radius)], (side, side)))[1].tobytes()
