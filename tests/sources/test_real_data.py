"""Public instrument files, against their known answers."""

import json
import shutil

import numpy as np
import pytest
from helpers import counts_of, film, frames_of, play, process, read_csv, streamer, weave
from rig import message
from test_follow import Bridge, at_once, copy_in_halves, results
from water import crop

from streamer.classifier.model import load_model
from streamer.imaging.decode import crop_pixels


def flowcam(shared, name):
    return next((shared / "data/flowcam-runs").glob(f"*{name}*"))


@pytest.mark.parametrize(
    ("name", "frames", "per_ml"), [("NITRATE", 889, 34_448), ("sulfate", 532, 57_555), ("3LB", 4342, 7_054)]
)
def test_pygsuia_runs_agree_with_the_vendor_offline_and_live(shared, bench, shapes_model, name, frames, per_ml):
    (counts,) = process(flowcam(shared, name), "--model", shapes_model)
    assert (counts["objects"], frames_of(counts)) == (1000, {"processed": frames})
    assert counts["per_litre"] / 1000 == pytest.approx(per_ml, rel=1e-3)
    bench.start("--model", shapes_model)
    streamer("feed", flowcam(shared, name), "--bind", bench.feeds[0], "--speed", "max")
    assert results(bench.final()) == results(counts)


def test_the_export_of_a_run_reads_as_its_list_does(shared):
    run = flowcam(shared, "NITRATE")
    assert results(at_once(run / f"{run.name}.csv")) == results(at_once(run))


def test_a_pygsuia_run_copied_into_a_followed_folder(shared, tmp_path):
    run, bridge, steps = flowcam(shared, "sulfate"), Bridge(tmp_path), []
    for path in sorted(
        run.iterdir(), key=lambda p: (p.suffix == ".ctx" or "summary" in p.name, p.suffix != ".lst", p.name)
    ):
        steps += [(c["objects"], c["per_litre"]) for c in copy_in_halves(bridge, path, tmp_path / "new" / path.name)]
    assert steps == sorted(steps, key=lambda step: step[0])
    assert 0 < steps[0][0] < steps[-1][0]
    assert {per_litre for _, per_litre in steps} == {None}
    assert results(bridge.wait(8)[-1]) == results(at_once(run))


@pytest.mark.parametrize(
    ("name", "objects", "pictures", "why"), [("COMICS", 506, 506, "no .ctx file"), ("S04", 1414, 162, "trigger mode")]
)
def test_runs_without_a_volume_say_why(shared, name, objects, pictures, why):
    counts = at_once(flowcam(shared, name))
    assert (counts["objects"], counts["with_picture"], counts["volume_ml"], counts["per_litre"]) == (
        objects,
        pictures,
        None,
        None,
    )
    assert why in counts["classes"]["unknown"]["reason"]


def test_the_reference_profile(shared, tmp_path):
    source, day = shared / "data/vpr-tows/COR2019002/rois/vpr5/d222", tmp_path / "vpr5/d222"
    shutil.copytree(source / "h03", day / "h03")
    (day / "h03").chmod(0o755)
    (day / "h03ctd.dat").write_text("".join((source / "h03ctd.dat").read_text().splitlines(True)[:1000]))
    for path in (day / "h03").iterdir():
        # The reference counts one class, and this is its only crop in the first bin.
        if path.name != "roi.2245824300.tif":
            path.unlink()
    process(day.parent, "--volume-ml", 83.663, "--bin-m", 5, "--profile", tmp_path / "profile.csv")
    rows = read_csv((tmp_path / "profile.csv").read_text())
    assert [int(row["frames"]) for row in rows] == [72, 78, 73, 86, 82, 81, 83, 89, 87, 87, 90, 87, 5]
    assert float(rows[0]["per_m3"]) == pytest.approx(166.010, abs=1e-3)


