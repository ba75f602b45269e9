import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from helpers import counts_of, play, refusal, shape_crop, streamer
from lessons import fill
from rig import message

from streamer.api import DataFolder
from streamer.base.errors import InputError
from streamer.base.pixel_size import PixelSize
from streamer.classifier.graph import Graph
from streamer.classifier.model import Model, load_model
from streamer.classifier.novelty import Screen
from streamer.imaging.decode import crop_pixels, encode
from streamer.imaging.measure import measure
from streamer.learning.teaching import audit, lesson
from streamer.learning.teaching.gallery import Gallery
from streamer.learning.teaching.retrain import teach
from streamer.sources.drawings import drawing
from streamer.store import annotations
from streamer.store.folder import Folder

SHAPES = ["cross", "ring", "rod"]
# Object n is of kind TRUTH[n - 1]. The model knows the shapes, and the drawings are like another instrument's.
TRUTH = [*SHAPES, *SHAPES, "radiolarian", "diatom_chain"] * 40


def crops_of(kinds, seed):
    rng = np.random.default_rng(seed)
    return [shape_crop(kind, rng) if kind in SHAPES else np.pad(drawing(kind, rng), 6) for kind in kinds]


def verdicts(model, kinds, seed=9):
    crops = crops_of(kinds, seed)
    return model.classify(crops, [measure(crop) for crop in crops])


def counts(model, kind):
    return Counter(verdict.counted_as for verdict in verdicts(model, [kind] * 20))


def ids_of(answer):
    return [item["id"] for item in answer["items"]]


def label(folder, kind, count, name=None):
    ids = [n for n, each in enumerate(TRUTH, 1) if each == kind][:count]
    return annotations.give_labels(folder, dict.fromkeys(ids, name or kind), "picked")


def change(folder, statement):
    with closing(sqlite3.connect(folder / "streamer.db")) as db, db:
        db.execute(statement)


@pytest.fixture(scope="module")
def counted(model, tmp_path_factory):
    fill(folder := tmp_path_factory.mktemp("counted"), crops_of(TRUTH, 1), model)
    return folder


@pytest.fixture
def folder(counted, tmp_path):
    return shutil.copytree(counted, tmp_path / "data")


def test_the_gallery_sorts_and_never_offers_what_is_labelled(folder, model):
    gallery = Gallery(folder, model)
    assert ids_of(gallery.newest("ring", 3)) == [317, 314, 309]
    given = annotations.give_labels(folder, {317: "rod", 7: "star"}, "picked")
    change(folder, "DELETE FROM pictures WHERE object_id = 314")
    assert ids_of(gallery.newest("ring", 3)) == [309, 306, 301]
    assert [(item["id"], item["label"], item["person_label"]) for item in gallery.labelled("rod")["items"]] == [
        (317, "ring", "rod")
    ]
    doubts = [item["probability"] for item in gallery.by_doubt(None, 500)["items"]]
    assert (len(doubts), doubts) == (317, sorted(doubts))
    assert sorted(ids_of(gallery.by_likeness(7, 39))) == list(range(15, 320, 8))
    assert gallery.progress()["labels"] == {"rod": 1, "star": 1}
    annotations.undo(folder, given)
    (item,) = gallery.newest("ring", 1)["items"]
    assert (item["id"], [near["class"] for near in item["nearest"]]) == (317, ["ring"] * 3)
    assert crop_pixels(gallery.prototype_picture(item["nearest"][0]["prototype"])).shape == (90, 90)
    assert gallery.prototype_picture(999) is None
    with pytest.raises(InputError, match="Object 314000 has no picture"):
        gallery.by_likeness(314_000)


def test_the_gallery_says_how_far_it_has_looked_and_goes_on_from_there(folder, model, monkeypatch):
    monkeypatch.setattr("streamer.learning.teaching.gallery._AT_ONCE", 200)
    gallery = Gallery(folder, model)
    answers = [gallery.by_doubt(None, 500) for _ in range(2)]
    assert [(len(each["items"]), each["looked_at"], each["candidates"]) for each in answers] == [
        (200, 200, 320),
        (320, 320, 320),
    ]


