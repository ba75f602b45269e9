"""Classifies crops with a model file."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamer.base.errors import InputError
from streamer.base.pixel_size import PixelSize
from streamer.base.records import TOP_CLASSES, UNKNOWN, Floats, Image, Integers, Verdict
from streamer.classifier import file
from streamer.classifier.descriptors import Descriptor, Learned, Sift
from streamer.classifier.file import NETWORK, ModelFile
from streamer.classifier.graph import Graph
from streamer.classifier.hausdorff import Embedding
from streamer.classifier.labels import Labels
from streamer.classifier.lessons import Assessment, blend
from streamer.classifier.novelty import Screen
from streamer.classifier.own_network import OwnNetwork
from streamer.imaging.measure import Shape, measure

# onnxruntime keeps the memory of its largest batch.
BATCH = 32
# A whole classifier of the user's has no prototypes to judge by, only its own doubt.
_LEAST_OWN_PROBABILITY = 0.5


def load_model(name: str, prototypes: int | None = None) -> "Model":
    return Model(file.read(name), prototypes)


def descriptor_of(source: ModelFile) -> Descriptor:
    card, name = source.card, f"The network in {source.name}"
    if card.descriptors == "sift":
        return Sift(source.array("projection"))
    if card.network_input:
        return OwnNetwork(source[NETWORK], card.network_input, name)
    return Learned(source[NETWORK], name)


class Model:
    def __init__(self, source: ModelFile, prototypes: int | None = None) -> None:
        self.file, self.card = source, source.card
        heads = {head.prototypes: head for head in self.card.heads}
        if prototypes is not None and prototypes not in heads:
            raise InputError(f"{source.name} has heads for {', '.join(map(str, heads))} prototypes, not {prototypes}.")
        self.head = self.card.heads[0] if prototypes is None else heads[prototypes]
        # Another head gives other counts, so it is another model.
        variant = b"" if self.head is self.card.heads[0] else b"%d" % self.head.prototypes
        self.hash = hashlib.sha256(source.data + variant).hexdigest()[:12]
        card, taught = self.card, max((lesson.until for lesson in self.card.lessons), default=0.0)
        self.labels = Labels(self.hash, card.classes, self.head.confusion, card.prior, card.worms, taught)
        try:
            self._open(source)
        except InputError:
            raise
        except Exception as error:  # parts that do not fit together fail in numpy or onnxruntime, in many ways
            raise source.damaged(error) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.file.data, self.file.name, self.head.prototypes)

    def wrong_scale(self, size: PixelSize | None) -> str | None:
        suits = self.card.domain.um_per_px
        if size is None or suits is None or suits[0] <= size.side <= suits[1]:
            return None
        return (
            f"the model does not fit: it suits pixels of {suits[0]:g} to {suits[1]:g} µm, and these are {size.side:g}"
        )

    def classify(self, crops: Sequence[Image], shapes: Sequence[Shape]) -> list[Verdict]:
        verdicts = []
        # Our own network is small enough for more, which spreads the cost of the steps after it.
        batch = BATCH if self.card.network_input else 2 * BATCH
        step = -(-len(crops) // max(1, round(len(crops) / batch))) or 1
        for start in range(0, len(crops), step):
            outlines = shapes[start : start + step]
            probabilities, known, strange, *_ = self.assess(crops[start : start + step], outlines)
            foreign = strange.tolist()
            top, chance = _top_classes(probabilities), probabilities.max(axis=1).tolist()
            best = top[:, 0, 0].tolist()
            for i, shape in enumerate(outlines):
                label = self.card.classes[best[i]]
                counted_as = label if known[i] and shape.area else UNKNOWN
                verdicts.append(Verdict(label, round(chance[i], 4), counted_as, foreign[i], top[i].tobytes()))
        return verdicts

    def assess(self, crops: Sequence[Image], shapes: Sequence[Shape]) -> Assessment:
        """For one batch, what its verdicts are made from."""
        found = self._assess_untaught(crops, shapes)
        for lesson, graph in zip(self.card.lessons, self._lessons, strict=True):
            found = blend(found, graph.run(found.vectors)[0], lesson.classes)
        return found

    def _open(self, source: ModelFile) -> None:
        self._descriptor = descriptor_of(source)
        self._lessons = [
            Graph(source[file.lesson_name(n)], f"A lesson in {source.name}") for n in range(len(self.card.lessons))
        ]
        if size := self.head.prototypes:
            self._embedding = Embedding(source[file.embedding_name(size)], f"The embedding in {source.name}")
            self._classifier = Graph(source[file.head_name(size)], f"The head in {source.name}")
        if self.card.descriptors != "whole":
            self._screen = Screen(*map(source.array, Screen._fields))
        blank = np.zeros((8, 8), np.uint8)
        classes = len(self.card.classes)
        if self.assess([blank], [measure(blank)])[0].shape != (1, classes):
            raise source.damaged("its head and its classes differ in number")
        if self.head.confusion and (np.shape(self.head.confusion), len(self.card.prior)) != (
            (classes, classes + 1),
            classes,
        ):
            raise source.damaged("its confusions and its classes differ in number")

    def _assess_untaught(self, crops: Sequence[Image], shapes: Sequence[Shape]) -> Assessment:
        none = np.zeros(len(crops), bool)
        if self.card.descriptors == "whole" and isinstance(self._descriptor, OwnNetwork):
            probabilities = np.nan_to_num(self._descriptor.probabilities(crops, shapes))
            return Assessment(probabilities, probabilities.max(axis=1) >= _LEAST_OWN_PROBABILITY, none)
        bags, vectors = self._descriptor(crops, shapes)
        if not self.head.prototypes:
            # All that this model knows is in its lessons.
            even = np.full((len(crops), len(self._screen.centres)), 1 / len(self._screen.centres), np.float32)
            vectors = np.nan_to_num(vectors)
            return Assessment(even, none, self._screen.foreign(vectors), vectors, vectors[:, :0], bags)
        distances = self._embedding(bags)
        features = np.hstack([distances, vectors])
        # onnxruntime gives NaN an ordinary label.
        finite = np.isfinite(features).all(axis=1)
        if not finite.all():
            features[~finite] = distances[~finite] = vectors[~finite] = 0
        probabilities = self._classifier.run(features, outputs=["probabilities"])[0]
        familiarity = (self._screen.signs(probabilities, distances, vectors) * self.head.sign_weights).sum(axis=1)
        foreign = self._screen.foreign(vectors)
        known = finite & (familiarity >= self.head.least_familiarity) & ~foreign
        return Assessment(probabilities, known, foreign, vectors, distances, bags)


def _top_classes(probabilities: Floats) -> Integers:
    """(crops, TOP_CLASSES, 2): class numbers, and thousandths that sum to 1000."""
    order = np.argsort(-probabilities, axis=1, kind="stable")[:, :TOP_CLASSES]
    top = np.maximum(np.take_along_axis(probabilities, order, axis=1), 1e-9)
    found = np.zeros((len(order), TOP_CLASSES, 2), "<u2")
    found[:, : order.shape[1]] = np.stack([order, 1000 * top / top.sum(axis=1, keepdims=True)], axis=2)
    found[:, 0, 1] += 1000 - found[:, :, 1].sum(axis=1, dtype=found.dtype)
    return found


def _unpickle(data: bytes, name: str, prototypes: int) -> Model:
    return Model(ModelFile(data, name), prototypes)
