"""Finds and measures the organism in one crop, whoever cut it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from streamer.base.records import Image, Integers
from streamer.imaging.regions import Region, regions

_REACH = np.ones((7, 7), np.uint8)
# A detached piece below this share of the largest is a speck that drifted into the crop.
_SPECK_SHARE = 0.2
# Their outlines stay in the cache.
_AT_ONCE = 64


class Shape(NamedTuple):
    """An organism's outline, in pixels and grey levels."""

    ground: float
    contrast: float  # furthest level from the ground: negative for a dark organism
    x: float  # centre of the smallest rectangle around it
    y: float
    length: float
    width: float
    angle: float  # of the long side, in radians, pointing to the heavier end
    mirrored: bool  # the heavier flank lies to the left of that direction
    area: float  # with holes filled
    perimeter: float
    pieces: int


class _Traced(NamedTuple):
    ground: float
    contrast: float
    outlines: Sequence[Integers]


def measure(crop: Image) -> Shape:
    """Outline the organism. Inverting or brightening the crop leaves the outline as it is."""
    return measure_all([crop])[0]


def measure_all(crops: Sequence[Image]) -> list[Shape]:
    """The same, and for many crops in half the time."""
    shapes = []
    for start in range(0, len(crops), _AT_ONCE):
        some = crops[start : start + _AT_ONCE]
        traced = list(map(_trace, some))
        found = iter(regions([each.outlines for each in traced if each.outlines]))
        shapes += [
            _shape(each, next(found)) if each.outlines else _blank(crop, each.ground)
            for crop, each in zip(some, traced, strict=True)
        ]
    return shapes


def focus(crop: Image, shape: Shape) -> float:
    """The typical step across three pixels of an edge, as a share of the contrast: 0.8 is sharp, 0.15 a blur."""
    if min(crop.shape) < 3 or not shape.contrast:
        return 0.0
    steps = cv2.max(cv2.absdiff(crop[2:, 1:-1], crop[:-2, 1:-1]), cv2.absdiff(crop[1:-1, 2:], crop[1:-1, :-2]))
    cv2.threshold(steps, max(8.0, 0.08 * abs(shape.contrast)), 0, cv2.THRESH_TOZERO, steps)
    # Weighting each step by its own height favours edges over noise, and one hot pixel cannot decide it.
    total = cv2.norm(steps, cv2.NORM_L1)
    return min(1.0, cv2.norm(steps, cv2.NORM_L2SQR) / total / abs(shape.contrast)) if total else 0.0


def _trace(crop: Image) -> _Traced:
    rim = np.concatenate((crop[0], crop[-1], crop[:, 0], crop[:, -1]))
    rim.sort(kind="stable")
    middle = len(rim) // 2
    ground = (rim.item(middle - 1) + rim.item(middle)) / 2
    darkest, brightest, _, _ = cv2.minMaxLoc(crop)
    dark = ground - darkest >= brightest - ground
    contrast = darkest - ground if dark else brightest - ground
    if contrast == 0:
        return _Traced(ground, 0.0, ())

    step = max(0.2 * abs(contrast), min(12.0, abs(contrast) / 2))
    if dark:
        mask = cv2.threshold(crop, math.ceil(ground - step) - 1, 1, cv2.THRESH_BINARY_INV)[1]
    else:
        mask = cv2.threshold(crop, math.floor(ground + step), 1, cv2.THRESH_BINARY)[1]
    outlines = _outlines(mask)
    if len(outlines) > 1 and _erase_specks(mask):
        # A piece is erased whole or not at all.
        outlines = [outline for outline in outlines if mask.item(outline.item(1), outline.item(0))]
    return _Traced(ground, contrast, outlines)


def _shape(traced: _Traced, region: Region) -> Shape:
    (x, y), (length, width), degrees = cv2.minAreaRect(region.corners)
    if length < width:
        length, width, degrees = width, length, degrees + 90
    angle = math.radians(degrees)
    dx, dy = region.x - x, region.y - y
    if dx * math.cos(angle) + dy * math.sin(angle) < 0:
        angle += math.pi
    mirrored = dy * math.cos(angle) - dx * math.sin(angle) < 0
    ground, contrast, outlines = traced
    return Shape(
        ground, contrast, x, y, length + 1, width + 1, angle, mirrored, region.area, region.perimeter, len(outlines)
    )


def _blank(crop: Image, ground: float) -> Shape:
    return Shape(ground, 0.0, crop.shape[1] / 2, crop.shape[0] / 2, 1.0, 1.0, 0.0, False, 0.0, 0.0, 0)


def _outlines(mask: Image) -> Sequence[Integers]:
    return cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]


def _erase_specks(mask: Image) -> bool:
    groups = _outlines(cv2.dilate(mask, _REACH))
    if len(groups) == 1:
        return False
    areas = [cv2.contourArea(group) for group in groups]
    least = _SPECK_SHARE * max(areas)
    specks = [group for group, area in zip(groups, areas, strict=True) if area < least]
    if specks:
        cv2.drawContours(mask, specks, -1, 0, cv2.FILLED)
    return bool(specks)
