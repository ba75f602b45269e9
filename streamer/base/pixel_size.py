"""The size of a pixel, which need not be square."""

from collections.abc import Sequence
from typing import NamedTuple

from streamer.base.errors import InputError

MOST_ASPECT = 4


class PixelSize(NamedTuple):
    """In µm."""

    x: float
    y: float

    @classmethod
    def of(cls, um_per_px: float | Sequence[float] | None) -> "PixelSize | None":
        """From the setting, which is one number or two."""
        if um_per_px is None:
            return None
        size = cls(um_per_px, um_per_px) if isinstance(um_per_px, int | float) else cls(*um_per_px)
        if max(size) > MOST_ASPECT * min(size):
            raise InputError(f"um_per_px: a pixel may be at most {MOST_ASPECT} times as long as it is wide")
        return size

    @property
    def side(self) -> float:
        """That of a crop's pixels, once it has been stretched to make them square."""
        return min(self)
