"""The formats that can be exported."""

from typing import NamedTuple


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


class Exported(NamedTuple):
    rows: int
    notes: list[str]  # what the file leaves out or still needs
