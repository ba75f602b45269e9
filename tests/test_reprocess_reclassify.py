import json
import math
import sqlite3
from collections import Counter
from contextlib import closing

import msgspec
import numpy as np
import pytest
from helpers import counts_of, play, streamer
from rig import message
from water import crop

from streamer.base import config, wire
from streamer.base.errors import InputError
from streamer.classifier import file
from streamer.classifier.model import Model, load_model
from streamer.classifier.novelty import Screen
from streamer.counting.engine import Engine
from streamer.counting.messages import Messages
from streamer.counting.tally import Tally
from streamer.sources.sensors import SensorLog
from streamer.store import reader, tasks, verdicts
from streamer.store.folder import Folder
from streamer.store.reclassify import reclassify
from streamer.store.writer import Store, lock

START = 1_700_006_400
KINDS = ("cross", "ring", "rod")


def variant(model, **card):
    members = {name: data for name, data in model.file.members.items() if name != file.CARD}
    return Model(file.ModelFile(file.pack(msgspec.structs.replace(model.card, **card), members, {}), "m"))


@pytest.fixture(scope="module")
def model(shapes_model):
    return load_model(str(shapes_model))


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


def live(data, messages, model=None, shed=()):
    """As the daemon stores them: the run and its last window stay open."""
    settings, labels = config.Settings(), model and model.labels
    with closing(Store(data, settings)) as store:
        store.begin(settings, labels)
        with closing(Engine(settings, model, SensorLog(settings.sensors), store.run)) as engine:
            for parsed in map(wire.parse, messages):
                engine.submit(parsed, 1.0, parsed.header.seq in shed)
            engine.drain()
            output = engine.collect()
        Messages(labels, {}, store.labels).totals(output, "all")
        store.write(output.batch)


def everything(data, model=None):
    with Folder(data, model) as folder:
        (run,) = folder.runs()
        profiles = [part.profile for part in run.state.parts if part.profile]
        return {
            "parts": run.parts,
            "totals": [run.report(*total) for total in run.totals().items()],
            "windows": [(part, w.start, run.report(part, w.tally)) for part, w in run.windows()],
            "depths": [{m: tally.counts for m, tally in w.layers.items()} for _, w in run.windows()],
            "pools": sorted((w.start, sorted(w.tally.counts.items())) for _, w in run.pools(-math.inf, math.inf, 60)),
            "layers": run.db.execute("SELECT * FROM layers WHERE run_id = 1 ORDER BY 2, 3, 4, 5, 6").fetchall(),
            "casts": [[(*row[:4], row[4].counts) for row in p.rows(k)] for p in profiles for k in ("each", "down")],
            "objects": list(run.objects()),
        }


def parts_of(data, model=None):
    """Each part's model, objects, frames and volume, once every way of reading them is seen to agree."""
    with Folder(data, model) as folder:
        (run,) = folder.runs()
        totals, objects = run.totals(), Counter((o.part, o.organism.counted_as) for o in run.objects())
        assert objects == {(part.number, name): n for part, t in totals.items() for name, n in t.counts.items()}
        for pieces in (run.windows(), run.pools(-math.inf, math.inf, math.inf)):
            sums = {part: Tally() for part in totals}
            for part, window in pieces:
                sums[part].merge(window.tally)
            assert [(t.counts, t.span) for t in sums.values()] == [(t.counts, t.span) for t in totals.values()]
        return [(p.model, sum(t.counts.values()), t.span, t.measured.amount) for p, t in totals.items()]


def drop_pictures(data, *ids):
    with closing(sqlite3.connect(data / "streamer.db")) as db, db:
        db.executemany("DELETE FROM pictures WHERE object_id = ?", [(n,) for n in ids])


@pytest.mark.parametrize("casts", ["each", "all"])
def test_it_gives_what_the_model_would_have_counted_and_keeps_the_rest(tmp_path, tow, model, casts):
    frames = [*tow(0, 20), *tow(20, 24, volume_ml=None), *tow(24, 40, um_per_px=[2, 3])]
    for name, first in (("direct", model), ("later", None)):
        play(frames, first, tmp_path / name, bin_m=2.5, casts=casts)
    before = everything(tmp_path / "later")
    (summary,) = reclassify(tmp_path / "later", model)
    direct = everything(tmp_path / "direct")
    assert everything(tmp_path / "later") == everything(tmp_path / "later", model.hash) == direct != before
    assert everything(tmp_path / "later", "original") == before
    named = 30 - direct["totals"][0]["classes"]["unknown"]["count"]
    assert [summary[key] for key in ("objects", "picture_share", "recounted", "changed")] == [30, 1, 30, named]
    reader.backup(tmp_path / "later", tmp_path / "copy")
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


def test_pages_of_windows_need_no_sorting(tmp_path, tow, model):
    """Or reading a long run would take time in proportion to its length squared."""
    play(tow(0, 4), data=tmp_path)
    list(reclassify(tmp_path, model))
    with Folder(tmp_path) as folder:
        page = "SELECT start_time, number, part FROM windows WHERE run_id = 1 ORDER BY 1, 2 LIMIT 9"
        steps = [row[3] for row in folder.runs()[0].db.execute(f"EXPLAIN QUERY PLAN {page}")]
    assert [step for step in steps if step.startswith(("SCAN", "USE TEMP"))] == []


def test_shed_frames_weigh_as_they_did(tmp_path, tow, model, other):
    live(tmp_path, tow(0, 40), model, shed={3, 4, 9, 14, 15, 16, 17, 30})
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
    live(tmp_path, tow(0, 8))
    live(tmp_path, tow(8, 14), other)
    assert [summary["growing"] for summary in reclassify(tmp_path, model)] == [True]
    assert parts_of(tmp_path) == [(model.hash, 10, 14, 28)]
    live(tmp_path, tow(14, 22), model)
    assert parts_of(tmp_path) == [(model.hash, 10, 14, 28), (model.hash, 6, 8, 16)]
    assert [summary["growing"] for summary in reclassify(tmp_path, model)] == [False]
    live(tmp_path, [*tow(22, 40), message("end", 40, boot="b")], model)
    assert parts_of(tmp_path) == [(model.hash, 10, 14, 28), (model.hash, 20, 26, 52)]
    list(reclassify(tmp_path, model))
    assert parts_of(tmp_path) == [(model.hash, 30, 40, 80)]


def test_a_part_that_has_grown_is_never_shown_cut_short(tmp_path, tow, model):
    live(tmp_path, tow(0, 8))
    list(reclassify(tmp_path, model))
    live(tmp_path, tow(8, 9))  # clear water
    assert parts_of(tmp_path) == [(None, 6, 9, 18)]


def test_it_goes_on_from_where_it_was_stopped(tmp_path, tow, model, monkeypatch):
    play(tow(0, 40), data=tmp_path)
    classify, seen = tasks.classify, []

    def until_stopped(model, pictures):
        if len(seen) == 16 and not stopped:
            stopped.append(True)
            raise KeyboardInterrupt
        seen.extend(picture.object_id for picture in pictures)
        return classify(model, pictures)

    stopped = []
    monkeypatch.setattr(verdicts, "_BATCH", 8)
    monkeypatch.setattr(tasks, "classify", until_stopped)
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
    with Folder(tmp_path) as folder:
        run = folder.runs()[0]
        assert [counts_of(run.report(*total)) for total in run.totals().items()] == [
            counts_of(play(tow(0, 8), model).counts)
        ]
