"""Understands one line from a GPS receiver or a thermosalinograph."""

import datetime
import re
from collections.abc import Sequence
from typing import NamedTuple

from pynmeagps import NMEAParseError, NMEAReader, NMEAStreamError, NMEATypeError, calc_checksum

from streamer.base.text import parse_number, parse_time

_DAY_S = 86_400
# OpenRVDAS puts a time, and over UDP a name, before each record.
_STAMPED = re.compile(r"(?:\S+\s+)?(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?)[\s,;]+(.*)")
_SENTENCE = re.compile(r"\$(\w\w(GGA|RMC|GLL|ZDA),[^*]*)(\*.*)?")
# Where the latitude field is, in each sentence that has one.
_LATITUDE = {"GGA": 2, "RMC": 3, "GLL": 1}


class BadLineError(Exception):
    """The message is the reason that is counted."""


class Reading(NamedTuple):
    time: float | None  # by the instrument's own clock
    values: dict[str, float]


def unstamp(line: str) -> tuple[float | None, str]:
    """The logger's time, if the line has one, and the record."""
    line = line.strip().strip('"')
    if not (match := _STAMPED.fullmatch(line)):
        return None, line
    try:
        return parse_time(match[1]), match[2].strip('"')
    except ValueError:
        raise BadLineError("the logger's time is not valid") from None


class Nmea:
    """Only RMC and ZDA carry a date, so a receiver's time of day is placed beside the last of those."""

    def __init__(self) -> None:
        self._dated: float | None = None

    def __call__(self, record: str) -> Reading | None:
        if not (match := _SENTENCE.search(record)):
            if "$" in record or record.startswith("!"):
                return None
            raise BadLineError("a line is not an NMEA sentence")
        content, kind, checksum = match.groups()
        if checksum and checksum[1:3].upper() != calc_checksum(content):
            raise BadLineError("a sentence has a wrong checksum")
        try:
            # Some receivers send no checksum, which the library insists on.
            sentence = NMEAReader.parse(f"${content}*{calc_checksum(content)}".encode())
            time = self._time(sentence)
        except (NMEAParseError, NMEAStreamError, NMEATypeError, ValueError, TypeError, OverflowError):
            if kind == "ZDA":
                return None
            raise BadLineError("a sentence is malformed") from None
        if kind == "ZDA":
            return None
        lat, lon = getattr(sentence, "lat", ""), getattr(sentence, "lon", "")
        void = getattr(sentence, "quality", 1) in (0, "") or getattr(sentence, "status", "") == "V"
        if void or lat == "" or lon == "" or getattr(sentence, "posMode", "") == "N":
            raise BadLineError("the receiver has no fix")
        lat, lon = float(lat), float(lon)
        _check_position(content.split(",")[_LATITUDE[kind] :][:4], lat, lon)
        return Reading(time, {"lat": lat, "lon": lon})

    def _time(self, sentence: object) -> float | None:
        clock, date = getattr(sentence, "time", None), getattr(sentence, "date", None)
        if not isinstance(clock, datetime.time):
            return self._dated
        if year := getattr(sentence, "year", None):
            date = datetime.date(year, getattr(sentence, "month", 0), getattr(sentence, "day", 0))
        if isinstance(date, datetime.date):
            self._dated = datetime.datetime.combine(date, clock, datetime.UTC).timestamp()
        if self._dated is None:
            return None
        seconds = 3600 * clock.hour + 60 * clock.minute + clock.second + clock.microsecond / 1e6
        return round((self._dated - seconds) / _DAY_S) * _DAY_S + seconds


def _check_position(fields: list[str], lat: float, lon: float) -> None:
    if len(fields) < 4 or fields[1] not in ("N", "S") or fields[3] not in ("E", "W"):
        raise BadLineError("a position lacks its hemisphere")
    if not (re.fullmatch(r"\d{4}\.\d*", fields[0]) and re.fullmatch(r"\d{4,5}\.\d*", fields[2])):
        raise BadLineError("a sentence is malformed")
    # The library would turn 96 minutes into 1.6 degrees.
    if any(float(field) % 100 >= 60 for field in fields[::2]):
        raise BadLineError("a position has 60 or more minutes of arc")
    if abs(lat) > 90 or abs(lon) > 180:
        raise BadLineError("a latitude is beyond 90 or a longitude beyond 180 degrees")


def thermosalinograph(record: str, columns: Sequence[str]) -> Reading:
    """A line does not say which values are switched on, so `columns` must."""
    cells = [cell for cell in re.split(r"\s*[;\t]\s*" if re.search("[;\t]", record) else r"[,\s]+", record) if cell]
    if len(cells) != len(columns):
        raise BadLineError(f"a line has {len(cells)} values, but tsg_columns names {len(columns)}")
    try:
        return Reading(None, dict(zip(columns, map(parse_number, cells), strict=True)))
    except ValueError:
        raise BadLineError("a value is not a number") from None
