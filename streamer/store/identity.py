"""An object's id outside its data folder: `o`, its row id, `_` and a digest of what it is.

The row id finds it again and keeps it distinct within a folder. The digest tells it from the same row of another
folder, and covers only what no amendment or reclassification changes.
"""

import re
import sqlite3
from hashlib import blake2b

ID_FIELDS = ("source", "run", "boot", "frame", "field", "x", "y", "width", "height", "focus")
_ID = re.compile(r"o([1-9][0-9]{0,17})_[0-9a-f]{12}")


def object_id(row_id: int, *facts: object) -> str:
    """`facts` are the object's `ID_FIELDS`."""
    return f"o{row_id}_{blake2b(ascii(facts).encode(), digest_size=6).hexdigest()}"


def row_id(text: str) -> int | None:
    """The row that an id names, or None if it is not one of streamer's ids."""
    match = _ID.fullmatch(text.strip().lower())
    return int(match[1]) if match else None


def find(db: sqlite3.Connection, text: str) -> int | None:
    """The row of this folder's object with this id. None if there is none, as for another folder's object."""
    number = row_id(text)
    query = f"SELECT {', '.join(ID_FIELDS)} FROM objects JOIN runs ON runs.id = run_id WHERE objects.id = ?"
    facts = db.execute(query, (number,)).fetchone()
    return number if number and facts and object_id(number, *facts) == text.strip().lower() else None
