import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import msgspec
import numpy as np
import pytest
from helpers import film, frames_of, live, play, protected, read_csv, refusal, streamer
from rig import message
from trials import query
from water import crop, drifting, water

from streamer import __version__
from streamer.base import config, wire
from streamer.base.errors import InputError
from streamer.classifier.model import load_model
from streamer.counting.engine import Engine
from streamer.sources.sensors import SensorLog
from streamer.store import annotations, pictures
from streamer.store.folder import Folder


def crops(seqs, file=None, **fields):
    return [message("rois", seq, file or crop(), boot="b", first=0, volume_ml=1, **fields) for seq in seqs]


def test_results_are_kept_with_their_pictures_and_settings(tmp_path):
    played = play(
        film([water(n, drifting(n, 2)) for n in range(6)], lat=1, lon=2, sensors={"t": 4}), data=tmp_path, volume_ml=3.0
    )
    with Folder(tmp_path) as folder:
        stored = list(pictures.pictures_of(folder.db, list(range(99))).values())
    assert [np.array_equal(a, b) for a, b in zip(stored, played.pictures, strict=True)] == [True] * 12
    assert query(tmp_path, "SELECT frame, x, y FROM objects") == [(o.frame, o.x, o.y) for o in played.objects]
    assert query(tmp_path, "SELECT lat, lon, processed, amount FROM water") == [(1, 2, 6, 18)]
    ((software, settings),) = query(tmp_path, "SELECT software, settings FROM starts")
    assert (software, json.loads(settings)["instrument"]) == (__version__, {"volume_ml": 3})


def test_processing_again_fills_lost_and_shed_frames_and_doubles_nothing(tmp_path):
    live(crops([0, 1, 2, 3, 7, 8]), data=tmp_path, shed=(2, 3))
    played = play([*crops(range(10)), message("end", 10, boot="b")], data=tmp_path)
    assert (frames_of(played.counts), played.alerts) == ({"processed": 10, "repeated": 4}, set())
    assert played.counts["classes"] == play(crops(range(10))).counts["classes"]
    assert query(tmp_path, "SELECT frame FROM objects ORDER BY frame") == [(n,) for n in range(10)]


def test_another_model_opens_another_part(tmp_path, shapes_model):
    model = load_model(str(shapes_model))
    play(crops(range(3)), model, tmp_path)
    first, second = play([*crops(range(5)), message("end", 5, boot="b")], data=tmp_path).finals
    assert [(c["part"], c["model"], c["objects"]) for c in (first, second)] == [(1, model.hash, 3), (2, None, 2)]


def test_the_quota_takes_from_the_commonest_class_and_spares_labelled_pictures(tmp_path, shapes, shapes_model):
    model, rod, ring = (
        load_model(str(shapes_model)),
        *((shapes / f"{k}/0.png").read_bytes() for k in ("rod", "ring")),
    )
    play([*crops(range(3), ring), *crops(range(3, 6), rod)], model, tmp_path)
    annotations.give_labels(tmp_path, {4: "stick"}, "picked")
    quota = 3 * (len(ring) + 32) + 8.5 * (len(rod) + 32)
    counts = play(crops(range(6, 40), rod), model, tmp_path, picture_quota_gb=quota / 1e9).counts
    assert [n for (n,) in query(tmp_path, "SELECT object_id FROM pictures ORDER BY 1")] == [1, 2, 3, 4, *range(34, 41)]
    assert counts["objects"] == query(tmp_path, "SELECT count(*) FROM objects")[0][0] == 40


def test_an_alert_comes_before_pictures_that_no_model_has_seen_are_given_up(bench):
    quota_gb, sent = 10.5 * (len(crop()) + 32) / 1e9, message("rois", 0, *[crop()] * 20)
    live([sent], data=bench.folder / "killed", picture_quota_gb=quota_gb)
    assert query(bench.folder / "killed", "SELECT count(*) FROM pictures") == [(20,)]
    (bench.folder / "small.toml").write_text(f"picture_quota_gb = {quota_gb}")
    bench.start(bench.folder / "small.toml")
    bench.camera().send(sent)
    bench.alert("pictures-full")
    assert query(bench.data, "SELECT count(*) FROM pictures") == [(10,)]


@pytest.mark.parametrize("name", ["streamer.db", "people.db"])
def test_a_newer_format_is_refused(tmp_path, name):
    play(crops(range(2)), data=tmp_path)
    with closing(sqlite3.connect(tmp_path / name)) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match="has data format 3"):
        play([], data=tmp_path)


def test_a_write_protected_folder_or_backup_exports_and_opens(tmp_path, shapes_model, bench):
    play(crops(range(3)), data=(data := tmp_path / "own"))
    annotations.give_labels(data, {1: "a"}, "picked")
    streamer("reclassify", data, "--model", shapes_model)
    streamer("backup", data, bench.data)
    code = "import sys; from streamer.api import DataFolder; print(DataFolder(sys.argv[1]).counts()['count'].sum())"
    for folder in (data, bench.data):
        with protected(folder) as unprivileged:
            streamer(
                "export", folder, "--format", "objects", "--out", tmp_path / "a.csv", "--overwrite", **unprivileged
            )
            rows = read_csv((tmp_path / "a.csv").read_text())
            assert [(row["person_label"], bool(row["model"])) for row in rows] == [("a", True), ("", True), ("", True)]
            assert float(subprocess.check_output([sys.executable, "-c", code, folder], **unprivileged)) == 3
            assert "write-protected" in refusal("amend", folder, "--dilution", 2, **unprivileged)
            assert not list(folder.glob("*.db-*"))
    with protected(bench.data) as unprivileged:
        bench.view(**unprivileged)
        assert bench.api("/api/totals")[1]["objects"] == 3


def test_what_is_written_each_second_does_not_grow_with_the_casts():
    settings, sizes = config.Settings(bin_m=1, casts="each"), []
    with closing(Engine(settings, None, SensorLog(settings.sensors), lambda key: None)) as engine:
        for seq in range(4000):
            engine.submit(wire.parse(crops([seq], depth_m=abs(seq % 200 - 100) / 2)[0]), 1.0)
            if seq % 10 == 9:
                engine.drain()
                (changes,) = engine.collect().changes.values()
                sizes.append(len(msgspec.json.encode([changes.state, changes.ledger, changes.parts, changes.water])))
    assert max(sizes[-20:]) < 1.1 * max(sizes[:20]) < 5000


def test_a_live_folder_refuses_a_second_writer_and_can_be_backed_up(bench):
    bench.start()
    bench.camera().send(crops([0])[0])
    bench.until("counts")
    assert "Another streamer is writing" in refusal("run", "--data", bench.data)
    streamer("backup", bench.data, bench.folder / "copy")
    assert frames_of(play(crops([0, 1]), data=bench.folder / "copy").counts) == {"processed": 2, "repeated": 1}
    assert "already holds a data folder" in refusal("backup", bench.data, bench.folder / "copy")
