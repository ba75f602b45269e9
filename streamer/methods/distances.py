"""Classifiers on the daemon's Hausdorff average: neighbours (thesis 5.2) and the two embeddings (5.4)."""

from typing import Self

import numpy as np
from scipy.linalg import eigh
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import KernelCenterer

from streamer.base.records import Floats, Integers
from streamer.classifier.hausdorff import Embedding, embedding_graph
from streamer.learning.prototypes import choose
from streamer.methods.bags import BagList, padded
from streamer.methods.folds import InnerFolds
from streamer.methods.svm import vector_svm

PROTOTYPES = 256


def hausdorff(these: BagList, those: BagList) -> Floats:
    """The matrix of two-way Hausdorff averages."""
    return Embedding(embedding_graph(padded(those)))(padded(these))


def classical_mds(distances: Floats, most: int) -> Floats:
    """Equations 5.32 to 5.36. Axes whose eigenvalue is not positive come out as zeros."""
    count = len(distances)
    products = KernelCenterer().fit_transform(np.square(distances, dtype=float) / -2)
    values, vectors = eigh(products, subset_by_index=(max(0, count - most), count - 1), overwrite_a=True)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1]


class HausdorffNeighbours(ClassifierMixin, BaseEstimator):
    """k nearest neighbours, with k chosen from the thesis's values inside the training set."""

    def __init__(self, neighbours: tuple[int, ...] = (1, 5, 10, 15, 20)) -> None:
        self.neighbours = neighbours

    def fit(self, X: BagList, y: Integers) -> Self:
        grid = {"n_neighbors": sorted({min(k, len(X) // 2) for k in self.neighbours})}
        self.space_ = DissimilaritySpace(len(X)).fit(X)
        order = self.space_.rows_
        search = GridSearchCV(KNeighborsClassifier(metric="precomputed"), grid, cv=InnerFolds(), error_score="raise")
        self.search_ = search.fit(self.space_.transform([X[row] for row in order]), np.asarray(y)[order])
        self.classes_ = search.classes_
        return self

    def predict(self, X: BagList) -> Integers:
        return np.asarray(self.search_.predict(self.space_.transform(X)))


class MdsSVC(ClassifierMixin, BaseEstimator):
    """Embeds training and test bags together, so the work is all in `predict`, and a label depends on its batch."""

    def __init__(self, n_components: int = PROTOTYPES) -> None:
        self.n_components = n_components

    def fit(self, X: BagList, y: Integers) -> Self:
        self.bags_, self.labels_, self.classes_ = list(X), y, np.unique(y)
        return self

    def predict(self, X: BagList) -> Integers:
        bags = [*self.bags_, *X]
        known, asked = np.split(classical_mds(hausdorff(bags, bags), self.n_components), [len(self.bags_)])
        return np.asarray(vector_svm().fit(known, self.labels_).predict(asked))


class DissimilaritySpace(TransformerMixin, BaseEstimator):
    """Distances to prototypes from the training set: random as in the thesis, or `chosen` as the daemon's are.

    Either way, any leading columns are the space for that many prototypes.
    """

    def __init__(self, prototypes: int = PROTOTYPES, chosen: bool = False, random_state: int = 0) -> None:
        self.prototypes, self.chosen, self.random_state = prototypes, chosen, random_state

    def fit(self, X: BagList, y: Integers | None = None) -> Self:
        if self.chosen:
            self.rows_ = choose(padded(X), np.unique(np.asarray(y), return_inverse=True)[1], self.prototypes)
        else:
            self.rows_ = np.random.default_rng(self.random_state).permutation(len(X))[: self.prototypes]
        self.embedding_ = Embedding(embedding_graph(padded([X[row] for row in self.rows_])))
        return self

    def transform(self, X: BagList) -> Floats:
        return self.embedding_(padded(X))