def test_groups_hold_one_kind_each(folder, model):
    groups = Gallery(folder, model).groups()["groups"]
    kinds = [{TRUTH[n - 1] for n in ids_of(group)} for group in groups]
    assert {len(kind) for kind in kinds} == {1}
    assert set.union(*kinds) == {"radiolarian", "diatom_chain"}
    assert sum(group["size"] for group in groups) == 80
    assert groups[1]["size"] >= 20


def test_an_empty_folder_has_nothing_to_offer(tmp_path):
    fill(tmp_path, [], None)
    gallery, none = Gallery(tmp_path, None), {"looked_at": 0, "candidates": 0}
    assert (gallery.groups(), gallery.by_doubt(None), ids_of(gallery.audit())) == (
        {"groups": []} | none,
        {"items": []} | none,
        [],
    )
    assert "Too few labels: there are none. Give at least 5" in refusal("teach", tmp_path)


def test_the_audit_cannot_be_skipped_and_validates_only_its_model(folder, model):
    gallery = Gallery(folder, model)
    batch = ids_of(gallery.audit())
    annotations.give_labels(folder, {n: TRUTH[n - 1] for n in batch[1:]}, "audit")
    assert ids_of(gallery.audit()) == batch[:1] == ids_of(Gallery(folder, model).audit())[:1]
    annotations.give_labels(folder, {batch[0]: "rod" if TRUTH[batch[0] - 1] == "ring" else "ring"}, "audit")
    for _ in range(3):
        assert not gallery.progress()["audit"]["validated"]
        given = annotations.give_labels(folder, {n: TRUTH[n - 1] for n in ids_of(gallery.audit())}, "audit")
    assert gallery.progress()["audit"] == {
        "judged": 96,
        "right": 95,
        "accuracy": 0.9896,
        "accuracy_95": [0.9433, 0.9997],
        "validated": True,
        "needed": 96,
    }
    with Folder(folder) as db:
        assert (audit.validated(db, model.hash), audit.validated(db, "another")) == (True, False)
        # As if the run had been classified again, by a model that learned from these labels.
        change(folder, "UPDATE models SET labels = json_set(labels, '$.taught_until', 1e10)")
        assert not audit.validated(db, model.hash)
        change(folder, "UPDATE models SET labels = json_set(labels, '$.taught_until', 0)")
        annotations.undo(folder, given)
        assert not audit.validated(db, model.hash)


def test_the_audit_keeps_the_mix_when_the_quota_has_taken_pictures(folder):
    change(folder, "DELETE FROM pictures WHERE quota_class != 'unknown' AND object_id < 240")
    with Folder(folder) as db:
        drawn = [n for seed in range(200) for n in audit.AuditQueue(str(seed)).waiting(db, 2)]
    # A quarter of the objects are unknown, and 57% of the pictures.
    assert np.mean([TRUTH[n - 1] not in SHAPES for n in drawn]) == pytest.approx(0.25, abs=0.06)


def test_the_audit_is_of_what_the_model_in_use_counted(tmp_path, model):
    parts = [message("rois", seq, *map(encode, crops_of(SHAPES * 4, seq))) for seq in range(3)]
    for part, counter in zip(parts, (None, model, None), strict=True):
        play([part], counter, tmp_path)
    answer = Gallery(tmp_path, model).audit()
    assert (sorted(ids_of(answer)), answer["validates"]) == (list(range(13, 25)), True)


