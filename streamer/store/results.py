"""Writes runs and windows, and the sums of windows over longer spans that keep a month's views quick."""

import sqlite3
from collections.abc import Iterator, Sequence

import msgspec

from streamer.counting.changes import Batch, ClosedWindow, RunKey
from streamer.counting.windows import Window
from streamer.store.schema import text

# A window is pooled by its start into one stretch of each length. Each divides the next.
SPANS_S = (60, 600, 3600, 21_600)
# In `layers`, the row for all objects together. It alone has the amount of water.
EVERYTHING = ""

# name, metre, measured, count, weighted count, its variance, and weighted mL (or frames, where not measured)
LayerRow = tuple[str, int, bool, int, float, float, float]


def write(db: sqlite3.Connection, batch: Batch, start_id: int) -> dict[RunKey, int]:
    """Works inside its caller's transaction. Returns each run's id."""
    ids = {}
    for key, state in batch.states.items():
        extent = state.windows.extent or (None, None)
        (ids[key],) = db.execute(
            "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (source, run) DO UPDATE SET"
            " (open, start_time, end_time, frame_ml, state) ="
            " (excluded.open, excluded.start_time, excluded.end_time, excluded.frame_ml, excluded.state) RETURNING id",
            (*key, state.closed is None, *extent, state.windows.length_s, state.frame_ml, text(state)),
        ).fetchall()[0]
    for (key, part), body in batch.counts.items():
        totals = body["objects"], body["frames"]["processed"], body.get("dilution"), text(body)
        db.execute(
            "INSERT OR REPLACE INTO parts VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (ids[key], part, body["model"], body.get("misfit"), *totals),
        )
    for key, part, window, settings in batch.windows:
        place = window.start, window.end, *(window.position or (None, None))
        texts = map(text, (window.means(), settings, window))
        db.execute(
            "INSERT INTO windows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (ids[key], part, window.number, start_id, *place, *texts),
        )
    _pool(db, ids, [closed for closed in batch.windows if closed.window.tally.span])
    return ids


def layer_rows(window: Window) -> Iterator[LayerRow]:
    for metre, tally in window.layers.items():
        for measured, sample in ((True, tally.measured), (False, tally.unmeasured)):
            if not sample.frames:
                continue
            weights, variances = sample.extra_counts, sample.extra_variances
            for name, n in sample.counts.items():
                yield name, metre, measured, n, n + weights.get(name, 0.0), n + variances.get(name, 0.0), 0.0
            n, amount = sum(sample.counts.values()), sample.amount + sample.extra_amount
            yield EVERYTHING, metre, measured, n, n + sum(weights.values()), n + sum(variances.values()), amount


def _pool(db: sqlite3.Connection, ids: dict[RunKey, int], windows: Sequence[ClosedWindow]) -> None:
    pools: dict[tuple[int, int, float, int], Window] = {}
    for run, part, window, _ in windows:
        rows = list(layer_rows(window))
        for span in SPANS_S:
            start = window.start // span * span
            if (key := (ids[run], span, start, part)) not in pools:
                earlier = db.execute(
                    "SELECT detail FROM pools WHERE (run_id, span_s, start_time, part) = (?, ?, ?, ?)", key
                ).fetchone()
                pools[key] = (
                    msgspec.json.decode(earlier[0], type=Window) if earlier else Window(window.start, window.end)
                )
            pools[key].merge(window)
            db.executemany(
                "INSERT INTO layers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
                " count = count + excluded.count, weighted = weighted + excluded.weighted,"
                " variance = variance + excluded.variance, amount = amount + excluded.amount",
                [(ids[run], span, name, start, part, *figures) for name, *figures in rows],
            )
    db.executemany("INSERT OR REPLACE INTO pools VALUES (?, ?, ?, ?, ?)", [(*k, text(w)) for k, w in pools.items()])
