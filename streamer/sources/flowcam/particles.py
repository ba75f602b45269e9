"""A run's particles, from a list file (versions 017 and 013) or a CSV export."""

import datetime
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from streamer.base.errors import InputError
from streamer.base.text import parse_number, parse_time
from streamer.sources import tables
from streamer.sources.base import whole_lines

# By meaning: the list's name for a column, then the exports' names.
_ALIASES = {
    "id": ("id", "particleid", "captureid"),
    "scale": ("calconst", "calibrationfactor"),
    "esd": ("esddiameter", "diameteresd"),
    "file": ("collagefile", "imagefile", "filename"),
    "left": ("imagex",),
    "top": ("imagey",),
    "width": ("imagew", "imagewidth"),
    "height": ("imageh", "imageheight"),
    "x": ("srcx", "capturex"),
    "y": ("srcy", "capturey"),
    "frame": ("srcimage", "sourceimage"),
    "time": ("timestamp",),
    "elapsed": ("elapsedtime",),
}
_VERSION_013 = {"id": 0, "scale": 1, "esd": 12, "file": 34, "left": 35, "top": 36, "width": 37, "height": 38}
_LAYOUTS_013 = {
    44: _VERSION_013 | {"x": 39, "y": 40, "high": 41, "low": 42},
    47: {key: place + (place > 30) for key, place in _VERSION_013.items()} | {"x": 40, "y": 41, "frame": 45},
}
_FILETIME_EPOCH_S = 11_644_473_600
_FIELD = re.compile(r"\W*(\w+)\W+(int|double|string|timestamp|guid|float|bool)\w*\W*$", re.IGNORECASE)


class Particle(NamedTuple):
    id: int
    frame: int | None
    time: float | None
    elapsed: float | None
    scale: float | None
    esd: float | None
    file: str | None
    left: int | None
    top: int | None
    width: int | None
    height: int | None
    x: int | None
    y: int | None


def is_export(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return tables.find_header(file.read(2**16).split("\n"), {"particleid", "captureid"}) is not None


def read_particles(path: Path, date: datetime.date | None, growing: bool, skip: int = 0) -> list[Particle]:
    """The particles after the first `skip`, in file order."""
    lines = whole_lines(path, growing)
    filled = [(index, line) for index, line in enumerate(lines[:2000]) if re.search(r"\w", line)]
    version = next(
        ((n, m[1]) for n, (_, line) in enumerate(filled[:5]) if (m := re.fullmatch(r"\W*0*(\d+)\W*", line))), None
    )
    if version and version[1] == "17":
        table = _version_017(path, lines, filled[version[0] + 1 :], growing)
    elif version and version[1] == "13":
        table = _version_013(path, lines, filled[version[0] + 2 :])
    elif header := tables.find_header(lines, {"particleid", "captureid"}):
        index, separator, headings = header
        table = _with(tables.columns(headings, _ALIASES), len(headings), tables.rows(lines, separator, path, index + 1))
    elif growing and len(filled) < 2:
        return []
    else:
        what = f"has list version {version[1]}" if version else "does not begin with a list version or column names"
        raise InputError(f"{path} {what}. streamer reads versions 017 and 013 and CSV exports, saved as UTF-8.")
    return [_particle(path, *row, date) for count, row in enumerate(table) if count >= skip]


_Table = Iterator[tuple[int, list[str], dict[str, int], int]]


def _with(places: dict[str, int], width: int, rows: Iterable[tuple[int, list[str]]]) -> _Table:
    return ((line, cells, places, width) for line, cells in rows)


def _version_017(path: Path, lines: list[str], filled: list[tuple[int, str]], growing: bool) -> _Table:
    declared = re.search(r"num-fields\W+(\d+)", filled[0][1], re.IGNORECASE) if filled else None
    count = int(declared[1]) if declared else 0
    names = [match[1] for _, line in filled[1 : count + 1] if (match := _FIELD.match(line))]
    if not count or len(names) < count:
        if growing:
            return iter(())
        raise InputError(f"{path} is cut short or damaged: it does not name all of its fields.")
    separator = max(tables.SEPARATORS, key=filled[1][1].count)
    return _with(tables.columns(names, _ALIASES), count, tables.rows(lines, separator, path, filled[count][0] + 1))


def _version_013(path: Path, lines: list[str], filled: list[tuple[int, str]]) -> _Table:
    if not filled:
        return
    separator = max(":\t;,", key=filled[0][1].count)
    for line, cells in tables.rows(lines, separator, path, filled[0][0]):
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) not in _LAYOUTS_013:
            raise InputError(f"{path}, line {line}: {len(cells)} columns, where list version 013 has 44 or 47.")
        yield line, cells, _LAYOUTS_013[len(cells)], len(cells)


def _particle(
    path: Path, line: int, cells: list[str], places: dict[str, int], width: int, date: datetime.date | None
) -> Particle:
    if len(cells) <= max(places.values(), default=0) or any(cells[width:]):
        raise InputError(f"{path}, line {line}: {len(cells)} columns, where {width} are named. Copy the file again.")
    text = {key: cells[place] for key, place in places.items() if not tables.is_blank(cells[place])}

    def real(key: str, whole: bool = False) -> float | None:
        try:
            return parse_number(text[key].rstrip("lL"), whole) if key in text else None
        except ValueError:
            raise InputError(f"{path}, line {line}: {text[key]!r} is not a valid number for {key}.") from None

    def whole(key: str) -> int | None:
        value = real(key, True)
        return None if value is None or value < 0 else int(value)

    time = None
    if (high := whole("high")) is not None and (low := whole("low")) is not None:
        time = (high * 2**32 + low) / 1e7 - _FILETIME_EPOCH_S
    elif "time" in text:
        try:
            time = parse_time(text["time"], date)
        except (ValueError, OverflowError) as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
    scale, esd = (value if value and value > 0 else None for value in (real("scale"), real("esd")))
    file = PureWindowsPath(text["file"]).name if "file" in text else None
    box = map(whole, ("left", "top", "width", "height", "x", "y"))
    return Particle(whole("id") or 0, whole("frame"), time, real("elapsed"), scale, esd, file, *box)
