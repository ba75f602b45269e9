import io
import json
import shutil
import subprocess
import sys
import zipfile

import cv2
import numpy as np
import onnx
import pytest
from helpers import counts_of, play, read_csv, refusal, shape_crop, streamer, write_shapes
from onnx import TensorProto, helper, numpy_helper
from rig import message

from streamer.base.errors import InputError
from streamer.classifier import file
from streamer.classifier.model import load_model
from streamer.counting.figures import expand_groups
from streamer.imaging.measure import measure
from streamer.learning import head
from streamer.learning.labelled import read_labelled
from streamer.store import annotations


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("fresh"), 10, seed=1)


def evaluate(labelled, model, tmp_path, *flags):
    return json.loads(streamer("evaluate", labelled, "--model", model, "--json", *flags, cwd=tmp_path).stdout)


def png(image):
    return cv2.imencode(".png", image)[1].tobytes()


def test_train_evaluate_and_classify(shapes_model, fresh, tmp_path):
    scores = evaluate(fresh, shapes_model, tmp_path)
    assert (scores["images"], scores["accuracy"], scores["macro_f1"], scores["unknown_share"]) == (30, 1, 1, 0)
    assert [each["prototypes"] for each in scores["heads"]] == [32, 8, 2]
    assert cv2.imread(str(tmp_path / "confusion.png")) is not None
    assert shapes_model.with_suffix(".model.html").read_text().count("<img") == 33
    rows = read_csv(streamer("classify", fresh, "--model", shapes_model, "--prototypes", 8).stdout)
    assert list(rows[0]) == ["file", "label", "probability", "counted_as"]
    assert [row["counted_as"] for row in rows] == ["cross"] * 10 + ["ring"] * 10 + ["rod"] * 10
    assert "has heads for 32, 8, 2 prototypes" in refusal("classify", fresh, "--model", shapes_model, "--prototypes", 5)


def test_training_needs_no_pytorch_and_gives_the_same_file_again(shapes, shapes_model, tmp_path):
    code = "import sys; from streamer.cli import cli; cli(standalone_mode=False); assert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", code, "train", shapes, "--out", tmp_path / "m", "--prototypes", "32"], check=True
    )
    assert (tmp_path / "m").read_bytes() == shapes_model.read_bytes()


def test_sift_descriptors(shapes, fresh, tmp_path):
    streamer("train", shapes, "--out", tmp_path / "m", "--descriptors", "sift", "--prototypes", 16)
    assert evaluate(fresh, tmp_path / "m", tmp_path)["accuracy"] == 1


def test_tuning(shapes, fresh, tmp_path):
    pytest.importorskip("torch", reason="needs the `tune` extra")
    streamer("train", shapes, "--out", tmp_path / "m", "--tune", "--tune-steps", 8)
    assert file.read(str(tmp_path / "m"))[file.NETWORK] != file.read("flowcam")[file.NETWORK]
    assert evaluate(fresh, tmp_path / "m", tmp_path)["accuracy"] == 1


def test_thin_classes_are_named_and_still_learned(shapes, fresh, tmp_path):
    for kind, count in (("cross", 40), ("ring", 5), ("rod", 1)):
        (tmp_path / "set" / kind).mkdir(parents=True)
        for n in range(count):
            shutil.copy(shapes / kind / f"{n}.png", tmp_path / "set" / kind)
    (tmp_path / "set/rod/bad.png").write_bytes(b"not a picture")
    warnings = streamer("train", tmp_path / "set", "--out", tmp_path / "m").stderr
    assert "ring (5), rod (1)" in warnings
    assert "bad.png is left out" in warnings
    assert evaluate(fresh, tmp_path / "m", tmp_path)["accuracy"] == 1
    assert "has no labelled images" in refusal("train", tmp_path / "set/ring", "--out", tmp_path / "m")


def test_a_crops_verdict_does_not_depend_on_its_batch():
    rng, model = np.random.default_rng(0), load_model("flowcam")
    crops = [shape_crop(kind, rng) for kind in ("ring", "rod", "cross") * 15] + [np.full((1, 1), 7, np.uint8)]
    outlines = list(map(measure, crops))
    together = model.classify(crops, outlines)
    assert together == [model.classify([crop], [shape])[0] for crop, shape in zip(crops, outlines, strict=True)]
    assert (together[-1].counted_as, model.classify([], [])) == ("unknown", [])


