import ast
import re
import subprocess
import sys
from collections import Counter

import pytest
from helpers import PROJECT

SOURCES = {path: path.read_text("utf-8") for path in (PROJECT / "streamer").rglob("*.py")}


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        # NumPy would also start its threads before `cli` has limited them.
        ("import streamer.cli", {"numpy", "cv2", "scipy", "zmq", "rich"}),
        ("from streamer.api import subscribe; assert callable(subscribe)", {"pandas", "sklearn"}),
    ],
)
def test_light_imports_load_no_heavy_library(code, heavy):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert heavy & set(loaded.split()) == set()


def test_no_class_name_has_two_meanings():
    nodes = (node for source in SOURCES.values() for node in ast.walk(ast.parse(source)))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_all_sql_is_in_the_store():
    sql = re.compile(r"\b(SELECT|INSERT INTO|DELETE FROM|PRAGMA) |\.execute(many|script)?\(")
    assert {path.parent.name for path, source in SOURCES.items() if sql.search(source)} == {"store"}
