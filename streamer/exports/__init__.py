"""Results in the formats that other tools read. A format's libraries are imported only when it is written."""

from importlib import import_module
from pathlib import Path

from streamer.base.atomic import atomic_path
from streamer.base.errors import InputError
from streamer.exports.metadata import Metadata
from streamer.store.query import FORMATS, Choice, Exported

__all__ = ["FORMATS", "Choice", "Exported", "Metadata", "export"]


def export(
    folder: Path,
    format: str,
    out: Path,
    choice: Choice | None = None,
    metadata: Metadata | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write one file, whole or not at all. Objects are Parquet if `out` ends in `.parquet`, and otherwise CSV."""
    from streamer.exports.selection import select

    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. The formats are: {', '.join(FORMATS)}.")
    if ".db" in out.name and folder.resolve() in out.resolve().parents:
        raise InputError(f"{out} could be one of the data folder's own files. Give another name.")
    module, _, function = FORMATS[format].writer.partition(".")
    if out.suffix.lower() in (".parquet", ".pq"):
        if format != "objects":
            raise InputError(f"Only --format objects is written as Parquet. Give a name in {FORMATS[format].suffix}.")
        function = "write_parquet"
    with select(folder, choice or Choice(), metadata) as selection, atomic_path(out, overwrite) as partial:
        rows = getattr(import_module(f"{__name__}.{module}"), function)(selection, partial)
    return Exported(rows, list(selection.notes))
