"""Fits a lesson: kernel ridge regression on the directions of crops' summary features.

Its scores fall to zero away from the labelled crops, which leaves the rest of the model as it was. People label a few
of a new organism and leave most of it among the unlabelled crops, so those cannot all be taken for something else. The
ones most like the labels join the class, and it then spreads to their neighbours until it meets a gap. Where there is
no gap, nothing says where the class ends and its look-alikes begin, so it spreads less and needs more to claim a crop.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from onnx import TensorProto, helper, numpy_helper

from streamer.base.records import Floats, Integers
from streamer.classifier.novelty import Screen
from streamer.learning.split import Mask

# The kernel is exp(sharpness * (cosine - 1)), to labelled crops, to those nearest them, and to some of the rest.
# Centred features, such as SIFT's, point further apart than a network's activations, and need a wider one.
_SHARPNESS, _CENTRED_SHARPNESS = 3.0, 1.0
_MOST_LABELLED, _MOST_NEAR, _MOST_OTHERS = 384, 256, 128
_RIDGE, _SEEDING_RIDGE = 1.0, 10.0
# Beside one unlabelled crop. A class centre stands for all of an old class, which this folder may lack.
_LABEL_WEIGHT, _CENTRE_WEIGHT = 4.0, 15.0
# A label stands for others that were passed over. With more than this many of a new class, each stands for fewer.
_FULL_WEIGHT_LABELS = 40
# A correction does not spread, so the unlabelled crops only keep it from reaching far.
_UNLABELLED_IN_CORRECTIONS = 0.02
_ROUNDS = 8
# Each pair here is for a new class with a gap around it, and for one with none.
# Its seeds are the unlabelled crops that score above this share of its labels.
_SEEDS = 0.5, 0.75
# The score at which an unlabelled crop joins it, if the model had no name for the crop, and if it had one.
_JOINS_UNKNOWN, _JOINS_KNOWN = (0.34, 0.5), 0.5
# The score that gives it half of a crop.
_BAR = 0.4, 0.5
# The crops in its margin, for each that it claims.
_CROWDING = 0.3, 0.6
# The scores between which a crop is in the margin.
_MARGIN = 0.15, 0.6
# The predicted error that would give an old class all of a crop. Small ones count too, for they tip close calls.
_WHOLE_CORRECTION = 0.6
# A share is what a score, in those units, has above its start. The trace ranks classes with none, or with the most.
_NEW_START, _CORRECTION_START = 0.5, 0.08
_MOST_SHARE, _TRACE = 0.98, 0.01


class Examples(NamedTuple):
    labelled: Floats  # directions, as are `unlabelled` and `centres`
    truth: Mask  # (labelled, classes). A row of none is some other organism
    believed: Floats  # (labelled, classes): the model's probabilities, or zeros where it said unknown
    unlabelled: Floats
    unlabelled_known: Mask
    centres: Floats
    spreads: Mask  # (classes,): new classes, as against corrections

    def take(self, rows: Mask) -> "Examples":
        return Examples(self.labelled[rows], self.truth[rows], self.believed[rows], *self[3:])


class Fitted(NamedTuple):
    graph: bytes  # ONNX, from global features to the shares that `model.lessons.blend` takes
    blur: Floats  # (classes,): from 0 for a gap around a new class, to 1 for none


def directions(vectors: Floats, screen: Screen) -> Floats:
    summary = (vectors[:, -len(screen.origin) :] - screen.origin) * screen.scale
    return np.asarray(summary / np.maximum(np.linalg.norm(summary, axis=1, keepdims=True), 1e-12), np.float32)


def fit(examples: Examples, screen: Screen) -> Fitted:
    crops = np.vstack([examples.labelled, examples.unlabelled, examples.centres])
    landmarks = _landmarks(examples)
    kernel, among = (np.exp(_sharpness(screen) * (rows @ landmarks.T - 1), dtype=float) for rows in (crops, landmarks))
    # The addition keeps copies of one picture from getting huge weights that cancel.
    among += 1e-3 * np.eye(len(among))

    def ridge(strength: float, *weights: Floats | float) -> _Ridge:
        sizes = len(examples.labelled), len(examples.unlabelled), len(examples.centres)
        return _Ridge(kernel, strength * among, np.concatenate(list(map(np.broadcast_to, weights, sizes))))

    weights, spreads = np.zeros((len(landmarks), len(examples.spreads))), examples.spreads
    blur = np.zeros(len(spreads))
    if spreads.any():
        of_its_class = examples.truth @ (examples.truth.sum(axis=0) * spreads)
        each = np.maximum(_LABEL_WEIGHT / np.maximum(of_its_class / _FULL_WEIGHT_LABELS, 1), 1)
        seeding, growing = ridge(_SEEDING_RIDGE, 1, 1, _CENTRE_WEIGHT), ridge(_RIDGE, each, 1, _CENTRE_WEIGHT)
        weights[:, spreads], blur[spreads] = _new_classes(examples, seeding, growing)
    if not spreads.all():
        errors = np.zeros((len(crops), (~spreads).sum()))
        errors[: len(examples.labelled)] = (examples.truth - examples.believed)[:, ~spreads]
        weights[:, ~spreads] = ridge(_RIDGE, 1, _UNLABELLED_IN_CORRECTIONS, 1).solve(errors) / _WHOLE_CORRECTION
    return Fitted(_graph(screen, landmarks, weights, np.where(spreads, _NEW_START, _CORRECTION_START)), blur)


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


def _new_classes(examples: Examples, seeding: _Ridge, growing: _Ridge) -> tuple[Floats, Floats]:
    """Weights and blur. The classes are first spread as if they had gaps, to learn which do."""
    truth, known = examples.truth[:, examples.spreads], examples.unlabelled_known
    unlabelled = slice(len(truth), len(truth) + len(known))
    labels = np.zeros((unlabelled.stop + len(examples.centres), truth.shape[1]))
    labels[: len(truth)] = truth
    likeness = seeding.left_out(labels)

    def spread(blur: Floats) -> Floats:
        quantiles, unknowns_join = (np.interp(blur, (0, 1), ends) for ends in (_SEEDS, _JOINS_UNKNOWN))
        typical = [np.quantile(likeness[: len(own), k][own], quantiles[k]) for k, own in enumerate(truth.T)]
        targets, least = labels.copy(), np.where(known[:, None], _JOINS_KNOWN, unknowns_join)
        targets[unlabelled] = _best_above(likeness[unlabelled] / np.maximum(typical, 1e-3), 1)
        # Seeds must then earn their place like the rest, for many are look-alikes.
        for _ in range(_ROUNDS):
            targets[unlabelled] = _best_above(growing.left_out(targets)[unlabelled], least)
        return targets

    blur = _blur(growing.left_out(spread(np.zeros(truth.shape[1]))))
    return growing.solve(spread(blur)) / np.interp(blur, (0, 1), _BAR), blur


def _blur(scores: Floats) -> Floats:
    """How crowded each class's margin is. Crops between two new classes belong to one, so they are not in it."""
    total = np.maximum(scores.sum(axis=1), scores.max(axis=1))[:, None]
    nearest = _best_above(scores, -np.inf)
    marginal, claimed = nearest & (total > _MARGIN[0]) & (total < _MARGIN[1]), nearest & (total > _BAR[0])
    return np.asarray(np.interp(marginal.sum(axis=0) / np.maximum(claimed.sum(axis=0), 1), _CROWDING, (0, 1)))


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
        "top": 1 / _BAR[0],
        "trace": _TRACE * _BAR[0],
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
