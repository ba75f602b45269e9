"""A Gaussian mixture with diagonal covariances, each component of which is a part.

scikit-learn's holds every descriptor's posterior for every component at once, which for 2,000 parts is over 5 GB.
"""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from streamer.base.records import Floats, Integers

# Many of SIFT's bins are exactly zero in a few similar patches, and must not be expected to be so always.
ADDED_VARIANCE = 1e-3
_EM_STEPS, _BATCH = 2, 512


class Mixture(NamedTuple):
    weights: Floats  # float32 (parts,)
    means: Floats  # float32 (parts, width), as are the variances
    variances: Floats

    def take(self, rows: Integers) -> "Mixture":
        return Mixture(self.weights[rows], self.means[rows], self.variances[rows])


class Posteriors:
    """P(part | descriptor)."""

    def __init__(self, mixture: Mixture) -> None:
        weights, means, variances = mixture
        constants = np.log(weights) - (np.log(variances) + means**2 / variances).sum(axis=1) / 2
        self._terms = np.column_stack([constants, means / variances, -0.5 / variances]).T.astype(np.float32, order="C")

    def batches(self, descriptors: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The columns 1, x and x² of a batch of descriptors, and their posteriors."""
        for start in range(0, len(descriptors), _BATCH):
            x = descriptors[start : start + _BATCH]
            powers = np.column_stack([np.ones(len(x)), x, x * x]).astype(np.float32)
            logs = powers @ self._terms
            # The floor keeps every weight above zero, and every number out of the slow subnormal range.
            odds = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -40))
            yield powers, odds / odds.sum(axis=1, keepdims=True)

    def likeliest(self, descriptors: Floats) -> Integers:
        return np.concatenate([np.empty(0, int), *(found.argmax(axis=1) for _, found in self.batches(descriptors))])


def em_step(mixture: Mixture, descriptors: Floats) -> Mixture:
    sums = np.zeros((len(mixture.weights), 1 + 2 * descriptors.shape[1]), np.float32)
    for powers, posteriors in Posteriors(mixture).batches(descriptors):
        sums += posteriors.T @ powers
    means, squares = np.split(sums[:, 1:] / sums[:, :1], 2, axis=1)
    return Mixture(sums[:, 0] / len(descriptors), means, squares - means**2 + ADDED_VARIANCE)


def fit_mixture(descriptors: Floats, parts: int, seed: int) -> Mixture:
    """EM, started from k-means."""
    with warnings.catch_warnings():
        # Repeated pictures may leave some clusters empty, which does no harm.
        warnings.simplefilter("ignore", ConvergenceWarning)
        start = KMeans(parts, init="random", n_init=1, max_iter=8, random_state=seed).fit(descriptors)
    means, variance = start.cluster_centers_, start.inertia_ / descriptors.size + ADDED_VARIANCE
    mixture = Mixture(np.full(parts, 1 / parts), means, np.full_like(means, variance))
    for _ in range(_EM_STEPS):
        mixture = em_step(mixture, descriptors)
    return mixture
