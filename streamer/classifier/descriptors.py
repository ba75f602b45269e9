"""The kinds of local descriptor. Each turns a batch of crops into bags and global features."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from streamer.base.records import Floats, Image
from streamer.classifier.canvas import draw_all, shape_features
from streamer.classifier.global_features import appearance, with_products
from streamer.classifier.graph import Graph
from streamer.classifier.hausdorff import Bags, full_bags, padded_bags
from streamer.imaging.measure import Shape


class Features(NamedTuple):
    bags: Bags
    vectors: Floats  # float32 (crops, width)


class Descriptor(Protocol):
    def __call__(self, crops: Sequence[Image], shapes: Sequence[Shape]) -> Features: ...


class Learned:
    """The cells of a small network's feature map. Its pooled maps join the global features."""

    def __init__(self, network: bytes, name: str) -> None:
        self._graph = Graph(network, name)
        self._size = tuple(self._graph.inputs[0].shape[1:])

    def __call__(self, crops: Sequence[Image], shapes: Sequence[Shape]) -> Features:
        outlines = shape_features(shapes)
        bags, pooled = self._graph.run(draw_all(crops, shapes, self._size), outlines)
        return Features(full_bags(bags), np.hstack([with_products(outlines), pooled]))


class Sift:
    """The strongest SIFT descriptors of the canvas, reduced by a projection that PCA chose."""

    CANVAS = (64, 128)
    BAG = 24

    def __init__(self, projection: Floats) -> None:
        self._projection = projection
        self._sift = cv2.SIFT.create(self.BAG, contrastThreshold=0.02)

    def __call__(self, crops: Sequence[Image], shapes: Sequence[Shape]) -> Features:
        canvases = draw_all(crops, shapes, self.CANVAS)
        bags = padded_bags([self._bag(canvas) for canvas in canvases], self.BAG, self._projection.shape[1])
        vectors = np.hstack([with_products(shape_features(shapes)), [appearance(canvas) for canvas in canvases]])
        return Features(bags, vectors)

    def _bag(self, canvas: Image) -> Floats:
        found = self._sift.detectAndCompute(canvas, None)[1]
        return np.empty((0, 128)) if found is None else found @ self._projection / 512
