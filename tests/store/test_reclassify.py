import json
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from helpers import START, bodies, counts_of, live, play, stored_objects, streamer, variant
from rig import message
from water import crop

from streamer.base import config
from streamer.base.errors import InputError
from streamer.classifier import file
from streamer.classifier.novelty import Screen
from streamer.exports import export
from streamer.store import reclassify as reclassifying
from streamer.store.folder import Folder, backup
from streamer.store.pictures import StoredCrop
from streamer.store.reclassify import reclassify
from streamer.store.schema import lock
from streamer.store.writer import Store

KINDS = ("cross", "ring", "rod")


@pytest.fixture(scope="module")
def other(model):
    return variant(model, classes=["x", "o", "l"])


@pytest.fixture(scope="module")
def tow(shapes):
    """Frames of 2 mL, 2.5 s apart, going down and up. Every fourth is empty, and the others have a crop."""

    def frames(first, stop, **fields):
        for n in range(first, stop):
            crops = [(shapes / f"{KINDS[n * n // 5 % 3]}/{n % 40}.png").read_bytes()] * (n % 4 > 0)
            own = {"time": START + 2.5 * n, "depth_m": abs(n % 12 - 6) * 1.5, "volume_ml": 2, "um_per_px": 2}
            yield message("rois", n, *crops, boot="b", **own | fields)

    return frames


def everything(data, model=None):
    found = {by: bodies(data, by, model=model) for by in ("run", "time")}
    return {"totals": found["run"], "windows": found["time"], "objects": stored_objects(data, model=model)} | {
        casts: bodies(data, "depth", model=model, casts=casts, bin_m=2) for casts in ("all", "each", "up")
    }


def parts_of(data, model=None):
    """Each part's model, objects, frames and volume, once every way of reading them is seen to agree."""
    found = everything(data, model)
    objects = Counter((each["part"], each["counted_as"]) for each in found.pop("objects"))
    for way in ("totals", "windows", "each"):
        assert (
            sum(
                (Counter({(body["part"], name): n for name, n in counts_of(body).items()}) for body in found[way]),
                Counter(),
            )
            == objects
        )
    return [
        (body["model"], body["objects"], sum(body["frames"].values()), body["volume_ml"]) for body in found["totals"]
    ]


def drop_pictures(data, *ids):
    with closing(sqlite3.connect(data / "streamer.db")) as db, db:
        db.executemany("DELETE FROM pictures WHERE object_id = ?", [(n,) for n in ids])


def test_it_gives_what_the_model_would_have_counted_and_keeps_the_rest(tmp_path, tow, model):
    frames = [*tow(0, 20), *tow(20, 24, volume_ml=None), *tow(24, 40, um_per_px=[2, 3])]
    for name, first in (("direct", model), ("later", None)):
        play(frames, first, tmp_path / name)
    before = everything(tmp_path / "later")
    (summary,) = reclassify(tmp_path / "later", model)
    direct = everything(tmp_path / "direct")
    assert everything(tmp_path / "later") == everything(tmp_path / "later", model.hash) == direct != before
    assert everything(tmp_path / "later", "original") == before
    named = 30 - direct["totals"][0]["classes"]["unknown"]["count"]
    assert [summary[key] for key in ("objects", "picture_share", "recounted", "changed")] == [30, 1, 30, named]
    backup(tmp_path / "later", tmp_path / "copy")
    assert everything(tmp_path / "copy") == direct


def test_the_latest_is_read_and_the_first_model_brings_its_results_back(tmp_path, tow, model, other):
    play(tow(0, 8), model, tmp_path)
    third = variant(model, credit="a third")
    for each in (other, third, other, model):
        list(reclassify(tmp_path, each))
        assert parts_of(tmp_path) == [(each.hash, 6, 8, 16)]
    assert parts_of(tmp_path, third.hash) == [(third.hash, 6, 8, 16)]
    with pytest.raises(InputError, match=f"no results by model 'beef'. Give original, {model.hash}"):
        Folder(tmp_path, "beef")


def test_shed_frames_weigh_as_they_did(tmp_path, tow, model, other):
    live(tow(0, 40), model, tmp_path, shed={3, 4, 9, 14, 15, 16, 17, 30})
    (before,) = everything(tmp_path)["totals"]
    list(reclassify(tmp_path, other))
    (after,) = everything(tmp_path)["totals"]
    assert before["per_litre"] != 1000 * before["objects"] / before["volume_ml"]
    for old, new in zip(before["classes"].values(), after["classes"].values(), strict=True):
        assert (new["per_litre"], new["per_litre_95"]) == (old["per_litre"], old["per_litre_95"])


def test_where_pictures_are_gone_the_earlier_results_stay(tmp_path, tow, model, other):
    play(tow(0, 40), model, tmp_path)
    drop_pictures(tmp_path, 1, 2, 8)  # the last of them is in the third window
    (summary,) = reclassify(tmp_path, other)
    assert (summary["picture_share"], summary["recounted"], list(summary["kept"].values())) == (0.9, 21, [9])
    assert parts_of(tmp_path) == [(model.hash, 9, 12, 24), (other.hash, 21, 28, 56)]

    # The next model falls back on the latest results, and not on the first.
    drop_pictures(tmp_path, 14)
    list(reclassify(tmp_path, third := variant(model, credit="a third")))
    assert parts_of(tmp_path) == [(model.hash, 9, 12, 24), (other.hash, 6, 8, 16), (third.hash, 15, 20, 40)]

    list(reclassify(tmp_path, third, missing="unknown"))
    (total,) = everything(tmp_path)["totals"]
    assert (parts_of(tmp_path), total["with_picture"], list(total["problems"].values())) == (
        [(third.hash, 30, 40, 80)],
        26,
        [4],
    )