def test_a_named_group_is_counted_and_nothing_else_changes(folder, model, shapes_model):
    groups = Gallery(folder, model).groups(20)["groups"]
    ids = next(ids for ids in map(ids_of, groups) if TRUTH[ids[0] - 1] == "radiolarian")
    annotations.give_labels(folder, dict.fromkeys(ids, "=1+1"), "picked")
    result = json.loads(streamer("teach", folder, "--model", shapes_model, "--json").stdout)
    new = load_model(result["path"])
    assert list((folder / "models").iterdir()) == [folder / "models" / f"{new.hash}.model"]
    assert result | {"notes": []} == {
        "model": new.hash,
        "path": result["path"],
        "classes": [*SHAPES, "=1+1"],
        "added": ["=1+1"],
        "labels": 20,
        "held_out": 20,
        "old": {"accuracy": 0, "macro_f1": 0},
        "new": {"accuracy": 1, "macro_f1": 1},
        "by_class": {"=1+1": {"labels": 20, "held_out": 20, "old": 0, "new": 1}},
        "audited": 0,
        "notes": [],
    }
    assert "=1+1 takes 20 of 300 unlabelled objects that were tried; 20 of those were unknown." in result["notes"]
    assert (new.card.lessons[0].parent, new.card.images, sum(new.card.prior)) == (
        model.hash,
        [40, 40, 40, 20],
        pytest.approx(1),
    )
    for head, was in zip(new.card.heads, model.card.heads, strict=True):
        assert head.confusion == [[*row[:3], 0, row[3]] for row in was.confusion] + [[0, 0, 0, 20, 0]]
        assert counts(Model(new.file, head.prototypes), "radiolarian") == {"=1+1": 20}

    # A bloom of it is no misfit.
    bloom = crops_of(["radiolarian"] * 30 + SHAPES * 2 + ["diatom_chain"] * 4, 5)
    final = play([message("rois", 0, *map(encode, bloom), volume_ml=1), message("end", 1)], new).counts
    as_before = Counter(verdict.counted_as for verdict in model.classify(bloom[30:], list(map(measure, bloom[30:]))))
    assert counts_of(final) == {"=1+1": 30, **as_before}
    assert final["classes"]["=1+1"]["corrected_count"] == pytest.approx(30, abs=0.5)
    assert [new.classify([crop], [measure(crop)])[0] for crop in bloom] == new.classify(
        bloom, list(map(measure, bloom))
    )

    gallery = Gallery(folder, new)
    items = gallery.by_doubt("=1+1")["items"]
    assert sorted(ids + [item["id"] for item in items]) == list(range(7, 320, 8))
    nearest = items[0]["nearest"][0]
    assert (nearest["class"], nearest["picture"]) == ("=1+1", True)
    assert {TRUTH[n - 1] for group in gallery.groups()["groups"] for n in ids_of(group)} == {"diatom_chain"}


def test_teaching_again_replaces_this_folders_lesson_and_keeps_anothers(folder, model, tmp_path):
    mistake = label(folder, "radiolarian", 12, "radoilarian")
    first, _ = teach(folder, model)
    annotations.undo(folder, mistake)
    label(folder, "radiolarian", 12)
    label(folder, "diatom_chain", 3)
    second, result = teach(folder, first)
    assert (second.card.classes, len(second.card.lessons)) == ([*SHAPES, "radiolarian"], 1)
    assert {"Left out, with under 5 labels: diatom_chain.", "No longer a class: radoilarian."} <= set(result["notes"])
    assert second.file.members.keys() == first.file.members.keys()

    fill(elsewhere := tmp_path / "elsewhere", crops_of(["medusa"] * 30 + SHAPES * 10, 2), None)
    annotations.give_labels(elsewhere, dict.fromkeys(range(1, 13), "Noctilucales"), "picked")
    third, _ = teach(elsewhere, second)
    assert third.card.worms == {"Noctilucales": load_model("flowcam").card.worms["Noctilucales"]}
    for kind, name in (("medusa", "Noctilucales"), ("radiolarian", "radiolarian"), ("ring", "ring")):
        assert counts(third, kind) == {name: 20}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("apart", "blur", "found"), [(0.15, 1, range(1, 100)), (2, 0, [100])])
def test_a_new_class_spreads_to_a_gap_but_not_through_look_alikes(seed, apart, blur, found):
    # The first 100 are of the new class, 20 of them labelled. The model has a name for all.
    vectors = np.random.default_rng(seed).normal(0, 0.1, (1100, 32)).astype(np.float32)
    vectors[:, 0] += 1
    vectors[:100, 1] += apart
    screen = Screen(np.zeros(32), np.ones(32), np.eye(1, 32), np.zeros(33))
    crops, truth = lesson.directions(vectors, screen), np.ones((20, 1), bool)
    examples = lesson.Examples(crops[:20], truth, 0 * truth, crops[20:], np.ones(1080, bool), screen.centres, truth[0])
    fitted = lesson.fit(examples, screen)
    taken = Graph(fitted.graph, "The lesson").run(vectors)[0][:, 0] > 0.5
    assert (fitted.blur.tolist(), taken[100:].sum()) == ([blur], 0)
    assert taken[:100].sum() in found


