"""Turns what a user says of a run into an amendment, which is relative to what was recorded."""

import datetime
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from streamer.base.config import Pair, Positive, stated
from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.counting.tally import Tally
from streamer.imaging.deinterlace import exposures_per_frame
from streamer.sources.vpr import NO_CTD_LINE
from streamer.store import annotations
from streamer.store.amendment import FACTORS, Amendment, Stretch, combined
from streamer.store.run import Run
from streamer.store.schema import text

_DAY_S = 86_400
_LAST_TIME = 2e11


class Correction(Struct, kw_only=True, omit_defaults=True):
    """What is true of a run. Stretches are in UTC as its results show it, after this correction's own clock."""

    volume_ml: Positive | None = None  # of one exposure
    total_volume_ml: Positive | None = None
    volume_factor: Positive | None = None
    um_per_px: Positive | Pair | None = None
    dilution: Positive | None = None
    shift_s: float | None = None
    date: datetime.date | None = None
    exclude: list[Stretch] | None = None
    include: list[Stretch] | None = None
    reset: bool | None = None

    @property
    def only_stretches(self) -> bool:
        return bool(stated(self)) and stated(self).keys() <= {"exclude", "include"}


def chosen(runs: Sequence[Run], names: Sequence[str], every: bool, correction: Correction) -> list[Run]:
    """Of the runs that have these names, those that are meant. A stretch of time finds its own runs."""
    for name in names:
        if len(alike := [run.names[1] for run in runs if name in run.names]) > 1:
            raise InputError(f"Several runs are named {name!r}. Give one of {', '.join(alike)}.")
    if not runs:
        raise InputError("The data folder has no run yet.")
    if correction.only_stretches:
        for stretch in (*(correction.exclude or ()), *(correction.include or ())):
            if not any(_overlaps(run, [stretch]) for run in runs):
                raise InputError("No chosen run has frames in that stretch. Times are UTC, with any clock amended.")
        runs = [run for run in runs if _overlaps(run, (correction.exclude or []) + (correction.include or []))]
        # `start` and `end` are a run's own, and would take in the rest of the cruise.
        every = every or all(math.isfinite(end - start) for start, end in correction.exclude or ())
    if len(runs) > 1 and not (names or every):
        latest = ", ".join(run.name for run in runs[-5:])
        raise InputError(f"Say which run with --run, or give --all. The latest are: {latest}.")
    return list(runs)


def amend(folder: Path, runs: Sequence[Run], correction: Correction, note: str | None) -> list[Run]:
    """Amend all of these runs or none, and return those that it changes. Saying the same twice changes nothing."""
    if sum(v is not None for v in (correction.volume_ml, correction.total_volume_ml, correction.volume_factor)) > 1:
        raise InputError("Give only one of --volume-ml, --total-volume-ml and --volume-factor.")
    why = None if note is None else annotations.checked_note(note)
    facts = {run.id: _optics(run, correction) for run in runs}
    changed = []
    with annotations.writing(folder) as db:
        # What stands now is read under the lock, so two people's exclusions cannot undo each other.
        db.execute("BEGIN IMMEDIATE")
        for run in runs:
            earlier = db.execute("SELECT change FROM amendments WHERE run_id = ? ORDER BY id", (run.id,)).fetchall()
            before = combined([change for (change,) in earlier])
            after = msgspec.structs.replace(Amendment() if correction.reset else before, **facts[run.id])
            after.wrong = _wrong(run, after, facts[run.id])
            after.shift_s = _shift(run, correction, after.shift_s)
            after.excluded = _excluded(run, correction, after)
            old = msgspec.structs.asdict(before)
            if change := {name: value for name, value in msgspec.structs.asdict(after).items() if value != old[name]}:
                row = time.time(), run.id, text(change | {"given": correction}), why
                db.execute("INSERT INTO amendments VALUES (NULL, ?, ?, ?, ?)", row)
                changed.append(run)
    return changed


def _wrong(run: Run, amendment: Amendment, facts: Json) -> dict[str, tuple[float, Any]]:
    """The operator of an open run will put its setting right too, and the factor must end there."""
    found = {setting: noted for setting, noted in amendment.wrong.items() if FACTORS[setting] not in facts}
    for setting, factor in FACTORS.items():
        value = msgspec.to_builtins(run.state.parts[-1].settings.get(setting)) if factor in facts else None
        if run.open and value:
            same = setting in amendment.wrong and amendment.wrong[setting][1] == value
            found[setting] = amendment.wrong[setting] if same else ((run.recorded_end or 0) - run.window_s, value)
    return found


def _overlaps(run: Run, stretches: Sequence[Stretch]) -> bool:
    first, last = run.extent or (math.inf, -math.inf)
    return any(start < last and end > first for start, end in stretches)


def _optics(run: Run, correction: Correction) -> Json:
    found = _volume(run, correction)
    if correction.um_per_px:
        found["scale_factor"] = _scale(run, correction.um_per_px)
    if correction.dilution:
        found["dilution"] = correction.dilution
    return found


