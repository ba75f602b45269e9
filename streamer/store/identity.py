"""An object's id outside its data folder: `o`, its row id, `_` and a digest of what it is.

The row id finds it again and keeps it distinct within a folder. The digest tells it from the same row of another
folder, and covers only what no amendment or reclassification changes.
"""

import re
import sqlite3
from hashlib import blake2b

from streamer.base.records import Organism

_ID = re.compile(r"o([1-9][0-9]{0,17})_[0-9a-f]{12}")


def object_id(row_id: int, organism: Organism) -> str:
    o = organism
    return _id(row_id, (o.source, o.run, o.boot, o.frame, o.field, o.x, o.y, o.width, o.height, o.focus))


def row_id(text: str) -> int | None:
    """The row that an id names, or None if it is not one of streamer's ids."""
    match = _ID.fullmatch(text.strip().lower())
    return int(match[1]) if match else None


def find(db: sqlite3.Connection, text: str) -> int | None:
    """The row of this folder's object with this id. None if there is none, as for another folder's object."""
    number = row_id(text)
    facts = db.execute(
        "SELECT source, run, boot, frame, field, x, y, width, height, focus"
        " FROM objects JOIN runs ON runs.id = run_id WHERE objects.id = ?",
        (number,),
    ).fetchone()
    return number if number and facts and _id(number, facts) == text.strip().lower() else None


def _id(number: int, facts: tuple[object, ...]) -> str:
    return f"o{number}_{blake2b(ascii(facts).encode(), digest_size=6).hexdigest()}"
