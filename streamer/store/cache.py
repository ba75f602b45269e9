"""Sums that are kept on the disk so that a long cruise is quick to read. Any of the files may be deleted."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import zstandard

from streamer.base.atomic import atomic_write

CACHE = "cache"
# Arrays by name. Several belong to each, as the three of a table do.
Arrays = dict[str, tuple[Any, ...]]
_Packed = list[tuple[str, list[int], memoryview]]
_FILE = msgspec.msgpack.Decoder(tuple[str, dict[str, _Packed]])


def cached(path: Path, stamp: str, make: Callable[[], Arrays], wanted: Collection[str] | None = None) -> Arrays:
    """What `make` gives, from the file if that has this stamp. A folder that cannot be written to is only slower."""
    with suppress(OSError, msgspec.DecodeError, zstandard.ZstdError, ValueError, TypeError):
        own, packed = _FILE.decode(path.read_bytes())
        if own == stamp:
            unpack = zstandard.ZstdDecompressor().decompress
            return {
                name: tuple(np.frombuffer(unpack(data), kind).reshape(shape) for kind, shape, data in arrays)
                for name, arrays in packed.items()
                if wanted is None or name in wanted
            }
    made, pack = make(), zstandard.ZstdCompressor(1, write_checksum=True).compress
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        arrays = {name: [(a.dtype.str, a.shape, pack(a.tobytes())) for a in each] for name, each in made.items()}
        atomic_write(path, msgspec.msgpack.encode((stamp, arrays)), quick=True)
    return {name: each for name, each in made.items() if wanted is None or name in wanted}
