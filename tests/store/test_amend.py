import json
import math

import pytest
from click.testing import CliRunner
from helpers import START, bodies, film, frames_of, live, play, read_csv, refusal, stored_objects, streamer
from hypothesis import given
from hypothesis import settings as trials
from hypothesis import strategies as st
from rig import message
from water import crop, water

from streamer.base.errors import InputError
from streamer.cli import reprocess


def tow(frames=12, first=0, **fields):
    return [message("rois", n, crop(), time=START + 5 * n, **fields) for n in range(first, frames)]


def amend(data, *arguments):
    done = CliRunner().invoke(reprocess.amend, [str(data), "--json", *map(str, arguments)], catch_exceptions=False)
    if done.exit_code:
        raise InputError(done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]


def volume(data, *arguments):
    return amend(data, *arguments)[0]["volume_ml"]


def test_twice_the_volume_halves_the_concentration_and_the_history_is_kept(tmp_path):
    play(tow(volume_ml=2), data=tmp_path)
    (first,) = amend(tmp_path, "--volume-ml", 4, "--note", "recalibrated")
    assert (first["volume_ml"], first["history"][0]["change"]) == (48, {"volume_ml": 4})
    assert amend(tmp_path, "--volume-ml", 4) == [first]
    streamer("export", tmp_path, "--format", "csv", "--by", "run", "--out", tmp_path / "a.csv")
    assert {float(row["per_litre"]) for row in read_csv((tmp_path / "a.csv").read_text("utf-8-sig"))} == {250}
    assert [volume(tmp_path, *f) for f in (("--volume-factor", 3), ("--total-volume-ml", 6), ["--reset"])] == [
        72,
        6,
        24,
    ]
    amend(tmp_path, "--note", "net fouled\x1b[2J")
    lines = [line.split("Z  ")[-1] for line in streamer("amend", tmp_path).stdout.splitlines()]
    assert lines == [
        "cam / tow",
        "one exposure is 4 mL (recalibrated)",
        "the volume is 3 times the recorded one",
        "the whole run is 6 mL",
        "back to what was recorded",
        "note: net fouled\\x1b[2J",
        "  Now 12 objects, 24 mL, from 2023-11-15T00:00:00Z to 2023-11-15T00:01:00Z",
    ]


@pytest.mark.parametrize(
    ("messages", "per_exposure", "whole"),
    [
        (tow(), 36, 60),
        (tow(interlace="top-first"), 36, 60),
        (tow(4) + tow(12, 4, volume_ml=7), 36, 60),
        ([*tow(), message("end", 15, total_volume_ml=30)], 36, 48),
        (film([water(n) for n in range(6)], interlace="top-first"), 36, 60),
        (tow(4, volume_ml=1) + tow(12, 4, volume_ml=2), 36, 60),
        (tow(10) + tow(12, 10, volumeless=True), 30, 60),
        (film([water(n) for n in range(6)], region=[0, 0, 160, 120]), 4.5, 60),
    ],
    ids=[
        "crops",
        "crops have no fields",
        "partly",
        "told at the end, with frames lost",
        "two fields",
        "changed",
        "no CTD line",
        "a region",
    ],
)
def test_frames_without_a_volume_get_one(tmp_path, messages, per_exposure, whole):
    play(messages, data=tmp_path)
    assert (volume(tmp_path, "--volume-ml", 3), volume(tmp_path, "--total-volume-ml", 60)) == (per_exposure, whole)


@pytest.mark.parametrize(
    ("messages", "arguments", "cause"),
    [
        (tow(), ["--volume-factor", 2], "no volume to multiply"),
        (tow(), ["--um-per-px", 2], "without a pixel size"),
        (tow(um_per_px=2), ["--um-per-px", "2,3"], "in that proportion"),
        (tow(1), ["--volume-ml", "nan"], "--volume-ml = nan"),
        (tow(1), ["--dilution", 0], "--dilution = 0"),
        (tow(1), ["--volume-ml", 1, "--volume-factor", 1], "only one of"),
        (tow(1), ["--shift-clock", 3], "with its unit"),
        (tow(1), ["--shift-clock", "-99999d"], "before 1970"),
        (tow(1), ["--exclude", "end", "start"], "before TO"),
        (tow(1), ["--exclude", "01/02/2024 03:00", "end"], "a time such as"),
        (tow(1), ["--exclude", "2024-01-01T00:00", "end"], "No chosen run"),
        (tow(1) + tow(1, run="b"), ["--dilution", 2], "Say which run"),
        (tow(1) + tow(1, run="b"), ["--exclude", "start", "end"], "Say which run"),
        (tow(1) + tow(1, source="b"), ["--run", "tow", "--dilution", 2], "cam/tow, b/tow"),
        (tow(1, um_per_px=1) + tow(1, run="b"), ["--all", "--um-per-px", 2], "b was counted without"),
    ],
)
def test_what_cannot_be_right_is_refused_and_changes_nothing(tmp_path, messages, arguments, cause):
    play(messages, data=tmp_path)
    with pytest.raises(InputError, match=cause):
        amend(tmp_path, *arguments)
    assert amend(tmp_path) == []


