import numpy as np
import pytest
from helpers import frames_of, live, play
from hypothesis import given
from hypothesis import strategies as st
from rig import message
from water import crop

from streamer.counting.correction import Correction
from streamer.counting.facts import Water
from streamer.counting.intervals import count_interval
from streamer.counting.tally import SIGHTING, Facts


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
    windows = live(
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


def test_every_figure_per_litre_is_of_the_water_sampled():
    plain, diluted = (
        play([crops(0, 3, volume_ml=1000, um_per_px=2)], **flags).counts for flags in ({}, {"dilution": 10.0})
    )
    assert [(c["v"], c["volume_ml"], c["sampled_ml"], c["per_litre"]) for c in (plain, diluted)] == [
        (2, 1000, 1000, 3),
        (2, 1000, 100, 30),
    ]
    plain, diluted = (counts["classes"]["unknown"] for counts in (plain, diluted))
    for key in ("per_litre", "per_litre_95", "biovolume_mm3_per_litre"):
        assert diluted[key] == pytest.approx(10 * np.array(plain[key]))
    mixed = play([crops(0, 3, volume_ml=1000, dilution=10), crops(1, 8, volume_ml=1000)]).counts
    assert (mixed["sampled_ml"], mixed["per_litre"], "dilution" in mixed) == (1100, 10, False)


def test_end_may_come_twice():
    assert len(play([crops(0), message("end", 1), message("end", 1)]).finals) == 1


def test_a_jumping_clock_alerts_and_makes_no_flood_of_windows():
    today = 1.8e9
    times = 5, 6, today, today + 1, today - 3600, today - 3599
    played = live([*(crops(seq, 1, time=time) for seq, time in enumerate(times)), message("end", 6)])
    assert played.alerts == {"clock-jump"}
    assert [(w["start"], w["objects"]) for w in played.windows] == [(0, 2), (today, 2), (today - 3600, 2)]


def test_a_long_pause_is_one_empty_window():
    windows = live([crops(0, time=0), crops(1, time=1000), message("end", 2)]).windows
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
    played = live([*messages, message("end", seq + 1)])
    for outcome, total in played.counts["frames"].items():
        assert sum(window["frames"][outcome] for window in played.windows) == total
    assert sum(window["objects"] for window in played.windows) == played.counts["objects"]


def test_shed_frames_are_shared_between_the_frames_around_them():
    body = live([crops(n, {0: 10, 5: 2}.get(n, 0), volume_ml=1000) for n in range(7)], shed={1, 2, 3, 4, 6}).counts
    assert (body["objects"], body["volume_ml"], body["per_litre"]) == (12, 2000, pytest.approx((3 * 10 + 4 * 2) / 7))
    expected = count_interval(np.array([38.0]), np.array([9 * 10 + 16 * 2.0]), (9 + 16) / 7)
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


def corrected(correction, named, unknown=()):
    """Each class's count and then that of unknowns, from the thousandths that each crop has for two classes."""
    sightings = np.zeros(len(named) + len(unknown), SIGHTING)
    sightings["count"], sightings["named"][: len(named)] = 1, True
    for row, each in enumerate([*named, *unknown]):
        sightings["top"][row, :2] = sorted(enumerate(each), key=lambda pair: -pair[1])
    tally = Facts.of([Water(0, 1)], sightings, ()).tally(["cells", "evidence"]).pooled()
    true = correction.mix(tally.tables["evidence"]).corrected(tally).tables["corrected"].dense(1, 3)[0, 0, 1:]
    return np.append(true, len(sightings) - true.sum())


def intervals(correction, true, *groups):
    true = np.maximum(true[None], 0)
    return np.concatenate(correction.interval(true, true, np.ones((1, 1)), np.array([*np.eye(3), *groups]))).T


def test_correction_finds_the_mix_behind_overlapping_classes():
    rng = np.random.default_rng(0)
    first = (1000 / (1 + np.exp(-2 * np.append(rng.normal(1, 1, 4500), rng.normal(-1, 1, 500))))).round().astype(int)
    correction = Correction([[841, 159, 0], [159, 841, 0]], [0.5, 0.5])
    true = corrected(correction, [(c, 1000 - c) for c in first.tolist()])
    assert (first < 500).sum() > 1000
    assert true == pytest.approx([4500, 500, 0], abs=120)
    interval = intervals(correction, true, [1, 1, 0])
    assert [low <= count <= high for (low, high), count in zip(interval, [4500, 500, 0, 5000], strict=True)] == [
        True
    ] * 4


def test_only_the_unknowns_that_a_class_could_have_lost_are_given_back():
    correction, named = Correction([[9000, 0, 1000], [0, 9000, 1000]], [0.5, 0.5]), [(1000, 0)] * 900
    assert corrected(correction, named, [(1000, 0)] * 60) == pytest.approx([960, 0, 0], abs=1e-9)
    assert corrected(correction, named, [(1000, 0)] * 600) == pytest.approx([1010, 0, 490], abs=0.1)


@given(st.lists(st.integers(0, 1000)), st.lists(st.integers(0, 99), min_size=6, max_size=6), st.booleans())
def test_corrected_counts_keep_the_total(chances, confusion, unknown):
    correction = Correction([confusion[:3], confusion[3:]], [0.9, 0.1])
    sent = [(c, 1000 - c) for c in chances]
    true = corrected(correction, *(([], sent) if unknown else (sent,)))
    assert true.min() > -1e-9 and (unknown or true[2] == pytest.approx(0, abs=1e-9))
    interval, true = intervals(correction, true), np.maximum(true, 0)
    assert np.all((interval[:, 0] >= 0) & (interval[:, 0] <= true) & (true <= interval[:, 1]))
