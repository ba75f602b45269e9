"""The Harris-Laplace detector: corners, each at a scale where the Laplacian peaks."""

import math

import cv2
import numpy as np

from streamer.base.records import Floats
from streamer.methods.regions.patches import Pyramid, Regions, gradients, joined, peaks, strongest

# A region's radius and the scale of its derivatives, as multiples of its integration scale.
RADIUS, DERIVATIVE = 3.0, 0.7
_FINEST, _OCTAVES, _STEPS = 1.5, 4, 3
_LEAST_CORNERNESS, _LEAST_LAPLACIAN = 2e-8, 0.015


def cornerness(xx: Floats, xy: Floats, yy: Floats) -> Floats:
    """Harris's measure of the second-moment matrix."""
    return np.asarray(xx * yy - xy * xy - 0.04 * (xx + yy) ** 2)


def harris_laplace(pyramid: Pyramid, most: int) -> Regions:
    found, sigmas = [], [_FINEST * 2 ** (step / _STEPS) for step in range(-1, _STEPS + 1)]
    for octave, level in enumerate(pyramid.levels[:_OCTAVES]):
        # Halving has already blurred the level by this variance.
        blur = (1 - 4.0**-octave) / 3
        laplacians = [_laplacian(level, sigma, blur) for sigma in sigmas]
        for sigma, finer, here, coarser in zip(sigmas[1:], laplacians, laplacians[1:], laplacians[2:], strict=False):
            (dx,), (dy,) = gradients(level[None], math.sqrt((DERIVATIVE * sigma) ** 2 - blur))
            moments = (cv2.GaussianBlur(product, (0, 0), sigma) for product in (dx * dx, dx * dy, dy * dy))
            corners = cornerness(*moments) * (DERIVATIVE * sigma) ** 4
            allowed = (corners > _LEAST_CORNERNESS) & (here > _LEAST_LAPLACIAN) & (here > finer) & (here >= coarser)
            found.append(peaks(corners, allowed, 2**octave, RADIUS * sigma * 2**octave))
    return strongest(joined(found), most, apart=0.2)


def _laplacian(level: Floats, sigma: float, blur: float) -> Floats:
    """Its size, normalised for scale."""
    smooth = cv2.GaussianBlur(level, (0, 0), math.sqrt(sigma**2 - blur))
    return np.asarray(np.abs(cv2.Laplacian(smooth, -1, scale=sigma**2)))
