import sqlite3
import threading
from contextlib import closing

import pytest
from helpers import START, bodies, live, parsed
from rig import message
from trials import query

from streamer.base.config import Settings
from streamer.counting.engine import Engine
from streamer.sources.sensors import SensorLog
from streamer.store.backlog import Backlog
from streamer.store.writer import Store


@pytest.mark.parametrize(
    ("limit", "dropped"),
    [
        ("_MOST_RUNS", None),
        ("_MOST_PICTURE_BYTES", "pictures"),
        ("_MOST_OBJECTS", "objects"),
        ("_MOST_STRETCHES", "windows"),
    ],
)
def test_whatever_a_failed_disk_costs_the_totals_are_kept(tmp_path, shapes, model, monkeypatch, limit, dropped):
    monkeypatch.setattr(f"streamer.store.backlog.{limit}", 5)
    files, shed = sorted(shapes.glob("*/0.png")), {7, 8, 30}
    sent = [
        message("rois", n, *[files[n % 3].read_bytes()] * (n % 4), time=START + 3 * n, volume_ml=2) for n in range(60)
    ]
    settings, tried = Settings(), threading.Event()

    def fail(*arguments):
        raise sqlite3.OperationalError("database or disk is full")

    with (
        Store(tmp_path, settings) as store,
        closing(Engine(settings, model, SensorLog(settings.sensors), {}.get)) as engine,
    ):
        store.begin(settings, model.labels)
        store.write, backlog = fail, Backlog(store, tried.set)
        for each in parsed([*sent, message("end", 60)]):
            engine.submit(each, 1.0, each.header.seq in shed)
            engine.drain()
            backlog.add(list(engine.collect().changes.values()))
            tried.wait()
        assert (backlog.error, backlog.stored) == ("database or disk is full", 0)
        del store.write
        backlog.close()
    (expected,), (found,) = live(sent, model, shed=shed).finals, bodies(tmp_path)
    for name in ("frames", "volume_ml", "objects", "per_litre", "per_litre_95"):
        assert found[name] == expected[name]
    for name, row in expected["classes"].items():
        assert (found["classes"][name]["count"], found["classes"][name]["per_litre"]) == (
            row["count"],
            row["per_litre"],
        )
    assert (backlog.error, bool(backlog.dropped[dropped])) == (None, bool(dropped))
    ((objects, pictures),) = query(tmp_path, "SELECT count(*), (SELECT count(*) FROM pictures) FROM objects")
    assert (
        objects + backlog.dropped["objects"]
        == pictures + backlog.dropped["objects"] + backlog.dropped["pictures"]
        == 85
    )
