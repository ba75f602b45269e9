"""Chooses the images that are held out from fitting."""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamer.records import Image, Integers


def held_out(crops: Sequence[Image], labels: Integers, share: float, most: int) -> NDArray[np.bool_]:
    """Mark `share` of each class, up to `most`. The pixels decide, so names and order do not matter."""
    keys = np.array([zlib.crc32(crop.tobytes()) for crop in crops])
    chosen = []
    for label in np.unique(labels):
        distinct = np.unique(keys[labels == label])
        chosen.append(distinct[: min(most, round(share * len(distinct)))])
    # Copies of one picture stay on the same side.
    return np.isin(keys, np.concatenate(chosen))
