"""What commit 8f6e561 really wrote, and what it made of that: see `tests/data/make_format1.py`."""

import json
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import pandas as pd
import pytest
from helpers import PROJECT, START, bodies, frames_of, live, play, protected, read_csv, refusal, streamer
from rig import message

from streamer.base.errors import InputError
from streamer.classifier.model import load_model
from streamer.exports import export
from streamer.store.folder import Folder, backup
from streamer.store.pictures import pictures_of
from streamer.store.query import Query
from streamer.store.schema import lock
from streamer.store.writer import upgrade

COUNTS = {
    "runs": Query(by="run"),
    "times": Query(bin_s=10),
    "depths": Query(bin_m=2),
    "casts": Query(["casts"], casts="each"),
    "down": Query(["pooled"], casts="down"),
}
SHED = ("pooled", "gaps", "filled")


@pytest.fixture
def old(tmp_path):
    with zipfile.ZipFile(PROJECT / "tests/data/format1.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def version(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def tables(old, name, kind, query):
    export(old / "data", kind, old / "now.csv", query, overwrite=True)
    return (
        pd.read_csv(path, dtype={"model": str, "depth_top_m": float})
        for path in (old / f"expected/{name}.csv", old / "now.csv")
    )


def check(old):
    for name, query in (("objects", Query()), ("original", Query(model="original"))):
        then, now = (table.set_index("object_id").sort_index() for table in tables(old, name, "objects", query))
        kept = then.columns.drop(["adds_per_litre", "amendments"])
        pd.testing.assert_frame_equal(now[kept], then[kept], check_dtype=False)
    for name, query in COUNTS.items():
        then, now = tables(old, name, "csv", query)
        keys = [key for key in ("run", "part", "cast", "depth_top_m", "class") if key in then] + ["start"] * (
            name == "times"
        )
        # Casts had no counts of labels, and so no rows for them.
        then, now = (
            table[(table["kind"] != "label") | (name in ("runs", "times", "depths"))].set_index(keys).sort_index()
            for table in (then, now)
        )
        kept = ["kind", "count", "volume_ml", "dilution", "frames_processed", "model", "settings", "station", "reason"]
        kept += ["frames_lost", "frames_shed", "frames_repeated", "notes", "person_count", "checked_count"] * (
            name == "runs"
        )
        kept += ["lon", "depth_m", "sensor_salinity", "end"] * (name == "times")
        pd.testing.assert_frame_equal(now[kept], then[kept], check_dtype=False)
        # Only by window were the weights stored as they are now used.
        alike = ~then.index.isin(SHED[2 * (name == "times") :], "run")
        assert name != "times" or now["lat"][alike].equals(then["lat"][alike])
        for column in ("per_litre", "per_litre_low", *["per_litre_high"] * (name != "times")):
            expected = (then[column] * then["dilution"].fillna(1))[alike]
            assert now[column][alike].tolist() == pytest.approx(expected.tolist(), nan_ok=True)
        if name == "runs":
            assert now["corrected_count"].tolist() == pytest.approx(
                then["corrected_count"].tolist(), abs=0.01, nan_ok=True
            )
    export(old / "data", "ecotaxa", old / "now.zip", Query(["film", "casts"]), overwrite=True)
    with zipfile.ZipFile(old / "expected/pictures.zip") as then, zipfile.ZipFile(old / "now.zip") as now:
        then, now = (
            {name: each.read(name) for name in each.namelist() if name.endswith(".png")} for each in (then, now)
        )
        assert (now, len(now)) == (then, 66)


def test_a_reader_sees_it_all_and_changes_nothing(old):
    before = {path: path.read_bytes() for path in (old / "data").rglob("*.db")}
    check(old)
    assert {path: path.read_bytes() for path in (old / "data").rglob("*.db")} == before
    backup(old / "data", old / "copy")
    assert version(old / "copy/streamer.db") == 1


@pytest.mark.parametrize("migrated", [False, True])
def test_what_people_added_is_kept(old, bench, migrated):
    if migrated:
        assert streamer("upgrade", old / "data").stdout.endswith("is in data format 2.\n")
        assert [version(path) for path in (old / "data").rglob("*.db")] == [2] * 4
        check(old)
    bench.data = old / "data"
    bench.view("--model", old / "shapes.model")
    for path, then in json.loads((old / "expected/api.json").read_text()).items():
        now = bench.api(f"/api/{path}")[1]
        for each in (*now.get("taught", ()), *then.get("taught", ())):
            del each["time"]  # that of the file
        for run in (run for run in then.get("runs", ()) if run["run"] == "thinned"):
            run["objects"] -= 6  # the list counted those that are excluded
        assert now == then
    amended = [
        map(json.loads, text.splitlines())
        for text in (streamer("amend", old / "data", "--json").stdout, (old / "expected/amend.json").read_text())
    ]
    now, then = ([body | {"v": None, "amendment": None} for body in each] for each in amended)
    assert (now, len(now)) == (then, 5)


def test_a_write_protected_folder_is_exported(old):
    with protected(old / "data") as unprivileged:
        streamer("export", old / "data", "--format", "csv", "--by", "run", "--out", old / "out.csv", **unprivileged)
        assert "cannot be written to" in refusal("amend", old / "data", "--all", "--dilution", 2, **unprivileged)
    now, then = (
        [row["count"] for row in read_csv(path.read_text())] for path in (old / "out.csv", old / "expected/runs.csv")
    )
    assert now == then


@pytest.mark.parametrize(
    ("step", "version_then"),
    [
        ("format1_runs.write_run", 1),
        ("format1._replace_tables", 1),
        ("format1.progress_bar", 1),
        ("format1.Path.replace", 2),
        ("annotations.writing", 2),
    ],
)
def test_a_kill_at_any_step_loses_nothing(old, step, version_then):
    """Each is killed as it is about to take a step. `progress_bar` is, while the tables are being replaced."""
    code = f"""
import contextlib, os, pathlib, sys, types
from streamer.store import annotations, format1, format1_runs, writer
steps = iter(range(30))
def die(*arguments):
    os._exit(9)
def bar(title, *_):
    update = lambda *_: title.startswith("Replacing") and next(steps, None) is None and die()
    return contextlib.nullcontext(types.SimpleNamespace(update=update))
{step} = {"bar" if step.endswith("bar") else "die"}
writer.upgrade(pathlib.Path(sys.argv[1]))
"""
    assert subprocess.run([sys.executable, "-c", code, old / "data"]).returncode == 9
    assert version(old / "data/streamer.db") == version_then
    check(old)
    play([], data=old / "data")
    assert (version(old / "data/streamer.db"), (old / "data/migration").exists()) == (2, False)
    check(old)


def test_it_is_not_migrated_under_a_running_daemon(old):
    with closing(lock(old / "data")), pytest.raises(InputError, match="An earlier release of streamer is writing"):
        upgrade(old / "data")


def test_its_gaps_can_be_filled_and_its_open_run_goes_on(old):
    model = load_model(str(old / "shapes.model"))
    with Folder(old / "data") as folder:
        picture = folder.db.execute("SELECT data FROM pictures WHERE object_id = 1").fetchone()[0]

    def frames(run, at, seqs):
        fields = {"run": run, "boot": "b", "volume_ml": 10, "um_per_px": 2}
        return [
            message("rois", n, *[picture] * (n % 3), time=START + at + 2 * n, depth_m=abs(n % 24 - 12) / 1.5, **fields)
            for n in seqs
        ]

    final = play(
        [*frames("gaps", 400, range(44)), message("end", 44, run="gaps", boot="b")], model, old / "data"
    ).counts
    # It was amended to three times the volume, and a dilution of 4.
    assert (frames_of(final), final["per_litre"]) == ({"processed": 44, "repeated": 29}, pytest.approx(43 / 0.33))
    for each in bodies(old / "data", "time", runs=["gaps"]):
        assert (each["frames"]["shed"], each["frames"]["lost"]) == (0, 0)
        assert each["per_litre"] == pytest.approx(1000 * each["objects"] / each["sampled_ml"])
    body = live(frames("open", 1800, range(20, 30)), model, old / "data").counts
    assert (frames_of(body), body["objects"], body["volume_ml"]) == ({"processed": 30, "repeated": 3}, 30, 300)
    with Folder(old / "data") as folder:
        assert len(pictures_of(folder.db, list(range(999)))) == sum(run.recorded_objects for run in folder.runs()) - 2


def test_casts_that_were_never_stored_are_not_made_up(old):
    for query in (
        Query(["gaps"], casts="down"),
        Query(["pooled"], casts="each"),
        Query(["casts"], casts="each", end=START + 50),
    ):
        with pytest.raises(InputError, match=r"counted by streamer 0\.1\.0"):
            export(old / "data", "csv", old / "out.csv", query)


def test_model_and_parts_files_give_the_same_labels(old):
    (taught,) = (old / "data/models").glob("*.model")
    for name, path in (("shapes", old / "shapes.model"), ("taught", taught), ("flowcam", "flowcam")):
        now, then = map(
            read_csv,
            (
                streamer("classify", "crops", "--model", path, cwd=old).stdout,
                (old / f"expected/{name}.csv").read_text(),
            ),
        )
        assert [(row["label"], row["counted_as"]) for row in now] == [(row["label"], row["counted_as"]) for row in then]
        assert name == "flowcam" or {row["counted_as"] for row in now} > {"cross", "rod"}
    assert (
        streamer("parts", "mark", "crops", "--model", "cross.parts", cwd=old).stdout
        == (old / "expected/parts.csv").read_text()
    )
