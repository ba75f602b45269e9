"""Pixels that are not square."""

import cv2

from streamer.errors import InputError
from streamer.records import Image

MOST_ASPECT = 4


def check_aspect(um_per_px: float | tuple[float, ...] | None) -> None:
    if isinstance(um_per_px, tuple) and max(um_per_px) > MOST_ASPECT * min(um_per_px):
        raise InputError(f"um_per_px: a pixel may be at most {MOST_ASPECT} times as long as it is wide")


def square_pixels(crop: Image, um_per_px: float | tuple[float, ...] | None) -> Image:
    """Stretch a crop so that both sides of a pixel are as long as the shorter one."""
    if not isinstance(um_per_px, tuple) or um_per_px[0] == um_per_px[1]:
        return crop
    side = min(um_per_px)
    return cv2.resize(crop, None, fx=um_per_px[0] / side, fy=um_per_px[1] / side)
