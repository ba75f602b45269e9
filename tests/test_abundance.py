import numpy as np
import pytest
from helpers import frames_of, play
from hypothesis import given
from hypothesis import strategies as st
from rig import message
from water import crop

from streamer.base.records import Organism
from streamer.counting.correction import Correction
from streamer.counting.evidence import add_evidence
from streamer.counting.figures import Scheme, report
from streamer.counting.intervals import count_interval
from streamer.counting.tally import Tally

ORGANISM = Organism(*[None] * len(Organism._fields))._replace(counted_as="unknown", suspect=False), ()


def crops(seq, count=0, **fields):
    return message("rois", seq, *[crop()] * count, **fields)


def test_the_poisson_interval_is_exact():
    low, high = count_interval(np.array([0.0, 10.0]), np.array([0.0, 10.0]))
    assert low == pytest.approx([0, 4.795], abs=1e-3)
    assert high == pytest.approx([3.689, 18.390], abs=1e-3)


def test_a_concentration_comes_with_its_volume_and_interval():
    row = play([crops(0, 12, volume_ml=1020)]).counts["classes"]["unknown"]
    assert [row["per_litre"], *row["per_litre_95"]] == pytest.approx([11.76, 6.08, 20.55], abs=0.005)


def test_a_value_then_a_true_zero_then_no_data():
    windows = play(
        [crops(0, 5, time=100, volume_ml=500), crops(1, time=110, volume_ml=500), crops(2, time=130)]
    ).windows
    seen = [(w["start"], w["volume_ml"], w["classes"]["unknown"]["per_litre"]) for w in windows[:3]]
    assert seen == [(100, 500, 10), (110, 500, 0), (120, None, None)]
    assert windows[2]["classes"]["unknown"]["reason"].startswith("no data")


@pytest.mark.parametrize("volume", [0, -1, float("nan"), float("inf"), "much", [1]])
def test_a_bad_volume_keeps_the_counts(volume):
    counts = play([crops(0, 2, volume_ml=volume)]).counts
    row = counts["classes"]["unknown"]
    assert (frames_of(counts), row["count"], row["per_litre"], counts["volume_ml"]) == ({"processed": 1}, 2, None, None)
    assert row["reason"] == "the header's volume_ml is not a positive number"


def test_only_frames_with_a_volume_make_the_concentration():
    counts = play([crops(0, 2, volume_ml=100), crops(1, 7)]).counts
    assert (counts["objects"], counts["per_litre"]) == (9, 20)
    assert "1 frames have no volume" in counts["notes"][0]


def test_the_operators_volume_wins_and_the_conflict_is_reported():
    counts = play([crops(0, 2, volume_ml=5)], volume_ml=4.0).counts
    assert (counts["volume_ml"], counts["notes"]) == (4, ["volume_ml: the source says 5, the operator 4; used 4"])


def test_a_total_volume_covers_only_the_frames_that_were_analysed():
    counts = play([crops(0, 1), crops(1, 2), message("end", 4, total_volume_ml=8)]).counts
    assert (frames_of(counts), counts["volume_ml"], counts["per_litre"]) == ({"processed": 2, "lost": 2}, 4, 750)


def test_a_dilution_adds_seawater_beside_the_result():
    row = play([crops(0, 3, volume_ml=1000)], dilution=10.0).counts["classes"]["unknown"]
    assert (row["per_litre"], row["seawater_per_litre"]) == (3, 30)


def test_end_may_come_twice():
    assert len(play([crops(0), message("end", 1), message("end", 1)]).finals) == 1


def test_a_jumping_clock_alerts_and_makes_no_flood_of_windows():
    today = 1.8e9
    played = play(
        crops(seq, 1, time=time) for seq, time in enumerate([5, 6, today, today + 1, today - 3600, today - 3599])
    )
    assert played.alerts == {"clock-jump"}
    assert [(w["start"], w["objects"]) for w in played.windows] == [(0, 2), (today, 2), (today - 3600, 2)]


def test_a_long_pause_is_one_empty_window():
    windows = play([crops(0, time=0), crops(1, time=1000)]).windows
    assert [(w["start"], w["end"]) for w in windows] == [(0, 10), (10, 1000), (1000, 1010)]


def test_date_and_utc_offset_place_the_clock():
    played = play([crops(0, 1, time=86_399), crops(1, 1, time=86_401)], date="2024-01-01", utc_offset=2.0)
    assert [o.time for o in played.objects] == [1704153599 - 7200, 1704153601 - 7200]
    bridged = play([crops(0, 1, time=1704153599 - 7200, utc_offset=2)], date="2024-01-01", utc_offset=2.0)
    assert bridged.objects[0].time == played.objects[0].time


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(-20, 200), st.integers(0, 2)), min_size=1, max_size=25))
def test_windows_add_up_to_the_run(steps):
    seq, time, messages = 0, 1e6, []
    for gap, wait, count in steps:
        seq, time = seq + gap, time + wait
        messages.append(crops(seq, count, time=time, volume_ml=1))
    played = play(messages)
    for outcome, total in played.counts["frames"].items():
        assert sum(window["frames"][outcome] for window in played.windows) == total
    assert sum(window["objects"] for window in played.windows) == played.counts["objects"]


