"""What to label next. Each call looks at a bounded number of new objects, and remembers them for the next."""

from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from streamer.base.errors import InputError
from streamer.base.records import UNKNOWN, Floats, Integers, Json
from streamer.classifier.model import Model
from streamer.learning.teaching import audit
from streamer.learning.teaching.embedding_cache import EmbeddingCache, picture_name
from streamer.store import annotations, picture_queries
from streamer.store.folder import Folder
from streamer.store.picture_queries import in_turn

MOST_ITEMS = 500
# Crops that are embedded for one answer. A fixed number, so that every computer gives the same one.
_AT_ONCE = 640
# Of the newest, of the most doubtful, and from all over the folder.
_CANDIDATES = 1000
_MOST_GROUPED, _MOST_GROUPS = 1500, 24
# The greatest mean cosine distance between two groups that are joined.
_SPREAD = 0.12


class Gallery:
    """Names and probabilities are those of `model`, also for objects that an earlier model counted."""

    def __init__(self, folder: Path, model: Model | None) -> None:
        self._folder, self._model, self._cache = folder, model, EmbeddingCache(model)
        self._hash = model.hash if model else None
        self._taught = {model.card.classes[k] for each in model.card.lessons for k in each.classes} if model else ()
        self._audit = audit.AuditQueue(self._hash)

    def by_doubt(self, of: str | None, limit: int = 48) -> Json:
        """The least probable first. With no model, all are as doubtful, and the newest come first."""
        with Folder(self._folder) as folder:
            doubtful = [picture_queries.doubtful(folder.db, kind, _CANDIDATES) for kind in self._quota_classes(of)]
            ids, extent = self._gather(folder, in_turn(*doubtful, self._candidates(folder, of)), of)
        ids.sort(key=lambda n: self._cache.seen[n].probability or 0)
        return {"items": self._cache.items(ids[: _checked(limit)])} | extent

    def by_likeness(self, to: int, limit: int = 48) -> Json:
        with Folder(self._folder) as folder:
            self._cache.take_in(folder, [to] if 0 < to < 2**63 else [])
            if not (target := self._cache.seen.get(to)):
                raise InputError(f"Object {to} has no picture to compare with.")
            kinds = dict.fromkeys((target.counted_as, target.label or UNKNOWN, UNKNOWN))
            ids, extent = self._gather(folder, in_turn(*(self._candidates(folder, kind) for kind in kinds)), None)
        order = np.argsort(-self._cache.directions(ids) @ target.direction, kind="stable")
        return {"items": self._cache.items(ids[i] for i in order[: _checked(limit)])} | extent

    def newest(self, of: str | None, limit: int = 48) -> Json:
        with Folder(self._folder) as folder:
            ids = {n for kind in self._quota_classes(of) for n in picture_queries.newest(folder.db, kind, _CANDIDATES)}
            found, extent = self._gather(folder, sorted(ids, reverse=True), of)
        return {"items": self._cache.items(found[: _checked(limit)])} | extent

    def labelled(self, of: str, limit: int = 48) -> Json:
        """What people have called `of`, the latest first."""
        with Folder(self._folder) as folder:
            ids = [row[0] for row in picture_queries.labelled(folder.db, of)[: _checked(limit)]]
            self._cache.take_in(folder, ids)
        return {"items": [item | {"person_label": of} for item in self._cache.items(ids)]}

    def groups(self, limit: int = 48) -> Json:
        """Unknowns that look alike, the largest group first. `size` counts those looked at so far."""
        with Folder(self._folder) as folder:
            ids, extent = self._gather(folder, self._candidates(folder, UNKNOWN), UNKNOWN)
        groups = grouped(self._cache.directions(ids[:_MOST_GROUPED]))[:_MOST_GROUPS]
        found = [
            {"size": len(rows), "items": self._cache.items(ids[i] for i in rows[: _checked(limit)])} for rows in groups
        ]
        return {"groups": found} | extent

    def audit(self, limit: int = 24) -> Json:
        """`validates` is false while the model has counted nothing here, so that these labels cannot judge it."""
        with Folder(self._folder) as folder:
            ids = self._audit.waiting(folder, _checked(limit))
            self._cache.take_in(folder, ids)
        return {"items": self._cache.items(ids), "validates": self._audit.validates}

    def progress(self) -> Json:
        with Folder(self._folder) as folder:
            return {"labels": annotations.label_counts(folder.db), "audit": audit.score(folder, self._hash)}

    def prototype_picture(self, n: int) -> bytes | None:
        """A PNG."""
        return self._model.file.members.get(picture_name(n)) if self._model else None

    def _quota_classes(self, of: str | None) -> list[str] | list[None]:
        if of is None:
            return [None]
        # A class that was just taught still lies among what earlier models called unknown.
        return (
            [of, *picture_queries.quota_classes(UNKNOWN)] if of in self._taught else picture_queries.quota_classes(of)
        )

    def _candidates(self, folder: Folder, of: str | None) -> list[int]:
        ways = picture_queries.newest, picture_queries.spread
        return in_turn(*(find(folder.db, kind, _CANDIDATES) for kind in self._quota_classes(of) for find in ways))

    def _gather(self, folder: Folder, candidates: list[int], of: str | None) -> tuple[list[int], Json]:
        """Add to the cache. Returns all in it that can be offered, the newest first, and how far it has looked."""
        candidates, seen = picture_queries.unlabelled(folder.db, candidates), self._cache.seen
        self._cache.take_in(folder, candidates, _AT_ONCE)
        ids = sorted((n for n, each in seen.items() if of in (None, each.counted_as)), reverse=True)
        extent = {"looked_at": sum(n in seen for n in candidates), "candidates": len(candidates)}
        return picture_queries.unlabelled(folder.db, ids), extent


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
