import json
from contextlib import closing

import numpy as np
import pytest
from helpers import film, frames_of, play, refusal, streamer
from rig import message
from trials import query
from water import crop, drifting, water

from streamer import __version__
from streamer.base import config, wire
from streamer.base.errors import InputError
from streamer.classifier.model import load_model
from streamer.counting.engine import Engine
from streamer.sources.sensors import SensorLog
from streamer.store import annotations, pictures, schema, writer
from streamer.store.writer import Store


def crops(seqs, file=None, **fields):
    return [message("rois", seq, file or crop(), boot="b", first=0, volume_ml=1, **fields) for seq in seqs]


def test_results_are_kept_with_their_pictures_and_settings(tmp_path):
    played = play(
        film([water(n, drifting(n, 2)) for n in range(6)], lat=1, lon=2, sensors={"t": 4}), data=tmp_path, volume_ml=3.0
    )
    stored = [pictures.pixels(*row) for row in query(tmp_path, "SELECT width, data FROM pictures ORDER BY object_id")]
    assert [np.array_equal(a, b) for a, b in zip(stored, played.pictures, strict=True)] == [True] * 12
    assert query(tmp_path, "SELECT frame, x, y FROM objects") == [(o.frame, o.x, o.y) for o in played.objects]
    assert query(tmp_path, "SELECT lat, lon, sensors FROM windows") == [(1, 2, '{"t":4.0}')]
    assert json.loads(query(tmp_path, "SELECT counts FROM parts")[0][0])["volume_ml"] == 18
    ((software, settings),) = query(tmp_path, "SELECT software, settings FROM starts")
    assert (software, json.loads(settings)["instrument"]) == (__version__, {"volume_ml": 3})


def test_processing_again_fills_lost_and_shed_frames_and_doubles_nothing(tmp_path):
    settings = config.Settings()
    with closing(Store(tmp_path, settings)) as store:
        engine = Engine(settings, None, SensorLog(settings.sensors), store.run)
        for parts in crops([0, 1, 2, 3, 7, 8]):
            engine.submit(parsed := wire.parse(parts), 1.0, shed=parsed.header.seq in (2, 3))
        engine.stop()
        store.write(engine.collect().batch)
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
    (bench.folder / "small.toml").write_text(f"picture_quota_gb = {10.5 * (len(crop()) + 32) / 1e9}")
    bench.start(bench.folder / "small.toml")
    camera = bench.camera()
    camera.send(message("rois", 0, *[crop()] * 20))
    bench.until("counts")
    assert query(bench.data, "SELECT count(*) FROM pictures") == [(20,)]
    bench.alert("pictures-full")
    assert query(bench.data, "SELECT count(*) FROM pictures") == [(10,)]


def test_formats_migrate_in_whole_steps_and_a_newer_one_is_refused(tmp_path, monkeypatch):
    play(crops(range(2)), data=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(writer, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE a (x)", "CREATE TABLE b (x); NONSENSE"])
        with pytest.raises(InputError, match="cannot be opened"):
            Store(tmp_path, config.Settings())
    assert query(
        tmp_path, "SELECT name, (SELECT count(*) FROM objects) FROM sqlite_master WHERE name IN ('a', 'b')"
    ) == [("a", 2)]
    with pytest.raises(InputError, match="has data format 2"):
        Store(tmp_path, config.Settings())


def test_a_live_folder_refuses_a_second_writer_and_can_be_backed_up(bench):
    bench.start()
    bench.camera().send(crops([0])[0])
    bench.until("counts")
    assert "Another streamer is writing" in refusal("run", "--data", bench.data)
    streamer("backup", bench.data, bench.folder / "copy")
    assert frames_of(play(crops([0, 1]), data=bench.folder / "copy").counts) == {"processed": 2, "repeated": 1}
    assert "already holds a data folder" in refusal("backup", bench.data, bench.folder / "copy")