def test_shed_frames_are_shared_between_the_frames_around_them():
    tally = Tally()
    tally.add_processed(1, 1000, [ORGANISM] * 10)
    tally.add_shed(4)
    tally.add_processed(1, 1000, [ORGANISM] * 2)
    tally.add_shed(1)
    body = report(tally, Scheme())
    assert (body["objects"], body["volume_ml"], body["per_litre"]) == (12, 2000, pytest.approx((3 * 10 + 4 * 2) / 7))
    expected = count_interval(np.array([38.0]), np.array([9 * 10 + 16 * 2.0]), 5)
    assert body["per_litre_95"] == pytest.approx(np.concatenate(expected) / 7)


def test_casts_are_split_despite_heave_and_pool_counts_and_volumes():
    depths = [0.5, 2, 1.5, 4, 6, 5.5, 8, 9.5, 9, 7, 4, 4.5, 1]
    messages = [crops(n, 1 + (n > 7), depth_m=depth, volume_ml=1000) for n, depth in enumerate(depths)]

    def profile(casts):
        cells = play(messages, bin_m=5.0, casts=casts).counts["profile"]
        return [(c["cast"], c["direction"], c["top_m"], c["frames"]["processed"], c["per_litre"]) for c in cells]

    assert profile("each") == [(1, "down", 0, 4, 1), (1, "down", 5, 4, 1), (2, "up", 0, 3, 2), (2, "up", 5, 2, 2)]
    assert profile("up") == [(None, "up", 0, 3, 2), (None, "up", 5, 2, 2)]
    assert profile("all") == [(None, "all", 0, 7, pytest.approx(10 / 7)), (None, "all", 5, 6, pytest.approx(8 / 6))]


def test_a_long_tow_pools_its_casts_as_it_goes():
    messages = [crops(n, depth_m=abs(n % 20 - 10), volume_ml=1) for n in range(201)]
    cells = play(messages, bin_m=20.0, casts="down").counts["profile"]
    assert [cell["frames"]["processed"] for cell in cells] == [100]


def corrected(correction, odds, unknown=False, evidence=None):
    evidence = {} if evidence is None else evidence
    for each in odds:
        add_evidence(evidence, sorted(enumerate(each), key=lambda pair: -pair[1]), unknown)
    return correction.estimate(evidence, round(sum(sum(cell.values()) for cell in evidence.values()) / 1000))


def test_correction_finds_the_mix_behind_overlapping_classes():
    rng = np.random.default_rng(0)
    first = (1000 / (1 + np.exp(-2 * np.append(rng.normal(1, 1, 4500), rng.normal(-1, 1, 500))))).round().astype(int)
    correction = Correction([[841, 159, 0], [159, 841, 0]], [0.5, 0.5])
    true = corrected(correction, [(c, 1000 - c) for c in first.tolist()])
    assert (first < 500).sum() > 1000
    assert true == pytest.approx([4500, 500, 0], abs=120)
    _, interval = correction.intervals(true, np.array([[1, 1, 0]]))
    assert [low <= count <= high for (low, high), count in zip(interval, [4500, 500, 0, 5000], strict=True)] == [
        True
    ] * 4


def test_only_the_unknowns_that_a_class_could_have_lost_are_given_back():
    correction, evidence = Correction([[9000, 0, 1000], [0, 9000, 1000]], [0.5, 0.5]), {}
    corrected(correction, [(1000, 0)] * 900, evidence=evidence)
    assert corrected(correction, [(1000, 0)] * 60, True, evidence=evidence) == pytest.approx([960, 0, 0])
    assert corrected(correction, [(1000, 0)] * 540, True, evidence=evidence) == pytest.approx([1010, 0, 490], abs=0.1)


@given(st.lists(st.integers(0, 1000)), st.lists(st.integers(0, 99), min_size=6, max_size=6), st.booleans())
def test_corrected_counts_keep_the_total(chances, confusion, unknown):
    correction = Correction([confusion[:3], confusion[3:]], [0.9, 0.1])
    true, interval = correction.intervals(
        corrected(correction, [(c, 1000 - c) for c in chances], unknown), np.zeros((0, 3))
    )
    assert true.sum() == pytest.approx(len(chances))
    assert np.all((interval[:, 0] >= 0) & (interval[:, 0] <= true) & (true <= interval[:, 1]))
