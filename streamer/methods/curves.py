"""Accuracy against the number of prototypes (thesis figures 5.7, 5.8, 6.8 and 6.9)."""

from collections.abc import Sequence

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from streamer.base.records import Floats, Integers
from streamer.methods.catalogue import Setup
from streamer.methods.distances import DissimilaritySpace
from streamer.methods.samples import DescribedCrop, reduced_bags, scaled_vectors
from streamer.methods.svm import LINEAR_C, UnitSpread

SIZES = (2, 4, 8, 16, 32, 64, 128, 256)
DRAWS = 5
TRACED = ("dissimilarity", "concatenation")

# For each way of making the space and each number of prototypes, the accuracy of every draw.
Curves = dict[tuple[str, int], list[float]]


def fold_curves(
    samples: Sequence[DescribedCrop], labels: Integers, held: Integers, sizes: Sequence[int], setup: Setup, method: str
) -> Curves:
    """One fold's points, all from the same linear SVM, so that only the prototypes differ."""
    train = [sample for sample, out in zip(samples, held, strict=True) if not out]
    bags = reduced_bags(setup.dimensions).fit(train).transform(samples)
    candidates = [bag for bag, out in zip(bags, held, strict=True) if not out]
    curves: Curves = {}

    def trace(name: str, space: DissimilaritySpace, beside: Floats) -> None:
        distances = space.fit(candidates, labels[~held]).transform(bags)
        for size in sizes:
            leading = distances[:, :size]
            features = np.hstack([UnitSpread().fit(leading[~held]).transform(leading), beside])
            svm = make_pipeline(UnitSpread(), SVC(kernel="linear", C=LINEAR_C)).fit(features[~held], labels[~held])
            curves.setdefault((name, size), []).append(svm.score(features[held], labels[held]))

    if method == "dissimilarity":
        nothing = np.empty((len(bags), 0))
        for draw in range(DRAWS):
            trace("random", DissimilaritySpace(max(sizes), random_state=setup.seed + draw), nothing)
        trace("chosen", DissimilaritySpace(max(sizes), chosen=True), nothing)
    else:
        vectors = scaled_vectors().fit(train).transform(samples)
        trace("random with vectors", DissimilaritySpace(max(sizes), random_state=setup.seed), vectors)
    return curves
