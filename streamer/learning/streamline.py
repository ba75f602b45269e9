"""Rewrites the start of an exported network into a faster form."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from streamer.classifier.canvas import GROUND, HEIGHT, WIDTH


def streamline(network: bytes, levels_per_unit: int) -> bytes:
    """Feed the canvas's bytes straight to the first convolution, with each of its patches as one pixel.

    The export turns bytes to floats and back, and onnxruntime gathers one-channel patches slowly.
    """
    model = onnx.load_model_from_string(network)
    graph = model.graph
    first = next(node for node in graph.node if node.op_type == "QLinearConv")
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    _, scale, zero, weights, *_, bias = first.input
    channels, _, side, _ = stored[weights].shape
    stored |= {
        scale: np.array(1 / levels_per_unit, np.float32),
        zero: np.array(GROUND, np.uint8),
        weights: stored[weights].reshape(channels, side * side, 1, 1),
        # A bias is held in steps of the input's scale.
        bias: np.rint(stored[bias] * (float(stored[scale]) * levels_per_unit)).astype(np.int32),
        "bands_shape": np.array([-1, side, WIDTH // side, side], np.int64),
        "patches_shape": np.array([-1, HEIGHT // side, WIDTH // side, side * side], np.int64),
    }
    first.input[0] = "patches"
    del first.attribute[:]
    nodes = [
        helper.make_node("Reshape", [graph.input[0].name, "bands_shape"], ["bands"]),
        helper.make_node("Transpose", ["bands"], ["gathered"], perm=[0, 2, 1, 3]),
        helper.make_node("Reshape", ["gathered", "patches_shape"], ["channels_last"]),
        helper.make_node("Transpose", ["channels_last"], ["patches"], perm=[0, 3, 1, 2]),
        *graph.node,
    ]
    tensors = [numpy_helper.from_array(value, name) for name, value in stored.items()]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors))
    # Extracting leaves out the steps that nothing reads any more.
    ends = [value.name for value in graph.input], [value.name for value in graph.output]
    return bytes(onnx.utils.Extractor(model).extract_model(*ends).SerializeToString())
