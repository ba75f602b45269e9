"""Fits a lesson: kernel ridge regression on the directions of crops' summary features.

Its scores fall to zero away from the labelled crops, which leaves the rest of the model as it was. People label a few
of a new organism and leave most of it among the unlabelled crops, so those cannot all be taken for something else. The
ones most like the labels join the class, and it then spreads to their neighbours until it meets a gap.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from onnx import TensorProto, helper, numpy_helper

from streamer.model.novelty import Screen
from streamer.records import Floats, Integers
from streamer.training.split import Mask

# The kernel is exp(sharpness * (cosine - 1)), to labelled crops, to those nearest them, and to some of the rest.
# Centred features, such as SIFT's, point further apart than a network's activations, and need a wider one.
_SHARPNESS, _CENTRED_SHARPNESS = 3.0, 1.0
_MOST_LABELLED, _MOST_NEAR, _MOST_OTHERS = 384, 256, 128
_RIDGE, _SEEDING_RIDGE = 1.0, 10.0
# Beside one unlabelled crop. A class centre stands for all of an old class, which this folder may lack.
_LABEL_WEIGHT, _CENTRE_WEIGHT = 4.0, 15.0
# A correction does not spread, so the unlabelled crops only keep it from reaching far.
_UNLABELLED_IN_CORRECTIONS = 0.02
_ROUNDS = 8
# The score at which an unlabelled crop joins a new class, if the model had no name for it, and if it had one.
_JOINS_UNKNOWN, _JOINS_KNOWN = 0.34, 0.5
# The score that gives a class half of a crop. It is lowered for a class that would lose over a quarter of its labels.
_BAR, _LOWEST_BAR = 0.4, 0.15
# The predicted error that would give an old class all of a crop. Small ones count too, for they tip close calls.
_WHOLE_CORRECTION = 0.6
# A share is what a score, in those units, has above its start. The trace ranks classes with none, or with the most.
_NEW_START, _CORRECTION_START = 0.5, 0.08
_MOST_SHARE, _TRACE = 0.98, 0.01


class Examples(NamedTuple):
    labelled: Floats  # directions, as are `unlabelled` and `centres`
    truth: Mask  # (labelled, classes). A row of none is some other organism
    believed: Floats  # (labelled, classes): the model's probabilities, or zeros where it said unknown
    labelled_known: Mask
    unlabelled: Floats
    unlabelled_known: Mask
    centres: Floats
    spreads: Mask  # (classes,): new classes, as against corrections

    def take(self, rows: Mask) -> "Examples":
        return Examples(
            self.labelled[rows], self.truth[rows], self.believed[rows], self.labelled_known[rows], *self[4:]
        )


def directions(vectors: Floats, screen: Screen) -> Floats:
    summary = (vectors[:, -len(screen.origin) :] - screen.origin) * screen.scale
    return np.asarray(summary / np.maximum(np.linalg.norm(summary, axis=1, keepdims=True), 1e-12), np.float32)


def fit(examples: Examples, screen: Screen) -> bytes:
    """An ONNX graph from global features to the shares that `model.lessons.blend` takes."""
    crops = np.vstack([examples.labelled, examples.unlabelled, examples.centres])
    landmarks = _landmarks(examples)
    kernel, among = (np.exp(_sharpness(screen) * (rows @ landmarks.T - 1), dtype=float) for rows in (crops, landmarks))
    # The addition keeps copies of one picture from getting huge weights that cancel.
    among += 1e-3 * np.eye(len(among))

    def ridge(strength: float, *weights: float) -> _Ridge:
        sizes = len(examples.labelled), len(examples.unlabelled), len(examples.centres)
        return _Ridge(kernel, strength * among, np.repeat(weights, sizes))

    weights, spreads = np.zeros((len(landmarks), len(examples.spreads))), examples.spreads
    if spreads.any():
        seeding, growing = ridge(_SEEDING_RIDGE, 1, 1, _CENTRE_WEIGHT), ridge(_RIDGE, _LABEL_WEIGHT, 1, _CENTRE_WEIGHT)
        weights[:, spreads] = _new_classes(examples, seeding, growing)
    if not spreads.all():
        errors = np.zeros((len(crops), (~spreads).sum()))
        errors[: len(examples.labelled)] = (examples.truth - examples.believed)[:, ~spreads]
        weights[:, ~spreads] = ridge(_RIDGE, 1, _UNLABELLED_IN_CORRECTIONS, 1).solve(errors) / _WHOLE_CORRECTION
    return _graph(screen, landmarks, weights, np.where(spreads, _NEW_START, _CORRECTION_START))


class _Ridge:
    def __init__(self, kernel: Floats, penalty: Floats, weights: Floats) -> None:
        weighted = kernel.T * weights
        self._kernel, self._solver = kernel, scipy.linalg.inv(weighted @ kernel + penalty) @ weighted
        self._leverage = np.einsum("ij,ji->i", kernel, self._solver)[:, None]

    def solve(self, targets: Floats) -> Floats:
        return np.asarray(self._solver @ targets)

    def left_out(self, targets: Floats) -> Floats:
        """Each crop's score from a fit to all the others."""
        return np.asarray((self._kernel @ self.solve(targets) - self._leverage * targets) / (1 - self._leverage))


