"""Checks what a user says of a run against its record, and stores it."""

import datetime
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from streamer.base.errors import InputError
from streamer.base.pixel_size import PixelSize
from streamer.store import annotations
from streamer.store.amendments import VOLUMES, Amended, Amendment, Interval, Statement, standing
from streamer.store.run import Run
from streamer.store.schema import text

_DAY_S = 86_400
_LAST_TIME = 2e11


def chosen(runs: Sequence[Run], names: Sequence[str], every: bool, statement: Statement) -> list[Run]:
    """Of the runs that have these names, those that are meant. A stretch of time finds its own runs."""
    for name in names:
        if len(alike := [run.names[1] for run in runs if name in run.names]) > 1:
            raise InputError(f"Several runs are named {name!r}. Give one of {', '.join(alike)}.")
    if not runs:
        raise InputError("The data folder has no run yet.")
    if statement.only_intervals:
        for stretch in (*(statement.exclude or ()), *(statement.include or ())):
            if not any(_overlaps(run, [stretch]) for run in runs):
                raise InputError("No chosen run has frames in that stretch. Times are UTC, with any clock amended.")
        runs = [run for run in runs if _overlaps(run, (statement.exclude or []) + (statement.include or []))]
        # `start` and `end` are a run's own, and would take in the rest of the cruise.
        every = every or all(math.isfinite(end - start) for start, end in statement.exclude or ())
    if len(runs) > 1 and not (names or every):
        latest = ", ".join(run.name for run in runs[-5:])
        raise InputError(f"Say which run with --run, or give --all. The latest are: {latest}.")
    return list(runs)


def amend(folder: Path, runs: Sequence[Run], statement: Statement, note: str | None) -> list[Run]:
    """Amend all of these runs or none, and return those that it changes. Saying the same twice changes nothing."""
    given = msgspec.to_builtins(statement)
    if len(given.keys() & VOLUMES) > 1:
        raise InputError("Give only one of --volume-ml, --total-volume-ml and --volume-factor.")
    why, changed = None if note is None else annotations.checked_note(note), []
    wrong = {run.id: _check(run, statement) for run in runs}
    with annotations.writing(folder) as db:
        # What stands now is read under the lock, so two people's exclusions cannot undo each other.
        db.execute("BEGIN IMMEDIATE")
        for run in runs:
            rows = db.execute("SELECT time, change, why FROM amendments WHERE run_id = ? ORDER BY id", (run.id,))
            before = standing(Amended.of(*row) for row in rows)
            after = before.after(given)
            after.wrong = wrong[run.id] if given.keys() & VOLUMES else after.wrong
            after.shift_s = _shift(run, statement, after.shift_s)
            after.excluded = _excluded(run, statement, after)
            old = msgspec.structs.asdict(before)
            if change := {name: value for name, value in msgspec.structs.asdict(after).items() if value != old[name]}:
                row = time.time(), run.id, text(change | {"given": given}), why
                db.execute("INSERT INTO amendments VALUES (NULL, ?, ?, ?, ?)", row)
                changed.append(run)
    return changed


def _overlaps(run: Run, stretches: Sequence[Interval]) -> bool:
    first, last = run.extent or (math.inf, -math.inf)
    return any(start < last and end > first for start, end in stretches)


def _check(run: Run, statement: Statement) -> dict[str, Any]:
    """Returns which of the run's volumes a factor is for."""

    def distinct(values: str, where: str = "true") -> list[Any]:
        query = f"SELECT {values}, min(start) FROM water WHERE run_id = ? AND processed AND {where} GROUP BY {values}"
        return sorted(run.folder.db.execute(query, (run.id,)).fetchall(), key=lambda row: row[-1])

    if size := PixelSize.of(statement.um_per_px):
        if not (recorded := distinct("um_x, um_y", "um_x")):
            raise InputError(
                f"{run.name} was counted without a pixel size, so it has no sizes to correct."
                " Process it again into a new data folder, with --um-per-px."
            )
        for x, y, _ in recorded:
            if not math.isclose(size.x / x, size.y / y, rel_tol=1e-3):
                raise InputError(
                    f"{run.name} was counted with pixels of {x:g} by {y:g} µm. Give X,Y in that proportion:"
                    " pixels of another shape need it processed again."
                )
    if (statement.volume_ml or statement.total_volume_ml) and not distinct("measured"):
        raise InputError(f"No frame of {run.name} was analysed, so it has no volume.")
    if statement.volume_ml and distinct("measured", "exposures IS NULL"):
        raise InputError(
            f"{run.name} was counted by streamer 0.1.0, which did not store how much of each frame was searched."
            " Give the water that was searched as --total-volume-ml."
        )
    if not statement.volume_factor:
        return {}
    if not (distinct("measured", "measured") or run.outline.state.frame_ml):
        raise InputError(f"{run.name} has no volume to multiply. Give --volume-ml or --total-volume-ml.")
    # The operator will put the setting right too, live or when filling gaps, and the factor must end there.
    volumes = distinct("printf('%.9g', amount / exposures)", "measured AND exposures")
    return {"volume_ml": (volumes[-1][1] if volumes[1:] else -1e12, float(volumes[-1][0]))} if volumes else {}


def _shift(run: Run, statement: Statement, standing_s: float) -> float:
    shift, start = standing_s if statement.shift_s is None else statement.shift_s, run.recorded_start or 0.0
    if statement.date:
        shift += _DAY_S * ((statement.date - datetime.date(1970, 1, 1)).days - (start + shift) // _DAY_S)
    if not -_DAY_S <= start + shift <= _LAST_TIME:
        raise InputError(f"That would put {run.name} before 1970 or thousands of years ahead.")
    return shift


def _excluded(run: Run, statement: Statement, amendment: Amendment) -> list[Interval]:
    """Whole windows, in recorded time, so that they stay with their frames if the clock is corrected later."""
    found, length = list(amendment.excluded), run.window_s
    wishes = [*((s, False) for s in statement.include or ()), *((s, True) for s in statement.exclude or ())]
    for stretch, exclude in wishes:
        start, end = (moment - amendment.shift_s for moment in stretch)
        start = max(start, run.recorded_start or 0.0)
        # An open run may have frames to come in a stretch with a stated end.
        end = end if run.open and math.isfinite(end) else min(end, run.recorded_end or 0.0)
        if start >= end:
            continue
        start = round(math.floor(round(start / length, 6)) * length, 6)
        end = round(math.ceil(round(end / length, 6)) * length, 6)
        if exclude:
            touching = [(start, end), *((a, b) for a, b in found if a <= end and b >= start)]
            start, end = min(a for a, _ in touching), max(b for _, b in touching)
        pieces = [piece for a, b in found for piece in ((a, min(b, start)), (max(a, end), b)) if piece[0] < piece[1]]
        found = sorted(pieces + [(start, end)] * exclude)
    return found
