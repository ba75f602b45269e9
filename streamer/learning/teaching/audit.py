"""The random audit: a fair sample of what a model counted, and how much of it was right."""

import bisect
import random
import sqlite3
from collections.abc import Iterator

from streamer.base.records import UNKNOWN, Json
from streamer.store import picture_queries
from streamer.store.schema import text

# Four screens, which give the accuracy to within a tenth or better.
NEEDED = 96
_DRAWS_AT_ONCE, _MOST_DRAWS = 64, 4096
_TRIES_FOR_EACH = 20

# Labels that may have trained a model cannot judge it. A label that was put right later is still an audit's.
_JUDGED = """
    SELECT counted_as, current_labels.label FROM current_labels
    CROSS JOIN objects ON objects.id = object_id CROSS JOIN parts USING (run_id, part)
    WHERE model = :model AND misfit IS NULL AND object_id IN (
        SELECT object_id FROM labels WHERE sitting IN (
            SELECT id FROM sittings WHERE how = 'audit' AND id NOT IN (SELECT sitting FROM undone)
            AND time > (SELECT coalesce(json_extract(labels, '$.taught_until'), 0) FROM models WHERE hash = :model)))
"""


def validated(db: sqlite3.Connection, model_hash: str | None) -> bool:
    """Whether enough of this model's counts have been audited. `db` is from `store.reader.connect`."""
    return len(db.execute(f"{_JUDGED} LIMIT {NEEDED}", {"model": model_hash}).fetchall()) == NEEDED


def score(db: sqlite3.Connection, model_hash: str | None, classes: list[str]) -> Json:
    """`unknown` is right for whatever the model has no class for. `needed` is the number to judge in all."""
    from scipy.special import betaincinv

    pairs = db.execute(_JUDGED, {"model": model_hash}).fetchall()
    named = set(classes) - {"unidentified"}
    judged = len(pairs)
    right = sum(counted == label or (counted == UNKNOWN and label not in named) for counted, label in pairs)
    # The exact interval of Clopper and Pearson.
    low = float(betaincinv(right, judged - right + 1, 0.025)) if right else 0.0
    high = float(betaincinv(right + 1, judged - right, 0.975)) if right < judged else 1.0
    return {
        "judged": judged,
        "right": right,
        "accuracy": round(right / judged, 4) if judged else None,
        "accuracy_95": [round(low, 4), round(high, 4)] if judged else None,
        "validated": judged >= NEEDED,
        "needed": NEEDED,
    }


class Queue:
    """Hands out one batch until all of it is labelled, so that hard objects cannot be passed over."""

    def __init__(self, model_hash: str | None) -> None:
        self._model = model_hash
        self._batch: list[int] = []
        self._random = random.Random()
        # False while the model has counted nothing here. The sample is then of all objects, and judges no model.
        self.validates = False

    def waiting(self, db: sqlite3.Connection, limit: int) -> list[int]:
        query = "SELECT run_id, part, objects FROM parts WHERE objects"
        parts = db.execute(f"{query} AND model = ? AND misfit IS NULL", (self._model,)).fetchall()
        if self.validates != bool(parts) or not picture_queries.unlabelled(db, self._batch):
            self.validates = bool(parts)
            # Starting the program again is no way out of a batch either, unless more has been counted since.
            (done,) = db.execute("SELECT count(*) FROM current_labels WHERE how = 'audit'").fetchone()
            self._random.seed(f"{self._model} {done // limit}")
            self._batch = self._draw(db, parts or db.execute(query).fetchall(), limit)
        return picture_queries.unlabelled(db, self._batch)[:limit]

    def _draw(self, db: sqlite3.Connection, parts: list[tuple[int, int, int]], count: int) -> list[int]:
        drawn: dict[int, None] = {}
        spans: dict[tuple[int, int], range] = {}
        query = (
            "SELECT objects.id, counted_as FROM json_each(?) CROSS JOIN objects ON objects.id = value"
            " WHERE run_id = ? AND part = ? LIMIT 1"
        )
        sizes = [size for *_, size in parts]
        for run, part, _ in self._random.choices(parts, sizes, k=_TRIES_FOR_EACH * count) if parts else ():
            if (run, part) not in spans:
                spans[run, part] = _span(db, run, part)
            rows = (db.execute(query, (ids, run, part)).fetchone() for ids in self._guesses(spans[run, part]))
            row = next(filter(None, rows), None)
            chosen = row and (row[0] if picture_queries.picture(db, row[0]) is not None else self._stand_in(db, row[1]))
            if chosen and picture_queries.unlabelled(db, [chosen]):
                drawn[chosen] = None
            if len(drawn) == count:
                break
        return list(drawn)

    def _stand_in(self, db: sqlite3.Connection, counted_as: str) -> int | None:
        """The quota takes common classes' pictures first. Another of the same class keeps the mix as it was counted."""
        query = (
            "SELECT object_id FROM json_each(?) CROSS JOIN pictures INDEXED BY pictures_by_shelf"
            " ON shelf = ? AND object_id = value CROSS JOIN objects ON objects.id = object_id"
            " CROSS JOIN parts USING (run_id, part) WHERE NOT ? OR (model = ? AND misfit IS NULL) LIMIT 1"
        )
        for shelf in picture_queries.shelves_of(counted_as):
            for ids in self._guesses(picture_queries.extent(db, shelf)):
                if row := db.execute(query, (ids, shelf, self.validates, self._model)).fetchone():
                    return int(row[0]) if picture_queries.picture(db, row[0]) is not None else None
        return None

    def _guesses(self, ids: range) -> Iterator[str]:
        """Random ids. The first that suits is a fair draw; the next id after a random one would favour sparse water."""
        for _ in range(_MOST_DRAWS // _DRAWS_AT_ONCE if ids else 0):
            yield text(self._random.choices(ids, k=_DRAWS_AT_ONCE))


def _span(db: sqlite3.Connection, run: int, part: int) -> range:
    """The ids among which a part's objects lie. Other runs' may lie between them."""
    query = "SELECT id FROM objects WHERE run_id = ? ORDER BY window {0}, id {0} LIMIT 1"
    first, last = (db.execute(query.format(way), (run,)).fetchone() for way in ("ASC", "DESC"))
    if not first:
        return range(0)

    def part_at(number: int) -> int:
        query = "SELECT part FROM objects WHERE id >= ? AND +run_id = ? ORDER BY id LIMIT 1"
        return int(db.execute(query, (number, run)).fetchone()[0])

    ids = range(first[0], last[0] + 1)
    return ids[bisect.bisect_left(ids, part, key=part_at) : bisect.bisect_right(ids, part, key=part_at)]
