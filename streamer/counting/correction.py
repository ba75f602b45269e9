"""Corrects counts for the classifier's confusions.

A crop's probabilities assume the training set's mix of classes. Re-estimating the mix from the part itself,
and the probabilities from that mix, takes back what common classes lose to their rare look-alikes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import digamma

from streamer.base.records import Floats, Integers
from streamer.counting.intervals import count_interval
from streamer.counting.tally import CLASSES, Sums, Tally

_STEPS = 20
# A Dirichlet prior, in objects for a class of average frequency. Below one, it expects most classes to be absent.
_SPARSITY = 0.2
# A class's confusions are blended with this many images' worth of the model's average behaviour.
_PRIOR_IMAGES = 4.0
# How much a confusion rate is taken to vary between samples of water, as an intra-class correlation.
_DRIFT = 0.03
# An object is shared among the classes in steps of this size.
_GRAIN = 1e-5


class Mix(NamedTuple):
    """How an object of each cell is shared among the classes, as a sparse matrix. What is left over is `unknown`."""

    cells: Integers
    shares: Floats
    classes: Integers
    starts: Integers

    def corrected(self, tally: Tally) -> Tally:
        """With the table `corrected` in place of `cells`. It is a sum over objects, so bins add up to their part."""
        tables = dict(tally.tables)
        row, cell, values = tables.pop("cells")
        shares = csr_array(self[1:], (len(self.cells), int(self.classes.max(initial=0)) + 1))
        places, shape = (row, np.searchsorted(self.cells, cell)), (len(tally), len(self.cells))
        sums = np.stack([(csr_array((column, places), shape) @ shares).toarray() for column in values.T], axis=2)
        row, kind = np.nonzero(sums.any(axis=2))
        return Tally(tally.water, tables | {"corrected": Sums(row, kind + 1, sums[row, kind])}, tally.names)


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

    def mix(self, evidence: Sums) -> Mix:
        """From a whole part's evidence, pooled in one row, by variational expectation-maximisation."""
        cells, starts, owners = np.unique(evidence.key // CLASSES, return_index=True, return_inverse=True)
        classes, starts, chances = evidence.key % CLASSES, np.append(starts, len(owners)), evidence.values[:, 0]
        table = csr_array((chances, classes, starts), (len(cells), len(self._prior)))
        sizes, unknown, lift = table.sum(axis=1) / 1000, cells & 1, np.ones(len(self._prior))
        halves, by_class = np.stack([sizes * (1 - unknown), sizes * unknown], axis=1), table.T
        for _ in range(_STEPS):
            used, totals = lift, table @ lift
            named, doubted = used * (by_class @ (halves / totals[:, None])).T
            # A class gets back no more unknowns than it could well have lost. The rest are something new.
            lost = named * self._lost_per_kept
            regained = np.minimum(doubted, lost + np.sqrt(lost))
            lift = np.exp(digamma(named + regained + self._expected)) / self._prior
        kept = np.where(unknown[owners], (regained / np.maximum(doubted, 1e-300))[classes], 1)
        # Rounding the running sum leaves each cell's total as it is.
        running = np.round(np.cumsum(kept * chances * used[classes] / totals[owners]) / _GRAIN)
        return Mix(cells, np.diff(running, prepend=0) * _GRAIN, classes, starts)

    def interval(self, true: Floats, variances: Floats, weight: Floats, members: Floats) -> tuple[Floats, Floats]:
        """From (bins, classes) to (bins, names), each name being a row of `members`. `weight` is a frame's, by bin."""
        estimate, lands = true @ members.T, self._rates @ members.T
        recall = np.maximum((true + 1e-6) @ (members.T * lands) / np.maximum((true + 1e-6) @ members.T, 1e-12), 0.2)
        # Crops land in a class by chance, and at a rate that is itself uncertain.
        errors = (variances + true**2 * self._doubt) @ np.maximum(lands * (1 - lands), 0) / recall**2
        low, high = count_interval(estimate, variances @ members.T + errors, weight / recall)
        return np.minimum(low, estimate), np.maximum(high, estimate)
