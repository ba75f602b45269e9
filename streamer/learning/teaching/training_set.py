"""What a data folder has to teach with: its labels, and a sample of the objects that have none."""

import sqlite3
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.base.records import UNKNOWN, Floats, Integers
from streamer.classifier.hausdorff import Bags
from streamer.classifier.lessons import Assessment
from streamer.classifier.model import BATCH, Model
from streamer.imaging.measure import measure_all
from streamer.learning.split import Mask
from streamer.store import picture_queries
from streamer.store.schema import text

# Classes share the first equally, each with its latest labels.
_MOST_LABELS, _MOST_OF_A_CLASS = 6000, 500
_OF_EACH_SORT = 700


class Material(NamedTuple):
    ids: Integers  # the labelled objects, then the unlabelled
    labels: list[str]
    times: Floats  # when each label was given
    audited: Mask
    alongside: Mask  # of `ids`: from the runs that the labels are from
    given: Counter[str]  # every label that has a picture, used or not
    since: float
    um_per_px: float | None


def gather(db: sqlite3.Connection) -> Material:
    rows = db.execute(
        "SELECT object_id, label, time, how = 'audit' FROM current_labels JOIN pictures USING (object_id)"
        " ORDER BY time DESC, object_id"
    ).fetchall()
    given, taken, labelled = Counter(row[1] for row in rows), Counter[str](), []
    most = min(_MOST_OF_A_CLASS, _MOST_LABELS // max(1, len(given)) + 1)
    for row in rows:
        if taken[row[1]] < most and picture_queries.picture(db, row[0]) is not None:
            taken[row[1]] += 1
            labelled.append(row)
    ids, labels, times, audited = ([row[k] for row in labelled] for k in range(4))

    # A rare organism is most likely to be found again among the unknowns, and beside those that were labelled.
    sorts = [picture_queries.spread(db, None, 2 * _OF_EACH_SORT), picture_queries.newest(db, None, _OF_EACH_SORT // 2)]
    sorts += [picture_queries.spread(db, shelf, _OF_EACH_SORT) for shelf in picture_queries.shelves_of(UNKNOWN)]
    sorts += [picture_queries.in_turn(*(range(n + 1, n + 2 + _OF_EACH_SORT // len(ids)) for n in ids))[:_OF_EACH_SORT]]
    others = [
        n
        for n in picture_queries.unlabelled(db, picture_queries.in_turn(*sorts))
        if picture_queries.picture(db, n) is not None
    ]

    query = "SELECT id, run_id FROM objects WHERE id IN (SELECT value FROM json_each(?))"
    run_of = dict(db.execute(query, (text(ids + others),)))
    runs = {run_of[n] for n in ids}
    query = "SELECT json_extract(state, '$.parts[#-1].settings.um_per_px') FROM runs WHERE id = ?"
    scale_of = {run: db.execute(query, (run,)).fetchone()[0] for run in runs}
    scales = [scale for n in ids if (scale := scale_of[run_of[n]])]
    return Material(
        np.array(ids + others, int),
        labels,
        np.array(times),
        np.array(audited, bool),
        np.array([run_of[n] in runs for n in ids + others], bool),
        given,
        db.execute("SELECT coalesce((SELECT time FROM sittings ORDER BY id LIMIT 1), 0)").fetchone()[0],
        statistics.median_low(scales) if scales else None,
    )


def assess(db: sqlite3.Connection, model: Model, ids: Sequence[int] | Integers) -> Assessment:
    """Only a batch of pictures is held at once. One that the quota has taken meanwhile is seen as blank."""
    parts = []
    for start in range(0, len(ids), BATCH):
        pictures = (picture_queries.picture(db, int(n)) for n in ids[start : start + BATCH])
        crops = [np.zeros((8, 8), np.uint8) if crop is None else crop for crop in pictures]
        parts.append(model.assess(crops, measure_all(crops)))
    probabilities, known, foreign, vectors = (np.concatenate([part[k] for part in parts]) for k in range(4))
    bags = Bags(*(np.nan_to_num(np.concatenate([part.bags[k] for part in parts if part.bags])) for k in range(2)))
    return Assessment(probabilities, known, foreign, vectors, bags=bags)


def take(found: Assessment, rows: Integers | Mask | slice) -> Assessment:
    return Assessment(found.probabilities[rows], found.known[rows], found.foreign[rows], found.vectors[rows])


def counted(found: Assessment) -> Integers:
    """Class numbers, with -1 for unknown."""
    return np.where(found.known, found.probabilities.argmax(axis=1), -1)
