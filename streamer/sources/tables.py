"""Reads tables as instruments write them and as spreadsheets save them again."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from streamer.base.errors import InputError

SEPARATORS = "|\t;,"
_UNIT = re.compile(r"\((px|pixels?|s|sec|ml|.{0,2}m(/p\w*)?)\)|\[.*?\]")


def simple_name(heading: str) -> str:
    """A heading without its case, unit, spaces and punctuation."""
    return re.sub("[^a-z0-9]", "", _UNIT.sub("", heading.lower()))


def rows(lines: Sequence[str], separator: str, path: Path, start: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each row that has content, with its line number."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield start + reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}, line {start + reader.line_num}: {error}.") from error


def find_header(lines: Sequence[str], wanted: set[str]) -> tuple[int, str, list[str]] | None:
    """The first line that has a wanted heading among several: its index, separator and headings."""
    for index, line in enumerate(lines[:30]):
        separator = max(SEPARATORS, key=line.count)
        headings = next(csv.reader([line[:100_000].replace("\0", "?")], delimiter=separator), [])
        if len(headings) > 1 and wanted & {simple_name(heading) for heading in headings}:
            return index, separator, headings
    return None


def columns(headings: Sequence[str], aliases: Mapping[str, Sequence[str]]) -> dict[str, int]:
    names = [simple_name(heading) for heading in headings]
    found = {key: [names.index(name) for name in options if name in names] for key, options in aliases.items()}
    return {key: places[0] for key, places in found.items() if places}


def is_blank(cell: str) -> bool:
    """Whether a cell is one of the ways in which programs write "no value"."""
    return cell.lower().lstrip("-") in ("", "nan", "na", "n/a", "inf") or cell.startswith("#") or ".#" in cell
