"""Reads the annotations in EcoTaxa's tables, one row at a time."""

import codecs
import csv
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple

from streamer.base.errors import InputError
from streamer.sources import tables
from streamer.sources.pictures import Pictures

ID, FILE, CATEGORY, STATUS = "object_id", "img_file_name", "object_annotation_category", "object_annotation_status"
_PERSON = "object_annotation_person_name"
_VALIDATED = "validated", "v"
_UNVALIDATED = "predicted", "p", "dubious", "d", "discarded", "x", "unclassified"


def _as_latin_1(error: Any) -> tuple[str, int]:
    """EcoTaxa exports either encoding, and an accented word in Latin-1 is not valid UTF-8."""
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("else-latin-1", _as_latin_1)


class Annotation(NamedTuple):
    line: int
    object_id: str
    file: str
    label: str
    validated: bool  # also where the table has no statuses
    person: str


def sheets(pictures: Pictures) -> list[str]:
    names = pictures.names(frozenset({".tsv"}))
    return [name for name in names if PurePosixPath(name).name.lower().startswith("ecotaxa")]


def annotations(open_file: Callable[[], IO[bytes]], where: str, needed: Sequence[str]) -> Iterator[Annotation]:
    """An object has a row for each of its pictures."""
    try:
        with io.TextIOWrapper(open_file(), "utf-8-sig", "else-latin-1") as text:
            yield from _annotations(text, where, needed)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{where} cannot be unpacked: {error}.") from error


def _annotations(text: Iterator[str], where: str, needed: Sequence[str]) -> Iterator[Annotation]:
    top, names = list(islice(text, 30)), (ID, FILE, CATEGORY, STATUS, _PERSON)
    if any("\0" in line for line in top):
        raise InputError(f"{where} is neither UTF-8 nor Latin-1 text. Save it as UTF-8.")
    index, separator, headings = tables.find_header(top, set(map(tables.simple_name, needed))) or (0, "\t", [])
    places = tables.columns(headings, {name: [tables.simple_name(name)] for name in names})
    if absent := [name for name in needed if name not in places]:
        raise InputError(f"{where} has no column {absent[0]}. Give a table as EcoTaxa exports it.")
    rows = csv.reader(chain(top[index + 1 :], text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in rows:
            found = {name: cells[place].strip() for name, place in places.items() if place < len(cells)}
            object_id, file, label, status, person = (found.get(name, "") for name in names)
            if (object_id or file) and label != "[t]":
                line, status = index + 1 + rows.line_num, status.lower()
                if label and not tables.is_blank(status) and status not in _VALIDATED + _UNVALIDATED:
                    raise InputError(f"{where}, line {line}: {status!r} is no status. Give validated or predicted.")
                validated = bool(label) and (STATUS not in places or status in _VALIDATED)
                yield Annotation(line, object_id, file.replace("\\", "/"), label, validated, person)
    except csv.Error as error:
        raise InputError(f"{where}, line {index + 1 + rows.line_num}: {error}.") from error
