"""Which frames of a run have been seen, so that each is counted once and the missing ones are known."""

from bisect import bisect_left
from typing import NamedTuple

from msgspec import Struct, field

from streamer.base.wire import Header
from streamer.counting.ranges import Ranges, Span

# Beyond these the oldest detail is let go, so that a ledger stays small however long the run.
MOST_GAPS = 4096
_MOST_ANCHORS = 1024
_MOST_BOOTS = 256


class Entry(NamedTuple):
    """What one message changes."""

    boot: int
    fresh: list[Span]  # frames to analyse
    repeated: int
    lost: list[Span]  # frames that are now known to be missing
    backfill: bool = False  # whether later frames came first


class Boot(Struct):
    """The frames from one start of the camera."""

    name: str | None
    number: int
    start: int
    stop: int
    seen: Ranges = field(default_factory=Ranges)
    wanted: Ranges = field(default_factory=Ranges)  # frames that were shed, and are to be analysed if they come again
    # Without a name: some frames' (seq, time), the newest of them complete.
    anchors: list[tuple[int, float]] = []

    def cover(self, start: int, stop: int) -> list[Span]:
        """Widen it, and return the frames that this adds and that have not been seen."""
        added = (start, self.start), (self.stop, stop)
        self.start, self.stop = min(self.start, start), max(self.stop, stop)
        return [span for a, b in added if a < b for span in self.seen.missing(a, b)]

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
    boots: list[Boot] = []  # the one in use is last
    previous: int | None = None  # the last seq of a message without a boot id

    def enter(self, header: Header) -> Entry:
        """Account for a message's frames."""
        start, stop = header.seq, header.seq + header.frames
        boot = self._boot_for(header)
        fresh, backfill = boot.seen.missing(start, stop), start < boot.stop
        for span in fresh:
            boot.seen.add(*span)
        lost = boot.cover(_first(header), stop)
        if header.boot is None:
            self.previous = start
            if fresh and fresh[0][0] == start and header.time is not None:
                boot.anchor(start, header.time)
        if boot.wanted.edges:
            fresh = sorted(fresh + Ranges.of(boot.wanted.missing(start, stop)).missing(start, stop))
            boot.wanted.remove(start, stop)
        if len(boot.seen.edges) > 2 * MOST_GAPS:
            del boot.seen.edges[1:3]
        repeated = header.frames - sum(b - a for a, b in fresh)
        return Entry(boot.number, fresh, repeated, [] if header.excerpt else lost, backfill)

    def end(self, header: Header) -> Entry:
        boot = self._latest(header.boot)
        if boot is None and header.boot is None and self.boots:
            boot = self.boots[-1]
        boot = boot or self._open(header)
        lost = boot.cover(_first(header), header.seq)
        return Entry(boot.number, [], 0, [] if header.excerpt else lost)

    def knows(self, name: str | None) -> bool:
        return self._latest(name) is not None

    def _boot_for(self, header: Header) -> Boot:
        current, seq = self._latest(header.boot), header.seq
        if current is None:
            return self._open(header)
        if header.boot is None and self.previous is not None and seq != self.previous:
            onward = seq > self.previous and seq not in current.seen
            for boot in reversed(self.boots):
                if boot.name is None and boot.saw(seq, header.time, exactly=onward):
                    return self._use(boot)
            if not onward:
                return self._open(header)
        return self._use(current)

    def _latest(self, name: str | None) -> Boot | None:
        return next((boot for boot in reversed(self.boots) if boot.name == name), None)

    def _use(self, boot: Boot) -> Boot:
        if boot is not self.boots[-1]:
            self.boots = [*(other for other in self.boots if other is not boot), boot]
        return boot

    def _open(self, header: Header) -> Boot:
        number = max((boot.number + 1 for boot in self.boots), default=0)
        self.boots.append(Boot(header.boot, number, header.seq, header.seq))
        del self.boots[:-_MOST_BOOTS]
        return self.boots[-1]


def _first(header: Header) -> int:
    return header.seq if header.first is None else min(header.first, header.seq)
