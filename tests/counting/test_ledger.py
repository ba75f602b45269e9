import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.base.wire import Header
from streamer.counting.ledger import Ledger
from streamer.counting.ranges import Ranges


def header(seq, time=None, **fields):
    return Header(source="s", run="r", seq=seq, time=float(seq if time is None else time), **fields)


def tally(headers, ledger=None):
    ledger, fresh, lost, repeated = ledger or Ledger(), [], set(), 0
    for each in headers:
        entry = ledger.enter(each)
        fresh += [(entry.boot, seq) for span in entry.fresh for seq in range(*span)]
        lost.update((entry.boot, seq) for span in entry.lost for seq in range(*span))
        repeated += entry.repeated
    return len(fresh), repeated, len(lost.difference(fresh))


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ([header(7), header(8), header(12)], (3, 0, 3)),
        ([header(7, first=0)], (1, 0, 7)),
        ([header(0), header(0, time=9), header(1)], (2, 1, 0)),
        ([header(n) for n in (0, 1, 2, 0, 1, 2, 3)], (4, 3, 0)),
        ([header(0), header(1), header(2), header(0, 50), header(1, 51)], (5, 0, 0)),
        ([header(n) for n in (0, 1, 3, 0, 1, 2, 3)], (4, 3, 0)),
        ([header(n, boot="a") for n in (0, 3, 1, 1)], (3, 1, 1)),
        ([header(5, boot="a"), header(5, boot="b"), header(5, boot="a")], (2, 1, 0)),
    ],
)
def test_new_repeated_and_lost(headers, expected):
    assert tally(headers) == expected


def test_a_long_run_stays_small_and_still_tells_a_replay_from_a_restart():
    ledger = Ledger()
    assert tally((header(n) for n in range(0, 60_000, 2)), ledger) == (30_000, 0, 29_999)
    stored = msgspec.json.encode(ledger)
    assert len(stored) < 100_000
    ledger = msgspec.json.decode(stored, type=Ledger)
    assert tally((header(n) for n in range(1000, 1100, 2)), ledger) == (0, 50, 0)
    assert tally((header(n, time=1e6 + n) for n in range(50)), ledger) == (50, 0, 0)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 40), st.integers(1, 4))))
def test_with_boots_the_ledger_equals_a_set_of_frames(sent):
    frames = [(boot, seq + n) for boot, seq, count in sent for n in range(count)]
    spans = [[seq for b, seq in frames if b == boot] for boot in "ab"]
    span = sum(max(seqs) - min(seqs) + 1 for seqs in spans if seqs)
    distinct = len(set(frames))
    assert tally(header(seq, boot=boot, frames=n) for boot, seq, n in sent) == (
        distinct,
        len(frames) - distinct,
        span - distinct,
    )


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 30), st.integers(1, 8))))
def test_ranges_equal_a_set(steps):
    ranges, plain = Ranges(), set()
    for add, start, count in steps:
        wanted = set(range(start, start + count))
        assert {n for a, b in ranges.missing(start, start + count) for n in range(a, b)} == wanted - plain
        (ranges.add if add else ranges.remove)(start, start + count)
        plain = plain | wanted if add else plain - wanted
        assert {n for n in range(40) if n in ranges} == plain
        assert ranges.edges == sorted(set(ranges.edges))
