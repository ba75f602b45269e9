"""What to label next. Each call looks at a bounded number of new objects, and remembers them for the next."""

import sqlite3
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from streamer.base.errors import InputError
from streamer.base.records import UNKNOWN, Floats, Integers, Json
from streamer.classifier.model import Model
from streamer.learning.teaching import audit
from streamer.learning.teaching.embedding_cache import Pool, picture_name
from streamer.store import picture_queries
from streamer.store.reader import connect

MOST_ITEMS = 500
_CPU_S = 0.2
# Of the newest, of the most doubtful, and from all over the folder.
_CANDIDATES = 1000
_MOST_GROUPED, _MOST_GROUPS = 1500, 24
# The greatest mean cosine distance between two groups that are joined.
_SPREAD = 0.12


class Gallery:
    """Names and probabilities are those of `model`, also for objects that an earlier model counted."""

    def __init__(self, folder: Path, model: Model | None) -> None:
        self._folder, self._model, self._pool = folder, model, Pool(model)
        self._hash = model.hash if model else None
        self._taught = {model.card.classes[k] for each in model.card.lessons for k in each.classes} if model else ()
        self._audit = audit.Queue(self._hash)

    def by_doubt(self, of: str | None, limit: int = 48) -> Json:
        """The least probable first. With no model, all are as doubtful, and the newest come first."""
        with connect(self._folder) as db:
            doubtful = [picture_queries.doubtful(db, shelf, _CANDIDATES) for shelf in self._shelves(of)]
            ids = self._gather(db, picture_queries.in_turn(*doubtful, self._candidates(db, of)), of)
        ids.sort(key=lambda n: self._pool.seen[n].probability or 0)
        return {"items": self._pool.items(ids[: _checked(limit)])}

    def by_likeness(self, to: int, limit: int = 48) -> Json:
        with connect(self._folder) as db:
            self._pool.take_in(db, [to] if 0 < to < 2**63 else [])
            if not (target := self._pool.seen.get(to)):
                raise InputError(f"Object {to} has no picture to compare with.")
            kinds = dict.fromkeys((target.counted_as, target.label or UNKNOWN, UNKNOWN))
            ids = self._gather(db, picture_queries.in_turn(*(self._candidates(db, kind) for kind in kinds)), None)
        order = np.argsort(-self._pool.directions(ids) @ target.direction, kind="stable")
        return {"items": self._pool.items(ids[i] for i in order[: _checked(limit)])}

    def newest(self, of: str | None, limit: int = 48) -> Json:
        with connect(self._folder) as db:
            ids = {n for shelf in self._shelves(of) for n in picture_queries.newest(db, shelf, _CANDIDATES)}
            found = self._gather(db, sorted(ids, reverse=True), of)
        return {"items": self._pool.items(found[: _checked(limit)])}

    def labelled(self, of: str, limit: int = 48) -> Json:
        """What people have called `of`, the latest first."""
        query = (
            "SELECT object_id FROM current_labels JOIN pictures USING (object_id) WHERE label = ?"
            " ORDER BY time DESC, object_id DESC LIMIT ?"
        )
        with connect(self._folder) as db:
            ids = [n for (n,) in db.execute(query, (of, _checked(limit)))]
            self._pool.take_in(db, ids)
        return {"items": [item | {"person_label": of} for item in self._pool.items(ids)]}

    def groups(self, limit: int = 48) -> Json:
        """Unknowns that look alike, the largest group first. `size` counts those looked at so far."""
        with connect(self._folder) as db:
            ids = self._gather(db, self._candidates(db, UNKNOWN), UNKNOWN)[:_MOST_GROUPED]
        return {
            "groups": [
                {"size": len(rows), "items": self._pool.items(ids[i] for i in rows[: _checked(limit)])}
                for rows in grouped(self._pool.directions(ids))[:_MOST_GROUPS]
            ]
        }

    def audit(self, limit: int = 24) -> Json:
        """`validates` is false while the model has counted nothing here, so that these labels cannot judge it."""
        with connect(self._folder) as db:
            ids = self._audit.waiting(db, _checked(limit))
            self._pool.take_in(db, ids)
        return {"items": self._pool.items(ids), "validates": self._audit.validates}

    def progress(self) -> Json:
        with connect(self._folder) as db:
            labels = dict(db.execute("SELECT label, count(*) FROM current_labels GROUP BY 1 ORDER BY 2 DESC, 1"))
            return {
                "labels": labels,
                "audit": audit.score(db, self._hash, self._model.card.classes if self._model else []),
            }

    def prototype_picture(self, n: int) -> bytes | None:
        """A PNG."""
        return self._model.file.members.get(picture_name(n)) if self._model else None

    def _shelves(self, of: str | None) -> list[str] | list[None]:
        if of is None:
            return [None]
        # A class that was just taught still lies among what earlier models called unknown.
        return [of, *picture_queries.shelves_of(UNKNOWN)] if of in self._taught else picture_queries.shelves_of(of)

    def _candidates(self, db: sqlite3.Connection, of: str | None) -> list[int]:
        ways = picture_queries.newest, picture_queries.spread
        return picture_queries.in_turn(*(find(db, shelf, _CANDIDATES) for shelf in self._shelves(of) for find in ways))

    def _gather(self, db: sqlite3.Connection, candidates: list[int], of: str | None) -> list[int]:
        """Add to the pool, and return all in it that can be offered, the newest first."""
        self._pool.take_in(db, picture_queries.unlabelled(db, candidates), _CPU_S)
        ids = [n for n, seen in self._pool.seen.items() if of in (None, seen.counted_as)]
        return picture_queries.unlabelled(db, sorted(ids, reverse=True))


def grouped(directions: Floats) -> list[Integers]:
    """The rows of each group, the largest group first and its most typical member first."""
    if len(directions) < 2:
        return [np.array([row]) for row in range(len(directions))]
    tree = linkage(squareform(np.maximum(1 - directions @ directions.T, 0), checks=False), "average")
    numbers = fcluster(tree, _SPREAD, "distance")
    groups = sorted((np.flatnonzero(numbers == n) for n in np.unique(numbers)), key=len, reverse=True)
    return [rows[np.argsort(-directions[rows] @ directions[rows].mean(axis=0), kind="stable")] for rows in groups]


def _checked(limit: int) -> int:
    if not 1 <= limit <= MOST_ITEMS:
        raise InputError(f"A gallery shows 1 to {MOST_ITEMS} objects at a time, not {limit}.")
    return limit
