"""Learns the parts of a target, and which of them give it away."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from streamer.base.errors import InputError
from streamer.base.records import Floats, Integers
from streamer.methods.bags import BagList
from streamer.methods.folds import InnerFolds
from streamer.methods.parts import presence
from streamer.methods.parts.mixture import Mixture, Posteriors, fit_mixture
from streamer.methods.parts.ranking import ranked

LEAST_PICTURES = 4
_MOST_CLUSTERED, _LEAST_FOR_PART = 80_000, 12


class PartClassifier(ClassifierMixin, BaseEstimator):
    """Takes a bag of descriptors for each picture, perhaps empty, and whether the picture holds the target.

    `as_paper`, half of the pictures with the target are clustered into parts, and the rest rank those and settle n and
    p. By default all pictures do both, which is fair because the clustering then favours neither kind.
    Once fitted, `mixture_` has its components best first.
    """

    def __init__(
        self, parts: int = 2000, ranking: str = "likelihood", as_paper: bool = False, random_state: int = 0
    ) -> None:
        self.parts, self.ranking, self.as_paper, self.random_state = parts, ranking, as_paper, random_state

    def fit(self, X: BagList, y: Integers) -> Self:
        present, rng = np.asarray(y, bool), np.random.default_rng(self.random_state)
        if min(present.sum(), (~present).sum()) < LEAST_PICTURES:
            raise InputError(f"Learning needs at least {LEAST_PICTURES} pictures with the target, and as many without.")
        clustering: Integers = np.arange(len(X))
        rest = clustering
        if self.as_paper:
            clustering = rng.permutation(np.flatnonzero(present))[: present.sum() // 2]
            rest = np.setdiff1d(rest, clustering)
        pooled = rng.permutation(np.concatenate([X[row] for row in clustering]))[:_MOST_CLUSTERED]
        if (parts := min(self.parts, len(pooled) // _LEAST_FOR_PART)) < 2:
            raise InputError("The pictures show too little detail to learn from. Give more of them.")
        return self.select(fit_mixture(pooled, parts, self.random_state), [X[row] for row in rest], present[rest])

    def restore(self, mixture: Mixture, n: int, p: int) -> Self:
        """Become fitted, with these parts, best first."""
        self.mixture_, self.posteriors_, self.n_, self.p_ = mixture, Posteriors(mixture), n, p
        self.classes_ = np.array([False, True])
        return self

    def ranks(self, bag: Floats) -> Integers:
        """The likeliest part of each descriptor. Those below `n_` are selected."""
        return self.posteriors_.likeliest(bag)

    def firing(self, X: BagList) -> Integers:
        """For each picture, how many descriptors fall in the best part, the best two, and so on."""
        return np.cumsum([np.bincount(self.ranks(bag), minlength=len(self.mixture_.weights)) for bag in X], axis=1)

    def decision_function(self, X: BagList) -> Floats:
        return self.firing(X)[:, self.n_ - 1] - (self.p_ - 0.5)

    def predict(self, X: BagList) -> Integers:
        return self.decision_function(X) > 0

    def select(self, mixture: Mixture, bags: BagList, present: Integers) -> Self:
        """The second half of `fit`: rank the parts of a given mixture, and settle n and p."""
        posteriors, parts = Posteriors(mixture), len(mixture.weights)
        sums, counts = np.zeros((len(bags), parts)), np.zeros((len(bags), parts), int)
        for row, bag in enumerate(bags):
            for _, found in posteriors.batches(bag):
                sums[row] += found.sum(axis=0)
                counts[row] += np.bincount(found.argmax(axis=1), minlength=parts)

        def order(rows: Integers) -> Integers:
            return ranked(sums[rows][present[rows]].sum(axis=0), sums[rows][~present[rows]].sum(axis=0), self.ranking)

        # A ranking flatters the pictures that made it, so each picture is counted by one that the others made.
        firing = np.zeros_like(counts)
        for fitted, held in InnerFolds(10).split(bags, present):
            firing[held] = counts[held][:, order(fitted)].cumsum(axis=1)
        n, p = presence.estimate(firing, present)
        self.validation_ = presence.judge(firing, present, n, p)
        return self.restore(mixture.take(order(np.arange(len(bags)))), n, p)
