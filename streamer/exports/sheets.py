"""CSV for spreadsheets."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from streamer.base.atomic import atomic_path
from streamer.base.records import Json

WriteRows = Callable[[Iterable[Sequence[object]]], None]

_CONTROLS = re.compile("[\\x00-\\x1f\\x7f-\\x9f\\u2028\\u2029\\ufffe\\uffff]+")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\0")
PROFILE_COLUMNS = (
    *("source", "run", "cast", "direction", "depth_top_m", "depth_bottom_m", "frames", "volume_m3"),
    *("class", "count", "per_m3", "per_m3_low", "per_m3_high", "corrected_per_m3", "reason", "sampled_m3"),
)


def inert(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe first."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def one_line(text: str) -> str:
    """For formats that can hold no tab, line break or other control character."""
    return _CONTROLS.sub(" ", text).strip()


class _Echo:
    def write(self, text: str) -> str:
        return text


def line(cells: Iterable[object]) -> str:
    """One row, without its ending."""
    text: str = csv.writer(_Echo()).writerow([inert(cell) if isinstance(cell, str) else cell for cell in cells])
    return text[:-2]


def writer(file: TextIO, columns: Sequence[str]) -> WriteRows:
    def write(rows: Iterable[Sequence[object]]) -> None:
        file.writelines(f"{line(row)}\n" for row in rows)

    write([columns])
    return write


@contextmanager
def csv_file(path: Path, columns: Sequence[str]) -> Iterator[WriteRows]:
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        yield writer(file, columns)


def profile_rows(counts: Json) -> Iterator[Sequence[object]]:
    def per_m3(per_litre: float | None) -> float | None:
        return None if per_litre is None else float(f"{1000 * per_litre:.9g}")

    for cell in counts.get("profile", ()):
        volume, sampled = (cell[name] and float(f"{cell[name] / 1e6:.10g}") for name in ("volume_ml", "sampled_ml"))
        place = cell["cast"], cell["direction"], cell["top_m"], cell["bottom_m"], cell["frames"]["processed"], volume
        for name, row in [*cell["classes"].items(), *cell.get("groups", {}).items()]:
            figures = row["per_litre"], *(row["per_litre_95"] or (None, None)), row.get("corrected_per_litre")
            cells = name, row["count"], *map(per_m3, figures), row.get("reason"), sampled
            yield counts["source"], counts["run"], *place, *cells
