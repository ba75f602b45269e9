"""Stratified folds that accept classes of any size."""

from collections.abc import Iterator

import numpy as np

from streamer.base.records import Integers


def deal(labels: Integers, places: Integers, folds: int, seed: int) -> Integers:
    """Each row's fold. The rows of a class that share a place, as copies of one picture do, stay together."""
    rng, dealt, start = np.random.default_rng(seed), np.zeros(len(labels), int), 0
    for label in np.unique(labels):
        distinct, which = np.unique(places[labels == label], return_inverse=True)
        dealt[labels == label] = (start + rng.permutation(len(distinct))[which]) % folds
        start += len(distinct)
    return dealt


class InnerFolds:
    """A splitter for the choices made inside a training set. A class's only image is always among those fitted on."""

    def __init__(self, n_splits: int = 3) -> None:
        self.n_splits = n_splits

    def get_n_splits(self, X: object, y: Integers, groups: object = None) -> int:
        return min(self.n_splits, len(y))

    def split(self, X: object, y: Integers, groups: object = None) -> Iterator[tuple[Integers, Integers]]:
        _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
        dealt = deal(labels, np.arange(len(y)), self.n_splits, seed=0)
        for fold in range(self.get_n_splits(X, y)):
            yield np.flatnonzero((dealt != fold) | (counts[labels] == 1)), np.flatnonzero(dealt == fold)
