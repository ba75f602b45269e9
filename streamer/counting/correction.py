"""Corrects counts for the classifier's confusions.

A crop's probabilities assume the training set's mix of classes. Re-estimating the mix from the sample itself,
and the probabilities from that mix, takes back what common classes lose to their rare look-alikes.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import digamma

from streamer.base.records import Floats
from streamer.counting.evidence import Evidence
from streamer.counting.intervals import count_interval

_STEPS = 20
# A Dirichlet prior, in objects for a class of average frequency. Below one, it expects most classes to be absent.
_SPARSITY = 0.2
# A class's confusions are blended with this many images' worth of the model's average behaviour.
_PRIOR_IMAGES = 4.0
# How much a confusion rate is taken to vary between samples of water, as an intra-class correlation.
_DRIFT = 0.03


class Correction:
    """`confusion` counts held-out images: a row for each true class, and a last column for `unknown`.

    `prior` is the mix of classes that the model's probabilities assume.
    """

    def __init__(self, confusion: Sequence[Sequence[float]], prior: Sequence[float]) -> None:
        counts = np.array(confusion, float)
        classes, images = len(counts), counts.sum(axis=1)
        unknown = counts[:, -1].sum() / (images.sum() + _PRIOR_IMAGES)
        average = np.hstack([(1 - unknown) * np.eye(classes), np.full((classes, 1), unknown)])
        rates = (counts + _PRIOR_IMAGES * average) / (images + _PRIOR_IMAGES)[:, None]
        self._prior, self._lost_per_kept = np.array(prior), rates[:, -1] / (1 - rates[:, -1])
        self._expected = _SPARSITY * (images + _PRIOR_IMAGES) / (images.mean() + _PRIOR_IMAGES)
        # Organisms that the model has never met are a true class too, and stay unknown.
        self._rates = np.vstack([rates, np.eye(classes + 1)[-1]])
        self._doubt = np.append(1 / (images + _PRIOR_IMAGES) + _DRIFT, 0)

    def estimate(self, evidence: Evidence, objects: int) -> Floats:
        """The count of each class and then of `unknown`, by variational expectation-maximisation."""
        cells = np.zeros((len(evidence), len(self._prior)))
        for row, key in enumerate(keys := sorted(evidence)):
            cells[row, list(evidence[key])] = list(evidence[key].values())
        sizes, unknown = cells.sum(axis=1) / 1000, np.array(keys, int) & 1
        halves = np.stack([sizes * (1 - unknown), sizes * unknown])
        lift = np.ones(len(self._prior))
        for _ in range(_STEPS):
            named, doubted = lift * (halves / (cells @ lift) @ cells)
            # A class gets back no more unknowns than it could well have lost. The rest are something new.
            lost = named * self._lost_per_kept
            true = named + np.minimum(doubted, lost + np.sqrt(lost))
            lift = np.exp(digamma(true + self._expected)) / self._prior
        return np.append(true, max(0.0, objects - true.sum()))

    def intervals(self, true: Floats, members: Floats) -> tuple[Floats, Floats]:
        """Counts and their 95% intervals, for each class and then each group in `members`."""
        groups = np.vstack([np.eye(len(true)), members])
        estimate, lands = groups @ true, self._rates @ groups.T
        weights = groups * (true + 1e-6)
        recall = np.maximum(np.einsum("gk,kg->g", weights, lands) / np.maximum(weights.sum(axis=1), 1e-12), 0.2)
        # Crops land in a class by chance, and at a rate that is itself uncertain.
        errors = (true + true**2 * self._doubt) @ np.maximum(lands * (1 - lands), 0) / recall**2
        low, high = count_interval(np.where(estimate < 1e-6, 0, estimate), estimate + errors, 1 / recall)
        return estimate, np.stack([np.minimum(low, estimate), np.maximum(high, estimate)], axis=1)
