"""The bounded queue between the sockets and the pipeline, and the rule for shedding."""

import math
import threading
from collections import deque
from dataclasses import dataclass, field

from streamer.base.wire import Message

# No frame waits longer than this.
MOST_LAG_S = 1.6
# Thinning starts when a lane is this near to its limit of lag or of bytes.
_THIN_FROM = 0.65
# At the limit, each frame that is analysed stands for this share of the queue.
_THIN_MOST = 0.1
_GATHER_MOST = 0.1
# A full lane keeps at most this share of its frames.
_KEEP = 0.75
# A shed frame's header still waits its turn, so that the ledger sees frames in order.
_HEADER_BYTES = 2048
_MOST_HEADER_BYTES = 32 * 2**20
# So much from a sender that can wait keeps the pipeline busy.
_ENOUGH_MESSAGES, _ENOUGH_BYTES = 256, 2**21


@dataclass(slots=True)
class Arrival:
    message: Message
    time: float  # monotonic
    payload_bytes: int
    header_bytes: int
    shed: bool = False


@dataclass
class _Lane:
    waiting: deque[Arrival] = field(default_factory=deque)
    payload_bytes: int = 0
    header_bytes: int = 0
    served_s: float = 0.0
    owed: float = 0.0  # the fraction of a frame that is still to be shed
    waits: bool = False  # whether its sender does
    arrived: int = 0  # since it was last thinned


class Inbox:
    """Each feed has its own lane, an equal share of the bytes and an equal claim on the pipeline's time."""

    def __init__(self, feeds: int, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self._lanes = [_Lane() for _ in range(feeds)]
        self._ready = threading.Condition()
        self._filling = threading.Event()
        self._served_s = 0.0

    def __len__(self) -> int:
        return sum(len(lane.waiting) for lane in self._lanes)

    def jammed(self, feed: int) -> bool:
        """Whether to leave a feed unread: its sender can wait, or even headers come faster than they can be shed."""
        lane = self._lanes[feed]
        enough = len(lane.waiting) >= _ENOUGH_MESSAGES or (len(lane.waiting) > 2 and lane.payload_bytes > _ENOUGH_BYTES)
        return (lane.waits and enough) or lane.header_bytes > _MOST_HEADER_BYTES

    def put(self, feed: int, message: Message, header_bytes: int, now: float) -> None:
        lane = self._lanes[feed]
        arrival = Arrival(
            message, now, sum([len(part) + 200 for part in message.parts]), _HEADER_BYTES + 4 * header_bytes
        )
        with self._ready:
            if not lane.waiting:
                # An idle feed saves up no claim.
                lane.served_s = max(lane.served_s, self._served_s)
            room = self.budget_bytes / len(self._lanes) - arrival.payload_bytes
            lane.arrived, lane.waits = lane.arrived + 1, message.header.waits
            # Thinning goes through the whole queue, so it waits for a share of that many arrivals.
            if lane.payload_bytes > room and lane.arrived > len(lane.waiting) // 64:
                _thin(lane)
            full = lane.payload_bytes > room
            lane.payload_bytes += arrival.payload_bytes
            lane.header_bytes += arrival.header_bytes
            if full and lane.payload_bytes > arrival.payload_bytes:
                _shed(lane, arrival)
            lane.waiting.append(arrival)
            self._ready.notify()
            if lane.payload_bytes > _GATHER_MOST * room or self.jammed(feed):
                self._filling.set()

    def gather(self, seconds: float) -> None:
        """If nothing is waiting, let messages collect for so long, or until they take up some of their room."""
        self._filling.clear()
        if not len(self):
            self._filling.wait(seconds)

    def wait(self, seconds: float) -> bool:
        with self._ready:
            return bool(len(self) or (self._ready.wait(max(seconds, 0)) and len(self)))

    def take(self, now: float) -> tuple[int, list[Arrival]]:
        """The next feed, and its next message followed by the shed ones that it stands for.

        Their number is settled before the frame is analysed, and changes smoothly with the backlog. Gaps
        that followed each frame's own cost would favour crowded frames, and bias the estimate upwards.
        """
        with self._ready:
            feed, lane = min(
                ((n, lane) for n, lane in enumerate(self._lanes) if lane.waiting), key=lambda p: p[1].served_s
            )
            self._served_s = lane.served_s
            filled = lane.payload_bytes * len(self._lanes) / self.budget_bytes if len(lane.waiting) > 2 else 0
            pressure = min(1, max(filled, (now - lane.waiting[0].time) / MOST_LAG_S))
            lane.owed += len(lane.waiting) * _THIN_MOST * (max(0, pressure - _THIN_FROM) / (1 - _THIN_FROM)) ** 2
            skip, lane.owed = divmod(lane.owed, 1)
            taken: list[Arrival] = []
            while lane.waiting and (
                len(taken) <= skip or lane.waiting[0].shed or now - lane.waiting[0].time > MOST_LAG_S
            ):
                if taken and lane.waiting[0].message.header.waits:
                    break
                arrival = lane.waiting.popleft()
                if taken:
                    _shed(lane, arrival)
                lane.payload_bytes -= arrival.payload_bytes
                lane.header_bytes -= arrival.header_bytes
                taken.append(arrival)
            return feed, taken

    def charge(self, feed: int, seconds: float) -> None:
        self._lanes[feed].served_s += seconds


def _thin(lane: _Lane) -> None:
    """Shed waiting frames evenly. Refusing new ones would leave one long gap whenever the pipeline stops to store."""
    kept = [(place, arrival) for place, arrival in enumerate(lane.waiting) if not arrival.shed]
    stride, latest = len(lane.waiting) / math.ceil(_KEEP * len(kept) or 1), -1.0
    for place, arrival in kept:
        if place // stride == latest:
            _shed(lane, arrival)
        latest = place // stride
    lane.arrived = 0


def _shed(lane: _Lane, arrival: Arrival) -> None:
    if arrival.message.kind != "end" and not (arrival.message.fault or arrival.message.header.waits):
        lane.payload_bytes -= arrival.payload_bytes
        arrival.message, arrival.payload_bytes, arrival.shed = arrival.message._replace(parts=()), 0, True
