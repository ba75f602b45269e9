"""Cuts a run into stretches of time, by the clock in its headers."""

import math

from msgspec import Struct, field

from streamer.base.wire import Header
from streamer.counting.tally import Tally

# Frames this late still join the open window. Later than that, the clock has stepped back.
LATE_S = 5.0
# A step forward beyond this, while no such time passed here, is the clock and not a pause.
JUMP_S = 3600.0
# A longer gap becomes one window, not a row of empty ones.
_MOST_EMPTY = 6


def metre_of(depth_m: float) -> int:
    return math.floor(round(depth_m, 9))


class Window(Struct, omit_defaults=True):
    start: float
    end: float
    tally: Tally = field(default_factory=Tally)
    sums: dict[str, tuple[float, int]] = {}  # of depth and sensor values, with their number
    position: tuple[float, float] | None = None  # of the frame nearest the middle
    position_off_s: float = 0.0
    partial: bool = False
    number: int = 0  # in its run, from 1. Each object is stored with its window's number
    layers: dict[int, Tally] = {}  # the same frames again, by the metre of depth that they lie in

    def layer(self, depth_m: float) -> Tally:
        if (metre := metre_of(depth_m)) not in self.layers:
            self.layers[metre] = Tally()
        return self.layers[metre]

    def merge(self, other: "Window") -> None:
        """Pool another stretch with this one, apart from its layers. The first position stays."""
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        self.tally.merge(other.tally)
        self.position = self.position or other.position
        for name, (total, count) in other.sums.items():
            self._sum(name, total, count)

    def place(self, header: Header, time: float) -> None:
        values = dict(header.sensors or {})
        if header.depth_m is not None:
            values["depth_m"] = header.depth_m
        for name, value in values.items():
            self._sum(name, value, 1)
        off = abs(time - (self.start + self.end) / 2)
        if header.lat is not None and header.lon is not None and (not self.position or off < self.position_off_s):
            self.position, self.position_off_s = (header.lat, header.lon), off

    def means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.sums.items()}

    def _sum(self, name: str, total: float, count: int) -> None:
        if name in self.sums or len(self.sums) < 128:
            before = self.sums.get(name, (0.0, 0))
            self.sums[name] = before[0] + total, before[1] + count


class Windows(Struct):
    length_s: float
    open: Window | None = None
    time: float | None = None  # of the latest frame
    closed_until: float | None = None
    made: int = 0
    extent: tuple[float, float] | None = None  # from the earliest start to the latest end

    def jump(self, time: float, waited_s: float) -> float | None:
        """By how much the clock jumped on the way to `time`, if it did."""
        step = 0.0 if self.time is None else time - self.time
        return step if step < -LATE_S or step - waited_s > JUMP_S else None

    def advance(self, time: float, jumped: bool) -> tuple[Window, list[Window]]:
        """The window for a frame at `time`, and the windows that it closes."""
        closed: list[Window] = []
        if jumped:
            closed = self.close()
        elif self.open is None or time >= self.open.end:
            closed = self.close_until(time)
        if self.open is None:
            start = self._floor(time)
            self.open = self._new(start, round(start + self.length_s, 6))
        self.time = time
        return self.open, closed

    def close_until(self, time: float) -> list[Window]:
        """Close every window that ends by `time`, those without frames too."""
        closed = []
        if self.open is not None:
            if time < self.open.end:
                return []
            closed, self.closed_until, self.open = [self.open], self.open.end, None
        if self.closed_until is not None and (stop := self._floor(time)) > self.closed_until:
            start, count = self.closed_until, round((stop - self.closed_until) / self.length_s)
            edges = [round(start + i * self.length_s, 6) for i in range(count)] if 0 < count <= _MOST_EMPTY else [start]
            closed += [self._new(a, b) for a, b in zip(edges, [*edges[1:], stop], strict=True)]
            self.closed_until = stop
        return closed

    def close(self) -> list[Window]:
        """Close the open window before its time."""
        window, self.open, self.closed_until = self.open, None, None
        if window is None:
            return []
        window.partial = True
        return [window]

    def _new(self, start: float, end: float) -> Window:
        first, last = self.extent or (start, end)
        self.made, self.extent = self.made + 1, (min(first, start), max(last, end))
        return Window(start, end, number=self.made)

    def _floor(self, time: float) -> float:
        return round(math.floor(round(time / self.length_s, 9)) * self.length_s, 6)
