"""The maximum-likelihood classifier on kernel density estimates (thesis chapter 4)."""

import math
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from streamer.base.records import Floats, Integers
from streamer.methods.bags import BagList, spread, squared_distances

# Leaving out this many of a class's descriptors settles one number well enough, and keeps the search linear.
_MOST_LEFT_OUT = 256


def log_density(squared: Floats, sigma: float, width: int, samples: int) -> Floats:
    """A Parzen estimate at each query, from its row of squared distances to the samples."""
    nearest, rate = squared.min(axis=1), 1 / (2 * sigma**2)
    terms = nearest[:, None] - squared
    terms *= rate
    scale = math.log(samples) + width / 2 * math.log(2 * math.pi * sigma**2)
    return np.asarray(np.log(np.exp(terms, out=terms).sum(axis=1)) - nearest * rate - scale)


def best_bandwidth(points: Floats, unit: float) -> float:
    """The sigma, between 0.01 and 2 `unit`, with the highest leave-one-out mean log likelihood."""
    if len(points) < 2:
        return unit
    rows = np.arange(0, len(points), -(-len(points) // _MOST_LEFT_OUT))
    squared = np.concatenate(list(squared_distances(points[rows], points)))
    squared[np.arange(len(rows)), rows] = np.inf

    def loss(log_sigma: float) -> float:
        return -float(log_density(squared, math.exp(log_sigma), points.shape[1], len(points) - 1).mean())

    bounds = math.log(0.01 * unit), math.log(2 * unit)
    return math.exp(minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 0.01}).x)


class MaximumLikelihood(ClassifierMixin, BaseEstimator):
    """Treats a bag's descriptors as independent draws from its class. Each class finds its own bandwidth by default."""

    def __init__(self, bandwidth: float | None = None) -> None:
        self.bandwidth = bandwidth

    def fit(self, X: BagList, y: Integers) -> Self:
        self.classes_, labels = np.unique(y, return_inverse=True)
        pooled, owners = np.concatenate(X), np.repeat(labels, [len(bag) for bag in X])
        self.points_, unit = [pooled[owners == label] for label in range(len(self.classes_))], spread(pooled)
        self.bandwidths_ = [self.bandwidth or best_bandwidth(points, unit) for points in self.points_]
        return self

    def log_likelihoods(self, X: BagList) -> Floats:
        """Equation 4.2, as (bags, classes)."""
        queries, starts = np.concatenate(X), np.cumsum([0, *map(len, X)])[:-1]
        each = [
            np.concatenate([log_density(d, sigma, p.shape[1], len(p)) for d in squared_distances(queries, p)])
            for p, sigma in zip(self.points_, self.bandwidths_, strict=True)
        ]
        return np.add.reduceat(np.column_stack(each), starts, dtype=float)

    def predict_proba(self, X: BagList) -> Floats:
        return np.asarray(softmax(self.log_likelihoods(X), axis=1))

    def predict(self, X: BagList) -> Integers:
        return np.asarray(self.classes_[self.log_likelihoods(X).argmax(axis=1)])
