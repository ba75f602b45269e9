"""Labelled crops, measured and ready to train on."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.base.errors import InputError
from streamer.base.progress import progress
from streamer.base.records import Image, Integers
from streamer.classifier.descriptors import Descriptor, Features
from streamer.classifier.hausdorff import Bags
from streamer.classifier.model import BATCH
from streamer.imaging.measure import Shape, measure_all
from streamer.learning.labelled import Labelled

log = logging.getLogger(__name__)

THIN = 20


class Dataset(NamedTuple):
    crops: list[Image]
    shapes: list[Shape]
    labels: Integers
    classes: list[str]

    def take(self, rows: Integers) -> "Dataset":
        return Dataset([self.crops[i] for i in rows], [self.shapes[i] for i in rows], self.labels[rows], self.classes)


def prepare(labelled: Labelled) -> Dataset:
    classes, labels = np.unique(labelled.labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"Training needs at least two classes, and found {len(classes)}. Give a folder for each.")
    if thin := [f"{name} ({n})" for name, n in zip(classes, np.bincount(labels), strict=True) if n < THIN]:
        log.warning("Too thin to trust, with under %d images: %s", THIN, ", ".join(thin))
    starts = progress(range(0, len(labelled.crops), 1000), "Measuring", "k")
    shapes = [shape for start in starts for shape in measure_all(labelled.crops[start : start + 1000])]
    return Dataset(labelled.crops, shapes, labels, classes.tolist())


def describe(descriptor: Descriptor, crops: Sequence[Image], shapes: Sequence[Shape]) -> Features:
    starts = progress(range(0, len(crops), BATCH), "Describing", "batch")
    parts = [descriptor(crops[i : i + BATCH], shapes[i : i + BATCH]) for i in starts]
    columns = zip(*((*part.bags, part.vectors) for part in parts), strict=True)
    descriptors, weights, vectors = (np.nan_to_num(np.concatenate(column), copy=False) for column in columns)
    return Features(Bags(descriptors, weights), vectors)
