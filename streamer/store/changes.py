"""Writes a run's changes into the record's tables."""

import secrets
import sqlite3
from bisect import bisect_right
from collections.abc import Iterable

import msgspec

from streamer.counting.facts import Changes, Water
from streamer.store.schema import Segment, insert, read_water, text, verdict_row, water_row

# In sightings, a stretch counting as four. A live run's last segment is read afresh for every view.
_SEGMENT_SIZE, _STRETCH_SIZE = 2**14, 4


def write_changes(db: sqlite3.Connection, changes: Changes, start_id: int) -> tuple[int, int, bool]:
    """Works inside its caller's transaction.

    Returns the run's id, its first new object's, and whether a segment has been filled.
    """
    run_id, objects = write_run(db, changes), changes.objects
    rows = []
    for number, added in sorted(changes.water.items()):
        if number >= changes.first_new:
            rows.append((run_id, start_id, *water_row(added)))
        elif stored := read_water(db, run_id, number, number + 1):
            query = "SELECT start_id FROM water WHERE (run_id, number) = (?, ?)"
            (start,) = db.execute(query, (run_id, number)).fetchone()
            rows.append((run_id, start, *water_row(stored[0].plus(added))))
    insert(db, "water", rows)
    first_id = db.execute("SELECT coalesce(max(id), 0) + 1 FROM objects").fetchone()[0]
    numbered = list(enumerate(objects, first_id))
    insert(db, "objects", [(n, run_id, each.water, *each.organism[2:-3]) for n, each in numbered])
    insert(db, "verdicts", [verdict_row(n, each.verdict) for n, each in numbered if each.verdict.label is not None])
    insert(db, "sightings", [(run_id, each.number, each.water, n, 1, 1) for n, each in numbered])
    db.executemany(
        "UPDATE sightings SET weight = ?1, variance = ?1 * ?1 WHERE run_id = ?2 AND number >= ?3 AND number < ?3 + ?4",
        [(weight.after, run_id, each.first_sighting, each.sightings) for each, weight in changes.weights.items()],
    )
    filled = update_segments(db, run_id, changes.water.values(), [each[:2] for each in objects])
    return run_id, first_id, filled


def write_run(db: sqlite3.Connection, changes: Changes, run_id: int | None = None) -> int:
    """Its state, parts and gaps."""
    state = changes.state
    summary = state.closed is None, *(state.windows.extent or (None, None)), state.windows.length_s, state.sightings
    (run_id,) = db.execute(
        "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (source, run) DO UPDATE"
        " SET (open, start_time, end_time, objects, state, ledger) = (?4, ?5, ?6, ?8, ?9, ?10) RETURNING id",
        (run_id, *changes.key, *summary, text(state), changes.ledger.decode()),
    ).fetchall()[0]
    insert(db, "parts", [(run_id, n, p.model, text(p.settings), p.wrong_scale) for n, p in changes.parts.items()])
    insert(db, "gaps", [(run_id, number, gap.outcome, text(gap)) for number, gap in changes.gaps.items() if gap])
    filled = [(run_id, number) for number, gap in changes.gaps.items() if gap is None]
    db.executemany("DELETE FROM gaps WHERE (run_id, number) = (?, ?)", filled)
    return int(run_id)


def update_segments(
    db: sqlite3.Connection, run_id: int, stretches: Iterable[Water], sightings: Iterable[tuple[int, int]]
) -> bool:
    """For stretches that are new or added to, and each new sighting's number and stretch."""
    seen: dict[int, list[int]] = {water.number: [] for water in stretches}
    for number, water in sightings:
        seen[water].append(number)
    query = "SELECT * FROM segments WHERE run_id = ?1 AND first >= coalesce(({}), 0) ORDER BY first"
    query = query.format("SELECT max(first) FROM segments WHERE run_id = ?1 AND first BETWEEN 0 AND ?2")
    oldest, changed = min(seen, default=0), {}
    segments = [Segment(*row[1:]) for row in db.execute(query, (run_id, oldest))]
    before = len(segments)
    for water, numbers in sorted(seen.items()):
        if not segments or (water >= segments[-1].stop and segments[-1].size >= _SEGMENT_SIZE):
            segments.append(Segment(segments[-1].stop if segments else water, water))
        segment = segments[bisect_right(segments, water, key=lambda each: each.first) - 1]
        segment.size += len(numbers) + _STRETCH_SIZE * (water >= segment.stop)
        segment.stop, changed[segment.first] = max(segment.stop, water + 1), segment
        if numbers:
            own = [segment.first_sighting, segment.stop_sighting - 1] * (segment.first_sighting < segment.stop_sighting)
            segment.first_sighting, segment.stop_sighting = min(numbers + own), max(numbers + own) + 1
    rows = [(run_id, *msgspec.structs.astuple(each)[:-1], secrets.randbits(62)) for each in changed.values()]
    insert(db, "segments", rows)
    return len(segments) > max(before, 1)