def test_a_tow_past_midnight_with_late_lines(shared, tmp_path):
    tow = shared / "data/vpr-tows/IML2018051"
    (counts,) = process(tow, "--volume-ml", 108.155, "--date", "2018-10-14", "--objects", tmp_path / "objects.csv")
    assert (frames_of(counts), counts["objects"], counts["problems"]) == ({"processed": 22_913}, 143, {})
    files = sorted(tow.rglob("roi.*"))
    stamps = sorted(int(line[3:11]) for line in next(tow.rglob("*ctd.dat")).read_text().splitlines())
    rows = read_csv((tmp_path / "objects.csv").read_text())
    assert [stamps[int(row["frame"])] for row in rows] == [int(path.name[4:12]) for path in files]
    assert float(rows[0]["time"]) == pytest.approx(1539475200 + int(files[0].name[4:12]) / 1000, abs=1e-3)
    pictures = [crop_pixels(path.read_bytes()) for path in files]
    assert all(np.median(picture[0]) < 50 and picture.max() > np.median(picture[0]) + 15 for picture in pictures)


@pytest.mark.parametrize("receiver", ["s330", "gp02", "PCOD"])
def test_every_receiver_gives_positions_at_the_loggers_time(shared, receiver):
    log = shared / f"data/nmea/NBP1406_{receiver}-2014-08-01"
    played = play([message("rois", 0, crop(), time=1406851200.3)], nmea=[str(log)])
    assert (played.objects[0].lat, played.objects[0].lon) == pytest.approx((-22.001848, -17.939324), abs=3e-4)
    assert (played.objects[0].time, played.counts.get("sensor_problems")) == (1406851200.3, None)


@pytest.fixture(scope="module")
def scenes(scene):
    maker = scene.Scene(seed=3)
    return maker, [maker.frame() for _ in range(120)]


def inside(found, placed):
    return (
        placed.x <= found.x + found.width / 2 <= placed.x + placed.width
        and placed.y <= found.y + found.height / 2 <= placed.y + placed.height
    )


@pytest.mark.parametrize("dark", [False, True])
@pytest.mark.parametrize("woven", [False, True])
def test_organisms_placed_on_a_real_ground_are_found(scenes, dark, woven):
    images = [255 - image if dark else image for image, _ in scenes[1]]
    if woven:
        images = list(map(weave, images[::2], images[1::2]))
    played = play(film(images, volume_ml=1, interlace="top-first" if woven else "none"))
    by_exposure = [[o for o in played.objects if o.frame * (1 + woven) + o.field == n] for n in range(120)]
    found = [
        any(inside(o, p) for o in objects)
        for objects, (_, placed) in zip(by_exposure, scenes[1], strict=True)
        for p in placed
    ]
    assert np.mean(found) >= 0.98
    assert played.counts["objects"] == pytest.approx(len(found), rel=0.07)
    assert (played.counts["volume_ml"], played.alerts) == (120, set())


def test_the_shipped_models_score(shared, tmp_path):
    test = shared / "data/flowcam-lifewatch/test.zip"
    scores = json.loads(streamer("evaluate", test, "--model", "flowcam", "--json", cwd=tmp_path).stdout)
    assert (scores["images"], scores["accuracy"] >= 0.83, scores["macro_f1"] >= 0.80) == (3806, True, True)
    assert scores["calibration_error"] < 0.03
    assert scores["unknown_share"] <= 0.10


def test_another_instrument_raises_an_alert_and_gets_no_names(shared):
    (counts,) = process(shared / "data/darkfield-pws/test.zip", "--rois", "--model", "flowcam", "--volume-ml", 1)
    assert (counts_of(counts), counts["classes"]["Nauplii"]["per_litre"]) == ({"unknown": 2952}, None)


def test_real_frames_fit_the_shipped_model(scenes):
    played = play(film([image for image, _ in scenes[1][:30]]), load_model("flowcam"))
    assert played.alerts == set()
    assert sum(row["corrected_count"] for row in played.counts["classes"].values()) == pytest.approx(
        played.counts["objects"]
    )