def test_an_export_that_disagrees_is_refused(monkeypatch):
    x = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    right, wrong = (head.fit(x, (x[:, column] > 0).astype(int), np.ones(50), 1) for column in (0, 1))
    convert = head.to_onnx
    monkeypatch.setattr(head, "to_onnx", lambda _, *args, **options: convert(wrong, *args, **options))
    with pytest.raises(InputError, match="disagrees with scikit-learn"):
        head.export(right, x)


def test_an_ecotaxa_archive_gives_only_validated_labels(shapes, tmp_path):
    rows = [("img_file_name", "object_id", "object_annotation_category", "object_annotation_status"), ("[t]",) * 4]
    rows += [
        ("a.png", "1", '"Copépoda"', "validated"),
        ("b.png", "1", "Copépoda", "validated"),
        ("b.png", "2", "rod", "predicted"),
    ]
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("leg1/ecotaxa_leg1.tsv", "\ufeff" + "\r\n".join(map("\t".join, rows)))
        for name in "ab":
            archive.write(shapes / "rod/0.png", f"leg1/{name}.png")
    assert read_labelled([tmp_path / "export.zip"]).labels == ["Copépoda"]


def test_a_class_that_people_called_unknown_is_still_learned(shapes, tmp_path):
    shutil.copytree(shapes / "rod", tmp_path / "unknown")
    assert read_labelled([tmp_path]).labels == ["unidentified"] * 40


def test_visual_plankton_lists(shapes, tmp_path):
    (hour := tmp_path / "rois/vpr7/d123/h09").mkdir(parents=True)
    for n, (kind, repeats) in enumerate((("krill", 2), ("snow", 1))):
        shutil.copy(shapes / "rod/0.png", hour / f"roi.432001230{n}.tif")
        (tmp_path / "autoid" / kind / "aid").mkdir(parents=True)
        line = f"E:\\data\\CRUISE\\rois\\vpr7\\d123\\h09\\roi.432001230{n}.tif \r\n"
        (tmp_path / "autoid" / kind / "aid/svmaid.d123.h09").write_text(line * repeats)
    assert read_labelled([tmp_path / "autoid"]).labels == ["krill", "snow"]


def test_a_data_folder_gives_the_latest_of_peoples_labels(shapes, tmp_path):
    play([message("rois", 0, *[(shapes / f"rod/{n}.png").read_bytes() for n in range(3)])], data=tmp_path)
    annotations.give_labels(tmp_path, {1: "ring", 3: "stick"}, "picked")
    annotations.give_labels(tmp_path, {1: "rod"}, "picked")
    labelled = read_labelled([tmp_path])
    assert labelled.labels == ["rod", "stick"]
    assert np.array_equal(labelled.crops[1], cv2.imread(str(shapes / "rod/2.png"), 0))


def own_network(path, nodes, constants=()):
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 1, 24, 24])]
    graph = helper.make_graph(
        nodes, "own", inputs, [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)], constants
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return f'network = "{path.name}"\nheight = 24\nwidth = 24\nchannels = 1\n'


def test_a_users_network_as_the_descriptor(shapes, fresh, tmp_path):
    kernels = numpy_helper.from_array(np.random.default_rng(0).normal(size=(8, 1, 5, 5)).astype(np.float32), "w")
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"], strides=[4, 4]), helper.make_node("Relu", ["c"], ["y"])]
    (tmp_path / "own.toml").write_text(own_network(tmp_path / "own.onnx", nodes, [kernels]) + "mean = 0.7\n")
    streamer("train", shapes, "--out", tmp_path / "m", "--network", tmp_path / "own.toml")
    (tmp_path / "own.onnx").unlink()
    assert evaluate(fresh, tmp_path / "m", tmp_path)["accuracy"] == 1


