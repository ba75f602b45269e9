"""Features of the whole organism, which a bag of local descriptors cannot see."""

import cv2
import numpy as np

from streamer.base.records import Floats, Image
from streamer.classifier.canvas import GROUND, SHAPE_FEATURES

_FIRST, _SECOND = np.triu_indices(SHAPE_FEATURES)
_ELEMENTS = [cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)) for side in (3, 5, 9, 15)]


def with_products(shapes: Floats) -> Floats:
    """Shape features and their products, with which a linear head can prefer a size and not just more or less."""
    return np.hstack([shapes, shapes[:, _FIRST] * shapes[:, _SECOND]])


def appearance(canvas: Image) -> Floats:
    """Grey levels, outline, granulometry and texture of one canvas."""
    mask = cv2.threshold(canvas, GROUND + 40, 1, cv2.THRESH_BINARY)[1]
    area = cv2.countNonZero(mask) + 1
    levels = np.sqrt(cv2.calcHist([canvas], [0], mask, [8], [GROUND + 40, 256]).ravel() / area)
    moments = cv2.HuMoments(cv2.moments(mask)).ravel()[:4]
    grains = [
        cv2.countNonZero(cv2.morphologyEx(mask, operation, element)) / area
        for element in _ELEMENTS
        for operation in (cv2.MORPH_OPEN, cv2.MORPH_CLOSE)
    ]
    texture = [
        cv2.norm(view[step:], view[:-step], cv2.NORM_L1) / area
        for view in (canvas, cv2.transpose(canvas))
        for step in (1, 2, 4, 8)
    ]
    layout = cv2.resize(canvas, (8, 4), interpolation=cv2.INTER_AREA).ravel() / 255
    return np.concatenate([levels, np.log(moments + 1e-6), np.log1p(grains + texture), layout], dtype=np.float32)