def _new_classes(examples: Examples, seeding: _Ridge, growing: _Ridge) -> Floats:
    truth, known = examples.truth[:, examples.spreads], examples.unlabelled_known
    unlabelled = slice(len(truth), len(truth) + len(known))
    targets = np.zeros((unlabelled.stop + len(examples.centres), truth.shape[1]))
    targets[: len(truth)] = truth

    def of_labels(scores: Floats, quantile: float) -> Floats:
        return np.array([np.quantile(scores[: len(own), k][own], quantile) for k, own in enumerate(truth.T)])

    scores = seeding.left_out(targets)
    likeness = scores[unlabelled] / np.maximum(of_labels(scores, 0.5), 1e-3)
    seeds = _best_above(likeness, 1)
    for k, own in enumerate(truth.T):
        # Crops that had a name are seeds only as often as the labelled ones had one.
        rows = np.flatnonzero(seeds[:, k])
        rows = rows[np.argsort(-likeness[rows, k], kind="stable")]
        seeds[rows[known[rows]][int(len(rows) * examples.labelled_known[own].mean()) :], k] = False
    targets[unlabelled] = seeds
    for _ in range(_ROUNDS):
        joined = _best_above(
            growing.left_out(targets)[unlabelled], np.where(known, _JOINS_KNOWN, _JOINS_UNKNOWN)[:, None]
        )
        targets[unlabelled] = np.where(joined.any(axis=1, keepdims=True), joined, seeds)
    return np.asarray(growing.solve(targets) / np.clip(of_labels(growing.left_out(targets), 0.25), _LOWEST_BAR, _BAR))


def _best_above(scores: Floats, least: Floats | float) -> Mask:
    return np.asarray((scores >= least) & (np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]))


def _sharpness(screen: Screen) -> float:
    return _CENTRED_SHARPNESS if screen.origin.any() else _SHARPNESS


def _landmarks(examples: Examples) -> Floats:
    # Classes take turns, so that a small one is not crowded out.
    turns = (examples.truth.cumsum(axis=0) * examples.truth).max(axis=1)
    labelled = examples.labelled[np.argsort(turns, kind="stable")[:_MOST_LABELLED]]
    order: Integers = np.argsort(-(examples.unlabelled @ labelled.T).max(axis=1), kind="stable")
    rest = order[_MOST_NEAR:]
    chosen = np.append(order[:_MOST_NEAR], rest[:: len(rest) // _MOST_OTHERS + 1])
    return np.vstack([labelled, examples.unlabelled[chosen], examples.centres])


def _graph(screen: Screen, landmarks: Floats, weights: Floats, starts: Floats) -> bytes:
    numbers = {
        "origin": screen.origin,
        "scale": screen.scale,
        "landmarks": _sharpness(screen) * landmarks.T,
        "weights": weights * np.exp(-_sharpness(screen)),
        "zero": 0,
        "starts": starts,
        "one": 1,
        "most": _MOST_SHARE,
        "top": 1 / _BAR,
        "trace": _TRACE * _BAR,
    }
    places = {"first": -len(screen.origin), "last": 2**62, "axis": 1}
    tensors = [numpy_helper.from_array(np.array(value, np.float32, order="C"), name) for name, value in numbers.items()]
    tensors += [numpy_helper.from_array(np.array([value], np.int64), name) for name, value in places.items()]
    node = helper.make_node
    nodes = [
        node("Slice", ["vectors", "first", "last", "axis"], ["summary"]),
        node("Sub", ["summary", "origin"], ["centred"]),
        node("Mul", ["centred", "scale"], ["scaled"]),
        node("LpNormalization", ["scaled"], ["directions"], axis=1),
        node("MatMul", ["directions", "landmarks"], ["cosines"]),
        node("Exp", ["cosines"], ["kernel"]),
        node("MatMul", ["kernel", "weights"], ["scores"]),
        node("Sub", ["scores", "starts"], ["excess"]),
        node("Clip", ["excess", "zero", "most"], ["ramp"]),
        node("Clip", ["scores", "zero", "top"], ["bounded"]),
        node("Mul", ["bounded", "trace"], ["traces"]),
        node("Add", ["ramp", "traces"], ["claims"]),
        node("ReduceSum", ["claims", "axis"], ["claimed"]),
        node("Max", ["claimed", "one"], ["whole"]),
        node("Sub", ["whole", "claimed"], ["left"]),
        node("Concat", ["claims", "left"], ["parts"], axis=1),
        node("Div", ["parts", "whole"], ["shares"]),
    ]
    vectors = helper.make_tensor_value_info("vectors", TensorProto.FLOAT, ["n", "features"])
    shares = helper.make_tensor_value_info("shares", TensorProto.FLOAT, ["n", weights.shape[1] + 1])
    graph = helper.make_graph(nodes, "lesson", [vectors], [shares], tensors)
    return bytes(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    )