def _volume(run: Run, correction: Correction) -> Json:
    if not (correction.volume_ml or correction.total_volume_ml or correction.volume_factor):
        return {}
    whole = Tally()
    for part in run.state.parts:
        whole.merge(part.tally)
    measured, unmeasured = whole.measured, whole.unmeasured
    if correction.volume_factor:
        if not (measured.frames or run.frame_ml or (run.amendment.frame_ml and not correction.reset)):
            raise InputError(f"{run.name} has no volume to multiply. Give --volume-ml or --total-volume-ml.")
        return {"volume_factor": correction.volume_factor}
    if not whole.frames["processed"]:
        raise InputError(f"No frame of {run.name} was analysed, so it has no volume.")
    # Frames that are known only by their crops leave out the empty ones between, and may never be given a volume.
    fill = unmeasured.frames and not (NO_CTD_LINE in whole.problems and measured.frames)
    if fill and NO_CTD_LINE in whole.problems:
        raise InputError(
            f"Some crops of {run.name} have no CTD line, and their frames cannot be told from the others now."
            " Process the tow again into a new data folder, with --volume-ml."
        )
    if correction.total_volume_ml:
        frame_ml = correction.total_volume_ml / whole.span
        factor = frame_ml * measured.frames / measured.amount if measured.frames else 1.0
    else:
        exposure_ml = correction.volume_ml or 0.0
        factor = exposure_ml / _recorded(run, "volume_ml", "--volume-factor") if measured.frames else 1.0
        frame_ml = exposure_ml * _exposures(run) if fill else 0.0
    return {"volume_factor": _tidy(factor), "frame_ml": _tidy(frame_ml / factor) if fill else None}


def _exposures(run: Run) -> int:
    """How many whole exposures each frame is."""
    first = run.db.execute(
        "SELECT pictures.width FROM objects JOIN pictures ON object_id = id WHERE run_id = ? LIMIT 1", (run.id,)
    ).fetchone()
    if first and first[0] is None:
        return 1  # the instrument cut the crops, so the settings for frames were not used
    if _values(run, "region") or _values(run, "mask"):
        raise InputError(
            f"{run.name} was counted in a region or with a mask, and what share of the picture that was is not stored."
            " Give the water that was searched as --total-volume-ml."
        )
    return exposures_per_frame(_recorded(run, "interlace", "--total-volume-ml") or "none")


def _scale(run: Run, given: float | tuple[float, ...]) -> float:
    if not (recorded := _recorded(run, "um_per_px", None)):
        raise InputError(
            f"{run.name} was counted without a pixel size, so it has no sizes to correct."
            " Process it again into a new data folder, with --um-per-px."
        )
    new, old = (size if isinstance(size, tuple | list) else (size, size) for size in (given, recorded))
    if not math.isclose(new[0] / old[0], new[1] / old[1], rel_tol=1e-3):
        raise InputError(
            f"{run.name} was counted with pixels of {old[0]:g} by {old[1]:g} µm. Give X,Y in that proportion:"
            " pixels of another shape need it processed again."
        )
    return _tidy(new[0] / old[0])


def _values(run: Run, setting: str) -> list[Any]:
    rows = run.db.execute(
        "SELECT DISTINCT json_quote(json_extract(settings, ?)) FROM windows WHERE run_id = ?", (f"$.{setting}", run.id)
    ).fetchall()
    values = [*(msgspec.json.decode(value) for (value,) in rows), *(p.settings.get(setting) for p in run.state.parts)]
    # SQLite prints numbers to 15 digits.
    return list({_tidy(v) if isinstance(v, float) else text(v): v for v in values if v is not None}.values())


def _recorded(run: Run, setting: str, instead: str | None) -> Any:
    """The one value that a setting had, or None."""
    values = _values(run, setting)
    if len(values) > 1 or (setting == "volume_ml" and not values):
        cure = f" Give {instead}." if instead else ""
        raise InputError(f"{setting} changed during {run.name}, so no one value can correct it.{cure}")
    return values[0] if values else None


def _shift(run: Run, correction: Correction, standing_s: float) -> float:
    shift, start = standing_s if correction.shift_s is None else correction.shift_s, run.recorded_start or 0.0
    if correction.date:
        shift += _DAY_S * ((correction.date - datetime.date(1970, 1, 1)).days - (start + shift) // _DAY_S)
    if not -_DAY_S <= start + shift <= _LAST_TIME:
        raise InputError(f"That would put {run.name} before 1970 or thousands of years ahead.")
    return shift


def _excluded(run: Run, correction: Correction, amendment: Amendment) -> list[Stretch]:
    """Whole windows, in recorded time, so that they stay with their frames if the clock is corrected later."""
    found, length = list(amendment.excluded), run.window_s
    wishes = [*((s, False) for s in correction.include or ()), *((s, True) for s in correction.exclude or ())]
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


def _tidy(value: float) -> float:
    return float(f"{value:.12g}")
