"""Results in the formats that other tools read. A format's libraries are imported only when it is written."""

from importlib import import_module
from pathlib import Path

from streamer.base.atomic import atomic_path
from streamer.base.errors import InputError
from streamer.exports.formats import FORMATS, Exported
from streamer.exports.metadata import Metadata
from streamer.store.query import Query

__all__ = ["FORMATS", "Exported", "Metadata", "export"]


def export(
    folder: Path,
    format: str,
    out: Path,
    choice: Query | None = None,
    metadata: Metadata | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write one file, whole or not at all. Objects are Parquet if `out` ends in `.parquet`, and otherwise CSV."""
    from streamer.store.folder import Folder
    from streamer.store.selection import Selection

    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. The formats are: {', '.join(FORMATS)}.")
    if ".db" in out.name and folder.resolve() in out.resolve().parents:
        raise InputError(f"{out} could be one of the data folder's own files. Give another name.")
    module, _, function = FORMATS[format].writer.partition(".")
    if out.suffix.lower() in (".parquet", ".pq"):
        if format != "objects":
            raise InputError(f"Only --format objects is written as Parquet. Give a name in {FORMATS[format].suffix}.")
        function = "write_parquet"
    query, metadata = choice or Query(), metadata or Metadata()
    with Folder(folder, query.model) as opened:
        selection = Selection(opened, query, position=metadata.position)
        if len(selection.schemes) > 1:
            models = ", ".join(model or "none" for model in selection.schemes)
            selection.note(f"These runs were counted by different models ({models}), whose counts are kept apart.")
        with atomic_path(out, overwrite) as partial:
            rows = getattr(import_module(f"{__name__}.{module}"), function)(selection, metadata, partial)
    return Exported(rows, list(selection.notes))
