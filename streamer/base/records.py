"""Typed values that pass between steps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import NDArray
else:
    # The command line needs these names, and should start without NumPy.
    NDArray = Sequence

# Grey uint8 (height, width), unless a signature says otherwise.
Image = NDArray[Any]
Floats = NDArray[Any]
Integers = NDArray[Any]
# A message as it is published.
Json = dict[str, Any]
# An image file's bytes, or raw pixels.
Buffer = bytes | memoryview

# How many of a crop's likeliest classes are kept.
TOP_CLASSES = 5
UNKNOWN, UNIDENTIFIED = "unknown", "unidentified"


def as_class(label: str) -> str:
    """People's "unknown" is a class to learn. The model keeps that name for what it does not know itself."""
    return UNIDENTIFIED if label == UNKNOWN else label


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Verdict(NamedTuple):
    """What a model says of one crop."""

    label: str | None
    probability: float | None
    counted_as: str
    foreign: bool  # unlike any picture from the model's instrument
    # Best first, each one's number and its probability in thousandths, as 16-bit little-endian numbers.
    top_classes: bytes = bytes(4 * TOP_CLASSES)


def best_class(top_classes: bytes) -> int:
    return int.from_bytes(top_classes[:2], "little")


NO_VERDICT = Verdict(None, None, UNKNOWN, False)


class Organism(NamedTuple):
    """One counted object: a row of the object table."""

    source: str
    run: str
    boot: str | None
    frame: int
    field: int
    time: float
    x: int | None
    y: int | None
    width: int | None
    height: int | None
    esd_um: float | None
    length_um: float | None
    width_um: float | None
    area_um2: float | None
    biovolume_um3: float | None
    focus: float | None
    suspect: bool
    depth_m: float | None
    lat: float | None
    lon: float | None
    label: str | None
    probability: float | None
    counted_as: str
