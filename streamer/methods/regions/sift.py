"""OpenCV's SIFT descriptor on any ellipse, which is first made round and turned to its main gradient."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from streamer.base.records import Floats
from streamer.methods.regions.patches import Pyramid, Regions, gaussian_window, gradients

# In a patch, the region has this radius, and the descriptor's 4 by 4 cells span 24 pixels.
_SIDE, _RADIUS, _KEYPOINT_SIZE = 33, 7.0, 4.0
_DIRECTIONS = 36
_WINDOW = gaussian_window(_SIDE, 4.5)


def sift_descriptors(pyramid: Pyramid, regions: Regions) -> Floats:
    if not len(regions.centres):
        return np.empty((0, 128))
    return np.concatenate([_describe(pyramid, batch) for batch in regions.batches()])


def _describe(pyramid: Pyramid, regions: Regions) -> Floats:
    angles = _main_directions(pyramid.patches(regions, _SIDE, _RADIUS))
    cos, sin = np.cos(angles), np.sin(angles)
    turned = regions._replace(frames=regions.frames @ np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2))
    # One tall image of all the patches needs one call, and one scale space.
    strip = cv2.convertScaleAbs(pyramid.patches(turned, _SIDE, _RADIUS).reshape(-1, _SIDE), alpha=255)
    points = [cv2.KeyPoint(_SIDE // 2, _SIDE // 2 + row * _SIDE, _KEYPOINT_SIZE, 0) for row in range(len(angles))]
    return np.asarray(cv2.SIFT.create(nOctaveLayers=1, sigma=0.8).compute(strip, points)[1] / 512)


def _main_directions(patches: Floats) -> Floats:
    """In radians: the peak of each patch's histogram of gradients."""
    count = len(patches)
    dx, dy = (each.reshape(count, -1) for each in gradients(patches, 1.0))
    sizes, angles = cv2.cartToPolar(dx, dy)
    bins = (angles * (_DIRECTIONS / 2 / np.pi)).astype(int) % _DIRECTIONS + _DIRECTIONS * np.arange(count)[:, None]
    votes = np.bincount(bins.ravel(), (sizes * _WINDOW.ravel()).ravel(), count * _DIRECTIONS).reshape(count, -1)
    best = gaussian_filter1d(votes, 1.5, mode="wrap").argmax(axis=1)
    return np.asarray((best + 0.5) * (2 * np.pi / _DIRECTIONS))
