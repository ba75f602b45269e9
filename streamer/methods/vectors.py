"""The thesis's feature vectors for the FlowCam (6.1.2) and the VPR (6.1.3)."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy.stats import entropy
from skimage.measure import perimeter
from skimage.morphology import diamond

from streamer.base.records import Floats, Image
from streamer.methods import texture
from streamer.methods.segmentation import segment

# A larger crop is shrunk to this, so that the time per image is bounded. Sizes stay in the crop's own pixels.
_LONGEST = 256
_ELEMENTS = [element for r in (1, 2, 3, 4) for element in (np.ones((2 * r + 1, 2 * r + 1), np.uint8), diamond(r))]


def flowcam_vector(crop: Image) -> Floats:
    """230 features: 8 of shape, 7 moments, 16 of granulometry, 5 of intensity, 54 patterns, 140 of co-occurrence."""
    crop, mask, pixel = _figure(crop)
    outline = simple_shape(mask, pixel), hu_moments(mask), granulometry(mask)
    inside = intensity(crop, mask), texture.binary_patterns(crop, mask), texture.cooccurrence(crop, mask)
    return np.concatenate([*outline, *inside])


def vpr_vector(crop: Image) -> Floats:
    """179 features: 3 of shape, 2 of intensity, 54 patterns, 120 of the shape index."""
    crop, mask, pixel = _figure(crop)
    textures = texture.binary_patterns(crop, mask), texture.shape_index_histograms(crop, mask)
    return np.concatenate([simple_shape(mask, pixel)[:3], intensity(crop, mask)[:2], *textures])


VECTORS: dict[str, Callable[[Image], Floats]] = {"flowcam": flowcam_vector, "vpr": vpr_vector}


def simple_shape(mask: Image, pixel: float = 1.0) -> Floats:
    """Area, perimeter, compactness and the spread of the pieces' areas, each as log(1 + x) to tame its long tail;
    then eigenratio, eccentricity, convexity and rectangularity."""
    area = np.count_nonzero(mask)
    if not area:
        return np.zeros(8)
    edge, pieces = perimeter(mask), cv2.connectedComponentsWithStats(mask)[2][1:, cv2.CC_STAT_AREA]
    sizes = np.log1p([area * pixel**2, edge * pixel, edge**2 / area, pieces.std() * pixel**2])
    # A pixel is a unit square, so even a line has a width.
    moments = cv2.moments(mask)
    inertia = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / area
    minor, major = np.linalg.eigvalsh(inertia) + 1 / 12
    centres = cv2.convexHull(cv2.findNonZero(mask)).reshape(-1, 1, 2)
    hull = cv2.convexHull((centres + np.array([(0, 0), (0, 1), (1, 0), (1, 1)])).reshape(-1, 2).astype(np.int32))
    length, width = cv2.minAreaRect(hull)[1]
    ratios = minor / major, np.sqrt(1 - minor / major), area / cv2.contourArea(hull), area / length / width
    return np.concatenate([sizes, ratios])


def hu_moments(mask: Image) -> Floats:
    """The logs of their sizes. A symmetric shape has zeros among them."""
    return np.asarray(np.log(np.abs(cv2.HuMoments(cv2.moments(mask)).ravel()) + 1e-20))


def granulometry(mask: Image) -> Floats:
    """The share of the area that erosion takes and dilation adds, by a square and a diamond of sides 3 to 9."""
    padded, area = np.pad(mask, 4), np.count_nonzero(mask)
    areas = [cv2.countNonZero(step(padded, element)) for element in _ELEMENTS for step in (cv2.erode, cv2.dilate)]
    return np.asarray(np.abs(np.array(areas) - area) / max(1, area))


def intensity(crop: Image, mask: Image) -> Floats:
    """Mean, standard deviation, skewness, kurtosis and entropy in bits."""
    levels = crop[mask > 0]
    if not len(levels):
        return np.zeros(5)
    mean, spread = levels.mean(), levels.std()
    scores = (levels - mean) / (spread or 1)
    return np.array([mean, spread, np.mean(scores**3), np.mean(scores**4), entropy(np.bincount(levels), base=2)])


def _figure(crop: Image) -> tuple[Image, Image, float]:
    """The crop, its mask, and the side of one of their pixels."""
    pixel = max(1.0, max(crop.shape) / _LONGEST)
    height, width = (max(1, round(side / pixel)) for side in crop.shape)
    crop = cv2.resize(crop, (width, height), interpolation=cv2.INTER_AREA)
    return crop, segment(crop), pixel