def test_scale_dilution_and_clock(tmp_path):
    (before, *_) = play(tow(volume_ml=2, um_per_px=2), data=tmp_path).objects
    amend(tmp_path, "--exclude", "start", "2023-11-15 00:00:10")
    amend(tmp_path, "--um-per-px", 3, "--dilution", 10, "--shift-clock", "-02:30")
    (body,) = amend(tmp_path, "--date", "2024-03-01", "--exclude", "2024-03-01T22:30:41+01:00", "end")
    began = 1_709_328_600  # 21:30 on that day
    assert (body["start"], body["excluded"]) == (began, [[began, began + 10], [began + 40, began + 60]])
    first = stored_objects(tmp_path)[0]
    assert [each["per_litre"] for each in bodies(tmp_path)] == [5000]
    assert (first["time"], first["esd_um"]) == (began + 10, pytest.approx(1.5 * before.esd_um, abs=1e-4))


@pytest.mark.parametrize("said", [("--volume-ml", 10), ("--volume-factor", 10), ("--total-volume-ml", 600)])
@pytest.mark.parametrize("route", ["filled", "went on"])
def test_an_amendment_never_applies_twice(tmp_path, said, route):
    frames = [message("rois", n, crop(), time=START + n, boot="b", recording=True) for n in range(60)]
    end = message("end", 60, boot="b")
    play([*frames[:20], *frames[40:], end] if route == "filled" else frames[:40], data=tmp_path, volume_ml=1.0)
    amend(tmp_path, *said)
    if route == "filled":
        final = play([*frames, end], data=tmp_path, volume_ml=10.0).counts
        assert (frames_of(final), final["volume_ml"]) == ({"processed": 60, "repeated": 40}, 600)
    else:
        live([*frames[40:], end], data=tmp_path, volume_ml=10.0)
    assert [(each["volume_ml"], each["per_litre"]) for each in bodies(tmp_path, "time")] == [(100, 100)] * 6


@pytest.fixture(scope="module")
def minute(tmp_path_factory):
    play(tow(volume_ml=2), data=(path := tmp_path_factory.mktemp("minute")))
    return path


@trials(max_examples=25)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 59), st.integers(1, 40)), max_size=4))
def test_exclusions_come_and_go_by_whole_windows(minute, steps):
    amend(minute, "--reset")
    kept = set(range(6))
    for exclude, first, length in steps:
        amend(minute, "--exclude" if exclude else "--include", START + first, START + first + length)
        touched = set(range(first // 10, min(6, math.ceil((first + length) / 10))))
        kept = kept - touched if exclude else kept | touched
    if kept:
        assert [(each["start"] - START) / 10 for each in bodies(minute, "time")] == sorted(kept)
    else:
        assert amend(minute)[0]["objects"] == 0


def test_a_live_folder(bench):
    bench.start()
    camera = bench.camera()
    camera.send(*tow(1, volume_ml=2))
    bench.until("counts", lambda body: body["objects"] == 1)
    assert volume(bench.data, "--volume-ml", 5) == 5
    camera.send(*tow(2, 1, volume_ml=2))
    bench.until("counts", lambda body: body["objects"] == 2)
    assert volume(bench.data) == 10
    # The operator now puts the setting right. Those frames need no correction.
    for sent, count in (([*tow(4, 2, volume_ml=2), *tow(5, 4, volume_ml=5)], 5), (tow(8, 5, volume_ml=5), 8)):
        for parts in sent:
            camera.send(parts)
        bench.until("counts", lambda body, count=count: body["objects"] == count)
        assert volume(bench.data) == bench.api("/api/totals")[1]["volume_ml"] == 5 * count
    assert "has no run 'x'" in refusal("amend", bench.data, "--run", "x")
