"""Writes the PyTorch network as an int8 ONNX graph, and its weights for later tuning."""

import io
import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from streamer.base.records import Floats, Image
from streamer.classifier.canvas import GROUND, draw_all, shape_features
from streamer.imaging.measure import Shape
from streamer.learning.network import Network
from streamer.learning.streamline import streamline

_CALIBRATION_CROPS = 1024
_LEVELS_PER_UNIT = 64


class _ForExport(nn.Module):
    """The network with batch norm folded in, giving the bag and the mean of every map."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.convolutions = nn.ModuleList()
        for layer in network.layers:
            norm, weight = layer.norm, layer.weight().contiguous()
            convolution = nn.Conv2d(weight.shape[1], len(weight), layer.kernel, layer.stride, layer.padding)
            convolution.weight, convolution.bias = fuse_conv_bn_weights(
                weight,
                None,
                norm.running_mean,
                norm.running_var,
                norm.eps,
                norm.weight,
                norm.bias,
            )
            self.convolutions.append(convolution)

    def forward(self, canvases: Tensor, shapes: Tensor) -> tuple[Tensor, Tensor]:
        x = (canvases.float() - GROUND).unsqueeze(1) / _LEVELS_PER_UNIT
        maps = [x := F.relu(convolution(x)) for convolution in self.convolutions]
        bags, pooled, summary = self.network.read(maps, shapes)
        means = [F.adaptive_avg_pool2d(m, 1).flatten(1) for m in maps[:-1]]
        return bags, torch.cat([*means, pooled, summary], 1)


class _Calibration(CalibrationDataReader):
    def __init__(self, batches: Iterator[dict[str, Floats]]) -> None:
        self._batches = batches

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._batches, None)


def to_onnx(network: Network, crops: Sequence[Image], shapes: Sequence[Shape]) -> bytes:
    """Quantisation is static, from a sample of `crops`, so a crop's result never depends on its batch."""
    rows = np.random.default_rng(0).permutation(len(crops))[:_CALIBRATION_CROPS]
    outlines = [shapes[i] for i in rows]
    canvases, features = draw_all([crops[i] for i in rows], outlines), shape_features(outlines)
    names = ["canvases", "shapes", "bags", "pooled"]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exact, quantised = Path(folder, "exact.onnx"), Path(folder, "int8.onnx")
        torch.onnx.export(
            _ForExport(network.eval()).eval(),
            (torch.from_numpy(canvases[:2]), torch.from_numpy(features[:2])),
            exact,
            input_names=names[:2],
            output_names=names[2:],
            dynamic_axes={name: {0: "crops"} for name in names},
            opset_version=17,
            dynamo=False,
        )
        batches = ({"canvases": canvases[i : i + 32], "shapes": features[i : i + 32]} for i in range(0, len(rows), 32))
        logging.disable(logging.WARNING)
        try:
            quantize_static(
                exact,
                quantised,
                _Calibration(batches),
                QuantFormat.QOperator,
                op_types_to_quantize=["Conv", "Relu", "GlobalAveragePool"],
                per_channel=True,
                # Seven-bit weights cannot saturate on processors without VNNI.
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                extra_options={"CalibMovingAverage": True},
            )
        finally:
            logging.disable(logging.NOTSET)
        return streamline(quantised.read_bytes(), _LEVELS_PER_UNIT)


def save_weights(network: Network) -> bytes:
    file = io.BytesIO()
    weights = {name: value.numpy() for name, value in network.state_dict().items()}
    np.savez(file, **{name: w.astype(np.float16) if w.ndim > 1 else w for name, w in weights.items()})
    return file.getvalue()


def load_weights(data: bytes) -> Network:
    network = Network()
    with np.load(io.BytesIO(data)) as weights:
        network.load_state_dict({name: torch.from_numpy(weights[name]) for name in weights})
    return network
