import pickle
import re
import threading

import cv2
import numpy as np
import pytest
from helpers import PROJECT, play
from rig import message
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from water import crop

from streamer.api import Choice, DataFolder, InputError, PrototypeEmbedding, subscribe
from streamer.imaging.decode import crop_pixels

LIVE, TABLES, EXPORT, EMBEDDING = re.findall(
    r"```python\n(.*?)```", (PROJECT / "docs/python.md").read_text(), re.DOTALL
)


def run(code):
    exec(code, names := {})
    return names


def test_the_subscriber_example(bench, capsys):
    bench.start()
    camera = bench.camera()
    listener = threading.Thread(target=run, args=[LIVE.replace("tcp://127.0.0.1:5551", bench.publish)])
    listener.start()
    camera.send(message("rois", 0, crop(), volume_ml=500))
    assert next(subscribe(bench.publish, timeout_s=30))["objects"] == 1
    camera.send(message("end", 1))
    listener.join()
    assert capsys.readouterr().out.splitlines()[-1] == "tow 1 2.0"
    with pytest.raises(TimeoutError, match="No objects message"):
        next(subscribe(bench.publish, "objects", timeout_s=0.1))
    with pytest.raises(InputError, match="no topic 'count'"):
        next(subscribe(bench.publish, "count"))


def test_the_data_folder_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    radii = 8, 12, 15, 9
    frames = [message("rois", n, crop(r), volume_ml=250, um_per_px=2, depth_m=4 * n) for n, r in enumerate(radii)]
    play(frames, data=tmp_path / "streamer-data")
    made = run(TABLES)
    assert made["by_run"][["run", "class", "count", "per_litre"]].to_numpy().tolist() == [["tow", "unknown", 4, 4]]
    assert made["by_run"]["lat"].dtype == float
    assert made["profile"]["unknown"].to_dict() == {0: 4, 10: 4}
    assert made["largest"]["time"].isoformat() == "2023-11-14T22:13:20.200000+00:00"
    assert np.array_equal(made["pixels"], crop_pixels(crop(15)))
    assert made["large"] == 2
    assert run(EXPORT)["rows"] == 1
    with pytest.raises(InputError, match="has no object"):
        made["data"].picture("o1_000000000000")
    with pytest.raises(InputError, match="no run 'other'"):
        made["data"].counts(Choice(runs=["other"]))
    with pytest.raises(InputError, match="not a data folder"):
        DataFolder(tmp_path)


def test_the_embedding_example(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labelled").symlink_to(shapes)
    assert run(EMBEDDING)["accuracy"] > 0.9


def test_the_embedding_keeps_to_scikit_learns_conventions(shapes):
    files = sorted(shapes.glob("*/*.png"))[::3]
    grey = cv2.imread(str(files[-1]), cv2.IMREAD_GRAYSCALE)
    embedding = clone(PrototypeEmbedding().set_params(prototypes=16))
    with pytest.raises(NotFittedError):
        embedding.transform(files)
    distances = embedding.fit_transform(files)
    assert (distances.shape, distances.dtype, embedding.transform([]).shape) == ((40, 16), np.float32, (0, 16))
    again = pickle.loads(pickle.dumps(embedding)).set_output(transform="pandas")
    alone = again.transform([grey, np.dstack([grey] * 3), grey.astype(np.uint16) << 8])
    assert alone.to_numpy() == pytest.approx(distances[[-1] * 3], abs=1e-4)
    assert list(alone.columns) == list(embedding.get_feature_names_out())
    with pytest.raises(InputError, match="not float64"):
        embedding.transform([grey / 255])
