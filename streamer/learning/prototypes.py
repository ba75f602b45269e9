"""Chooses real crops as prototypes."""

from collections.abc import Iterator
from itertools import islice, zip_longest

import numpy as np

from streamer.base.records import Integers
from streamer.classifier.hausdorff import Bags, Embedding, embedding_graph

_CANDIDATES = 200


def choose(bags: Bags, labels: Integers, count: int) -> Integers:
    """Rows of `bags`. Classes take turns, largest first, so any leading part of the list is a fair choice too."""
    order = np.argsort(-np.bincount(labels), kind="stable")
    turns = zip_longest(*(_by_coverage(bags, np.flatnonzero(labels == label)[:_CANDIDATES]) for label in order))
    return np.array(list(islice((row for turn in turns for row in turn if row is not None), count)))


def _by_coverage(bags: Bags, rows: Integers) -> Iterator[int]:
    """The most typical crop first, then each time the one that brings the class nearest to its prototypes."""
    if not len(rows):
        return
    distances = Embedding(embedding_graph(bags.take(rows)))(bags.take(rows))
    nearest, used = np.full(len(rows), distances.max()), np.zeros(len(rows), bool)
    for _ in rows:
        best = np.where(used, np.inf, np.minimum(distances, nearest[:, None]).sum(axis=0)).argmin()
        nearest, used[best] = np.minimum(nearest, distances[:, best]), True
        yield int(rows[best])
