"""A run's volume and frame count, from its context file or, failing that, its summaries."""

import re
from pathlib import Path
from typing import NamedTuple

from streamer.base.errors import InputError
from streamer.base.text import parse_number
from streamer.sources import tables
from streamer.sources.base import whole_lines

_PAIR = re.compile(r'\W*([A-Za-z][^=:,;|\t"]*)"?\s*[=:,;|\t]\s*"?\s*(.*)')
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)*(?:[eE][-+]?\d+)?")
_GEOMETRY = ("AcceptableLeft", "AcceptableRight", "AcceptableTop", "AcceptableBottom", "FlowCellDepth")


class Totals(NamedTuple):
    frames: int | None = None
    volume_ml: float | None = None
    no_volume: str | None = None
    particles: int | None = None
    scale: float | None = None
    start: str | None = None
    notes: tuple[str, ...] = ()


class _Values:
    """`key=value`, `Key: value` and `Key,value` lines alike."""

    def __init__(self, paths: list[Path]) -> None:
        self.found: dict[str, tuple[str, Path]] = {}
        for path in paths:
            lines = whole_lines(path, growing=False)
            if any("\0" in line for line in lines[:3]):
                raise InputError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.")
            for match in filter(None, map(_PAIR.match, lines)):
                self.found.setdefault(tables.simple_name(match[1]), (match[2].strip('",;|\t '), path))

    def text(self, *keys: str) -> str | None:
        return next((self.found[n][0] for n in map(tables.simple_name, keys) if self.found.get(n, ("",))[0]), None)

    def number(self, *keys: str, whole: bool = False) -> float | None:
        if (text := self.text(*keys)) is None:
            return None
        try:
            return parse_number(match[0] if (match := _NUMBER.match(text)) else text, whole)
        except ValueError:
            path = next(path for value, path in self.found.values() if value == text)
            raise InputError(f"{path}: {keys[0]} is {text!r}, which is not a valid number.") from None


def read_totals(context: Path | None, summaries: list[Path]) -> Totals:
    ctx, summary = _Values([context] if context else []), _Values(summaries)
    frames = ctx.number("RawImageTotal", whole=True) or summary.number("Total", whole=True)
    particles = summary.number("Particle Count", "Count", whole=True)
    scale = ctx.number("CalibrationConstant", "CalibConstant") or summary.number("Calibration Factor")
    stated = summary.number("Sample Volume Imaged ml", "Sample Volume Imaged", "Fluid Volume Imaged")
    notes: list[str] = []
    volume, why = None, None
    if ctx.number("AutoTriggerFlag") == 0 or "trigger" in (summary.text("Mode") or "").lower():
        why = "the run is in trigger mode, which images no known volume"
    elif (volume := _volume(ctx, scale)) is None:
        if stated and stated > 0:
            volume = stated
            notes.append("the volume is the run summary's rounded figure, since no .ctx file gives it exactly")
        elif context:
            missing = [key for key in (*_GEOMETRY, "RawImageTotal", "VolumeCF") if not ctx.number(key)]
            why = f"{context.name} lacks a valid {', '.join(missing or ['CalibrationConstant'])}"
        else:
            why = "the run has no .ctx file or summary, which would give its volume"
    elif stated and abs(stated - volume) > 0.01 * volume + 5e-5:
        notes.append(f"the run summary says {stated:g} mL, the .ctx file {volume:.6g} mL; used the .ctx file")
    dilution = ctx.number("SampleDilution") or summary.number("Sample Dilution", "Dilution", "Dilution Ratio")
    if dilution not in (None, 1):
        notes.append(
            f"the run notes a dilution of {dilution:g}; per_litre ignores it, and --dilution adds seawater figures"
        )
    start = summary.text("Start Time", "Start") or ctx.text("RunStartTime")
    counts = (None if value is None else int(value) for value in (frames, particles))
    return Totals(next(counts), volume, why, next(counts), scale if scale and scale > 0 else None, start, tuple(notes))


def _volume(ctx: _Values, scale: float | None) -> float | None:
    left, right, top, bottom = (ctx.number(key, whole=True) for key in _GEOMETRY[:4])
    depth, frames, factor = ctx.number("FlowCellDepth"), ctx.number("RawImageTotal", whole=True), ctx.number("VolumeCF")
    if left is None or top is None or not (right and bottom and depth and frames and factor and scale):
        return None
    volume = (right - left + 1) * (bottom - top + 1) * scale**2 * depth * frames * factor * 1e-12
    return volume if volume > 0 else None
