"""Elliptical regions, and the round patches that they become."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from streamer.base.records import Floats, Image, Integers

_OCTAVES = 6
_BATCH = 256


class Regions(NamedTuple):
    centres: Floats  # (regions, 2) as x, y
    frames: Floats  # (regions, 2, 2); each takes the unit circle to the region's outline
    strengths: Floats

    def take(self, rows: Integers | slice) -> "Regions":
        return Regions(self.centres[rows], self.frames[rows], self.strengths[rows])

    def radii(self) -> Floats:
        """Of circles with the same areas."""
        return np.asarray(np.sqrt(np.abs(np.linalg.det(self.frames))))

    def batches(self) -> Iterator["Regions"]:
        """At least one, though it be empty."""
        return (self.take(slice(start, start + _BATCH)) for start in range(0, len(self.centres) or 1, _BATCH))


def joined(parts: Sequence[Regions]) -> Regions:
    return Regions(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def peaks(response: Floats, allowed: Image, step: int, radius: float) -> Regions:
    """Circles at the `allowed` local maxima of a map whose cells are `step` pixels apart."""
    found = (allowed & (response >= cv2.dilate(response, np.ones((3, 3), np.uint8))))[1:-1, 1:-1]
    y, x = (index + 1 for index in np.nonzero(found))
    top = response[y, x]
    before, after = (np.column_stack([response[y, x + side], response[y + side, x]]) for side in (-1, 1))
    # The vertex of a parabola through three cells.
    shifts = (after - before) / np.maximum(2 * (2 * top[:, None] - before - after), 1e-20)
    return Regions((np.column_stack([x, y]) + shifts) * step, np.tile(radius * np.eye(2), (len(x), 1, 1)), top)


def strongest(regions: Regions, most: int, apart: float) -> Regions:
    """The best first, without those that lie within `apart` of a better one's radius and are of about its size."""
    regions = regions.take(np.argsort(-regions.strengths, kind="stable")[: 8 * most])
    radii, kept = regions.radii(), np.ones(len(regions.centres), bool)
    for row, near in enumerate(KDTree(regions.centres).query_ball_point(regions.centres, apart * radii)):
        if kept[row] and len(near) > 1:
            kept[[other for other in near if other > row and 0.7 < radii[other] / radii[row] < 1 / 0.7]] = False
    return regions.take(np.flatnonzero(kept)[:most])


class Pyramid:
    """An image from 0 to 1, halved again and again. Pixel (x, y) of level k lies at 2**k * (x, y)."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.levels: list[Floats] = [image / np.float32(255)]
        while len(self.levels) < _OCTAVES:
            self.levels.append(cv2.pyrDown(self.levels[-1]))

    def patches(self, regions: Regions, side: int, radius: float) -> Floats:
        """Squares of `side` pixels, in which each region is a central circle of `radius`."""
        linear = regions.frames / radius
        octaves = np.log2(regions.radii() / radius * 1.2).clip(0, _OCTAVES - 1).astype(int)
        corners = regions.centres - linear.sum(axis=2) * (side - 1) / 2
        warps = np.concatenate([linear, corners[:, :, None]], axis=2) / 2.0 ** octaves[:, None, None]
        patches, flags = np.empty((len(warps), side, side), np.float32), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for octave, warp, patch in zip(octaves.tolist(), warps, patches, strict=True):
            cv2.warpAffine(self.levels[octave], warp, (side, side), patch, flags, cv2.BORDER_REPLICATE)
        return patches


def gaussian_window(side: int, sigma: float, x: float = 0, y: float = 0) -> Floats:
    """Weights that sum to one, centred (x, y) from the middle of a patch."""
    axis = np.arange(side) - (side - 1) / 2
    window = np.exp(-((axis - x) ** 2 + (axis[:, None] - y) ** 2) / (2 * sigma**2))
    return np.asarray(window / window.sum(), np.float32)


def gradients(patches: Floats, sigma: float) -> tuple[Floats, Floats]:
    """Along x and y. The patches are filtered as one tall image, so their top and bottom rows are spoilt."""
    smooth = cv2.GaussianBlur(patches.reshape(-1, patches.shape[2]), (0, 0), sigma)
    dx, dy = (cv2.Scharr(smooth, -1, *order, scale=1 / 32).reshape(patches.shape) for order in ((1, 0), (0, 1)))
    return dx, dy
