import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
from helpers import bodies, film, play, streamer
from water import drifting, water

from streamer.base import config, tasks
from streamer.base.errors import InputError
from streamer.base.workers import WorkerPool
from streamer.cli.recordings import read_all
from streamer.sources.base import Options
from streamer.sources.find import open_sources
from streamer.store import process as offline
from streamer.store import process_runs
from streamer.store import reclassify as reclassifying
from streamer.store.reclassify import reclassify

TABLES = "runs", "parts", "water", "gaps", "objects", "sightings", "verdicts", "pictures"
# Each Dask worker runs this first. Its results go through files, and one worker is killed in its second task.
PRELOAD = """
import os, pathlib, signal
from streamer.base import cluster, tasks
tasks._IN_MEMORY_BYTES, cluster._PIECE_BYTES, done = 20_000, 30_000, []
def perform(*arguments, spooled=tasks.spooled):
    done.append(spooled(*arguments))
    if len(done) == 2:
        try:
            pathlib.Path({flag!r}).unlink()
        except FileNotFoundError:
            return done[-1]
        os.kill(os.getpid(), signal.SIGKILL)
    return done[-1]
if tasks.spooled.__name__ == 'spooled':
    tasks.spooled = perform
"""


@pytest.fixture(scope="module")
def recordings(shapes, tmp_path_factory):
    """Eight small runs, then the first again, and then another recording under its name, twice."""
    top, pictures = tmp_path_factory.mktemp("recordings"), sorted(shapes.glob("*/*.png"))
    folders = [*(top / f"tow{n}" for n in range(8)), top / "other/tow0"]
    for number, folder in enumerate(folders):
        folder.mkdir(parents=True)
        for n, picture in enumerate(pictures[number::12]):
            (folder / f"{n}.png").write_bytes(picture.read_bytes())
    return [*folders[:8], folders[0], folders[8], folders[8]]


def sources(recordings):
    return [source for path in recordings for source in open_sources(str(path), Options(rois=True))]


def settings(workers=1):
    return config.load(None, {"workers": workers, "volume_ml": 2.0})


def tables(path, names=TABLES):
    with closing(sqlite3.connect(path)) as db:
        return {name: db.execute(f"SELECT * FROM {name}").fetchall() for name in names}


def recounted(data, model):
    return tables(data / f"reclassified/{model.hash}.db", ["verdicts"]), bodies(data)


def by_run(sources, settings, model, data):
    with offline.Keeper(settings, model, data, lambda output: None) as keeper:
        yield from process_runs.count_runs(keeper, sources)


@pytest.fixture(scope="module")
def alone(recordings, model, tmp_path_factory):
    data = tmp_path_factory.mktemp("alone")
    finals = list(offline.process(read_all(sources(recordings)), settings(), model, data))
    frames = [(body["frames"]["processed"], body["frames"]["repeated"]) for body in finals]
    assert frames == [(10, 0)] * 8 + [(10, 10), (10, 0), (10, 10)]
    assert len(tables(data / "streamer.db")["objects"]) == 90
    return finals, tables(data / "streamer.db")


@pytest.fixture
def unnamed(recordings, model, tmp_path, monkeypatch):
    """A folder to reclassify, and what one worker makes of it."""
    monkeypatch.setattr(reclassifying, "_BATCH", 4)
    for name in ("one", "many"):
        list(offline.process(read_all(sources(recordings)), settings(), None, tmp_path / name))
    return tmp_path / "many", list(reclassify(tmp_path / "one", model)), recounted(tmp_path / "one", model)


@pytest.fixture
def eager(monkeypatch):
    """Workers take even the first task."""

    def start(self, work, left):
        while self._workers > 1 and self._pool.started < self._workers:
            self._pool.add_worker().wait()

    monkeypatch.setattr(tasks.TaskRunner, "_start_workers", start)


