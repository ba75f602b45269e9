"""Fits, calibrates and exports the scikit-learn head."""

import warnings

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from skl2onnx import to_onnx
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from streamer.base.errors import InputError
from streamer.base.records import Floats, Integers
from streamer.classifier.graph import Graph

_ITERATIONS = 80
_AGREEMENT = 1e-3


def fit(features: Floats, labels: Integers, weights: Floats, c: float) -> Pipeline:
    scaler = StandardScaler().fit(features)
    # A feature that barely moves in training must not be magnified into noise.
    scaler.scale_ = np.maximum(scaler.scale_, 0.05 * np.median(scaler.scale_))
    regression = LogisticRegression(C=c, max_iter=_ITERATIONS)
    with warnings.catch_warnings():
        # Stopping early is a part of the regularisation.
        warnings.simplefilter("ignore", ConvergenceWarning)
        regression.fit(scaler.transform(features), labels, sample_weight=weights / weights.mean())
    return make_pipeline(scaler, regression)


def logits(head: Pipeline, features: Floats) -> Floats:
    scores: Floats = head.decision_function(features)
    return np.stack([-scores / 2, scores / 2], axis=1) if scores.ndim == 1 else scores


def calibrate(scores: Floats, labels: Integers, weights: Floats) -> tuple[float, float]:
    """The factor on held-out logits that gives the best probabilities, and the log loss that it leaves."""
    # As in Platt scaling, soft targets keep a few flawless images from proving certainty.
    doubt = 1 / (len(labels) + 2)

    def loss(factor: float) -> float:
        logs = log_softmax(factor * scores, axis=1)
        each = (1 - doubt) * logs[np.arange(len(labels)), labels] + doubt * logs.mean(axis=1)
        return -float(np.average(each, weights=weights))

    best = minimize_scalar(loss, bounds=(0.1, 10), method="bounded", options={"xatol": 1e-3})
    return float(best.x), float(best.fun)


def sharpen(head: Pipeline, factor: float) -> None:
    head[-1].coef_ *= factor
    head[-1].intercept_ *= factor


def export(head: Pipeline, features: Floats) -> bytes:
    """The head as ONNX, refused unless onnxruntime and scikit-learn agree on `features`."""
    graph = to_onnx(head, features[:1], options={"zipmap": False}, target_opset={"": 17, "ai.onnx.ml": 3})
    graph.graph.name = "head"  # the default is random, and would change the model's hash
    data: bytes = graph.SerializeToString()
    theirs = Graph(data, "The exported head").run(features, outputs=["probabilities"])[0]
    ours = head.predict_proba(features)
    # A label may differ only where two classes are as good as tied.
    lost = ours.max(axis=1) - ours[np.arange(len(ours)), theirs.argmax(axis=1)]
    if theirs.shape != ours.shape or not max(np.abs(theirs - ours).max(), lost.max()) <= _AGREEMENT:
        raise InputError("The exported head disagrees with scikit-learn, so no model was written.")
    return data
