"""Texture inside an organism's outline (thesis 6.1.2 and 6.1.3). Masks are ones and zeros."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern

from streamer.base.records import Floats, Image

# The thesis gives the totals, 140 and 120, but not the steps, grey levels or scales behind them.
STEPS = [(dx, dy) for dy in range(6) for dx in range(6) if dx or dy]
_GREYS = 16
_SHAPE_SCALES, _SHAPE_BINS = (1.0, 2.0, 4.0), 40


def binary_patterns(crop: Image, mask: Image) -> Floats:
    """Histograms of the rotation-invariant uniform patterns at radii 1, 2 and 3: 10 + 18 + 26 shares."""
    inside = mask > 0
    codes = {8 * r + 2: local_binary_pattern(crop, 8 * r, r, "uniform")[inside].astype(int) for r in (1, 2, 3)}
    return np.concatenate([np.bincount(c, minlength=kinds) / max(1, len(c)) for kinds, c in codes.items()])


def cooccurrence(crop: Image, mask: Image) -> Floats:
    """Energy, inertia, entropy and homogeneity, each at all 35 `STEPS`."""
    # The ground gets a level of its own, whose row and column are then dropped.
    levels = (crop // (256 // _GREYS) + 1) * mask
    counts = [graycomatrix(levels, [math.hypot(dx, dy)], [math.atan2(dy, dx)], _GREYS + 1) for dx, dy in STEPS]
    matrices = np.concatenate(counts, axis=2)[1:, 1:]
    return np.concatenate([graycoprops(matrices, name)[:, 0] for name in ("ASM", "contrast", "entropy", "homogeneity")])


def shape_index(crop: Image, sigma: float) -> Floats:
    """From 0 to 1 at each pixel: 1/2 - atan((N + T) / (N - T)) / pi, of the isophote and flowline curvatures."""
    orders = (0, 1), (1, 0), (0, 2), (1, 1), (2, 0)
    # The second derivative's filter does not quite sum to zero, so the level must not show through.
    centred = crop - crop.mean()
    x, y, xx, xy, yy = (gaussian_filter(centred, sigma, order, mode="nearest", truncate=5) for order in orders)
    # Both curvatures have the cube of the gradient below the line, which cancels.
    isophote = 2 * x * y * xy - x * x * yy - y * y * xx
    flowline = xy * (x * x - y * y) + x * y * (yy - xx)
    return np.asarray((0.5 - np.arctan2(isophote + flowline, isophote - flowline) / np.pi) % 1)


def shape_index_histograms(crop: Image, mask: Image) -> Floats:
    counts = [np.histogram(shape_index(crop, sigma)[mask > 0], _SHAPE_BINS, (0, 1))[0] for sigma in _SHAPE_SCALES]
    return np.asarray(np.concatenate(counts) / max(1, np.count_nonzero(mask)))
