"""CSV for spreadsheets."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from streamer.records import Json

WriteRows = Callable[[Iterable[Sequence[object]]], None]

PROFILE_COLUMNS = (
    *("source", "run", "cast", "direction", "depth_top_m", "depth_bottom_m", "frames", "volume_m3"),
    *("class", "count", "per_m3", "per_m3_low", "per_m3_high", "corrected_per_m3", "reason"),
)


def writer(file: TextIO, columns: Sequence[str]) -> WriteRows:
    """Text that a spreadsheet would run as a formula gets an apostrophe first."""
    sheet = csv.writer(file, lineterminator="\n")
    sheet.writerow(columns)

    def write(rows: Iterable[Sequence[object]]) -> None:
        sheet.writerows(
            [f"'{c}" if isinstance(c, str) and c.startswith((*"=+-@\t\r\0",)) else c for c in row] for row in rows
        )

    return write


@contextmanager
def csv_file(path: Path, columns: Sequence[str]) -> Iterator[WriteRows]:
    """The file appears only when it is whole, so a failure leaves an earlier one as it was."""
    is_pipe = path.exists() and not path.is_file()
    partial = path if is_pipe else path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            yield writer(file, columns)
        if partial != path:
            partial.replace(path)
    except FileNotFoundError as error:
        error.filename = str(path) if error.filename == str(partial) else error.filename
        raise
    finally:
        if partial != path:
            partial.unlink(missing_ok=True)


def profile_rows(counts: Json) -> Iterator[Sequence[object]]:
    def per_m3(per_litre: float | None) -> float | None:
        return None if per_litre is None else float(f"{1000 * per_litre:.9g}")

    for cell in counts.get("profile", ()):
        volume = cell["volume_ml"] and float(f"{cell['volume_ml'] / 1e6:.10g}")
        place = cell["cast"], cell["direction"], cell["top_m"], cell["bottom_m"], cell["frames"]["processed"], volume
        for name, row in [*cell["classes"].items(), *cell.get("groups", {}).items()]:
            figures = row["per_litre"], *(row["per_litre_95"] or (None, None)), row.get("corrected_per_litre")
            yield counts["source"], counts["run"], *place, name, row["count"], *map(per_m3, figures), row.get("reason")
