"""Which frames of a run have been seen, so that each is counted once and the missing ones are known."""

from bisect import bisect_left
from typing import NamedTuple

from msgspec import Struct, field

from streamer.base.wire import Header
from streamer.counting.ranges import Ranges, Span

# Beyond these the oldest detail is let go, so that a ledger stays small however long the run.
_MOST_GAPS = 4096
_MOST_ANCHORS = 1024
_MOST_STRETCHES = 256


class Entry(NamedTuple):
    """What one message changes."""

    fresh: list[Span]  # frames to analyse
    repeated: int
    lost: int  # negative when a gap is filled
    recovered: int  # fresh frames that had been shed


class Stretch(Struct):
    """The frames from one start of the camera."""

    boot: str | None
    start: int
    stop: int
    seen: Ranges = field(default_factory=Ranges)
    shed: Ranges = field(default_factory=Ranges)
    # Without a boot id: some frames' (seq, time), the newest of them complete.
    anchors: list[tuple[int, float]] = []

    def cover(self, start: int, stop: int) -> int:
        """Widen the stretch, and return by how many frames."""
        before = self.stop - self.start
        self.start, self.stop = min(self.start, start), max(self.stop, stop)
        return self.stop - self.start - before

    def saw(self, seq: int, time: float | None, exactly: bool = False) -> bool:
        if seq not in self.seen or time is None:
            return False
        at = bisect_left(self.anchors, (seq,))
        if at < len(self.anchors) and self.anchors[at][0] == seq:
            return self.anchors[at][1] == time
        if exactly or not 0 < at < len(self.anchors):
            return False
        earlier, later = sorted((self.anchors[at - 1][1], self.anchors[at][1]))
        return earlier <= time <= later

    def anchor(self, seq: int, time: float) -> None:
        self.anchors.insert(bisect_left(self.anchors, (seq,)), (seq, time))
        if len(self.anchors) > _MOST_ANCHORS:
            del self.anchors[1 : _MOST_ANCHORS // 2 : 2]


class Ledger(Struct):
    stretches: list[Stretch] = []  # the one in use is last
    previous: int | None = None  # the last seq of a message without a boot id

    def enter(self, header: Header, shed: bool = False, recover: bool = False) -> Entry:
        """Account for a message's frames. With `recover`, frames that were shed earlier are fresh again."""
        start, stop = header.seq, header.seq + header.frames
        stretch = self._stretch_for(header)
        fresh = stretch.seen.missing(start, stop)
        count = sum(b - a for a, b in fresh)
        lost = stretch.cover(_first(header), stop) - count
        for a, b in fresh:
            stretch.seen.add(a, b)
            if shed:
                stretch.shed.add(a, b)
        if header.boot is None:
            self.previous = start
            if fresh and fresh[0][0] == start and header.time is not None:
                stretch.anchor(start, header.time)
        recovered = 0
        if recover and not shed and stretch.shed.edges:
            again = Ranges([edge for span in stretch.shed.missing(start, stop) for edge in span]).missing(start, stop)
            stretch.shed.remove(start, stop)
            fresh, recovered = sorted(fresh + again), sum(b - a for a, b in again)
        if len(stretch.seen.edges) > 2 * _MOST_GAPS:
            del stretch.seen.edges[1:3]
        del stretch.shed.edges[: -2 * _MOST_GAPS]
        return Entry(fresh, header.frames - count - recovered, lost, recovered)

    def end(self, header: Header) -> int:
        """Account for an `end` message, and return how many more frames are now known to be lost."""
        stretch = self._latest(header.boot)
        if stretch is None and header.boot is None and self.stretches:
            stretch = self.stretches[-1]
        return (stretch or self._open(header)).cover(_first(header), header.seq)

    def knows(self, boot: str | None) -> bool:
        return self._latest(boot) is not None

    def _stretch_for(self, header: Header) -> Stretch:
        current, seq = self._latest(header.boot), header.seq
        if current is None:
            return self._open(header)
        if header.boot is None and self.previous is not None and seq != self.previous:
            onward = seq > self.previous and seq not in current.seen
            for stretch in reversed(self.stretches):
                if stretch.boot is None and stretch.saw(seq, header.time, exactly=onward):
                    return self._use(stretch)
            if not onward:
                return self._open(header)
        return self._use(current)

    def _latest(self, boot: str | None) -> Stretch | None:
        return next((stretch for stretch in reversed(self.stretches) if stretch.boot == boot), None)

    def _use(self, stretch: Stretch) -> Stretch:
        if stretch is not self.stretches[-1]:
            self.stretches = [*(other for other in self.stretches if other is not stretch), stretch]
        return stretch

    def _open(self, header: Header) -> Stretch:
        self.stretches.append(Stretch(header.boot, header.seq, header.seq))
        del self.stretches[:-_MOST_STRETCHES]
        return self.stretches[-1]


def _first(header: Header) -> int:
    return header.seq if header.first is None else min(header.first, header.seq)
