"""The export command, and what it does to the disk and to a daemon."""

import json
import shutil
import subprocess
import tracemalloc
import zipfile

import pytest
from helpers import block, frames_of, play, read_csv, refusal, streamer
from rig import STREAMER, message
from water import crop

from streamer.base.errors import InputError
from streamer.exports import FORMATS, export, metadata
from streamer.exports.archive import zip_file
from streamer.store.selection import Selection

PLACE = {"volume_ml": 2, "lat": 1, "lon": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data")
    play([message("rois", n, crop(), time=1.7e9 + 10 * n, **PLACE) for n in range(30)], data=path)
    return path


def test_nothing_is_overwritten_unless_asked(data, tmp_path):
    out = tmp_path / "counts.csv"
    out.write_text("mine")
    command = "export", data, "--format", "csv", "--out", out
    assert "exists already" in refusal(*command)
    assert out.read_text() == "mine"
    times = "--start", "2023-11-14 22:14", "--end", "2023-11-14T23:16+01:00"
    done = streamer(*command, "--overwrite", "--json", "--bin-s", 60, *times)
    assert json.loads(done.stdout) == {"out": str(out), "format": "csv", "rows": 2, "notes": []}
    assert [(row["start"][11:], row["count"]) for row in read_csv(out.read_text())] == [
        ("22:14:00Z", "6"),
        ("22:15:00Z", "6"),
    ]
    with pytest.raises(InputError, match="own files"):
        export(data, "csv", data / "streamer.db", overwrite=True)


def test_flags_that_make_no_sense_are_refused(data, tmp_path):
    command = "export", data, "--out", tmp_path / "out", "--format"
    assert "no bins" in refusal(*command, "objects", "--bin-m", 5)
    assert "not --by run" in refusal(*command, "csv", "--by", "run", "--bin-s", 60)
    assert "not clearly a time" in refusal(*command, "csv", "--start", "01/02/2024 10:00")


def test_metadata_names_every_problem_at_once(tmp_path):
    (about := tmp_path / "about.toml").write_text(block("exports.md", "toml"))
    assert metadata.load(about, {}).not_taxa == ["marine_snow"]
    about.write_text('titel = "x"\nlon = 400\n')
    with pytest.raises(InputError, match=r"Did you mean title\?\n.*lon = 400.*\n--lat = 91"):
        metadata.load(about, {"lat": 91.0})
    about.write_text('Title = "x"\nlat = 0\n[taxa]\nrod = { aphia_id = 5 }\n')
    with pytest.raises(InputError, match="needs --lon too"):
        metadata.load(about, {})
    loaded = metadata.load(about, {"title": "y", "lon": 0.0})
    assert (loaded.title, loaded.position, loaded.taxa["rod"].aphia_id) == ("y", (0, 0), 5)


@pytest.mark.parametrize(("kind", "name"), [*((k, f"out{f.suffix}") for k, f in FORMATS.items()), ("objects", "o.pq")])
def test_a_full_disk_fails_and_leaves_the_earlier_file(data, tmp_path, kind, name):
    """A limit on the size of files makes writes fail as a full disk does. It starts once the folder is open."""
    pytest.importorskip("resource")
    (out := tmp_path / name).write_text("earlier")
    code = (
        "import resource; from streamer import cli; from streamer.store.selection import Selection as S;"
        "limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200));"
        "S.__init__ = lambda *a, made=S.__init__, **k: made(*a, **k) or limit(); cli.main()"
    )
    arguments = "export", data, "--format", kind, "--out", out, "--overwrite"
    done = subprocess.run([STREAMER[0], "-Bc", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, "could not be read or written" in done.stderr) == (1, True), done.stderr
    assert "Traceback" not in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "earlier")]


def test_a_zip_of_many_members_keeps_none_in_memory(tmp_path):
    (path := tmp_path / "many.zip").touch()
    with zip_file(path) as archive:
        for number in range(66_000):  # past the count at which the format changes
            if number == 65_000:
                tracemalloc.start()
            archive.writestr(str(number), b"x", zipfile.ZIP_STORED)
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert grown < 20_000
    with zipfile.ZipFile(path) as archive:
        assert (len(archive.namelist()), archive.read("65999")) == (66_000, b"x")


def test_a_live_run_is_exported_as_it_stood_at_one_moment(bench, tmp_path, monkeypatch):
    """The run grows just after each export has first looked at it."""
    bench.start("--window-s", 1)
    camera, sent, schemes = bench.camera(), 0, Selection.schemes.func

    def grow(selection=None):
        nonlocal sent
        found = selection and schemes(selection)
        for _ in range(3):
            camera.send(message("rois", sent, crop(), crop(), time=1.7e9 + sent / 4, **PLACE))
            sent += 1
        bench.until("counts", lambda body: body["objects"] == 2 * sent)
        shutil.rmtree(bench.data / "cache", ignore_errors=True)  # it would hide a second reading
        return found

    grow()
    monkeypatch.setattr(Selection.schemes, "func", grow)
    for kind in FORMATS:
        export(bench.data, kind, tmp_path / kind)
    camera.send(message("end", sent))
    assert frames_of(bench.final()) == {"processed": 24}
    assert sum(int(row["count"]) for row in read_csv((tmp_path / "csv").read_text())) == 6
    objects = read_csv((tmp_path / "objects").read_text())
    assert [(int(row["frame"]), float(row["sample_volume_ml"])) for row in objects] == [(n // 2, 12) for n in range(12)]
    assert "Objects: 42." in (tmp_path / "summary").read_text()


@pytest.mark.parametrize("command", ["export", "backup"])
def test_what_a_killed_command_left_is_cleared_up_by_the_next(data, tmp_path, command):
    (out := tmp_path / "out").mkdir()
    arguments = [command, data, *(["--format", "csv", "--out", out / "a.csv"] if command == "export" else [out])]
    code = "import os, pathlib; pathlib.Path.replace = lambda *_: os._exit(9); from streamer import cli; cli.main()"
    assert subprocess.run([STREAMER[0], "-c", code, *arguments]).returncode == 9
    assert [path.suffix for path in out.glob("*.*")] == [".partial"]
    streamer(*arguments)
    assert [path.name for path in out.glob("*.*")] == ["a.csv" if command == "export" else "streamer.db"]
