"""What the part classifier sees of a picture."""

from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import normalize

from streamer.base.records import Image
from streamer.methods.regions import LocalFeatures, local_features
from streamer.methods.regions.patches import Pyramid

# How much a region's log radius, shade and log contrast count, beside a descriptor of unit length.
LOOKS = (0.4, 1.0, 0.3)


def describe(picture: Image, detectors: Sequence[str], as_paper: bool = False) -> LocalFeatures:
    """SIFT is blind to size and shade, as photographs need. Under fixed optics they tell taxa apart, so by default
    they are added, and square roots stop a few strong edges from ruling the descriptor."""
    regions, sift = local_features(picture, detectors)
    if as_paper:
        return LocalFeatures(regions, sift)
    if not len(sift):
        return LocalFeatures(regions, np.empty((0, sift.shape[1] + len(LOOKS)), np.float32))
    patches, ground = Pyramid(picture).patches(regions, 9, 4).reshape(len(sift), -1), np.median(picture) / 255
    shades = (patches.mean(axis=1) - ground) / max(ground, 1 - ground)
    looks = np.column_stack([np.log(regions.radii() / 10), shades, np.log(10 * patches.std(axis=1) + 0.01)])
    return LocalFeatures(regions, np.hstack([np.sqrt(normalize(sift, "l1")), looks * LOOKS], dtype=np.float32))
