"""What can be asked of the record."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from streamer.base.config import Casts
from streamer.base.errors import InputError

By = Literal["time", "depth", "run", "station"]


@dataclass(frozen=True)
class Query:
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
