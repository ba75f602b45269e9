"""Finds stored pictures in bounded time, however large the data folder."""

import sqlite3
from collections.abc import Iterable
from itertools import zip_longest

from streamer.base.errors import InputError
from streamer.base.records import UNKNOWN, Image
from streamer.store.pictures import UNSEEN, picture_of
from streamer.store.schema import text

# Doubtful objects are looked for among this many of the newest.
_RECENT = 10_000


def shelves_of(counted_as: str) -> list[str]:
    return [UNKNOWN, UNSEEN] if counted_as == UNKNOWN else [counted_as]


def newest(db: sqlite3.Connection, shelf: str | None, count: int) -> list[int]:
    """No shelf means all of them, here and below."""
    query = f"SELECT object_id FROM pictures WHERE {_on(shelf)} ORDER BY object_id DESC LIMIT :count"
    return [n for (n,) in db.execute(query, {"shelf": shelf, "count": count})]


def extent(db: sqlite3.Connection, shelf: str | None) -> range:
    """From the first id with a picture to the last."""
    ends = (f"(SELECT {end}(object_id) FROM pictures WHERE {_on(shelf)})" for end in ("min", "max"))
    first, last = db.execute(f"SELECT {', '.join(ends)}", {"shelf": shelf}).fetchone()
    return range(0) if first is None else range(first, last + 1)


def spread(db: sqlite3.Connection, shelf: str | None, count: int) -> list[int]:
    """Up to `count` from all over the folder. Any leading part is spread too, and most stay as the folder grows."""
    ids = extent(db, shelf)
    step = 1 << ((max(len(ids), 1) - 1) // count).bit_length()
    marks = sorted(range(ids.start // step * step, ids.stop, step), key=lambda mark: f"{mark:064b}"[::-1])
    query = (
        f"SELECT (SELECT min(object_id) FROM pictures WHERE {_on(shelf)} AND object_id >= value) FROM json_each(:marks)"
    )
    return list(dict.fromkeys(n for (n,) in db.execute(query, {"shelf": shelf, "marks": text(marks)}) if n))


def doubtful(db: sqlite3.Connection, shelf: str | None, count: int) -> list[int]:
    """By the probability that was stored, which another model may have given."""
    among = "objects"
    if shelf is not None:
        among = "pictures JOIN objects ON id = object_id WHERE shelf = :shelf"
    query = (
        f"SELECT id FROM (SELECT id, probability FROM {among} ORDER BY {'id' if shelf is None else 'object_id'} DESC"
        f" LIMIT {_RECENT}) WHERE probability IS NOT NULL ORDER BY probability LIMIT :count"
    )
    return [n for (n,) in db.execute(query, {"shelf": shelf, "count": count})]


def in_turn(*lists: Iterable[int]) -> list[int]:
    return list(dict.fromkeys(n for turn in zip_longest(*lists) for n in turn if n is not None))


def unlabelled(db: sqlite3.Connection, ids: list[int]) -> list[int]:
    """Those that still have a picture and no label, in the same order."""
    among = "WHERE object_id IN (SELECT value FROM json_each(?))", (text(ids),)
    pictured, labelled = (
        {n for (n,) in db.execute(f"SELECT object_id FROM {table} {among[0]}", among[1])}
        for table in ("pictures", "current_labels")
    )
    return [n for n in ids if n in pictured and n not in labelled]


def picture(db: sqlite3.Connection, object_id: int) -> Image | None:
    """None if it has gone, or is an instrument's file that cannot be decoded."""
    try:
        return picture_of(db, object_id)
    except InputError:
        return None


def _on(shelf: str | None) -> str:
    return "true" if shelf is None else "shelf = :shelf"
