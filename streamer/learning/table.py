"""The rows that heads are fitted on and judged by."""

import random
from collections.abc import Sequence

import numpy as np
from sklearn.pipeline import Pipeline

from streamer.base.progress import progress
from streamer.base.records import Floats, Integers
from streamer.classifier.descriptors import Descriptor, Features
from streamer.classifier.file import Head
from streamer.classifier.hausdorff import Bags, Embedding, embedding_graph
from streamer.classifier.novelty import Screen
from streamer.imaging.measure import measure_all
from streamer.learning import head
from streamer.learning.augment import through_other_optics, vary
from streamer.learning.dataset import Dataset, describe
from streamer.learning.recipe import Recipe
from streamer.learning.screen import fit_limit, fit_screen
from streamer.learning.split import Mask

# A small set gets variants of every crop, to make about this many rows.
_LEAST_ROWS = 22_000
_OTHER_OPTICS = 12_000


class FeatureTable:
    """The features of every crop, then of variants of the crops that are fitted on."""

    def __init__(
        self,
        data: Dataset,
        descriptor: Descriptor,
        originals: Features,
        chosen: Bags,
        fitted: Mask,
        prior: Floats,
        recipe: Recipe,
    ) -> None:
        rng, rows, embed = random.Random(0), np.flatnonzero(fitted), Embedding(embedding_graph(chosen))
        counts = np.bincount(data.labels)
        to_fill, for_all = recipe.fill_rows / len(counts) / counts - 1, max(0.25, _LEAST_ROWS / len(rows) - 1)
        copies = np.minimum(np.maximum(to_fill, for_all), recipe.variants)[data.labels[rows]]
        varied = np.repeat(rows, (copies + np.random.default_rng(0).random(len(rows))).astype(int))
        parts = [(embed(originals.bags), originals.vectors)]
        for start in progress(range(0, len(varied), 1024), "Describing variants", "k"):
            some = data.take(varied[start : start + 1024])
            bags, vectors = describe(descriptor, *vary(some.crops, some.shapes, rng))
            parts.append((embed(bags), vectors))
        self._distances, self._vectors = (np.concatenate(columns) for columns in zip(*parts, strict=True))
        self._origin = np.concatenate([np.arange(len(data.labels)), varied])
        self._labels = data.labels[self._origin]
        self._prior, self._unknown_share = prior, recipe.unknown_share

        self._other_origin = np.random.default_rng(0).choice(rows, min(_OTHER_OPTICS, 2 * len(rows)))
        others = [through_other_optics(data.crops[i], data.shapes[i], rng) for i in self._other_origin]
        self._others = describe(descriptor, others, measure_all(others)).vectors

    def features(self, size: int, rows: Integers) -> Floats:
        return np.hstack([self._distances[rows, :size], self._vectors[rows]])

    def fit(self, size: int, crops: Mask, c: float) -> Pipeline:
        rows = np.flatnonzero(crops[self._origin])
        return head.fit(self.features(size, rows), self._labels[rows], self._weights(rows), c)

    def screen(self, crops: Mask, held: Integers) -> Screen:
        rows = np.flatnonzero(crops[self._origin])
        others = self._others[crops[self._other_origin]]
        return fit_screen(self._vectors[rows], self._labels[rows], others, self._vectors[held])

    def cross_validate(
        self, size: int, folds: list[Mask], fitted: Mask, candidates: Sequence[float]
    ) -> tuple[float, Pipeline, Floats, float]:
        """The best regularisation, with its first fold's head, its held-out logits and their calibration."""
        held = [np.flatnonzero(fold) for fold in folds]
        rows, tried = np.concatenate(held), []
        for c in candidates:
            heads = [self.fit(size, fitted & ~fold, c) for fold in folds]
            scores = np.vstack([head.logits(h, self.features(size, r)) for h, r in zip(heads, held, strict=True)])
            factor, loss = head.calibrate(scores, self._labels[rows], self._weights(rows))
            tried.append((loss, (c, heads[0], scores, factor)))
            if len(tried) > 1 and loss > 0.995 * tried[-2][0]:
                break
        return min(tried, key=lambda attempt: attempt[0])[1]

    def judge(self, size: int, folds: list[Mask], screens: list[Screen], probabilities: Floats) -> Head:
        """Set the limit for `unknown`, and count what the held-out crops then come out as."""
        held = [np.flatnonzero(fold) for fold in folds]
        by_fold = zip(screens, held, np.split(probabilities, np.cumsum([len(r) for r in held])[:-1]), strict=True)
        found = [
            (s.signs(p, self._distances[r, :size], self._vectors[r]), s.foreign(self._vectors[r]))
            for s, r, p in by_fold
        ]
        signs, foreign = (np.concatenate(column) for column in zip(*found, strict=True))
        rows = np.concatenate(held)
        truth, guess, classes = self._labels[rows], probabilities.argmax(axis=1), len(self._prior)
        sign_weights, least = fit_limit(signs, foreign, guess != truth, self._weights(rows), self._unknown_share)
        confusion = np.zeros((classes, classes + 1), int)
        np.add.at(confusion, (truth, np.where(foreign | (signs @ sign_weights < least), classes, guess)), 1)
        return Head(size, sign_weights.tolist(), least, confusion.tolist())

    def _weights(self, rows: Integers) -> Floats:
        labels = self._labels[rows]
        return np.asarray(self._prior[labels] / np.bincount(labels)[labels])
