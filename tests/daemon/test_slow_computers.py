"""A daemon whose disk or classifier is held up, for as long as the test says."""

import subprocess
import time

import pytest
from gate import Gate
from helpers import bodies, frames_of, play
from rig import STREAMER, message
from trials import query
from water import crop

CLASSIFIER = "streamer.counting.describer:_timed"


def crops(seq, count=1, **fields):
    return message("rois", seq, *[crop()] * count, **{"volume_ml": 1000, "boot": "b"} | fields)


def await_statuses(bench, count):
    since = time.time()
    return [bench.until("status", lambda body: body["time"] > since) for _ in range(count)]


def test_overload_shows_as_shed_and_the_weights_keep_the_concentration(bench, tmp_path):
    """Crowded water is as far as the daemon gets before it is held up, so nearly all of the clear water is shed."""
    gate = Gate(tmp_path, CLASSIFIER)
    bench.start(env=gate.environment)
    camera = bench.camera()
    for seq in range(20):
        camera.send(crops(seq, 10))
    bench.until("counts", lambda body: body["objects"] == 200)
    with gate:
        camera.send(crops(20, 10))
        gate.await_arrival()
        for seq in range(21, 400):
            camera.send(crops(seq, 0))
        camera.send(message("end", 400, boot="b"))
        await_statuses(bench, 3)  # they go on coming while the frames' thread is held
    final = bench.final()
    processed, shed = final["frames"]["processed"], final["frames"]["shed"]
    assert (frames_of(final).keys(), processed + shed, final["objects"]) == ({"processed", "shed"}, 400, 210)
    assert (final["per_litre"], processed < 100) == (210 / 400, True)


@pytest.mark.parametrize("flags", [("--speed", "max"), ("--follow",)])
def test_a_recording_waits_for_the_daemon_and_nothing_of_it_is_shed(bench, tmp_path, flags):
    (folder := tmp_path / "crops").mkdir()
    for n in range(600):
        (folder / f"{n}.png").write_bytes(crop())
    gate = Gate(tmp_path, CLASSIFIER)
    bench.start(env=gate.environment)
    with subprocess.Popen([*STREAMER, "feed", folder, "--rois", "--bind", bench.feeds[0], *flags]) as feed:
        with gate:
            gate.await_arrival()
            await_statuses(bench, 4)
        counts = bench.until("counts", lambda body: sum(body["frames"].values()) == 600)
        feed.kill()
    assert (frames_of(counts), counts["objects"]) == ({"processed": 600}, 600)


def test_a_stalled_disk_sheds_nothing_and_its_messages_say_that_they_are_not_stored(bench, tmp_path):
    gate = Gate(tmp_path, "streamer.store.writer:Store:write")
    bench.start(env=gate.environment)
    camera = bench.camera()
    with gate:
        camera.send(crops(0))
        gate.await_arrival()
        for seq in range(1, 50):
            camera.send(crops(seq))
        during = bench.until("counts", lambda body: sum(body["frames"].values()) == 50)
        assert (frames_of(during), during["stored"]) == ({"processed": 50}, False)
        assert query(bench.data, "SELECT count(*) FROM objects") == [(0,)]
    assert bench.until("counts", lambda body: body["stored"])["objects"] == 50
    assert query(bench.data, "SELECT count(*) FROM pictures") == [(50,)]


def test_counting_goes_on_apart_when_a_stored_run_cannot_be_read(bench, tmp_path):
    play([crops(0), message("end", 1, boot="b")], data=bench.data)
    gate = Gate(tmp_path, "streamer.store.folder:Folder:run", fails=True)
    bench.start(env=gate.environment)
    with gate:
        bench.camera().send(crops(1, 3))
        counts = bench.until("counts")
    assert counts["run"].startswith("tow-continued-")
    assert counts["notes"] == ["tow could not be read, so these frames are kept apart from it: disk I/O error"]
    assert [(body["run"], body["objects"]) for body in bodies(bench.data)] == [("tow", 1), (counts["run"], 3)]