def test_two_workers_process_as_one_does_also_when_one_is_killed(
    recordings, model, alone, tmp_path, eager, caplog, monkeypatch
):
    others, submit = set(psutil.Process().children()), WorkerPool.submit

    def kill_them_first(self, *arguments):
        for worker in set(psutil.Process().children()) - others:
            worker.kill()
        monkeypatch.setattr(WorkerPool, "submit", submit)
        return submit(self, *arguments)

    monkeypatch.setattr(WorkerPool, "submit", kill_them_first)
    assert list(by_run(sources(recordings), settings(2), model, tmp_path)) == alone[0]
    assert tables(tmp_path / "streamer.db") == alone[1]
    assert (set(psutil.Process().children()), list(tmp_path.glob(".*"))) == (others, [])
    assert "A worker died" in caplog.text


def test_two_workers_reclassify_as_one_does(unnamed, model, eager):
    data, summaries, expected = unnamed
    assert (list(reclassify(data, model, workers=2)), recounted(data, model)) == (summaries, expected)


def test_little_work_starts_no_worker(recordings, alone, model, monkeypatch):
    monkeypatch.delattr(WorkerPool, "add_worker")
    # A busy computer must not make it seem long.
    monkeypatch.setattr(tasks, "time", SimpleNamespace(monotonic=lambda: 0.0))
    finals = by_run(sources(recordings), settings(2), model, None)
    assert [body | {"stored": True} for body in finals] == alone[0]


def test_it_goes_on_from_where_it_was_stopped(recordings, model, alone, tmp_path):
    with closing(by_run(sources(recordings[:8]), settings(), model, tmp_path)) as finals:
        next(finals), next(finals)
    again = list(by_run(sources(recordings), settings(), model, tmp_path))
    assert [body["classes"] for body in again] == [body["classes"] for body in alone[0]]
    assert [body["frames"]["repeated"] for body in again[:4]] == [10, 10, 0, 0]


def test_a_film_that_was_stopped_goes_on_with_the_background_that_it_had(tmp_path):
    # The dirt that lands in frame 12 is counted once, and is part of the ground by frame 24.
    frames = film([water(n, [*drifting(n, 2), *[(200, 200, 9)] * (n >= 12)], ground=190 - n // 4) for n in range(30)])
    whole = play(frames)
    for stop in (13, 25):
        first, rest = play(frames[:stop], data=tmp_path / str(stop)), play(frames, data=tmp_path / str(stop))
        assert (first.objects + rest.objects, rest.counts["left_out"]) == (whole.objects, whole.counts["left_out"])


def test_workers_end_with_a_killed_parent(tmp_path):
    code = (
        "import time; from streamer.base.workers import WorkerPool\n"
        "pool = WorkerPool(); pool.add_worker().wait(); pool.submit(time.sleep, 600); print(flush=True); time.sleep(99)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        parent.send_signal(signal.SIGKILL)
        assert parent.stdout.read() == b""  # it stays open for as long as any of them lives
    assert len(children) == 1


@pytest.fixture
def cluster(tmp_path):
    """Its address, and a file whose presence gets a worker killed."""
    from distributed import LocalCluster

    flag, script = tmp_path / "kill", tmp_path / "preload.py"
    script.write_text(PRELOAD.format(flag=str(flag)))
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path / "dask"}
    with LocalCluster(n_workers=2, threads_per_worker=1, preload=[str(script)], **local) as made:
        yield made.scheduler_address, flag


def test_a_dask_cluster_gives_the_same_also_when_a_worker_is_killed(
    recordings, shapes_model, model, alone, unnamed, cluster, tmp_path
):
    address, flag = cluster
    flag.touch()
    names = [os.path.relpath(path, tmp_path) for path in recordings]
    flags = "--rois", "--volume-ml", 2, "--model", shapes_model, "--data", "data", "--json", "--dask", address
    assert list(map(json.loads, streamer("process", *names, *flags, cwd=tmp_path).stdout.splitlines())) == alone[0]
    assert (tables(tmp_path / "data/streamer.db"), flag.exists()) == (alone[1], False)

    data, summaries, expected = unnamed
    assert (list(reclassify(data, model, dask=address)), recounted(data, model)) == (summaries, expected)


def test_dask_takes_no_camera():
    with pytest.raises(InputError, match="not on a camera"):
        process_runs.suits([], config.load(None, {"nmea": ["udp:0"]}), "tcp://127.0.0.1:0")
