"""Cuts a run into windows of time, by the clock in its headers."""

import math

from msgspec import Struct

# Frames this late still join the open window. Later than that, the clock has stepped back.
LATE_S = 5.0
# A step forward beyond this, while no such time passed here, is the clock and not a pause.
JUMP_S = 3600.0
# Far less than any window, and more than the rounding of a shifted time.
NEAR_S = 1e-4
# A longer gap becomes one window, not a row of empty ones.
_MOST_EMPTY = 6


class Window(Struct):
    start: float
    end: float
    partial: bool = False
    # Its part and its first stretch, once it has a frame.
    part: int | None = None
    first: int | None = None


class Windows(Struct):
    length_s: float
    open: Window | None = None
    time: float | None = None  # of the latest frame
    closed_until: float | None = None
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
        self.extent = min(first, start), max(last, end)
        return Window(start, end)

    def _floor(self, time: float) -> float:
        return round(math.floor(round(time / self.length_s, 9)) * self.length_s, 6)
