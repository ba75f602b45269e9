"""Recognises an object that stays where it is: dirt, or a cell stuck in the flow cell."""

from dataclasses import dataclass

from streamer.base.records import Box

_CELL = 32
_FIRST_SLACK = 2
_LATER_SLACK = 6
_STUCK_MEMORY = 100


@dataclass(slots=True)
class _Spot:
    box: Box
    frame: int
    repeats: int


class StuckSpots:
    """Where objects lay in recent frames. One seen twice is remembered longer and may wobble more."""

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._cells: dict[tuple[int, int], list[_Spot]] = {}
        self._swept = 0

    def see(self, box: Box, frame: int) -> int:
        """Note a box, and say in how many earlier frames it lay there."""
        if abs(frame - self._swept) > self._memory:
            self._sweep(frame)
        x, y, width, height = box
        for column in {(x - _LATER_SLACK) // _CELL, (x + _LATER_SLACK) // _CELL}:
            for row in {(y - _LATER_SLACK) // _CELL, (y + _LATER_SLACK) // _CELL}:
                for old in self._cells.get((column, row), ()):
                    if old.frame == frame or not self._remembered(old, frame):
                        continue
                    left, top = old.box.x - x, old.box.y - y
                    moves = left, top, left + old.box.width - width, top + old.box.height - height
                    if max(map(abs, moves)) <= (_LATER_SLACK if old.repeats else _FIRST_SLACK):
                        self._cells[column, row].remove(old)
                        return self._add(_Spot(box, frame, old.repeats + 1))
        return self._add(_Spot(box, frame, 0))

    def _add(self, sighting: _Spot) -> int:
        cell = self._cells.setdefault((sighting.box.x // _CELL, sighting.box.y // _CELL), [])
        # Bounded, so that crops which all claim one position cost no more than others.
        del cell[:-15]
        cell.append(sighting)
        return sighting.repeats

    def _remembered(self, sighting: _Spot, frame: int) -> bool:
        return 0 <= frame - sighting.frame <= (_STUCK_MEMORY if sighting.repeats else self._memory)

    def _sweep(self, frame: int) -> None:
        kept = ((cell, [s for s in old if self._remembered(s, frame)]) for cell, old in self._cells.items())
        self._cells = {cell: sightings for cell, sightings in kept if sightings}
        self._swept = frame
