"""Fits what tells a model that it does not know: the novelty screen and its limits."""

import numpy as np
from sklearn.preprocessing import normalize

from streamer.base.records import Floats, Integers
from streamer.classifier.novelty import SUMMARY, Screen
from streamer.learning import head
from streamer.learning.split import Mask

# The share of a model's own held-out crops that may be called foreign.
FOREIGN_SHARE = 0.02
# How certainty, likeness and nearness count towards familiarity, in standard deviations.
SIGN_WEIGHTS = np.array([0.4, 2.0, 0.25])
_LEAST_FOR_OPTICS = 40


def fit_screen(vectors: Floats, labels: Integers, others: Floats, held_vectors: Floats) -> Screen:
    """`others` are the training crops as other optics would show them."""
    summary = vectors[:, -SUMMARY:]
    origin, scale = np.zeros(summary.shape[1]), np.ones(summary.shape[1])
    # A network's activations are best compared as they are. Other features need a common scale first.
    if summary.min() < 0:
        origin, scale = summary.mean(axis=0), 1 / (summary.std(axis=0) + np.median(summary.std(axis=0)) + 1e-6)
    directions = normalize((summary - origin) * scale)
    means = np.stack([directions[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    # A usual member of any class then scores one, so that varied classes are not the ones called unknown.
    centres = means / np.maximum(np.square(means).sum(axis=1, keepdims=True), 0.1)

    optics = np.append(np.zeros(vectors.shape[1]), -1)
    if len(held_vectors) >= _LEAST_FOR_OPTICS:
        own = vectors[:: max(1, len(vectors) // len(others))]
        is_other = np.arange(len(own) + len(others)) >= len(own)
        scaler, regression = (
            step for _, step in head.fit(np.vstack([own, others]), is_other, np.ones(len(is_other)), 0.01).steps
        )
        slopes = regression.coef_[0] / scaler.scale_
        even = slopes @ scaler.mean_ - regression.intercept_[0]
        # Foreign needs both good odds and a score that the instrument's own crops rarely reach.
        optics = np.append(slopes, -max(even + 1, np.quantile(held_vectors @ slopes, 1 - FOREIGN_SHARE)))
    return Screen(*(array.astype(np.float32) for array in (origin, scale, centres, optics)))


def fit_limit(signs: Floats, foreign: Mask, wrong: Mask, weights: Floats, most: float) -> tuple[Floats, float]:
    """The weights of the signs, and the least familiarity. A model that errs rarely also doubts rarely."""
    sign_weights = SIGN_WEIGHTS / np.maximum(signs.std(axis=0), [0.1, 0.02, 0.02])
    familiarity = signs @ sign_weights
    share = min(most, 0.7 * np.average(wrong, weights=weights)) - np.average(foreign, weights=weights)
    if share * len(signs) < 3:
        lowest = familiarity.min()
        return sign_weights, float(lowest - (np.median(familiarity) - lowest) / 2 - 1)
    order = np.argsort(familiarity)
    lost = np.cumsum((weights * ~foreign)[order]) / weights.sum()
    return sign_weights, float(familiarity[order[np.searchsorted(lost, share)]])
