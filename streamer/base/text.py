"""Times, numbers and names, as people write and read them."""

import datetime
import math
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_EPOCH = datetime.datetime(1970, 1, 1)
_SECONDS = {"d": 86_400, "h": 3600, "min": 60, "m": 60, "s": 1}


def parse_number(text: str, whole: bool = False) -> float:
    """A number with a decimal point or comma. In a `whole` one, a mark before three digits groups thousands."""
    text = re.sub(r"[\s'’]", "", text)  # noqa: RUF001
    if whole and re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", text):
        text = re.sub("[.,]", "", text)
    elif "," in text and "." in text:
        text = text.replace(min(",.", key=text.rfind), "")
    value = float(text.replace(",", "."))
    if not math.isfinite(value) or abs(value) > 1e15 or (whole and value % 1):
        raise ValueError(text)
    return value


def parse_time(text: str, date: datetime.date | None = None, unix: bool = False) -> float:
    """Unix seconds, as which it may be written too if `unix`.

    A time without a zone is UTC, and `date` settles whether the day or the month comes first.
    """
    if unix and re.fullmatch(r"\d{9,11}(\.\d+)?", text):
        return float(text)
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser

        if not re.search(r"\d:\d\d", text) or not re.search(r"\d[-/. ]+\w+[-/., ]+\d|[A-Za-z]{3}", text):
            raise ValueError(f"{text!r} is not a date with a time") from None
        year_first = bool(re.match(r"\d{4}", text))
        readings = {parser.parse(text, dayfirst=first and not year_first) for first in (False, True)}
        if len(readings) > 1 and date is None:
            raise ValueError(f"{text!r} could be day or month first; give the run's date with --date") from None
        moment = min(readings, key=lambda reading: abs(reading.date() - (date or reading.date())))
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def parse_duration(text: str) -> float:
    """Seconds, from such as 3h, -90s, 1d2h or -02:30."""
    sign, rest = -1 if text.strip().startswith("-") else 1, re.sub(r"^[-+]|\s", "", text.strip().lower())
    if match := re.fullmatch(r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", rest):
        return sign * (3600 * float(match[1]) + 60 * float(match[2]) + float(match[3] or 0))
    term = r"(\d+(?:\.\d+)?)(d|h|min|m|s)"
    if rest == "0" or re.fullmatch(f"({term})+", rest):
        return sign * sum(float(number) * _SECONDS[unit] for number, unit in re.findall(term, rest))
    raise ValueError(f"{text!r} is not a length of time with its unit, such as 3h, -90s, 1d2h or -02:30")


def iso(time: float) -> str:
    moment = _EPOCH + datetime.timedelta(seconds=time)
    return moment.isoformat(timespec="milliseconds").removesuffix(".000") + "Z"


def figure(value: float | None) -> str:
    """Three significant digits, or all of a large number's."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def printable(text: str) -> str:
    """Names come from files and senders, and must not drive the terminal or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def names_like(pattern: str, names: Iterable[str]) -> list[str]:
    """In any case. `*` matches any text, and a bracket only itself."""
    wanted = pattern.casefold().replace("[", "[[]")
    return [name for name in names if fnmatchcase(name.casefold(), wanted)]
