"""Adds a lesson to a model, and keeps the rest of its card true."""

import sqlite3
from collections import Counter

import msgspec
import numpy as np
from msgspec.structs import replace

from streamer import __version__
from streamer.base.records import UNIDENTIFIED, Floats, Integers
from streamer.classifier import file
from streamer.classifier.file import Head, Lesson, ModelFile
from streamer.classifier.graph import Graph
from streamer.classifier.hausdorff import embedding_graph
from streamer.classifier.lessons import Assessment, blend
from streamer.classifier.model import Model
from streamer.classifier.novelty import Screen
from streamer.imaging.decode import encode
from streamer.learning import prototypes, split
from streamer.learning.teaching import lesson
from streamer.learning.teaching.base import BEFORE, members_of
from streamer.learning.teaching.embedding_cache import PROTOTYPES, picture_name
from streamer.learning.teaching.training_set import TrainingSet, assess, counted, take
from streamer.store.pictures import pictures_of

# A new class needs this many labels. Fewer still show what the other classes are not.
LEAST = 5
_PROTOTYPES_EACH = 4
_LEAST_PRIOR, _MOST_PRIOR = 0.005, 0.5
# For a first model, the shipped model's classes stand for organisms yet to come, unless they are this like a label.
_SAME_ORGANISM = 0.8
_BLURRED = 0.5


def teachable(training_set: TrainingSet, known: list[str]) -> list[str]:
    return sorted(name for name, count in Counter(training_set.labels).items() if count >= LEAST or name in known)


class Extension:
    """`before` and `after` are of all the training set's objects. `held` marks the labels that `verdicts` can judge."""

    def __init__(self, db: sqlite3.Connection, base: Model, training_set: TrainingSet) -> None:
        self._db, self._base, self._training_set = db, base, training_set
        self._first = not base.head.prototypes and not base.card.lessons
        self._old = 0 if self._first else len(base.card.classes)
        self.taught = teachable(training_set, base.card.classes)
        self.classes = list(dict.fromkeys(base.card.classes + self.taught))
        self._columns = [self.classes.index(name) for name in self.taught]
        self._truth = np.array(
            [self.classes.index(name) if name in self.taught else -1 for name in training_set.labels]
        )
        self._screen = Screen(*map(base.file.array, Screen._fields))
        self.before = assess(db, base, training_set.ids)
        self._labelled = take(self.before, slice(len(self._truth)))
        self._examples = self._gather_examples()
        self._graph, blur = lesson.fit(self._examples, self._screen)
        self.blurred = [name for name, each in zip(self.taught, blur, strict=True) if each > _BLURRED]
        self.after = blend(self.before, _run(self._graph, self.before.vectors), self._columns)

    def cross_validate(self) -> None:
        """Give each label the shares of a lesson that was fitted without it."""
        kinds = np.unique(self._training_set.labels, return_inverse=True)[1]
        self._shares = np.zeros((len(kinds), len(self.taught) + 1), np.float32)
        self.held = np.zeros(len(kinds), bool)
        for fold in split.folds(split.ranks(list(self._labelled.vectors), kinds), kinds):
            graph = lesson.fit(self._examples.take(~fold), self._screen).graph
            self._shares[fold] = _run(graph, self._labelled.vectors[fold])
            self.held |= fold
        self.verdicts = counted(blend(self._labelled, self._shares, self._columns))

    def model(self, parent: str | None) -> Model:
        card, training_set, number = self._base.card, self._training_set, len(self._base.card.lessons)
        assert self.before.bags
        rows = np.flatnonzero(self._truth >= 0)
        wanted = _PROTOTYPES_EACH * max(1, sum(column >= self._old for column in self._columns))
        # An old class has its prototypes, unless the lesson is only corrections.
        rows = rows[self._truth[rows] >= self._old] if max(self._columns) >= self._old else rows
        chosen = rows[prototypes.choose(self.before.bags.take(rows), self._truth[rows], wanted)]
        members = members_of(self._base) | {
            file.lesson_name(number): self._graph,
            file.lesson_name(number, PROTOTYPES): embedding_graph(self.before.bags.take(chosen)),
            file.lesson_name(number, BEFORE): msgspec.json.encode(card),
        }
        ids = training_set.ids[chosen].tolist()
        for object_id, crop in pictures_of(self._db, ids).items():
            members[picture_name(len(card.prototype_classes) + ids.index(object_id))] = encode(crop)

        images = np.bincount(self._truth[self._truth >= 0], minlength=len(self.classes))
        images[: len(card.images)] += np.array(card.images, int)
        worms = file.read(file.SHIPPED).card.worms
        taught = replace(
            card,
            software=__version__,
            classes=self.classes,
            heads=[self._judged(head) for head in card.heads],
            images=images.tolist(),
            prior=self._prior().tolist(),
            prototype_classes=card.prototype_classes + self._truth[chosen].tolist(),
            worms={name: worms[name] for name in self.classes[self._old :] if name in worms} | card.worms,
            lessons=[
                *card.lessons,
                Lesson(parent, training_set.since, float(training_set.times.max()), self._columns, len(chosen)),
            ],
        )
        return Model(ModelFile(file.pack(taught, members, {}), "the taught model"))

    def _gather_examples(self) -> lesson.Examples:
        count, known = len(self._truth), self.before.known
        directions = lesson.directions(self.before.vectors, self._screen)
        believed = np.zeros((count, len(self.classes)))
        believed[:, : len(self._base.card.classes)] = self._labelled.probabilities * known[:count, None]
        centres = file.read(file.SHIPPED).array("centres") if self._first else self._screen.centres
        centres = centres[centres.any(axis=1)]
        centres = centres / np.linalg.norm(centres, axis=1, keepdims=True)
        if self._first:
            centres = centres[(centres @ directions[:count].T).max(axis=1) < _SAME_ORGANISM]
        # What people could not identify is no one organism, and must not gather its look-alikes.
        spreads = np.array([column >= self._old and self.classes[column] != UNIDENTIFIED for column in self._columns])
        return lesson.Examples(
            directions[:count],
            self._truth[:, None] == self._columns,
            believed[:, self._columns],
            directions[count:],
            known[count:],
            centres,
            spreads,
        )

    def _judged(self, head: Head) -> Head:
        """A new class's confusions are its held-out labels'. An old one's gain only audits, which are a fair sample."""
        found: Assessment = self._labelled
        if head.prototypes != self._base.head.prototypes:
            found = assess(
                self._db, Model(self._base.file, head.prototypes), self._training_set.ids[: len(self._truth)]
            )
        confusion = np.zeros((len(self.classes), len(self.classes) + 1))
        if head.confusion:
            confusion[: self._old, [*range(self._old), -1]] = head.confusion
        rows = self.held & (self._truth >= 0) & ((self._truth >= self._old) | self._training_set.audited)
        verdicts: Integers = counted(blend(found, self._shares, self._columns))
        np.add.at(confusion, (self._truth[rows], verdicts[rows]), 1)
        return replace(head, confusion=confusion.tolist())

    def _prior(self) -> Floats:
        """A new class's probabilities assume that it is as common as it was here."""
        seen = counted(self.after)
        shares = np.bincount(seen[seen >= 0], minlength=len(self.classes))[self._old :] / len(seen)
        shares = np.clip(shares, _LEAST_PRIOR, _MOST_PRIOR)
        prior = np.append(np.array(self._base.card.prior) * max(1 - shares.sum(), _MOST_PRIOR), shares)
        return np.asarray(prior / prior.sum())


def _run(graph: bytes, vectors: Floats) -> Floats:
    return Graph(graph, "The lesson").run(vectors)[0]
