"""Reads a mask that was drawn as a picture."""

from itertools import groupby
from pathlib import Path

import numpy as np

from streamer.base.errors import InputError
from streamer.imaging.decode import crop_pixels


def black_rectangles(path: Path) -> list[tuple[int, int, int, int]]:
    """The dark parts of an image as (x, y, width, height), which is how a header carries a mask."""
    try:
        image = crop_pixels(path.read_bytes())
    except InputError as error:
        raise InputError(f"The mask {path} cannot be read: {error}.") from error
    dark = image <= image.max() // 2
    steps = (tuple(np.flatnonzero(np.diff(row, prepend=False, append=False)).tolist()) for row in dark)
    rectangles, top = [], 0
    for edges, rows in groupby(steps):
        height = len(list(rows))
        rectangles += [(left, top, right - left, height) for left, right in zip(edges[::2], edges[1::2], strict=True)]
        top += height
    return rectangles
