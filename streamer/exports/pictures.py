"""Stored crops as files that a browser and EcoTaxa can show."""

import sqlite3
from collections.abc import Iterator, Sequence

from streamer.imaging.decode import bits_used, decode, eight_bit, encode
from streamer.store.pictures import pixels
from streamer.store.schema import text

_AT_ONCE = 64
_PNG, _JPEG = b"\x89PNG", b"\xff\xd8\xff"
_PNG_DEPTH = slice(24, 25)
_AMONG = "FROM pictures WHERE object_id IN (SELECT value FROM json_each(?))"


def pictured(db: sqlite3.Connection, ids: Sequence[int]) -> list[int]:
    return [number for (number,) in db.execute(f"SELECT object_id {_AMONG}", (text(ids),)).fetchall()]


def picture_files(db: sqlite3.Connection, ids: Sequence[int]) -> Iterator[tuple[int, str, bytes]]:
    """The id, `png` or `jpeg`, and the file, for those objects that still have a picture."""
    kept = pictured(db, ids)
    for first in range(0, len(kept), _AT_ONCE):
        rows = db.execute(f"SELECT object_id, width, data {_AMONG}", (text(kept[first : first + _AT_ONCE]),)).fetchall()
        yield from ((number, *_file(width, data)) for number, width, data in rows)


def _file(width: int | None, data: bytes) -> tuple[str, bytes]:
    """An instrument's own file keeps its colour."""
    if width is not None:
        return "png", encode(pixels(width, data))
    if data.startswith(_JPEG):
        return "jpeg", data
    if data.startswith(_PNG) and data[_PNG_DEPTH] == b"\x08":
        return "png", data
    image = decode(data)
    return "png", encode(eight_bit(image, bits_used(image)))