def test_a_class_with_no_gap_is_remarked_on(folder, model):
    label(folder, "ring", 30)
    label(folder, "ring", 8, "hoop")
    label(folder, "radiolarian", 20)
    new, result = teach(folder, model)
    assert (
        "Not clearly apart from other objects, so counted with caution and probably too low: hoop." in result["notes"]
    )
    assert counts(new, "radiolarian") == {"radiolarian": 20}


def test_a_correction_widens_an_old_class(folder, model):
    label(folder, "diatom_chain", 20, "rod")
    new, result = teach(folder, model)
    assert (result["added"], result["by_class"]["rod"]["old"], result["by_class"]["rod"]["new"]) == ([], 0, 1)
    assert [counts(new, kind) for kind in ("diatom_chain", "radiolarian", "cross")] == [
        {"rod": 20},
        {"unknown": 20},
        {"cross": 20},
    ]


def test_one_named_class_makes_a_first_model(folder):
    assert {item["label"] for item in Gallery(folder, None).newest(None)["items"]} == {None}
    label(folder, "ring", 4)
    with pytest.raises(InputError, match="Too few labels: ring has 4"):
        teach(folder, None)
    label(folder, "ring", 20)
    first, result = teach(folder, None)
    assert result["old"] is None
    assert [counts(first, kind) for kind in ("ring", "rod", "medusa")] == [
        {"ring": 20},
        {"unknown": 20},
        {"unknown": 20},
    ]
    label(folder, "rod", 25)
    second, result = teach(folder, first)
    assert (second.card.classes, result["added"], result["held_out"]) == (["ring", "rod"], ["rod"], 25)
    assert counts(second, "rod") == {"rod": 20}


@pytest.mark.parametrize(("um_per_px", "classes"), [(1.5, 96), (20, 2)])
def test_flowcam_keeps_its_classes_unless_it_cannot_fit(tmp_path, um_per_px, classes):
    flowcam = load_model("flowcam")
    fill(tmp_path, crops_of(["radiolarian"] * 60, 3), flowcam, um_per_px=um_per_px)
    annotations.give_labels(tmp_path, dict.fromkeys(range(1, 21), "star"), "picked")
    new, result = teach(tmp_path, flowcam)
    assert (len(new.card.classes), counts(new, "radiolarian")) == (classes, {"star": 20})
    assert new.wrong_scale(PixelSize.of(um_per_px)) is None
    if classes == 96:
        assert (new.card.classes[:95], new.card.credit) == (flowcam.card.classes, flowcam.card.credit)
        assert (new.card.worms, new.card.domain) == (flowcam.card.worms, flowcam.card.domain)
    else:
        assert result["notes"][0].startswith("A fresh model is needed, because the model does not fit: it suits pixels")


def test_another_instruments_pictures_get_a_fresh_model(tmp_path, model):
    kinds = ["radiolarian", "medusa", "copepod"] * 20
    fill(tmp_path, crops_of(kinds, 4), model)
    annotations.give_labels(tmp_path, dict(enumerate(kinds[:45], 1)), "picked")
    new, result = teach(tmp_path, model)
    assert (new.card.classes, result["new"]["accuracy"]) == (sorted(kinds[:3]), 1)
    assert "most crops differ in size or optics" in result["notes"][0]


def test_pixels_that_are_not_square_give_everyone_the_classifiers_picture(bench, model):
    crops = [crop[::2] for crop in crops_of(["ring"] * 12 + ["rod"] * 12, 3)]
    sent = [message("rois", n, encode(crop), um_per_px=[2, 4], volume_ml=1) for n, crop in enumerate(crops)]
    first, data = play(sent, model, bench.data).objects[0], DataFolder(bench.data)
    picture = data.picture(data.objects()["object_id"][0])
    (verdict,) = model.classify([picture], [measure(picture)])
    assert (picture.shape, verdict.label, verdict.probability) == ((90, 90), "ring", first.probability)
    bench.view()
    assert crop_pixels(bench.api("/api/crop?id=1")[1]).tolist() == picture.tolist()
    annotations.give_labels(bench.data, dict.fromkeys(range(1, 11), "hoop"), "picked")
    assert "hoop" in streamer("teach", bench.data, "--json").stdout
