"""A set of frame numbers, held as sorted runs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from msgspec import Struct

Span = tuple[int, int]


class Ranges(Struct, array_like=True):
    """`edges` lists start, stop, start, stop..., each stop being one past its run."""

    edges: list[int] = []

    @classmethod
    def of(cls, spans: Iterable[Span]) -> "Ranges":
        ranges = cls()
        for span in spans:
            ranges.add(*span)
        return ranges

    def __contains__(self, number: int) -> bool:
        return bisect_right(self.edges, number) % 2 == 1

    def missing(self, start: int, stop: int) -> list[Span]:
        """The parts of [start, stop) that are not in the set."""
        low, high = bisect_right(self.edges, start), bisect_left(self.edges, stop)
        points = [start] * (low % 2 == 0) + self.edges[low:high] + [stop] * (high % 2 == 0)
        return list(zip(points[::2], points[1::2], strict=True))

    def add(self, start: int, stop: int) -> None:
        self._set(start, stop, 0)

    def remove(self, start: int, stop: int) -> None:
        self._set(start, stop, 1)

    def _set(self, start: int, stop: int, parity: int) -> None:
        low, high = bisect_left(self.edges, start), bisect_right(self.edges, stop)
        self.edges[low:high] = [start] * (low % 2 == parity) + [stop] * (high % 2 == parity)
