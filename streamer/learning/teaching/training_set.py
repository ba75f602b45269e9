"""What a data folder has to teach with: its labels, and a sample of the objects that have none."""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.base.pixel_size import PixelSize
from streamer.base.records import UNKNOWN, Floats, Integers
from streamer.classifier.hausdorff import Bags
from streamer.classifier.lessons import Assessment
from streamer.classifier.model import BATCH, Model
from streamer.imaging.measure import measure_all
from streamer.learning.split import Mask
from streamer.store import annotations, picture_queries
from streamer.store.folder import Folder
from streamer.store.objects import by_id
from streamer.store.pictures import pictures_of

# Classes share the first equally, each with its latest labels.
_MOST_LABELS, _MOST_OF_A_CLASS = 6000, 500
_OF_EACH_SORT = 700


class TrainingSet(NamedTuple):
    ids: Integers  # the labelled objects, then the unlabelled
    labels: list[str]
    times: Floats  # when each label was given
    audited: Mask
    alongside: Mask  # of `ids`: from the runs that the labels are from
    given: Counter[str]  # every label that has a picture, used or not
    since: float
    pixel_size: PixelSize | None


def gather(folder: Folder) -> TrainingSet:
    rows = picture_queries.labelled(db := folder.db)
    given, taken, labelled = Counter(row[1] for row in rows), Counter[str](), []
    most = min(_MOST_OF_A_CLASS, _MOST_LABELS // max(1, len(given)) + 1)
    for row in rows:
        if taken[row[1]] < most:
            taken[row[1]] += 1
            labelled.append(row)
    ids, labels = [row[0] for row in labelled], [row[1] for row in labelled]
    times, audited = [row[2] for row in labelled], [row[3] for row in labelled]

    # A rare organism is most likely to be found again among the unknowns, and beside those that were labelled.
    sorts = [picture_queries.spread(db, None, 2 * _OF_EACH_SORT), picture_queries.newest(db, None, _OF_EACH_SORT // 2)]
    sorts += [picture_queries.spread(db, kind, _OF_EACH_SORT) for kind in picture_queries.quota_classes(UNKNOWN)]
    sorts += [picture_queries.in_turn(*(range(n + 1, n + 2 + _OF_EACH_SORT // len(ids)) for n in ids))[:_OF_EACH_SORT]]
    others = picture_queries.unlabelled(db, picture_queries.in_turn(*sorts))

    objects = by_id(folder, ids + others)
    runs = {objects[n].run.id for n in ids}
    sizes = sorted((size for n in ids if (size := objects[n].pixel_size)), key=lambda size: size.side)
    return TrainingSet(
        np.array(ids + others, int),
        labels,
        np.array(times),
        np.array(audited, bool),
        np.array([objects[n].run.id in runs for n in ids + others], bool),
        given,
        annotations.first_label_time(db),
        sizes[(len(sizes) - 1) // 2] if sizes else None,
    )


def assess(db: sqlite3.Connection, model: Model, ids: Sequence[int] | Integers) -> Assessment:
    """Only a batch of pictures is held at once. One that the quota has taken meanwhile is seen as blank."""
    parts = []
    for start in range(0, len(ids), BATCH):
        pictures = pictures_of(db, some := [int(n) for n in ids[start : start + BATCH]])
        crops = [pictures.get(n, np.zeros((8, 8), np.uint8)) for n in some]
        parts.append(model.assess(crops, measure_all(crops)))
    probabilities, known, foreign, vectors = (np.concatenate([part[k] for part in parts]) for k in range(4))
    bags = Bags(*(np.nan_to_num(np.concatenate([part.bags[k] for part in parts if part.bags])) for k in range(2)))
    return Assessment(probabilities, known, foreign, vectors, bags=bags)


def take(found: Assessment, rows: Integers | Mask | slice) -> Assessment:
    return Assessment(found.probabilities[rows], found.known[rows], found.foreign[rows], found.vectors[rows])


def counted(found: Assessment) -> Integers:
    """Class numbers, with -1 for unknown."""
    return np.where(found.known, found.probabilities.argmax(axis=1), -1)
