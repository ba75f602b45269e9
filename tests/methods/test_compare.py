import json

import numpy as np
import pytest
from helpers import shape_crop, streamer, write_shapes
from sklearn.base import clone

from streamer.base.errors import InputError
from streamer.cli.compare import REGION_DETECTORS
from streamer.cli.compare import compare as command
from streamer.learning.dataset import prepare
from streamer.learning.labelled import Labelled
from streamer.methods import memory
from streamer.methods.catalogue import METHODS, Setup, named
from streamer.methods.compare import compare
from streamer.methods.regions import DETECTORS
from streamer.methods.samples import describe_samples

KINDS = ("cross", "ring", "rod")


def drawn(each):
    rng, labels = np.random.default_rng(0), [kind for kind in KINDS for _ in range(each)]
    return Labelled([shape_crop(kind, rng) for kind in labels], labels)


def run(labelled, names, **setup):
    return compare(prepare(labelled), names, Setup(**setup), workers=1)


def test_every_method_tells_three_shapes_apart(tmp_path):
    folder = write_shapes(tmp_path / "shapes", 10, seed=1)
    done = streamer("compare", folder, "--folds", 2, "--workers", 2, "--json", cwd=tmp_path)
    rows = {row["method"]: row for row in map(json.loads, done.stdout.splitlines())}
    assert list(rows) == list(METHODS)
    assert [name for name, row in rows.items() if min(row["accuracy"], row["macro_f1"]) < 0.8] == []
    assert [name for name, row in rows.items() if not row["ms_per_image"] > 0 or len(row["paired_p"]) != 11] == []
    assert "sees the test images" in rows["mds"]["note"] and "LifeWatch" in rows["daemon"]["note"]
    points = [(point["choice"], point["prototypes"]) for point in rows["dissimilarity"]["by_prototypes"]]
    assert points == [(choice, size) for choice in ("random", "chosen") for size in (2, 4, 8)]
    assert (tmp_path / "prototypes.png").read_bytes().startswith(b"\x89PNG")


def test_the_table_says_what_mds_sees_and_what_does_not_fit(shapes, tmp_path, capsys, caplog):
    sizes = [memory.needed_bytes(name, 120, 120 * 90 * 90) for name in ("mds", "hybrid-kernel")]
    flags = "--methods", "MDS, hybrid-kernel", "--folds", 2, "--memory-gb", np.mean(sizes) / 1e9
    command([*map(str, (shapes, *flags, "--plot", tmp_path / "plot.png"))], standalone_mode=False)
    lines = (table := capsys.readouterr().out).splitlines()
    assert lines[0] == "120 images of 3 classes, 2 folds, seed 0; dog regions, flowcam features"
    assert (lines[2].split()[0], lines[2].split()[-1]) == ("mds", "best")
    assert "sees the test images" in table and "Not run: hybrid-kernel would need" in table
    assert "hybrid-kernel would need 0.5 GB of memory for 120 images" in caplog.text
    assert list(tmp_path.iterdir()) == []


def test_only_the_pairwise_methods_outgrow_memory():
    large = memory.too_large(list(METHODS), 30_000, pixels=300_000_000, free=8e9)
    assert set(METHODS) - set(large) == {
        "max-likelihood",
        "dissimilarity",
        "vectors",
        "stacking",
        "concatenation",
        "daemon",
    }
    with pytest.raises(InputError, match=r"mds would need 0\.5 GB of memory for 6 images, and has 0\.1 GB"):
        compare(prepare(drawn(2)), ["mds"], Setup(), memory_bytes=1e8)


def test_nothing_is_learnt_from_the_test_images():
    """Labels that are unrelated to the pictures can be guessed only through a leak, as between these copies."""
    crops = drawn(14).crops
    labels = np.random.default_rng(0).permutation(["a", "b"] * 21).tolist()
    rows = run(Labelled(crops * 2, labels * 2), ["max-likelihood", "neighbours", "kernel-combination"], folds=3).rows
    assert [row["method"] for row in rows if row["accuracy"] > 0.7] == []


def test_the_order_of_the_files_changes_nothing():
    crops, labels = drawn(5).crops, list("abbab" * 3)
    rows = [run(Labelled(crops[::way], labels[::way]), ["max-likelihood"], folds=3).rows[0] for way in (1, -1)]
    assert rows[0]["fold_accuracies"] == rows[1]["fold_accuracies"]


def test_blank_crops_and_thin_classes(caplog):
    blanks = [np.full(shape, level, np.uint8) for shape, level in (((1, 1), 0), ((1, 40), 9), ((9, 9), 0), ((5, 5), 3))]
    result = run(Labelled([*blanks, drawn(1).crops[0]], [*"aabb", "lone"]), list(METHODS), folds=2)
    assert (result.images, result.classes) == (4, 2)
    assert [row["method"] for row in result.rows if row["accuracy"] != 0.5] == ["daemon"]
    assert "cannot be fitted on so few images" in result.rows[-1]["reason"]
    assert "needs two different images to be tested: lone" in caplog.text

    assert run(drawn(2), ["max-likelihood"]).setup.folds == 6
    with pytest.raises(InputError, match="two classes with at least two different images each"):
        run(drawn(1), ["vectors"])


@pytest.mark.parametrize("detector", DETECTORS)
def test_bags_from_the_other_detectors_on_a_dark_ground(detector):
    labelled = drawn(8)
    inverted = Labelled([255 - crop for crop in labelled.crops], labelled.labels)
    result = run(inverted, ["max-likelihood"], folds=2, detector=detector)
    assert (result.setup.features, result.rows[0]["accuracy"] > 0.7) == ("vpr", True)


def test_estimators_follow_scikit_learns_conventions():
    data, names = prepare(labelled := drawn(4)), np.array(labelled.labels)
    samples = describe_samples(data.crops, data.shapes).samples
    for name, method in METHODS.items():
        estimator = clone(method.build(Setup()))
        assert estimator.fit(samples, names) is estimator
        assert (name, tuple(estimator.classes_), estimator.score(samples, names)) == (name, KINDS, 1)


def test_the_command_offers_what_exists():
    text = next(option.help for option in command.params if option.name == "methods")
    assert ([name for name in METHODS if name not in text], REGION_DETECTORS) == ([], tuple(DETECTORS))
    assert named("mds,vectors,mds") == ["mds", "vectors"]
    with pytest.raises(InputError, match=r"no method 'svm'\. Choose from max-likelihood, "):
        named("mds,svm")
