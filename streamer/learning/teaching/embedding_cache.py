"""A bounded memory of what the model in use makes of stored objects."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamer.base.records import UNKNOWN, Floats, Image, Json
from streamer.classifier import file
from streamer.classifier.hausdorff import Embedding
from streamer.classifier.lessons import Assessment
from streamer.classifier.model import BATCH, Model, descriptor_of
from streamer.classifier.novelty import SUMMARY
from streamer.imaging.measure import measure_all
from streamer.store.folder import Folder
from streamer.store.objects import counted_by
from streamer.store.pictures import pictures_of

MOST = 6000
_NEAREST = 3
PROTOTYPES = "prototypes.onnx"


class Seen(NamedTuple):
    counted_as: str
    label: str | None
    probability: float | None
    nearest: list[tuple[int, float]]  # prototypes, with their distances
    direction: Floats  # of unit length; like objects point the same way


def picture_name(prototype: int) -> str:
    return f"prototypes/{prototype}.png"


class EmbeddingCache:
    def __init__(self, model: Model | None) -> None:
        self._model = model
        self.seen: dict[int, Seen] = {}  # the longest unused first
        # Likeness is always a learned network's, so that one scale of distance serves every model.
        learned = model and model.card.descriptors == "learned"
        self._shipped = None if learned else descriptor_of(file.read(file.SHIPPED))
        self._taught: list[Embedding] = []
        self._prototypes: list[int] = []
        if model:
            lessons, count = model.card.lessons, len(model.card.prototype_classes)
            self._taught = [Embedding(model.file[file.lesson_name(n, PROTOTYPES)]) for n in range(len(lessons))]
            added = sum(lesson.prototypes for lesson in lessons)
            self._prototypes = [*range(model.head.prototypes), *range(count - added, count)]

    def take_in(self, folder: Folder, ids: Sequence[int], most_new: int = MOST) -> None:
        """Look at the first of those that have not yet been seen."""
        self.seen |= {n: self.seen.pop(n) for n in ids[:MOST] if n in self.seen}
        missing = [n for n in ids[:MOST] if n not in self.seen][:most_new]
        # What this model counted stands, since a run that it does not fit makes even familiar crops unknown.
        stored = counted_by(folder, self._model.hash, missing) if self._model else {}
        for start in range(0, len(missing), BATCH):
            if crops := pictures_of(folder.db, missing[start : start + BATCH]):
                self._look(crops, stored)
        for n in list(self.seen)[:-MOST]:
            del self.seen[n]

    def directions(self, ids: Sequence[int]) -> Floats:
        return np.array([self.seen[n].direction for n in ids]).reshape(len(ids), SUMMARY)

    def items(self, ids: Iterable[int]) -> list[Json]:
        return [
            {
                "id": n,
                "counted_as": seen.counted_as,
                "label": seen.label,
                "probability": seen.probability,
                "nearest": self._nearest(seen),
            }
            for n in ids
            if (seen := self.seen.get(n))
        ]

    def _nearest(self, seen: Seen) -> list[Json]:
        if not self._model:
            return []
        card, members = self._model.card, self._model.file.members
        return [
            {
                "class": card.classes[card.prototype_classes[n]],
                "distance": round(distance, 3),
                "prototype": n,
                "picture": picture_name(n) in members,
            }
            for n, distance in seen.nearest
        ]

    def _look(self, pictures: dict[int, Image], stored: dict[int, str]) -> None:
        crops, model = list(pictures.values()), self._model
        shapes = measure_all(crops)
        found = model.assess(crops, shapes) if model else None
        vectors = self._shipped(crops, shapes).vectors if self._shipped else found.vectors if found else np.empty(0)
        summary = np.nan_to_num(vectors[:, -SUMMARY:])
        directions = summary / (np.linalg.norm(summary, axis=1, keepdims=True) + np.float32(1e-6))
        if not (model and found):
            self.seen |= {n: Seen(UNKNOWN, None, None, [], directions[i].copy()) for i, n in enumerate(pictures)}
            return
        distances = self._distances(found)
        for i, n in enumerate(pictures):
            label, chance = model.card.classes[found.probabilities[i].argmax()], float(found.probabilities[i].max())
            counted_as = stored.get(n, label if found.known[i] and shapes[i].area else UNKNOWN)
            nearest = [(self._prototypes[k], float(distances[i, k])) for k in distances[i].argsort()[:_NEAREST]]
            self.seen[n] = Seen(counted_as, label, round(chance, 4), nearest, directions[i].copy())

    def _distances(self, found: Assessment) -> Floats:
        if found.bags is None:
            return np.empty((len(found.known), 0))
        return np.hstack([found.distances, *(embed(found.bags) for embed in self._taught)])
