"""Kadir and Brady's detector: circles at whose radius the entropy of the grey levels peaks."""

import cv2
import numpy as np

from streamer.base.records import Floats
from streamer.methods.regions.patches import Pyramid, Regions, joined, peaks, strongest

_BINS = 12
# Radii are in cells of 2, 4 and 8 pixels, and so run from 6 to 38 pixels.
_SMALLEST, _OCTAVES, _STEPS = 3.0, 3, 3
_LEAST_SALIENCY = 0.8


def entropy(shares: Floats) -> Floats:
    """In bits, of histograms along the first axis."""
    return np.asarray(-(shares * np.log2(np.maximum(shares, 1e-9))).sum(axis=0))


def saliency(shares: Floats, inner_shares: Floats, radius: float, inner_radius: float) -> Floats:
    """Entropy, weighted by how fast the histogram changes with scale.

    For radii s and s - 1, the factor is the authors' s² / (2s - 1).
    """
    change = np.abs(shares - inner_shares).sum(axis=0)
    return np.asarray(entropy(shares) * change * (radius**2 / (radius**2 - inner_radius**2)))


def kadir_brady(pyramid: Pyramid, most: int) -> Regions:
    # A grey level is shared between its two nearest bins, so that noise on a bin's edge is not structure.
    places = np.linspace(0, _BINS - 1, 256, dtype=np.float32)
    planes = [cv2.pyrDown(cv2.LUT(pyramid.image, np.maximum(0, 1 - np.abs(places - b)))) for b in range(_BINS)]
    found, radii = [], [_SMALLEST * 2 ** (step / _STEPS) for step in range(-1, _STEPS + 1)]
    for octave in range(1, _OCTAVES + 1):
        inner, here = _histograms(planes, radii[0]), _histograms(planes, radii[1])
        for inner_radius, radius, outer_radius in zip(radii, radii[1:], radii[2:], strict=False):
            outer, bits = _histograms(planes, outer_radius), entropy(here)
            salient = saliency(here, inner, radius, inner_radius) * ((bits > entropy(inner)) & (bits >= entropy(outer)))
            found.append(peaks(salient, salient > _LEAST_SALIENCY, 2**octave, radius * 2**octave))
            inner, here = here, outer
        planes = [cv2.pyrDown(plane) for plane in planes]
    return strongest(joined(found), most, apart=0.5)


def _histograms(planes: list[Floats], radius: float) -> Floats:
    """Of the disc around each cell, as (bins, height, width)."""
    axis = np.arange(-round(radius), round(radius) + 1, dtype=np.float32)
    disc = (radius + 0.5 - np.hypot(axis, axis[:, None])).clip(0, 1)
    return np.stack([cv2.filter2D(plane, -1, disc / disc.sum()) for plane in planes])
