"""The dissimilarity space: a bag's Hausdorff average to each of K fixed prototype bags."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.base.records import Floats, Integers
from streamer.classifier.graph import Graph

# Pairs of descriptors compared at once: the most that stays in a core's cache.
_PAIRS = 2**18


class Bags(NamedTuple):
    """Bags padded to one size. Padding repeats a bag's first descriptor and has no weight."""

    descriptors: Floats  # float32 (bags, size, width)
    weights: Floats  # float32 (bags, size); each row sums to one

    def take(self, rows: Integers | slice) -> "Bags":
        return Bags(self.descriptors[rows], self.weights[rows])


def full_bags(descriptors: Floats) -> Bags:
    return Bags(descriptors, np.full(descriptors.shape[:2], 1 / descriptors.shape[1], np.float32))


def padded_bags(bags: Sequence[Floats], size: int, width: int) -> Bags:
    """An empty bag becomes one descriptor of zeros, so that its distances are finite."""
    descriptors = np.zeros((len(bags), size, width), np.float32)
    weights = np.zeros((len(bags), size), np.float32)
    for row, bag in enumerate(bags):
        count = max(1, min(size, len(bag)))
        if len(bag):
            descriptors[row] = bag[0]
            descriptors[row, :count] = bag[:count]
        weights[row, :count] = 1 / count
    return Bags(descriptors, weights)


class Embedding:
    """Each coordinate is the larger of the two directed averages (Lisin 2006, equations 5.2 and 5.3)."""

    def __init__(self, graph: bytes, name: str = "The embedding") -> None:
        self._graph = Graph(graph, name)
        self.size: int = self._graph.output_shape[1]

    def __call__(self, bags: Bags) -> Floats:
        """Distances as float32 (bags, K)."""
        x = bags.descriptors
        # With these two columns, one matrix product gives squared distances.
        extended = np.ones((*x.shape[:2], x.shape[2] + 2), np.float32)
        extended[:, :, :-2] = x
        extended[:, :, -1] = np.square(x).sum(axis=2)
        step = max(2, _PAIRS // (x.shape[1] ** 2 * self.size))
        weights = bags.weights[:, :, None]
        parts = [self._graph.run(extended[i : i + step], weights[i : i + step])[0] for i in range(0, len(x), step)]
        return np.concatenate(parts) if parts else np.empty((0, self.size), np.float32)


def embedding_graph(prototypes: Bags) -> bytes:
    """Only training builds graphs, so only it pays for this import."""
    from onnx import TensorProto, helper, numpy_helper

    count, cells, width = prototypes.descriptors.shape
    # Prototypes run along the last axis, so both minima are taken over whole vectors.
    points = prototypes.descriptors.transpose(2, 1, 0).reshape(width, -1)
    constants = {
        "points": np.vstack([-2 * points, np.square(points).sum(axis=0), np.ones_like(points[0])]),
        "point_weights": np.ascontiguousarray(prototypes.weights.T),
        "pairs_shape": np.array([0, 0, cells, count], np.int64),
        "cells_axis": np.array([1], np.int64),
    }
    node = helper.make_node
    nodes = [node("MatMul", ["bags", "points"], ["flat"]), node("Reshape", ["flat", "pairs_shape"], ["pairs"])]
    for name, axis, weights in (("there", 2, "weights"), ("back", 1, "point_weights")):
        nodes += [
            node("ReduceMin", ["pairs"], [f"{name}_nearest"], axes=[axis], keepdims=0),
            node("Relu", [f"{name}_nearest"], [f"{name}_squared"]),
            node("Sqrt", [f"{name}_squared"], [f"{name}_distance"]),
            node("Mul", [f"{name}_distance", weights], [f"{name}_weighted"]),
            node("ReduceSum", [f"{name}_weighted", "cells_axis"], [name], keepdims=0),
        ]
    nodes.append(node("Max", ["there", "back"], ["distances"]))
    inputs = [
        helper.make_tensor_value_info("bags", TensorProto.FLOAT, ["n", "size", width + 2]),
        helper.make_tensor_value_info("weights", TensorProto.FLOAT, ["n", "size", 1]),
    ]
    output = helper.make_tensor_value_info("distances", TensorProto.FLOAT, ["n", count])
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "hausdorff", inputs, [output], tensors)
    return bytes(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    )
