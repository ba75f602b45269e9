"""Corrects counts for the classifier's known confusions."""

from collections.abc import Sequence

import numpy as np
from scipy.special import digamma

from streamer.abundance.intervals import count_interval
from streamer.records import Floats

# A class's confusions are blended with this many images' worth of the model's average behaviour.
PRIOR_IMAGES = 4.0
# Each step moves further from the raw counts. Stopping early keeps weakly known classes near them.
STEPS = 20
# A Dirichlet prior on the class shares. Being small, it expects most classes to be absent from any one sample.
SPARSITY = 0.1
# How much a confusion rate varies between samples of water, as an intra-class correlation.
DRIFT = 0.03


class Correction:
    """`confusion` counts held-out images: a row for each true class, and a last column for `unknown`."""

    def __init__(self, confusion: Sequence[Sequence[float]]) -> None:
        counts = np.array(confusion, float)
        classes, images = len(counts), counts.sum(axis=1)
        unknown = counts[:, -1].sum() / (images.sum() + PRIOR_IMAGES)
        prior = np.hstack([(1 - unknown) * np.eye(classes), np.full((classes, 1), unknown)])
        rates = (counts + PRIOR_IMAGES * prior) / (images + PRIOR_IMAGES)[:, None]
        # Organisms that the model has never met are a true class too, and stay unknown.
        self._rates = np.vstack([rates, np.eye(classes + 1)[-1]])
        self._doubt = np.append(1 / (images + PRIOR_IMAGES) + DRIFT, 0)

    def apply(self, counts: Floats, members: Floats) -> tuple[Floats, Floats]:
        """Corrected counts and their 95% intervals, for each class and then each group in `members`."""
        true = counts.astype(float)
        for _ in range(STEPS):
            # Variational expectation-maximisation: share each count among the classes that could have given it.
            claims = np.exp(digamma(true + SPARSITY))
            true = claims * (self._rates @ (counts / (claims @ self._rates)))
        groups = np.vstack([np.eye(len(true)), members])
        estimate, lands = groups @ true, self._rates @ groups.T
        weights = groups * (true + 1e-6)
        recall = np.einsum("gk,kg->g", weights, lands) / np.maximum(weights.sum(axis=1), 1e-12)
        errors = (true + true**2 * self._doubt) @ np.maximum(lands * (1 - lands), 0) / np.maximum(recall, 0.2) ** 2
        variance = estimate + errors
        low, high = count_interval(np.where(estimate < 1e-6, 0, estimate), variance, 1 / np.maximum(recall, 0.2))
        return estimate, np.stack([np.minimum(low, estimate), np.maximum(high, estimate)], axis=1)
