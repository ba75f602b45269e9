import json
import math

import cv2
import numpy as np
import pytest
from helpers import read_csv, shape_crop, streamer
from pytest import approx
from scipy.stats import norm

from streamer.base.errors import InputError
from streamer.cli.parts import parts
from streamer.methods.parts import file, presence, ranking
from streamer.methods.parts.classifier import PartClassifier
from streamer.methods.parts.describe import LOOKS, describe
from streamer.methods.parts.mixture import ADDED_VARIANCE, Mixture, Posteriors, em_step
from streamer.methods.parts.pictures import labelled_bags

POSITIVE, NEGATIVE = np.array([4.0, 30, 0, 26]), np.array([0.0, 9, 25, 6])
# Three pictures with the target and three without, for n from 1 to 3.
FIRING = np.array([[2, 3, 4], [1, 2, 3], [0, 1, 2], [1, 1, 1], [1, 1, 2], [0, 0, 0]])
PRESENT = np.arange(6) < 3


def test_posteriors_and_a_step_of_em():
    mixture = Mixture(np.array([0.75, 0.25]), np.array([[0.0], [2.0]]), np.array([[1.0], [4.0]]))
    x = np.array([[-1.0], [1.0], [3.0]])
    joint = [0.75, 0.25] * norm.pdf(x, [0, 2], [1, 2])
    shares = joint / joint.sum(axis=1, keepdims=True)
    assert next(Posteriors(mixture).batches(x))[1] == approx(shares, rel=1e-5)
    assert Posteriors(mixture).likeliest(x).tolist() == [0, 0, 1]

    means = (shares * x).sum(axis=0) / shares.sum(axis=0)
    variances = (shares * (x - means) ** 2).sum(axis=0) / shares.sum(axis=0) + ADDED_VARIANCE
    found = np.array([column.ravel() for column in em_step(mixture, x)])
    assert found == approx(np.array([shares.mean(axis=0), means, variances]), rel=1e-4)


def test_the_two_rankings():
    assert ranking.likelihood_ratio(POSITIVE, NEGATIVE) == approx([4, 3, 0, 26 / 7])
    cells = (0.30, 0.39, 0.6), (0.09, 0.39, 0.4), (0.30, 0.61, 0.6), (0.31, 0.61, 0.4)
    information = ranking.mutual_information(POSITIVE, NEGATIVE)
    assert information[1] == approx(sum(both * math.log(both / part / kind) for both, part, kind in cells))
    # The ratio prefers the rare, pure part, and information the common ones. The background's own part comes last.
    assert information.argmax() == 2
    assert [ranking.ranked(POSITIVE, NEGATIVE, name).tolist() for name in ranking.RANKINGS] == [
        [0, 3, 1, 2],
        [3, 1, 0, 2],
    ]


def test_the_roc_curve_and_its_equal_error_point():
    false, true = presence.roc(FIRING, PRESENT, p=2)
    assert (3 * false, 3 * true) == (approx([0, 0, 0, 1, 3]), approx([0, 1, 2, 3, 3]))
    # From (0, 2/3) to (1/3, 1), the curve meets the line of equal errors half way.
    assert presence.equal_error_accuracy(false, true) == approx(5 / 6)

    scores = presence.judge(FIRING, PRESENT, n=1, p=1)
    assert (scores["accuracy"], scores["true_positive_rate"], scores["false_positive_rate"]) == (0.5, 0.6667, 0.6667)
    assert [(scores[k]["p"], scores[k]["equal_error_rate"]) for k in ("estimated", "ideal")] == [(1, 0.5), (2, 0.1667)]


def test_the_estimated_p_has_the_widest_margin():
    # Both columns part the pictures. In the second, the roots 1 and 4 have 2.5 between them, whose square is 6.25.
    assert presence.estimate(np.array([[2, 16], [1, 1]]), np.array([True, False])) == (2, 7)


def test_too_little_to_learn_from(tmp_path):
    empty = [np.empty((0, 128), np.float32)] * 8
    with pytest.raises(InputError, match="at least 4 pictures with the target, and as many without"):
        PartClassifier().fit(empty, np.arange(8) < 3)
    with pytest.raises(InputError, match="too little detail"):
        PartClassifier().fit(empty, np.arange(8) < 4)
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match="None of the images"):
        labelled_bags(tmp_path, tmp_path, ["entropy"], as_paper=False)


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    """Pictures of rods and rings. Those with the target have a cross in their left third."""
    folder, rng = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    for name, count in (("with", 24), ("without", 24), ("new-with", 8), ("new-without", 8)):
        (folder / name).mkdir()
        for number in range(count):
            kinds = ["rod" if name.endswith("without") else "cross", "ring", "rod"]
            cv2.imwrite(str(folder / name / f"{number}.png"), np.hstack([shape_crop(kind, rng) for kind in kinds]))
    done = streamer("parts", "learn", "with", "without", "--out", "cross.parts", cwd=folder)
    assert "Wrote cross.parts" in done.stdout
    return folder


