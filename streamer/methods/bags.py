"""Bags as the estimators take them: a sequence of arrays, each (descriptors, width) and none empty."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA

from streamer.base.records import Floats
from streamer.classifier.hausdorff import Bags, padded_bags

BagList = Sequence[Floats]
# Pairs of descriptors compared at once: the most that stays in a core's cache.
_PAIRS = 2**18


def padded(bags: BagList) -> Bags:
    """In the form that the daemon's distances take."""
    return padded_bags(bags, max(map(len, bags)), bags[0].shape[1])


def spread(points: Floats) -> float:
    """The root mean square distance from the centre; 1 if the points all coincide, so that it can divide."""
    found = float(np.sqrt(np.var(points, axis=0, dtype=float).sum()))
    return found if found > 1e-6 else 1.0


def squared_distances(these: Floats, those: Floats, least_rows: int = 8) -> Iterator[Floats]:
    """Float32 blocks of the rows of the matrix (these, those). Rounding may leave a zero slightly negative."""
    # With two more columns on each side, one matrix product gives the distances.
    left = np.column_stack([these, np.square(these).sum(axis=1), np.ones(len(these))]).astype(np.float32)
    right = np.vstack([-2 * those.T, np.ones(len(those)), np.square(those).sum(axis=1)]).astype(np.float32, order="C")
    step = least_rows * max(1, _PAIRS // len(those) // least_rows)
    for start in range(0, len(left), step):
        yield left[start : start + step] @ right


class BagPCA(TransformerMixin, BaseEstimator):
    """Projects every descriptor onto the principal components of the pooled training descriptors."""

    def __init__(self, n_components: int = 16) -> None:
        self.n_components = n_components

    def fit(self, X: BagList, y: object = None) -> Self:
        pooled = np.concatenate(X)
        # A set of blank crops has no variance to share out.
        with np.errstate(invalid="ignore"):
            self.pca_ = PCA(min(self.n_components, *pooled.shape), svd_solver="covariance_eigh").fit(pooled)
        return self

    def transform(self, X: BagList) -> BagList:
        return np.split(self.pca_.transform(np.concatenate(X)), np.cumsum([len(bag) for bag in X])[:-1])
