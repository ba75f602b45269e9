"""What can be asked of an export, and what it answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from streamer.base.config import Casts
from streamer.base.errors import InputError

By = Literal["time", "depth", "run", "station"]


class Format(NamedTuple):
    writer: str  # a module of this package, and its function
    suffix: str
    rows: str  # what the writer counts
    binned: bool


FORMATS = {
    "csv": Format("counts.write", ".csv", "rows", True),
    "objects": Format("objects.write_csv", ".csv", "objects", False),
    "ecotaxa": Format("ecotaxa.write", ".zip", "objects", False),
    "netcdf": Format("netcdf.write", ".nc", "bins", True),
    "dwca": Format("dwca.write", ".zip", "events", True),
    "report": Format("report.write", ".html", "runs", True),
    "summary": Format("summary.write", ".txt", "runs", True),
}


@dataclass(frozen=True)
class Choice:
    """Nothing chosen means everything. Times are Unix seconds, as amended."""

    runs: Sequence[str] = ()
    start: float = -math.inf
    end: float = math.inf
    classes: Sequence[str] = ()  # classes, groups or people's labels; `*` matches any text
    by: By | None = None  # by default, as the size of bin that is given implies, or else as suits the format
    bin_s: float | None = None
    bin_m: float | None = None
    stations: Sequence[str] = ()
    casts: Casts = "all"
    model: str | None = None  # a hash, or `original`; by default each run's latest reclassification

    def __post_init__(self) -> None:
        if self.by not in (None, *get_args(By)):
            raise InputError(f"--by must be one of {', '.join(get_args(By))}, not {self.by!r}.")
        if self.casts not in get_args(Casts):
            raise InputError(f"--casts must be one of {', '.join(get_args(Casts))}, not {self.casts!r}.")
        if not self.start < self.end:
            raise InputError("--start must be before --end.")
        for flag, size in (("--bin-s", self.bin_s), ("--bin-m", self.bin_m)):
            if size is not None and not 0.01 <= size <= 1e9:
                raise InputError(f"{flag} must be between 0.01 and 1e9.")

    def binning(self, usual: By) -> By:
        return self.by or ("depth" if self.bin_m or self.casts != "all" else "time" if self.bin_s else usual)


class Exported(NamedTuple):
    rows: int
    notes: list[str]  # what the file leaves out or still needs