@pytest.fixture
def use(learnt, monkeypatch):
    """Runs a command with the saved detector, in this process."""
    monkeypatch.chdir(learnt)
    return lambda *arguments: parts([*arguments, "--model", "cross.parts"], standalone_mode=False)


def test_a_saved_detector_is_right_on_new_pictures(learnt, use, capsys):
    use("evaluate", "new-with", "new-without", "--json")
    scores = json.loads(capsys.readouterr().out)
    assert (scores["with"], scores["without"], scores["accuracy"]) == (8, 8, 1)
    assert scores["estimated"]["equal_error_accuracy"] == scores["ideal"]["equal_error_accuracy"] == 1
    assert (learnt / "roc.png").read_bytes().startswith(b"\x89PNG")


def test_the_marks_fall_on_the_target(learnt, use, capsys):
    use("mark", "new-with", "new-without/0.png", "--out", "marked", "--json")
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [row["present"] for row in rows] == [True] * 8 + [False]
    assert (rows[0]["marked"], rows[8]["marked"]) == ("marked/0.parts.png", "marked/0-2.parts.png")
    assert [len(row["regions"]) for row in rows] == [row["firing"] for row in rows]
    assert np.mean([region["x"] < 90 for row in rows for region in row["regions"]]) > 0.9
    pictures = np.vstack([cv2.imread(str(learnt / row["marked"])) for row in rows]).astype(int)
    assert np.mean(np.nonzero(pictures[:, :, 2] - pictures[:, :, 0] > 100)[1] < 90) > 0.8


def test_the_method_as_published(learnt, tmp_path, capsys):
    folders, model = [str(learnt / name) for name in ("with", "without")], tmp_path / "plain.parts"
    flags = "--as-paper", "--detector", "harris-affine", "--ranking", "mutual-information", "--parts", "12", "--json"
    parts(["learn", *folders, "--out", str(model), *flags], standalone_mode=False)
    validation, detector = json.loads(capsys.readouterr().out)["validation"], file.read(model)
    assert (validation["with"], validation["without"], validation["accuracy"] > 0.9) == (12, 24, True)
    assert (detector.regions, detector.classifier.mixture_.means.shape) == (["harris-affine"], (12, 128))


def test_size_and_shade_are_added_to_sift():
    y, x = np.mgrid[-60:61, -60:61]
    small, large, faint = (
        describe(
            (200 - depth * np.exp(-(x * x + y * y) / 2 / sigma**2)).round().astype(np.uint8), ["harris-laplace"]
        ).descriptors[0]
        for sigma, depth in ((3, 160), (6, 160), (6, 80))
    )
    assert np.linalg.norm(small[:128]) == approx(1)
    assert (large - small)[128:] / LOOKS == approx([math.log(2), 0, 0], abs=0.04)
    assert (faint[129] / large[129], (large - faint)[130] / LOOKS[2]) == approx((0.5, math.log(2)), abs=0.02)


def test_a_damaged_picture_is_named_and_the_rest_are_marked(learnt):
    (learnt / "cut.png").write_bytes(b"\x89PNG")
    cv2.imwrite(str(learnt / "=blank.png"), np.zeros((1, 1), np.uint8))
    done = streamer("parts", "mark", "cut.png", "=blank.png", "--model", "cross.parts", cwd=learnt, status=2)
    assert read_csv(done.stdout) == [{"file": "'=blank.png", "present": "False", "firing": "0", "marked": ""}]
    assert "cut.png is left out" in done.stderr


def test_the_file_reads_back_as_it_was_and_is_checked(learnt, tmp_path):
    data, path = (learnt / "cross.parts").read_bytes(), tmp_path / "changed"
    assert file.pack(file.read(learnt / "cross.parts")) == data
    saved = json.loads(data)
    changes = [
        {"n": 10**6},
        {"p": 0},
        {"as_paper": True},
        {"detectors": ["mser"]},
        {"parts": [saved["parts"][0] | {"variance": [0] * 131}]},
    ]
    for damaged in (b"", b"\xff\xfe", data[:-9], *(json.dumps(saved | change).encode() for change in changes)):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged or was not made by"):
            file.read(path)
    path.write_text(json.dumps(saved | {"format": 2}))
    with pytest.raises(InputError, match="has detector format 2; this streamer reads up to 1"):
        file.read(path)
