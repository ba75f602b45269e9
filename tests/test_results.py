import json
import math

import pytest
from helpers import play
from hypothesis import given
from hypothesis import strategies as st
from rig import message
from water import crop

from streamer.base.errors import InputError
from streamer.counting.tally import Tally
from streamer.store import annotations
from streamer.store.folder import Folder

START = 1_700_006_400  # a midnight


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two hours, with a frame of 2 mL every 5 s. Every third has an object."""
    path, picture = tmp_path_factory.mktemp("results"), crop()
    frames = [
        message("rois", n, *[picture] * (n % 3 == 0), time=START + 5 * n, volume_ml=2, depth_m=n % 4, um_per_px=2)
        for n in range(1440)
    ]
    return path, play(frames, data=path).counts


def pooled(pieces):
    total = Tally()
    for _, window in pieces:
        total.merge(window.tally)
    return total.frames["processed"], total.measured.amount, total.counts.get("unknown", 0)


def test_a_whole_run_reads_as_it_was_published(data):
    with Folder(data[0]) as folder:
        (run,) = folder.runs(["cam/tow"])
        ((part, tally),) = run.totals().items()
        assert run.report(part, tally).items() <= data[1].items()
        assert [stored.organism.frame for stored in run.objects()] == list(range(0, 1440, 3))
        with pytest.raises(InputError, match="no run 'other'"):
            folder.runs(["other"])


@given(st.integers(-10, 730), st.integers(0, 740), st.sampled_from([0, 60, 600, math.inf]))
def test_pools_hold_the_same_frames_as_windows(data, first, length, longest_s):
    frames = range(1440)[max(0, 2 * first) : max(0, 2 * (first + length))]
    with Folder(data[0]) as folder:
        (run,) = folder.runs()
        start, end = START + 10 * first, START + 10 * (first + length)
        expected = len(frames), 2 * len(frames), sum(n % 3 == 0 for n in frames)
        assert pooled(run.pools(start, end, longest_s)) == pooled(run.windows(start, end)) == expected


def test_amendments_and_labels_apply_to_every_read(tmp_path):
    play([message("rois", n, crop(), time=START + 5 * n, volume_ml=2, um_per_px=2) for n in range(12)], data=tmp_path)
    with Folder(tmp_path) as folder:
        before = next(folder.runs()[0].objects()).organism
    changes = {"volume_factor": 9, "shift_s": 100}, {"volume_factor": 2, "scale_factor": 2}
    with annotations.writing(tmp_path) as db:
        for change in (*changes, {"excluded": [[START + 15, START + 30]]}):
            db.execute("INSERT INTO amendments VALUES (NULL, 0, 1, ?, NULL)", (json.dumps(change),))
    annotations.give_labels(tmp_path, {1: "a", 2: "a"}, "picked")
    annotations.give_labels(tmp_path, {2: "b"}, "audit")
    annotations.undo(tmp_path, annotations.give_labels(tmp_path, {1: "c", 7: "c"}, "picked"))
    with Folder(tmp_path) as folder:
        (run,) = folder.runs()
        assert [window.start - START for _, window in run.windows()] == [100, 130, 140, 150]
        assert pooled(run.pools(-math.inf, math.inf, math.inf)) == (8, 32, 8)
        assert [run.report(*total)["per_litre"] for total in run.totals().items()] == [250]
        objects = list(run.objects(end=START + 140))
        assert [(o.id, o.person_label) for o in objects] == [(1, "a"), (2, "b"), (7, None), (8, None)]
        assert (objects[0].organism.time, objects[0].organism.area_um2) == (START + 100, 4 * before.area_um2)
