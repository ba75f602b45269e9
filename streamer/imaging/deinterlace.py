"""Splits video frames into their fields. Each field had its own flash, so the two are never mixed."""

import cv2
import numpy as np

from streamer.base.config import Interlace
from streamer.base.records import Image

# The parity of each exposure's rows (0 is the top field), in time order.
_PARITIES: dict[Interlace, tuple[int | None, ...]] = {
    "none": (None,),
    "top-first": (0, 1),
    "bottom-first": (1, 0),
    "top-field": (0,),
    "bottom-field": (1,),
}


def exposures_per_frame(interlace: Interlace) -> int:
    return len(_PARITIES[interlace])


def split(image: Image, interlace: Interlace) -> list[tuple[int | None, Image]]:
    """Each exposure in time order, at full height, with the parity of the rows that were measured."""
    parities = _PARITIES[interlace]
    if interlace == "none":
        return [(None, image)]
    if len(parities) == 1:
        return [(parity, full_height(image, parity or 0, 2 * len(image))) for parity in parities]
    return [(parity, full_height(image[parity::2], parity or 0, len(image))) for parity in parities]


def full_height(field: Image, parity: int, height: int) -> Image:
    """Put a field's rows back in their places, and fill each gap with the mean of its neighbours."""
    full = np.empty((height, field.shape[1]), field.dtype)
    last = parity + 2 * (len(field) - 1)
    full[parity : last + 1 : 2] = field
    if len(field) > 1:
        cv2.addWeighted(field[:-1], 0.5, field[1:], 0.5, 0, full[parity + 1 : last : 2])
    full[:parity] = field[0]
    full[last + 1 :] = field[-1]
    return full


def looks_woven(patch: Image) -> bool | None:
    """Whether alternate rows of an object's box come from different moments. None if it cannot be told."""
    if len(patch) < 8:
        return None
    adjacent = cv2.norm(patch[:-2], patch[1:-1], cv2.NORM_L2SQR)
    alternate = cv2.norm(patch[:-2], patch[2:], cv2.NORM_L2SQR)
    if adjacent > 2 * alternate:
        return True
    return False if adjacent < 0.8 * alternate else None