def test_a_users_network_as_the_whole_classifier(fresh, tmp_path):
    middle = np.zeros((24, 24, 2), np.float32)
    middle[12, 12] = 40, -40
    nodes = [helper.make_node("Flatten", ["x"], ["f"]), helper.make_node("MatMul", ["f", "w"], ["y"])]
    text = own_network(tmp_path / "own.onnx", nodes, [numpy_helper.from_array(middle.reshape(-1, 2), "w")])
    (tmp_path / "own.toml").write_text(text + 'mean = 0.65\nclasses = ["hollow", "solid"]\n')
    streamer("wrap", tmp_path / "own.toml", "--out", tmp_path / "m")
    rows = read_csv(streamer("classify", fresh, "--model", tmp_path / "m").stdout)
    assert [row["counted_as"] for row in rows] == ["solid"] * 10 + ["hollow"] * 10 + ["solid"] * 10
    (tmp_path / "own.toml").write_text(text.replace("height = 24", "height = 32") + 'classes = ["a", "b"]\n')
    assert "does not take the input that is described" in refusal(
        "wrap", tmp_path / "own.toml", "--out", tmp_path / "m"
    )


def repacked(model, member, change):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in file.read(str(model)).members.items():
            archive.writestr(name, change(data) if name == member else data)
    return packed.getvalue()


def reading_outside(data):
    network = onnx.load_model_from_string(data)
    tensor = TensorProto(name="t", data_type=TensorProto.UINT8, dims=[4], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="secret")
    network.graph.node.append(helper.make_node("Constant", [], ["leak"], value=tensor))
    return network.SerializeToString()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda model: model.read_bytes()[:-5000], "is damaged"),
        (lambda model: model.read_bytes()[:50_000] + b"oops" + model.read_bytes()[50_004:], "is damaged"),
        (lambda model: repacked(model, "network.onnx", lambda data: data[:999]), "is damaged"),
        (lambda model: repacked(model, "model.json", lambda data: data.replace(b'"cross",', b"")), "differ in number"),
        (lambda model: repacked(model, "model.json", lambda data: b'{"format": 2}'), "has model format 2"),
        (lambda model: repacked(model, "network.onnx", reading_outside), "refers to outside files"),
    ],
)
def test_bad_model_files_are_refused_by_name(shapes_model, fresh, tmp_path, spoil, cause):
    (tmp_path / "bad.model").write_bytes(spoil(shapes_model))
    error = refusal("classify", fresh, "--model", tmp_path / "bad.model")
    assert "bad.model" in error
    assert cause in error


def test_at_the_wrong_magnification_classes_are_not_looked_for(fresh):
    played = play(
        [message("rois", 0, (fresh / "rod/0.png").read_bytes(), volume_ml=1000, um_per_px=0.55)],
        load_model("flowcam"),
    )
    row = played.counts["classes"]["Chaetoceros"]
    assert (counts_of(played.counts), played.objects[0].label) == ({"unknown": 1}, None)
    assert (row["count"], row["per_litre"], row["corrected_per_litre"]) == (0, None, None)
    assert "suits pixels of 1 to 2.4 µm" in row["reason"] == played.counts["misfit"]


def test_pictures_from_other_optics_are_not_named(shapes_model, fresh):
    rng = np.random.default_rng(5)
    blurred = [png(cv2.GaussianBlur(shape_crop(kind, rng), (0, 0), 3)) for kind in ("ring", "rod", "cross") * 5]
    played = play([message("rois", 0, *blurred, volume_ml=1)], load_model(str(shapes_model)))
    assert ("misfit" in played.counts, counts_of(played.counts)) == (True, {"unknown": 15})


def test_groups(shapes_model, fresh):
    crops = [path.read_bytes() for path in sorted(fresh.glob("*/[01].png"))]
    groups = {"r": ["R*"], "not_rods": ["*", "!rod"]}
    counts = play([message("rois", 0, *crops, volume_ml=1000)], load_model(str(shapes_model)), groups=groups).counts
    assert {name: (row["count"], row["per_litre"]) for name, row in counts["groups"].items()} == {
        "r": (4, 4),
        "not_rods": (4, 4),
    }
    with pytest.raises(InputError, match="no class like 'krill'"):
        expand_groups({"g": ["krill"]}, ["rod"])


def test_the_shipped_model_is_small_and_says_what_it_knows():
    card = json.loads(streamer("describe", "flowcam").stdout)
    assert len(file.read("flowcam").data) < 10**7
    assert (len(card["classes"]), card["domain"]["magnification"], card["domain"]["fixation"]) == (95, "4X", "Lugol")
    assert (card["worms"]["Chaetoceros"], card["worms"]["Crustaceae-part"], "Detritus" in card["worms"]) == (
        148985,
        1066,
        False,
    )
    assert "CC BY 4.0" in card["credit"]
