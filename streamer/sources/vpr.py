"""A digital VPR's tow, as AutoDeck extracts it: a CTD line for every frame, and a file for every crop."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from streamer.base.errors import InputError
from streamer.base.text import parse_number
from streamer.base.wire import Message
from streamer.sources.base import OVER_S, Options, Settled, Source, all_settled, fingerprint, listing, whole_lines
from streamer.sources.images import is_whole

DAY_FOLDER = re.compile(r"d(\d{1,3})$", re.IGNORECASE)
HOUR = re.compile(r"h(\d\d)(ctd\.dat)?$", re.IGNORECASE)
NO_CTD_LINE = "a crop has no CTD line, and so no depth or volume"
_ROI = re.compile(r"roi\.(\d{8})\d+\.\w+$", re.IGNORECASE)
_LINE = re.compile(r"\W*ctd(\d{8})\W(.*)", re.IGNORECASE)
_DAY_MS = 86_400_000
# CTD lines come up to two seconds out of order, and a frame's crops may follow its line.
_HOLD_MS = 10_000
_QUIET_S = 60.0
# The columns after these depend on the instrument.
_SENSORS = ("conductivity_s_m", "temperature_c", "pressure_dbar", "salinity")


class _CtdLine(NamedTuple):
    sensors: dict[str, float] | None
    problem: str | None


class VprTow(Source):
    kind = "vpr"

    def __init__(self, tow: Path, options: Options, only: tuple[str, ...] = ()) -> None:
        """`only` narrows the tow to a day, or to a day and an hour. Its frames keep their places in the whole tow."""
        cruise = [tow.parent.parent.name] if tow.parent.name.lower() == "rois" else []
        super().__init__("-".join([*cruise, tow.name]), options)
        self._tow, self._only = tow, [name.lower() for name in only]
        self._passed_over: set[int] = set()  # stamps that are in other folders
        self._lines_read: dict[Path, tuple[int, int]] = {}  # lines, and bytes when all were read
        self._files_read: set[Path] = set()
        self._lines: dict[int, _CtdLine] = {}  # not yet sent, by millisecond of the year
        self._rois: dict[int, list[Path]] = {}
        self._stamps_sent: set[int] = set()
        self._problems: list[str] = []
        self._seq, self._time, self._ended = 0, 0, False

    def read(self, settled: Settled | None = None) -> Iterator[Message]:
        files = self._scan(settled)
        still = settled is None or all_settled(settled, files, OVER_S)
        newest = max(self._lines, default=0)
        for stamp in sorted(self._lines):
            if not still and stamp > newest - _HOLD_MS:
                return
            pictures = [
                (path, path.read_bytes()) for path in self._rois.get(stamp, ()) if stamp not in self._passed_over
            ]
            if settled and not all(is_whole(path, data, settled) for path, data in pictures):
                return
            self._rois.pop(stamp, None)
            line = self._lines.pop(stamp)
            yield from self._frame(stamp, [data for _, data in pictures], line.problem, sensors=line.sensors)
        if settled and not all_settled(settled, files, _QUIET_S):
            return
        for stamp in sorted(self._rois):
            # With no line, the frame is not among those whose water was counted.
            orphans = [path.read_bytes() for path in self._rois.pop(stamp)]
            yield from self._frame(stamp, orphans, NO_CTD_LINE, volumeless=True)
        if not self._ended and self._seq:
            self._ended = True
            yield self.message("end", self._seq, problems=tuple(self._problems))
        elif not self._seq and not settled:
            raise InputError(f"{self._tow} has no CTD lines (such as ctd43200123:3.1,...) and no crops.")

    def _frame(self, stamp: int, files: list[bytes], problem: str | None, **fields: Any) -> Iterator[Message]:
        if self.boot is None:
            self.boot = fingerprint(stamp % _DAY_MS, fields)
            undated = (
                () if self.options.instrument.date else ("a tow's folders give no year, so 1970 was used: give --date",)
            )
            self.shared = {
                "notes": undated + self.clock_note(),
                "no_volume": "a tow's files give no volume: state it with --volume-ml",
                "excerpt": bool(self._only),
            }
        self._seq, self._time, self._ended = self._seq + 1, max(self._time, stamp), False
        self._stamps_sent.add(stamp)
        if stamp not in self._passed_over:
            problems, self._problems = (*self._problems, *filter(None, [problem])), []
            yield self.message("rois", self._seq - 1, files, time=self._time / 1000, problems=problems, **fields)

    def _scan(self, settled: Settled | None) -> list[Path]:
        """Take in new lines and crops. Returns the files and folders that show whether the tow goes on."""
        days = [day for day in listing(self._tow) if DAY_FOLDER.match(day.name) and day.is_dir()]
        numbers = [int(day.name[1:]) for day in days]
        # A tow over New Year goes from day 365 or 366 to day 1.
        year = max(365, *numbers) if max(numbers) - min(numbers) > 180 else 0
        watched, elsewhere = [], set()
        for day, number in zip(days, numbers, strict=True):
            number += year if number < 180 else 0
            for path in listing(day):
                if not (match := HOUR.match(path.name)):
                    continue
                watched.append(path)
                chosen = self._only == [day.name.lower(), path.name[:3].lower()][: len(self._only)]
                near = (max(number, 1) - 1) * _DAY_MS + int(match[1]) * 3_600_000
                if path.is_dir():
                    for file in listing(path):
                        if file not in self._files_read and (roi := _ROI.match(file.name)):
                            self._files_read.add(file)
                            self._rois.setdefault(stamp := _unwrap(int(roi[1]), near), []).append(file)
                            if not chosen:
                                elsewhere.add(stamp)
                else:
                    stamps = self._read_ctd(path, near, chosen, bool(settled and not settled(path, _QUIET_S)))
                    (self._passed_over.difference_update if chosen else self._passed_over.update)(stamps)
        self._passed_over |= elsewhere - self._lines.keys()
        if settled is None:
            self.frames = len((self._lines.keys() | self._rois.keys()) - self._passed_over)
        return watched + [file for files in self._rois.values() for file in files]

    def _read_ctd(self, path: Path, near: int, chosen: bool, growing: bool) -> list[int]:
        """Returns the stamps of the new lines."""
        known, problems = len(self._lines), self._problems if chosen else []
        (done, size), now = self._lines_read.get(path, (0, -1)), path.stat().st_size
        if now == size:
            return []
        lines = whole_lines(path, growing)
        lines = lines[:-1] if lines and not lines[-1] else lines
        self._lines_read[path] = len(lines), -1 if growing else now
        matches = [_LINE.match(line) for line in lines]
        if any("\0" in line for line in lines[:3]):
            raise InputError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.")
        widths = [len(_cells(match[2])) for match in matches[:50] if match]
        usual = max(widths, key=widths.count, default=0)
        for line, match in zip(lines[done:], matches[done:], strict=True):
            if match is None:
                problems += [f"{path.name}: a line has no time stamp"] * bool(re.search(r"\w", line))
            elif (stamp := _unwrap(int(match[1]), near)) in self._lines or stamp in self._stamps_sent:
                problems.append(f"{path.name}: a time stamp comes twice, and counts once")
            else:
                self._lines[stamp] = _values(_cells(match[2]), usual, path)
        return list(self._lines)[known:]


def _cells(text: str) -> list[str]:
    """With any separator but the comma, a comma is the decimal mark."""
    separator = next((mark for mark in ";\t|" if mark in text), ",")
    return [cell.strip('" \r') for cell in text.rstrip(f'{separator}" \r').split(separator)]


def _values(cells: list[str], usual: int, path: Path) -> _CtdLine:
    if len(cells) != usual or len(cells) < len(_SENSORS):
        return _CtdLine(None, f"{path.name}: a CTD line has a missing or extra column, so its frame has no depth")
    values = {}
    for name, cell in zip(_SENSORS, cells, strict=False):
        with suppress(ValueError):
            values[name] = parse_number(cell)
    bad = [name for name in _SENSORS if name not in values]
    return _CtdLine(values, f"{path.name}: a line's {bad[0]} is not a number" if bad else None)


def _unwrap(ms_of_day: int, near: int) -> int:
    """The stamp's millisecond of the year: the one nearest to its folder's day and hour."""
    return max(0, round((near - ms_of_day) / _DAY_MS)) * _DAY_MS + ms_of_day
