"""Interest regions, and their SIFT descriptors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamer.base.records import Floats, Image
from streamer.methods.regions.affine import harris_affine
from streamer.methods.regions.entropy import kadir_brady
from streamer.methods.regions.harris import harris_laplace
from streamer.methods.regions.patches import Pyramid, Regions, joined
from streamer.methods.regions.sift import sift_descriptors

DETECTORS: dict[str, Callable[[Pyramid, int], Regions]] = {
    "harris-laplace": harris_laplace,
    "harris-affine": harris_affine,
    "entropy": kadir_brady,
}
# By default a detector keeps at most one region for this many pixels, which only noise comes near.
_PIXELS_EACH = 100


class LocalFeatures(NamedTuple):
    regions: Regions
    descriptors: Floats  # float32 (regions, 128), of unit length


def local_features(image: Image, detectors: Sequence[str], most: int | None = None) -> LocalFeatures:
    """Up to `most` regions from each detector, its strongest first."""
    pyramid = Pyramid(image)
    regions = joined([DETECTORS[name](pyramid, most or 50 + image.size // _PIXELS_EACH) for name in detectors])
    return LocalFeatures(regions, sift_descriptors(pyramid, regions).astype(np.float32))
