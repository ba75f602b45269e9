"""Crops, kept without loss under a quota."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import zstandard

from streamer.base.records import Image
from streamer.counting.changes import Sighted
from streamer.imaging.decode import crop_pixels
from streamer.store import annotations

# Pictures lie on one shelf for each class. This one holds those that no model has seen.
UNSEEN = ""
_RESERVE_BYTES = 500 * 2**20
_ROW_BYTES = 32
_WARN_SHARE = 0.9
_DROP_AT_ONCE = 256
# Noise has few repeats. Looking only for long ones is a third quicker, and packs as well.
_PACKING = zstandard.ZstdCompressionParameters.from_level(1, hash_log=10, min_match=7)


def pixels(width: int | None, data: bytes) -> Image:
    """Our own crops are rows of grey, packed by Zstandard. An instrument's are its own file, and have no width."""
    return (
        crop_pixels(data) if width is None else np.frombuffer(zstandard.decompress(data), np.uint8).reshape(-1, width)
    )


def picture_of(db: sqlite3.Connection, object_id: int) -> Image | None:
    row = db.execute("SELECT width, data FROM pictures WHERE object_id = ?", (object_id,)).fetchone()
    return pixels(*row) if row else None


class Archive:
    """Works inside its caller's transaction."""

    def __init__(self, db: sqlite3.Connection, folder: Path, quota_bytes: float) -> None:
        self._db, self._folder, self._quota = db, folder, quota_bytes
        self._packer = zstandard.ZstdCompressor(compression_params=_PACKING)
        self.bytes = 0
        self.warning: str | None = None

    def add(self, first_id: int, objects: Sequence[Sighted]) -> None:
        if not self._quota:
            return
        shelves = Counter(dict(self._db.execute("SELECT shelf, bytes FROM shelves")))
        before = shelves.copy()
        room = min(self._quota, shelves.total() + self._spare_bytes())
        warned = self.warning is not None
        self._db.executemany("INSERT INTO pictures VALUES (?, ?, ?, ?)", self._rows(first_id, objects, shelves))
        crowded = shelves[UNSEEN] > _WARN_SHARE * room and shelves[UNSEEN] > 0
        self.warning = (
            "pictures that no model has seen are filling their room, and the oldest go next" if crowded else None
        )
        self._trim(shelves, room, unseen_too=warned)
        changed = [(shelf, size) for shelf, size in shelves.items() if size != before[shelf]]
        self._db.executemany("INSERT OR REPLACE INTO shelves VALUES (?, ?)", changed)
        self.bytes = shelves.total()

    def _rows(self, first_id: int, objects: Sequence[Sighted], shelves: Counter[str]) -> Iterator[tuple[object, ...]]:
        for object_id, (organism, *_, picture) in enumerate(objects, first_id):
            if picture is None:
                continue
            width = picture.shape[1] if isinstance(picture, np.ndarray) else None
            data = self._packer.compress(picture.tobytes()) if isinstance(picture, np.ndarray) else picture
            shelf = UNSEEN if organism.label is None else organism.counted_as
            shelves[shelf] += len(data) + _ROW_BYTES
            yield object_id, shelf, width, data

    def _trim(self, shelves: Counter[str], room: float, unseen_too: bool) -> None:
        """Give up the oldest pictures of whichever class takes most room. A person's label protects a picture."""
        open_shelves = {shelf for shelf, size in shelves.items() if size and (unseen_too or shelf != UNSEEN)}
        while (excess := shelves.total() - room) > 0 and open_shelves:
            shelf = max(open_shelves, key=lambda name: (name != UNSEEN, shelves[name], name))
            oldest = self._db.execute(
                "SELECT object_id, length(data) FROM pictures WHERE shelf = ? ORDER BY object_id LIMIT ?",
                (shelf, _DROP_AT_ONCE),
            ).fetchall()
            if not oldest:
                open_shelves.remove(shelf)
            rival = max((shelves[other] for other in open_shelves - {shelf, UNSEEN}), default=0)
            labelled = annotations.ever_labelled(self._folder, [object_id for object_id, _ in oldest])
            for object_id, size in oldest:
                if object_id in labelled:
                    # Off its shelf, it is never considered again.
                    self._db.execute("UPDATE pictures SET shelf = NULL WHERE object_id = ?", (object_id,))
                    continue
                self._db.execute("DELETE FROM pictures WHERE object_id = ?", (object_id,))
                shelves[shelf] -= size + _ROW_BYTES
                if (excess := excess - size - _ROW_BYTES) <= 0 or shelves[shelf] < 0.95 * rival:
                    break

    def _spare_bytes(self) -> float:
        """Free space, less what is kept for counts. The pages of deleted pictures are used again."""
        disk = shutil.disk_usage(self._folder)
        pages, size = (self._db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("freelist_count", "page_size"))
        return float(disk.free + pages * size - min(_RESERVE_BYTES, disk.total / 20))
