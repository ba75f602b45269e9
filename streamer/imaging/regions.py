"""The area and centre of traced outlines, for many crops at once.

Filling each outline and taking its moments gives the same numbers, in five times as long. Here they follow from the
outline's corners, by Pick's theorem: the pixels are the polygon through their centres, half a pixel for each step along
it, and a share of a pixel for each turn. All sums are of integers, so they do not depend on the batch.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.base.records import Integers

# Eighths of a turn, anticlockwise on the screen from east, by 3 * sign(dy) + sign(dx) + 4.
_HEADINGS = np.array([3, 2, 1, 4, 0, 0, 5, 6, 7], np.int8)


class Region(NamedTuple):
    area: float  # in pixels, with holes filled
    x: float  # their mean place
    y: float
    perimeter: float
    corners: Integers  # (corners, 2): those that turn outwards, and so hold the convex hull


def regions(groups: Sequence[Sequence[Integers]]) -> list[Region]:
    """A region for each group of one or more outer outlines, as `cv2.findContours` gives them."""
    outlines = [outline for group in groups for outline in group]
    if not outlines:
        return []
    sizes = np.array([len(outline) for outline in outlines])
    firsts = sizes.cumsum() - sizes
    lasts = firsts + sizes - 1
    starts = firsts[np.cumsum([0, *map(len, groups[:-1])])]

    def total(values: Integers) -> Integers:
        return np.add.reduceat(values, starts, axis=-1, dtype=np.int64)

    points = np.concatenate(outlines).reshape(-1, 2)
    here = points.T.astype(np.int64, order="C")
    move = np.roll(here, -1, axis=1)
    move[:, lasts] = here[:, firsts]
    move -= here
    (x, y), (dx, dy) = here, move
    steps = np.maximum(abs(dx), abs(dy))
    heading = _HEADINGS[3 * np.sign(dy) + np.sign(dx) + 4]
    slanted = heading & 1
    before = np.roll(heading, 1)
    before[firsts] = heading[lasts]
    turn = (heading - before + 3 & 7) - 3
    turn[firsts[sizes == 1]] = 8
    swept = y * dx - x * dy  # twice the triangle between the origin and a side

    area = (4 * total(swept + steps) + total(turn)) / 8
    # In 24ths: each side's triangle and steps, at their middles; each turn; and the staircase of a slanted side.
    sums = total((4 * swept + 6 * steps) * (2 * here + move) + 3 * turn * here)
    sums += total(move * (2 - slanted))[::-1] * [[-1], [1]]
    perimeter = total(steps) + (math.sqrt(2) - 1) * total(steps * slanted)
    outward = turn > 0
    corners, ends = points.compress(outward, axis=0), total(outward).cumsum().tolist()
    hulls = [corners[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    return list(map(Region, area.tolist(), *(sums / (24 * area)).tolist(), perimeter.tolist(), hulls))
