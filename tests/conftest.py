import os
import sys
from pathlib import Path

import pytest
from helpers import streamer, write_shapes
from hypothesis import settings
from rig import rig

from streamer.classifier.model import load_model

os.environ["OPENBLAS_NUM_THREADS"] = "1"
settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the public instrument data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def scene(shared):
    sys.dont_write_bytecode = True
    sys.path.append(str(shared / "baselines"))
    import scene

    return scene


@pytest.fixture
def bench(tmp_path):
    with rig(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), 40, seed=0)


@pytest.fixture(scope="session")
def shapes_model(shapes, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "shapes.model"
    streamer("train", shapes, "--out", path, "--prototypes", 32)
    return path


@pytest.fixture(scope="session")
def model(shapes_model):
    return load_model(str(shapes_model))
