"""Finds stored pictures in bounded time, however large the data folder."""

import sqlite3
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from streamer.base.records import UNKNOWN
from streamer.store.pictures import UNSEEN
from streamer.store.schema import AMONG, text

# Doubtful objects are looked for among this many of the newest.
_RECENT = 10_000


def quota_classes(counted_as: str) -> list[str]:
    return [UNKNOWN, UNSEEN] if counted_as == UNKNOWN else [counted_as]


def newest(db: sqlite3.Connection, kind: str | None, count: int) -> list[int]:
    """`kind` is a class of the quota. None means all of them, here and below."""
    query = f"SELECT object_id FROM pictures WHERE {_on(kind)} ORDER BY object_id DESC LIMIT :count"
    return [n for (n,) in db.execute(query, {"kind": kind, "count": count})]


def extent(db: sqlite3.Connection, kind: str | None) -> range:
    """From the first id with a picture to the last."""
    ends = (f"(SELECT {end}(object_id) FROM pictures WHERE {_on(kind)})" for end in ("min", "max"))
    first, last = db.execute(f"SELECT {', '.join(ends)}", {"kind": kind}).fetchone()
    return range(0) if first is None else range(first, last + 1)


def spread(db: sqlite3.Connection, kind: str | None, count: int) -> list[int]:
    """Up to `count` from all over the folder. Any leading part is spread too, and most stay as the folder grows."""
    ids = extent(db, kind)
    step = 1 << ((max(len(ids), 1) - 1) // count).bit_length()
    marks = sorted(range(ids.start // step * step, ids.stop, step), key=lambda mark: f"{mark:064b}"[::-1])
    query = f"SELECT (SELECT min(object_id) FROM pictures WHERE {_on(kind)} AND object_id >= value) FROM json_each(:at)"
    return list(dict.fromkeys(n for (n,) in db.execute(query, {"kind": kind, "at": text(marks)}) if n))


def doubtful(db: sqlite3.Connection, kind: str | None, count: int) -> list[int]:
    """By the probability that was stored first, which another model may have given."""
    recent = f"SELECT object_id FROM pictures WHERE {_on(kind)} ORDER BY object_id DESC LIMIT {_RECENT}"
    query = f"SELECT object_id FROM ({recent}) CROSS JOIN verdicts USING (object_id) ORDER BY probability LIMIT :count"
    return [n for (n,) in db.execute(query, {"kind": kind, "count": count})]


def in_turn(*lists: Iterable[int]) -> list[int]:
    return list(dict.fromkeys(n for turn in zip_longest(*lists) for n in turn if n is not None))


def pictured(db: sqlite3.Connection, ids: Sequence[int], most: int = -1) -> list[int]:
    """Those that still have a picture, in the same order."""
    query = "SELECT object_id FROM json_each(?) CROSS JOIN pictures ON object_id = value LIMIT ?"
    return [n for (n,) in db.execute(query, (text(ids), most))]


def unlabelled(db: sqlite3.Connection, ids: Sequence[int]) -> list[int]:
    """Those that still have a picture and no label, in the same order."""
    labelled = {n for (n,) in db.execute(f"SELECT object_id FROM current_labels WHERE object_id {AMONG}", (text(ids),))}
    return [n for n in pictured(db, ids) if n not in labelled]


def labelled(db: sqlite3.Connection, label: str | None = None) -> list[tuple[int, str, float, bool]]:
    """Each picture with this label or any, the latest first: its id, label and time, and whether an audit gave it."""
    query = "SELECT object_id, label, time, how = 'audit' FROM current_labels JOIN pictures USING (object_id)"
    return db.execute(f"{query} WHERE label = coalesce(?, label) ORDER BY time DESC, object_id", (label,)).fetchall()


def _on(kind: str | None) -> str:
    return "true" if kind is None else "quota_class = :kind"