def test_a_model_that_does_not_fit_replaces_nothing(tmp_path, tow, model):
    play(tow(0, 12), model, tmp_path)
    (summary,) = reclassify(tmp_path, variant(model, domain=file.Domain(um_per_px=(10, 20))))
    assert summary["kept"] == {"the model does not fit: it suits pixels of 10 to 20 µm, and these are 2": 9}
    assert parts_of(tmp_path) == [(model.hash, 9, 12, 24)]


def test_another_instruments_model_gives_labels_only_where_there_were_no_names(tmp_path, tow, model, monkeypatch):
    play(tow(0, 12), model, tmp_path / "named")
    play(tow(0, 12), None, tmp_path / "unnamed")
    monkeypatch.setattr(Screen, "foreign", lambda self, vectors: np.ones(len(vectors), bool))
    stranger = variant(model, credit="a stranger")
    assert [s["recounted"] for name in ("named", "unnamed") for s in reclassify(tmp_path / name, stranger)] == [0, 9]
    assert parts_of(tmp_path / "named") == [(model.hash, 9, 12, 24)]
    play(tow(0, 12), stranger, tmp_path / "direct")
    assert everything(tmp_path / "unnamed") == everything(tmp_path / "direct")


def test_a_run_goes_on_after_a_swap(tmp_path, tow, model, other):
    live(tow(0, 8), None, tmp_path)
    live(tow(8, 14), other, tmp_path)
    assert [summary["growing"] for summary in reclassify(tmp_path, model)] == [True]
    assert parts_of(tmp_path) == [(model.hash, 10, 14, 28)]
    live(tow(14, 22), model, tmp_path)
    assert parts_of(tmp_path) == [(model.hash, 16, 22, 44)]
    assert [summary["growing"] for summary in reclassify(tmp_path, model)] == [False]
    live([*tow(22, 40), message("end", 40, boot="b")], model, tmp_path)
    assert parts_of(tmp_path) == [(model.hash, 30, 40, 80)]
    assert parts_of(tmp_path, "original") == [(None, 6, 8, 16), (other.hash, 4, 6, 12), (model.hash, 20, 26, 52)]


def test_late_frames_undo_no_reclassification(tmp_path, tow, model):
    play(tow(0, 8), None, tmp_path)
    list(reclassify(tmp_path, model))
    live(tow(8, 9), None, tmp_path)  # clear water
    assert parts_of(tmp_path) == [(model.hash, 6, 9, 18)]
    # An object that the model has not seen is kept apart, with all the water that came after the model.
    live(tow(9, 10), None, tmp_path)
    assert parts_of(tmp_path) == [(model.hash, 6, 8, 16), (None, 1, 2, 4)]
    assert "counted by different models" in export(tmp_path, "csv", tmp_path / "a.csv").notes[0]
    (tmp_path / f"reclassified/{model.hash}.db").unlink()
    assert parts_of(tmp_path) == [(None, 7, 10, 20)]


def test_it_goes_on_from_where_it_was_stopped(tmp_path, tow, model, monkeypatch):
    play(tow(0, 40), data=tmp_path)
    pixels, seen, stopped = StoredCrop.pixels, [], []

    def until_stopped(crop):
        if len(seen) == 16 and not stopped:
            stopped.append(True)
            raise KeyboardInterrupt
        seen.append(crop.object_id)
        return pixels(crop)

    monkeypatch.setattr(reclassifying, "_BATCH", 8)
    monkeypatch.setattr(StoredCrop, "pixels", until_stopped)
    with pytest.raises(KeyboardInterrupt):
        list(reclassify(tmp_path, model))
    assert parts_of(tmp_path) == [(None, 30, 40, 80)]
    assert list(reclassify(tmp_path, model)) == list(reclassify(tmp_path, model))
    assert (seen, parts_of(tmp_path)) == (list(range(1, 31)), [(model.hash, 30, 40, 80)])
    with closing(lock(tmp_path / "reclassified", model.hash)), pytest.raises(InputError, match="is reclassifying"):
        list(reclassify(tmp_path, model))


def test_the_command_works_beside_a_writer(tmp_path, tow, model, shapes_model):
    play([*tow(0, 8), message("rois", 0, crop(), b"", run="half")], data=tmp_path)
    with closing(Store(tmp_path, config.Settings())):
        lines = streamer("reclassify", tmp_path, "--model", shapes_model, "--json").stdout.splitlines()
    found = [(s["run"], s["picture_share"], s["recounted"], s["runs_done"]) for s in map(json.loads, lines)]
    assert found == [("tow", 1, 6, 1), ("half", 0.5, 2, 2)]
    assert counts_of(bodies(tmp_path)[0]) == counts_of(play(tow(0, 8), model).counts)
