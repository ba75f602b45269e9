"""Finds the pictures that a model has yet to see, and keeps what it says so that nothing is classified twice."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from streamer.base.pixel_size import PixelSize
from streamer.base.records import Json, Verdict
from streamer.classifier.model import Model
from streamer.counting.windows import Window
from streamer.store.run import Run
from streamer.store.tasks import Picture

_BATCH, _BATCH_BYTES = 256, 2**23
_ODDS = msgspec.json.Decoder(list[tuple[int, int]])


class StoredWindow(NamedTuple):
    part: int
    window: Window
    settings: Json


def stored_windows(run: Run, parts: int) -> Iterator[StoredWindow]:
    """Those of a run's first parts, unamended and in the order they came. The open one is last."""
    windows = run.state.windows
    places = run.db.execute("SELECT number, start_time FROM windows WHERE run_id = ?", (run.id,)).fetchall()
    for number, start in sorted(places):
        if number > windows.made or (windows.open and number == windows.open.number):
            continue
        part, detail, settings = run.db.execute(
            "SELECT part, detail, settings FROM windows WHERE run_id = ? AND start_time = ? AND number = ?",
            (run.id, start, number),
        ).fetchone()
        if part <= parts:
            yield StoredWindow(part, msgspec.json.decode(detail, type=Window), msgspec.json.decode(settings))
    if windows.open and len(run.state.parts) <= parts:
        yield StoredWindow(len(run.state.parts), windows.open, run.state.parts[-1].settings)


def counted_by(run: Run, part: int, model: Model) -> bool:
    stored = run.state.parts[part - 1]
    return stored.model == model.hash and not stored.misfit


def wrong_scale(run: Run, settings: Json, model: Model) -> str | None:
    scale = settings.get("um_per_px")
    return model.wrong_scale(PixelSize.of(scale))


def unseen(db: sqlite3.Connection, run: Run, model: Model) -> Iterator[tuple[list[Picture], int]]:
    """Batches of pictures that the model has yet to see, each with how many objects have been gone through for it."""
    batch: list[Picture] = []
    size = passed = 0
    for part, window, settings in stored_windows(run, len(run.state.parts)):
        if counted_by(run, part, model) or wrong_scale(run, settings, model):
            passed += sum(window.tally.counts.values())
            continue
        for rows in run.object_rows(window, "id"):
            seen = recall(db, rows[0][0], rows[-1][0])
            for (object_id,) in rows:
                passed += 1
                query = "SELECT width, data FROM pictures WHERE object_id = ?"
                if object_id not in seen and (found := run.db.execute(query, (object_id,)).fetchone()):
                    batch.append(Picture(object_id, found[0], found[1], settings))
                    size += len(found[1])
                if len(batch) >= _BATCH or size >= _BATCH_BYTES:
                    yield batch, passed
                    batch, size, passed = [], 0, 0
    yield batch, passed


def keep(db: sqlite3.Connection, rows: Sequence[tuple[object, ...]]) -> None:
    with db:
        db.executemany("INSERT OR IGNORE INTO verdicts VALUES (?, ?, ?, ?, ?, ?)", rows)


def recall(db: sqlite3.Connection, first_id: int, last_id: int) -> dict[int, Verdict]:
    rows = db.execute("SELECT * FROM verdicts WHERE object_id BETWEEN ? AND ?", (first_id, last_id))
    return {row[0]: Verdict(row[1], row[2], row[3], row[4], _ODDS.decode(row[5])) for row in rows}
