"""Feed messages that must each be refused: as unreadable, or as a rejected frame of run `bad` or `giant`."""

import json
import random
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from rig import frame, message
from water import crop, water

_JUNK = (None, True, -1, 1.5, 10**30, float("nan"), "", "x" * 300, "\ud800", [], [[]], {}, {"a": 1})


def bad_messages(rng: random.Random, count: int) -> Iterator[list[Any]]:
    picture, file = water(0, shape=(16, 16)), crop()
    for seq in range(count):
        kind, header, pixels = frame(picture, seq, run="bad")
        field = rng.choice(["width", "height", "dtype", "seq", "source"])
        junk = rng.choice([value for value in _JUNK if field != "source" or type(value) not in (int, float)])
        broken = [kind, json.dumps(json.loads(header) | {field: junk}).encode(), pixels]
        yield rng.choice(
            [
                broken,
                [kind],
                [kind, b"", pixels],
                [kind, header[: rng.randrange(len(header))], pixels],
                [kind, rng.randbytes(rng.randrange(2, 80)), pixels],
                [b"?" + rng.randbytes(4), header, pixels],
                [kind, header, pixels[: rng.randrange(len(pixels))]],
                [kind, header, pixels, pixels],
                frame(picture, seq, run="bad", encoding=rng.choice(["png", "jpeg", "tiff", "gif"])),
                frame(picture, seq, run="bad", interlace="sideways"),
                frame(picture, seq, run="bad", region=[8, 8, 16, 16]),
                message("rois", seq, file[: rng.randrange(1, len(file) - 20)], run="bad"),
                message("rois", seq, file, run="bad", rois=[]),
            ]
        )


def flat_png(width: int, height: int) -> bytes:
    """A small file that unpacks to a huge black image."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    packer, row = zlib.compressobj(), bytes(1 + width // 8)
    rows = b"".join(packer.compress(row) for _ in range(height)) + packer.flush()
    head = struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def giants() -> Iterator[list[Any]]:
    yield message("frame", 0, b"x", run="giant", width=10**6, height=10**6, dtype="uint8")
    yield message("frame", 1, flat_png(32_000, 32_000), run="giant", encoding="png")
    yield message("rois", 2, *[flat_png(4000, 4000)] * 500, run="giant")
    yield message("rois", 3, *[b""] * 20_000, run="giant")
    yield [b"frame", b"[" * 500_000, b"x"]
    yield [b"frame", b'{"source":"cam","run":"deep","seq":0,"sensors":' + b'{"a":' * 100_000, b"x"]
    yield message("frame", 4, b"x", run="giant", padding="x" * 2**21)
