"""An Imaging FlowCytobot's raw bin: .hdr, .adc and .roi files with one stem."""

import datetime
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from streamer.base.errors import InputError
from streamer.base.text import parse_number
from streamer.base.wire import MAX_PIXELS, Message, Roi
from streamer.imaging.decode import Encoded
from streamer.sources import tables
from streamer.sources.base import OVER_S, Options, Settled, Source, all_settled, fingerprint, listing, whole_lines

_ML_PER_S = 0.25 / 60
_STEMS = {r"D(\d{8}T\d{6})": "%Y%m%dT%H%M%S", r"IFCB\d+_(\d{4}_\d{3}_\d{6})": "%Y_%j_%H%M%S"}


class _AdcRow(NamedTuple):
    trigger: int
    seconds: float
    x: int
    y: int
    width: int
    height: int
    start: int
    clocks: tuple[float, ...]  # run and inhibit time, where the instrument writes them


class IfcbBin(Source):
    kind = "ifcb"

    def __init__(self, adc: Path, options: Options) -> None:
        super().__init__(adc.stem, options)
        self._adc = adc
        self._rows_sent, self._seq, self._seconds, self._ended = 0, 0, 0.0, False

    def read(self, settled: Settled | None = None) -> Iterator[Message]:
        files = {p.suffix.lower(): p for p in listing(self._adc.parent) if p.stem.lower() == self._adc.stem.lower()}
        if self._ended or (settled and ".roi" not in files):
            return
        if ".roi" not in files:
            raise InputError(f"{self._adc} has no .roi file beside it, which would hold its pictures.")
        header = _header(files.get(".hdr"))
        complete = settled is None or (all_settled(settled, files.values(), OVER_S) and "runtime" in header)
        rows = self._rows(growing=not complete)
        triggers = [list(group) for _, group in groupby(rows[self._rows_sent :], lambda row: row.trigger)]
        start, notes = self._start()
        volume, why, volume_notes = self._volume(header, rows) if complete else (None, "the bin has not ended", ())
        listed = max((row.start + row.width * row.height for row in rows), default=0)
        if complete and volume and files[".roi"].stat().st_size > 1.01 * listed:
            volume, why = None, "the .roi file holds more pictures than the .adc file lists, so the list is cut short"
        self.boot = self.boot or (fingerprint(rows[:1]) if rows or complete else None)
        self.shared |= {"notes": notes + volume_notes, "no_volume": why, "triggered": True}
        if complete and not self._seq:
            triggers = triggers or [[]]  # clear water still has its volume
            self.frames = len(triggers)
            self.shared["volume_ml"] = volume and volume / len(triggers)
        with files[".roi"].open("rb") as pixels:
            for group in triggers if complete else triggers[:-1]:
                pictured = [row for row in group if row.width and row.height]
                pictures = [_picture(pixels, row) for row in pictured]
                if settled and not all(pictures) and not (complete and settled(files[".roi"], 60)):
                    return
                self._seconds = max([self._seconds, *(row.seconds for row in group if row.seconds < 86_400)])
                self._rows_sent, self._seq = self._rows_sent + len(group), self._seq + 1
                rois = [Roi(max(row.x, 0), max(row.y, 0)) for row in pictured]
                problems = ("no picture: the .roi file is cut short",) * pictures.count(b"")
                yield self.message(
                    "rois", self._seq - 1, pictures, time=start + self._seconds, rois=rois, problems=problems
                )
        if complete:
            self._ended = True
            yield self.message("end", self._seq, total_volume_ml=volume)

    def _rows(self, growing: bool) -> list[_AdcRow]:
        lines = whole_lines(self._adc, growing)
        separator = next((mark for mark in ";\t|" if any(line.count(mark) > 9 for line in lines[:20])), ",")
        rows: list[_AdcRow] = []
        for line, cells in tables.rows(lines, separator, self._adc):
            if not rows and not cells[0][:1].isdecimal():
                continue  # a title or headings
            place = 9 if self._is_first_format(len(cells)) else 13
            try:
                box = [int(parse_number(cells[i], whole=True)) for i in range(place, place + 5)]
                clocks = tuple(parse_number(cell) for cell in cells[22:24] if cell)
                rows.append(_AdcRow(int(parse_number(cells[0], whole=True)), parse_number(cells[1]), *box, clocks))  # type: ignore[call-arg, arg-type]
            except (ValueError, IndexError):
                raise InputError(f"{self._adc}, line {line}: this is not a row of an IFCB .adc file.") from None
        return rows

    def _is_first_format(self, columns: int) -> bool:
        return self._adc.stem.upper().startswith("IFCB") or columns < 18

    def _start(self) -> tuple[float, tuple[str, ...]]:
        for pattern, layout in _STEMS.items():
            if match := re.search(pattern, self._adc.stem.upper()):
                try:
                    return datetime.datetime.strptime(match[1], layout).replace(tzinfo=datetime.UTC).timestamp(), ()
                except ValueError:
                    break
        return 0.0, ("the bin's name holds no time, so its times count from midnight: give --date",)

    def _volume(
        self, header: dict[str, float], rows: list[_AdcRow]
    ) -> tuple[float | None, str | None, tuple[str, ...]]:
        if self._is_first_format(24):
            return None, "the volume of a bin in the first IFCB format is not worked out", ()
        if "runtime" not in header or "inhibittime" not in header:
            return None, "the .hdr file, with runTime and inhibitTime, is missing or incomplete", ()
        times = header["runtime"], header["inhibittime"]
        notes: tuple[str, ...] = ()
        last = rows[-1].clocks if rows else ()
        # The last trigger falls before the end of the run, so only a header that is behind it is surely wrong.
        if len(last) == 2 and any(logged > 1.02 * stated for logged, stated in zip(last, times, strict=True)):
            times, notes = (
                (last[0], last[1]),
                ("the .hdr times are over 2% behind the .adc file's; used the .adc file's",),
            )
        elif len(last) == 2 and len(rows) > 500 and 0 < last[0] < 0.98 * times[0]:
            notes = (
                f"the .adc file stops at {last[0]:g} s of the {times[0]:g} s in the .hdr file; used the .hdr file's",
            )
        if times[0] <= times[1]:
            return None, "the inhibit time is not shorter than the run time", ()
        return _ML_PER_S * (times[0] - times[1]), None, notes


def _header(path: Path | None) -> dict[str, float]:
    pattern = re.compile(r"\W*(runtime|inhibittime)\W+(\d+(?:[.,]\d+)?)", re.IGNORECASE)
    matches = map(pattern.match, whole_lines(path, growing=False) if path else [])
    return {match[1].lower(): parse_number(match[2]) for match in matches if match}


def _picture(file: BinaryIO, row: _AdcRow) -> bytes:
    if min(row.width, row.height, row.start + 1) <= 0 or row.width * row.height > MAX_PIXELS:
        return b""
    file.seek(row.start)
    data = file.read(row.width * row.height)
    if len(data) < row.width * row.height:
        return b""
    return Encoded.of(np.frombuffer(data, np.uint8).reshape(row.height, row.width))
