"""Crops, kept without loss under a quota."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zstandard

from streamer.base.pixel_size import PixelSize
from streamer.base.records import Image
from streamer.counting.facts import Counted
from streamer.imaging.decode import bits_used, crop_pixels, decode, eight_bit, encode, square_pixels
from streamer.store import annotations
from streamer.store.schema import text

# The quota is shared among classes. This one is of the pictures that no model has seen.
UNSEEN = ""
_RESERVE_BYTES = 500 * 2**20
_ROW_BYTES = 32
_WARN_SHARE = 0.9
_CROWDED = "pictures that no model has seen are filling their room, and the oldest go next"
_DROP_AT_ONCE, _READ_AT_ONCE = 256, 64
_PNG, _JPEG, _PNG_DEPTH = b"\x89PNG", b"\xff\xd8\xff", 24
# Noise has few repeats. Looking only for long ones is a third quicker, and packs as well.
_PACKING = zstandard.ZstdCompressionParameters.from_level(1, hash_log=10, min_match=7)


class StoredCrop(NamedTuple):
    """Our own crops are rows of grey, packed by Zstandard. An instrument's are its own file, and have no width."""

    object_id: int
    width: int | None
    data: bytes
    bits: int | None
    um_x: float | None
    um_y: float | None

    def pixels(self) -> Image:
        """As the classifier saw it: 8-bit grey, with square pixels."""
        if self.width is not None:
            return np.frombuffer(zstandard.decompress(self.data), np.uint8).reshape(-1, self.width)
        return square_pixels(crop_pixels(self.data, self.bits), self._pixel_size)

    def file(self) -> tuple[str, bytes]:
        """`png` or `jpeg`, and a file that a browser and EcoTaxa can show. An instrument's own keeps its colour."""
        if self.width is not None:
            return "png", encode(self.pixels())
        if self.um_x == self.um_y and self.data.startswith(_JPEG):
            return "jpeg", self.data
        if self.um_x == self.um_y and self.data.startswith(_PNG) and self.data[_PNG_DEPTH] == 8:
            return "png", self.data
        image = decode(self.data)
        return "png", encode(square_pixels(eight_bit(image, self.bits or bits_used(image)), self._pixel_size))

    @property
    def _pixel_size(self) -> PixelSize | None:
        return PixelSize(self.um_x, self.um_y) if self.um_x and self.um_y else None


def stored_crops(db: sqlite3.Connection, ids: Sequence[int]) -> Iterator[StoredCrop]:
    """Those that the quota has left, in the same order. Few are held at once, and no cursor stays open."""
    query = (
        "SELECT object_id, pictures.width, data, json_extract(settings, '$.bits'), um_x, um_y FROM json_each(?)"
        " CROSS JOIN pictures ON object_id = value CROSS JOIN objects ON objects.id = object_id"
        " CROSS JOIN water ON (water.run_id, water.number) = (objects.run_id, objects.water)"
        " CROSS JOIN parts ON (parts.run_id, parts.number) = (water.run_id, water.part)"
    )
    for first in range(0, len(ids), _READ_AT_ONCE):
        yield from map(StoredCrop._make, db.execute(query, (text(ids[first : first + _READ_AT_ONCE]),)).fetchall())


def pictures_of(db: sqlite3.Connection, ids: Sequence[int]) -> dict[int, Image]:
    return {crop.object_id: crop.pixels() for crop in stored_crops(db, ids)}


class Quota:
    """Works inside its caller's transaction."""

    def __init__(self, db: sqlite3.Connection, folder: Path, quota_bytes: float) -> None:
        self._db, self._folder, self._quota = db, folder, quota_bytes
        self._packer = zstandard.ZstdCompressor(compression_params=_PACKING)
        self.bytes = 0
        self.warning: str | None = None

    def add(self, objects: Sequence[tuple[int, Counted]]) -> None:
        """Each with its id."""
        if not self._quota:
            return
        sizes = Counter(dict(self._db.execute("SELECT name, bytes FROM quota_classes")))
        before = sizes.copy()
        room = min(self._quota, sizes.total() + self._spare_bytes())
        warned = self.warning is not None
        self._db.executemany("INSERT INTO pictures VALUES (?, ?, ?, ?)", self._rows(objects, sizes))
        crowded = sizes[UNSEEN] > _WARN_SHARE * room and sizes[UNSEEN] > 0
        self.warning = _CROWDED if crowded else None
        self._trim(sizes, room, unseen_too=warned)
        changed = [(kind, size) for kind, size in sizes.items() if size != before[kind]]
        self._db.executemany("INSERT OR REPLACE INTO quota_classes VALUES (?, ?)", changed)
        self.bytes = sizes.total()

    def _rows(self, objects: Sequence[tuple[int, Counted]], sizes: Counter[str]) -> Iterator[tuple[object, ...]]:
        for object_id, (_, _, organism, _, picture) in objects:
            if picture is None:
                continue
            width = picture.shape[1] if isinstance(picture, np.ndarray) else None
            data = self._packer.compress(picture.tobytes()) if isinstance(picture, np.ndarray) else picture
            kind = UNSEEN if organism.label is None else organism.counted_as
            sizes[kind] += len(data) + _ROW_BYTES
            yield object_id, kind, width, data

    def _trim(self, sizes: Counter[str], room: float, unseen_too: bool) -> None:
        """Give up the oldest pictures of whichever class takes most room. A person's label protects a picture."""
        candidates = {kind for kind, size in sizes.items() if size and (unseen_too or kind != UNSEEN)}
        while (excess := sizes.total() - room) > 0 and candidates:
            kind = max(candidates, key=lambda name: (name != UNSEEN, sizes[name], name))
            query = "SELECT object_id, length(data) FROM pictures WHERE quota_class = ? ORDER BY object_id LIMIT ?"
            oldest = self._db.execute(query, (kind, _DROP_AT_ONCE)).fetchall()
            if not oldest:
                candidates.remove(kind)
            rival = max((sizes[other] for other in candidates - {kind, UNSEEN}), default=0)
            labelled = annotations.ever_labelled(self._folder, [object_id for object_id, _ in oldest])
            for object_id, size in oldest:
                if object_id in labelled:
                    # In no class, it is never considered again.
                    self._db.execute("UPDATE pictures SET quota_class = NULL WHERE object_id = ?", (object_id,))
                    continue
                self._db.execute("DELETE FROM pictures WHERE object_id = ?", (object_id,))
                sizes[kind] -= size + _ROW_BYTES
                if (excess := excess - size - _ROW_BYTES) <= 0 or sizes[kind] < 0.95 * rival:
                    break

    def _spare_bytes(self) -> float:
        """Free space, less what is kept for counts. The pages of deleted pictures are used again."""
        disk = shutil.disk_usage(self._folder)
        pages, size = (self._db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("freelist_count", "page_size"))
        return float(disk.free + pages * size - min(_RESERVE_BYTES, disk.total / 20))
