"""Support vector machines that choose their settings by cross-validation inside their training set."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVC

from streamer.base.records import Floats, Integers
from streamer.methods.bags import BagList, spread
from streamer.methods.folds import InnerFolds
from streamer.methods.kernels import MATCHING, bag_kernels

# Bandwidths of the minor kernel, as shares of the descriptors' spread.
SIGMAS = (0.35, 0.25, 0.18)
LINEAR_C = 10.0
_LINEAR = {"kernel": ["linear"], "C": [LINEAR_C, 3.0, 30.0]}
_RBF = {"kernel": ["rbf"], "C": [10.0], "gamma": [0.5, 0.15]}
_GRAM_C = (10.0, 2.0)

# The values to try for each of a kernel's parameters.
Grid = dict[str, Sequence[float]]


class UnitSpread(TransformerMixin, BaseEstimator):
    """Centres vectors and gives them a total variance of one, so that one range of C suits any number of features."""

    def fit(self, X: Floats, y: object = None) -> Self:
        self.mean_, self.spread_ = X.mean(axis=0), spread(X)
        return self

    def transform(self, X: Floats) -> Floats:
        return np.asarray((X - self.mean_) / self.spread_)


def vector_svm(rbf: bool = False) -> Pipeline:
    """A linear SVM, or with `rbf` whichever of a linear and a Gaussian one does better."""
    grid = [_RBF, _LINEAR] if rbf else [_LINEAR]
    return make_pipeline(UnitSpread(), GridSearchCV(SVC(), grid, cv=InnerFolds(), error_score="raise"))


class GramSVC(ClassifierMixin, BaseEstimator):
    """An SVM on a kernel that is dear to compute, and so is computed for all its candidate settings in one pass."""

    def _grid(self, X: Sequence[Any]) -> Grid:
        raise NotImplementedError

    def _grams(self, these: Sequence[Any], those: Sequence[Any], grid: Grid) -> Iterator[Floats]:
        """The kernel's matrix for each combination in `grid`, the last parameter changing fastest."""
        raise NotImplementedError

    def fit(self, X: Sequence[Any], y: Integers) -> Self:
        grid, best = self._grid(X), -1.0
        for values, gram in zip(product(*grid.values()), self._grams(X, X, grid), strict=True):
            scale = float(gram.diagonal().mean())
            search = GridSearchCV(SVC(kernel="precomputed"), {"C": _GRAM_C}, cv=InnerFolds(), error_score="raise")
            if search.fit(gram / scale, y).best_score_ > best:
                best, self.svm_, self.scale_ = search.best_score_, search.best_estimator_, scale
                self.best_params_ = dict(zip(grid, values, strict=True))
        self.classes_, self.support_ = self.svm_.classes_, [X[row] for row in self.svm_.support_]
        return self

    def predict(self, X: Sequence[Any]) -> Integers:
        gram = np.zeros((len(X), self.svm_.shape_fit_[0]))
        chosen: Grid = {name: [value] for name, value in self.best_params_.items()}
        gram[:, self.svm_.support_] = next(self._grams(X, self.support_, chosen)) / self.scale_
        return np.asarray(self.svm_.predict(gram))


class BagSVC(GramSVC):
    """An SVM on bags. `betas` picks the matching, the expected-likelihood or a hybrid kernel."""

    def __init__(self, betas: Sequence[float] = (MATCHING,), sigmas: Sequence[float] = SIGMAS) -> None:
        self.betas, self.sigmas = betas, sigmas

    def _grid(self, X: BagList) -> Grid:
        return {"sigma": bandwidths(X, self.sigmas), "beta": self.betas}

    def _grams(self, these: BagList, those: BagList, grid: Grid) -> Iterator[Floats]:
        return iter(bag_kernels(these, those, grid["sigma"], grid["beta"]).reshape(-1, len(these), len(those)))


def bandwidths(bags: BagList, shares: Sequence[float]) -> list[float]:
    unit = spread(np.concatenate(bags))
    return [share * unit for share in shares]
