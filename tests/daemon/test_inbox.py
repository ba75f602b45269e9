import threading
from collections import Counter
from itertools import pairwise

from streamer.base.wire import Header, Message
from streamer.daemon.inbox import MOST_LAG_S, Inbox


def arrive(inbox, feed, seq, now=0.0, kind="frame", size=9800):
    inbox.put(feed, Message(kind, Header(source="s", run="r", seq=seq), [bytes(size)]), 100, now)


def take_all(inbox, now):
    return [arrival for _ in iter(inbox.__len__, 0) for arrival in inbox.take(now)[1]]


def test_a_short_burst_is_not_shed():
    inbox = Inbox(1, 10**6)
    for seq in range(60):
        arrive(inbox, 0, seq)
    assert [arrival.shed for arrival in take_all(inbox, 0.9)] == [False] * 60


def test_bytes_are_bounded_and_order_is_kept_and_end_is_never_shed():
    inbox = Inbox(1, 10**5)
    for seq in range(50):
        arrive(inbox, 0, seq)
    arrive(inbox, 0, 50, kind="end")
    taken = take_all(inbox, 0)
    assert [arrival.message.header.seq for arrival in taken] == list(range(51))
    assert sum(arrival.payload_bytes for arrival in taken[:50]) <= 10**5
    assert not taken[50].shed
    assert not any(arrival.message.parts for arrival in taken if arrival.shed)


def test_frames_that_overflow_during_a_pause_leave_no_long_gap():
    inbox = Inbox(1, 10**6)
    for seq in range(400):
        arrive(inbox, 0, seq)
    kept = [arrival.message.header.seq for arrival in take_all(inbox, 0) if not arrival.shed]
    assert 50 <= len(kept) <= 100
    assert max(later - earlier for earlier, later in pairwise([-1, *kept, 400])) <= 16


def test_gathering_ends_before_anything_would_be_shed():
    inbox = Inbox(1, 10**6)
    sender = threading.Timer(0.05, lambda: [arrive(inbox, 0, seq) for seq in range(12)])
    sender.start()
    inbox.gather(3600)
    assert len(inbox) >= 1
    sender.join()
    assert [arrival.shed for arrival in take_all(inbox, 0)] == [False] * 12


def test_frames_that_are_too_old_are_shed():
    inbox = Inbox(1, 10**6)
    for seq, time in enumerate([0, 0, 0, 1]):
        arrive(inbox, 0, seq, time)
    assert [arrival.shed for arrival in take_all(inbox, MOST_LAG_S + 0.1)] == [False, True, True, False]


def test_a_busy_feed_cannot_starve_a_calm_one():
    inbox, now, arrived, outcomes = Inbox(2, 10**7), 0.0, [0, 0], Counter()
    while now < 30:
        for feed, rate in enumerate((1000, 20)):
            while arrived[feed] <= now * rate:
                arrive(inbox, feed, arrived[feed], now)
                arrived[feed] += 1
        feed, taken = inbox.take(now)
        outcomes.update((feed, arrival.shed) for arrival in taken)
        inbox.charge(feed, 0.02)
        now += 0.02
    assert (outcomes[1, False], outcomes[1, True]) == (600, 0)
    assert outcomes[0, True] > 25_000
