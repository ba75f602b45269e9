import pytest
from helpers import START, bodies, live, play, stored_objects
from hypothesis import given
from hypothesis import strategies as st
from rig import message
from water import crop, water

from streamer.base.errors import InputError
from streamer.imaging.decode import encode
from streamer.store import annotations
from streamer.store.folder import Folder
from streamer.store.query import Query
from streamer.store.run import Run
from streamer.store.selection import Selection


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Eight hours, with a frame of 2 mL every 20 s. Every third has an object."""
    path, picture = tmp_path_factory.mktemp("results"), crop()
    fields = {"volume_ml": 2, "um_per_px": 2}
    frames = [
        message("rois", n, *[picture] * (n % 3 == 0), time=START + 20 * n, depth_m=n % 4, **fields) for n in range(1440)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamer.store.changes._SEGMENT_SIZE", 1500)
        return path, play(frames, data=path).counts


def test_a_whole_run_reads_as_it_was_published(data):
    (body,) = bodies(data[0], runs=["cam/tow"])
    assert {key: body[key] for key in ("classes", "frames", "per_litre_95")}.items() <= data[1].items()
    assert [each["frame"] for each in stored_objects(data[0])] == list(range(0, 1440, 3))
    with pytest.raises(InputError, match="no run 'other'"):
        bodies(data[0], runs=["other"])


@given(
    st.integers(-10, 1450), st.integers(1, 1460), st.sampled_from([None, 600, 3600, 21_600]), st.sampled_from([None, 2])
)
def test_any_choice_holds_its_frames_whether_or_not_roll_ups_serve(data, first, length, step_s, bin_m):
    expected = {}
    for n in range(1440)[max(0, first) : max(0, first + length)]:
        frames, objects = expected.get(key := (step_s and 20 * n // step_s, bin_m and n % 4 // 2), (0, 0))
        expected[key] = frames + 1, objects + (n % 3 == 0)
    with Folder(data[0]) as folder:
        pools = Selection(folder, Query(start=START + 20 * first, end=START + 20 * (first + length))).pools(
            ["counts"], step_s, bin_m
        )
        found = [
            (body["volume_ml"] / 2, body["objects"]) for pool in pools for body in map(pool.body, range(len(pool)))
        ]
    assert found == [expected[key] for key in sorted(expected)]


def test_long_steps_are_read_from_roll_ups_alone(data, monkeypatch):
    monkeypatch.delattr(Run, "_facts")
    with Folder(data[0]) as folder:
        selection = Selection(folder, Query())
        assert len(folder.runs()[0].outline.segments) == 5
        assert [len(selection.pools(["counts"], *bins)[0]) for bins in ((3600,), (21_600, 2))] == [8, 4]


def test_the_latest_label_that_was_not_undone_stands(tmp_path):
    play([message("rois", n, crop()) for n in range(3)], data=tmp_path)
    annotations.give_labels(tmp_path, {1: "a", 2: "a"}, "picked")
    annotations.give_labels(tmp_path, {2: "b"}, "audit")
    annotations.undo(tmp_path, annotations.give_labels(tmp_path, {1: "c", 3: "c"}, "picked"))
    assert [each["person_label"] for each in stored_objects(tmp_path)] == ["a", "b", None]


@pytest.mark.parametrize(("good", "fits"), [(20, True), (8, False)])
def test_whether_a_model_fits_does_not_depend_on_the_order(tmp_path, shapes, model, good, fits):
    own = [(shapes / f"rod/{n}.png").read_bytes() for n in range(good)]
    foreign = [encode(water(n, [(150, 150, 140)], (300, 300), ground=60)) for n in range(12)]
    for name, files in (("first", own + foreign), ("last", foreign + own)):
        sent = [message("rois", n, file, volume_ml=1) for n, file in enumerate(files)]
        for body in (play(sent, model, tmp_path / name).counts, live(sent, model).counts):
            assert (body["classes"]["rod"]["count"], "misfit" in body) == (good * fits, not fits)
        assert [each["counted_as"] for each in stored_objects(tmp_path / name)].count("rod") == good * fits
