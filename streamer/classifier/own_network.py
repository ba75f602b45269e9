"""A user's own ONNX network, with its input described in a small file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import cv2
import numpy as np
from msgspec import Meta, Struct

from streamer.base import config
from streamer.base.errors import InputError, refuse
from streamer.base.records import Floats, Image
from streamer.classifier.canvas import shape_features
from streamer.classifier.descriptors import Features
from streamer.classifier.global_features import with_products
from streamer.classifier.graph import Graph
from streamer.classifier.hausdorff import full_bags
from streamer.imaging.measure import Shape

_Side = Annotated[int, Meta(ge=1, le=2048)]
_GRID = 3
_WIDTH = 32


class NetworkInput(Struct, kw_only=True):
    network: str = ""  # the ONNX file, beside the description
    height: _Side = 224
    width: _Side = 224
    channels: Literal[1, 3] = 3
    layout: Literal["NCHW", "NHWC"] = "NCHW"
    resize: Literal["letterbox", "stretch"] = "letterbox"
    # The network sees (pixel / 255 - mean) / std.
    mean: float | list[float] = 0.0
    std: float | list[float] = 1.0
    output: str | None = None
    classes: list[str] = []  # for a whole classifier, in the order of its scores
    scores: Literal["logits", "probabilities"] = "logits"


def read_description(path: Path) -> tuple[NetworkInput, bytes]:
    problems: list[str] = []
    described = config.convert(config.read_toml(path), NetworkInput, f"{path}: ", problems)
    if not described.network:
        problems.append(f'{path}: name the ONNX file, as in network = "mine.onnx".')
    if any(np.size(v) not in (1, described.channels) for v in (described.mean, described.std)):
        problems.append(f"{path}: mean and std need one number, or one for each channel.")
    refuse(problems)
    return described, (path.parent / described.network).read_bytes()


class OwnNetwork:
    def __init__(self, network: bytes, described: NetworkInput, name: str) -> None:
        self._graph, self._input = Graph(network, name), described
        self._output = [described.output or self._graph.outputs[0]]
        try:
            sample = self._run([np.zeros((8, 8), np.uint8)] * 2, [0.0, 0.0])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{name} does not take the input that is described: {error}") from error
        if described.classes and sample[0].size != len(described.classes):
            raise InputError(f"{name} gives {sample[0].size} scores, but {len(described.classes)} classes are listed")
        # A fixed random projection keeps distances, and keeps their cost the same for any network.
        channels = self._cells(sample).shape[2]
        self._projection = (np.random.RandomState(0).normal(size=(channels, _WIDTH)) / _WIDTH**0.5).astype(np.float32)

    def __call__(self, crops: Sequence[Image], shapes: Sequence[Shape]) -> Features:
        cells = self._cells(self._run(crops, [shape.ground for shape in shapes]))
        vectors = np.hstack([with_products(shape_features(shapes)), cells.mean(axis=1)])
        groups = np.array_split(cells, min(_GRID**2, cells.shape[1]), axis=1)
        bags = np.stack([group.mean(axis=1) for group in groups], axis=1) @ self._projection
        return Features(full_bags(bags / (np.linalg.norm(bags, axis=2, keepdims=True) + 1e-6)), vectors)

    def probabilities(self, crops: Sequence[Image], shapes: Sequence[Shape]) -> Floats:
        scores = self._run(crops, [shape.ground for shape in shapes]).reshape(len(crops), -1)
        if self._input.scores == "probabilities":
            return scores
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def _cells(self, output: Floats) -> Floats:
        """(crops, cells, channels) from a vector, a row of tokens or a feature map."""
        if output.ndim == 4 and self._input.layout == "NCHW":
            output = output.transpose(0, 2, 3, 1)
        return output.reshape(len(output), -1, output.shape[-1]).astype(np.float32)

    def _run(self, crops: Sequence[Image], grounds: Sequence[float]) -> Floats:
        spec = self._input
        grey = np.stack([self._fit(crop, ground) for crop, ground in zip(crops, grounds, strict=True)])
        mean, std = (np.broadcast_to(np.array(value, np.float32), spec.channels) for value in (spec.mean, spec.std))
        batch = (grey[..., None] / np.float32(255) - mean) / std
        if spec.layout == "NCHW":
            batch = np.ascontiguousarray(batch.transpose(0, 3, 1, 2))
        return self._graph.run(batch, outputs=self._output)[0]

    def _fit(self, crop: Image, ground: float) -> Image:
        height, width = self._input.height, self._input.width
        scale = min(height / crop.shape[0], width / crop.shape[1])
        rows, columns = (max(1, round(side * scale)) for side in crop.shape)
        if self._input.resize == "stretch":
            rows, columns = height, width
        small = cv2.resize(crop, (columns, rows), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        top, left = (height - rows) // 2, (width - columns) // 2
        borders = top, height - rows - top, left, width - columns - left
        return cv2.copyMakeBorder(small, *borders, cv2.BORDER_CONSTANT, value=ground)
