"""The daemon's own classifier as an estimator."""

import contextlib
import io
from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from streamer.base.records import Integers
from streamer.classifier.file import ModelFile
from streamer.classifier.model import Model
from streamer.learning.dataset import Dataset
from streamer.learning.fit import train
from streamer.learning.recipe import recipe_for
from streamer.methods.distances import PROTOTYPES
from streamer.methods.samples import DescribedCrop


class DaemonDefault(ClassifierMixin, BaseEstimator):
    """What `streamer train` makes by default, run as the daemon runs it. It answers with `label`, never `unknown`."""

    def __init__(self, prototypes: int = PROTOTYPES) -> None:
        self.prototypes = prototypes

    def fit(self, X: Sequence[DescribedCrop], y: Integers) -> Self:
        self.classes_, labels = np.unique(y, return_inverse=True)
        data = Dataset([s.crop for s in X], [s.shape for s in X], labels, list(map(str, range(len(self.classes_)))))
        # Training's progress bars, from several folds at once, would scramble the terminal.
        with contextlib.redirect_stderr(io.StringIO()):
            trained = train(data, recipe_for("learned", self.prototypes))
        self.model_ = Model(ModelFile(trained.model, "The fold's model"))
        return self

    def predict(self, X: Sequence[DescribedCrop]) -> Integers:
        verdicts = self.model_.classify([s.crop for s in X], [s.shape for s in X])
        return np.asarray(self.classes_[[int(str(verdict.label)) for verdict in verdicts]])
