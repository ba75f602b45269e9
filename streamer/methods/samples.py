"""Describes each crop once. Nothing here is fitted, so every fold may share it."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from streamer.base.records import Floats, Image
from streamer.classifier.canvas import draw_all
from streamer.classifier.descriptors import Sift
from streamer.classifier.hausdorff import padded_bags
from streamer.imaging.measure import Shape
from streamer.learning.dataset import describe
from streamer.methods.bags import BagList, BagPCA
from streamer.methods.regions import local_features
from streamer.methods.svm import UnitSpread
from streamer.methods.vectors import VECTORS

BAGS, VECTOR = "bags", "vector"


@dataclass
class DescribedCrop:
    crop: Image
    shape: Shape
    bag: Floats = field(default_factory=lambda: np.empty((0, 128)))
    vector: Floats = field(default_factory=lambda: np.empty(0))


class Described(NamedTuple):
    samples: list[DescribedCrop]
    seconds: dict[str, float]  # of processor time, for the bags and for the vectors


def describe_samples(
    crops: Sequence[Image],
    shapes: Sequence[Shape],
    detector: str = "dog",
    features: str = "flowcam",
    needs: Collection[str] = (BAGS, VECTOR),
) -> Described:
    samples = [DescribedCrop(crop, shape) for crop, shape in zip(crops, shapes, strict=True)]
    start = time.thread_time()
    if BAGS in needs:
        for sample, bag in zip(samples, sift_bags(crops, shapes, detector), strict=True):
            sample.bag = bag
    middle = time.thread_time()
    if VECTOR in needs:
        for sample in samples:
            sample.vector = VECTORS[features](sample.crop)
    return Described(samples, {BAGS: middle - start, VECTOR: time.thread_time() - middle})


def sift_bags(crops: Sequence[Image], shapes: Sequence[Shape], detector: str) -> BagList:
    """The strongest descriptors of the daemon's canvas. As there, an empty bag becomes one descriptor of zeros."""
    if detector == "dog":
        bags = describe(Sift(np.eye(128, dtype=np.float32)), crops, shapes).bags
    else:
        found = [local_features(canvas, [detector], Sift.BAG) for canvas in draw_all(crops, shapes, Sift.CANVAS)]
        bags = padded_bags([each.descriptors for each in found], Sift.BAG, 128)
    return [descriptors[weights > 0] for descriptors, weights in zip(*bags, strict=True)]


def reduced_bags(dimensions: int) -> Pipeline:
    """From samples to their bags after PCA."""
    return make_pipeline(FunctionTransformer(_bags), BagPCA(dimensions))


def scaled_vectors() -> Pipeline:
    """From samples to their standardised vectors."""
    return make_pipeline(FunctionTransformer(_vectors), StandardScaler(), UnitSpread())


def _bags(samples: Sequence[DescribedCrop]) -> BagList:
    return [sample.bag for sample in samples]


def _vectors(samples: Sequence[DescribedCrop]) -> Floats:
    return np.stack([sample.vector for sample in samples])
