"""A data folder as tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from streamer.base.errors import InputError
from streamer.base.records import Image
from streamer.exports import counts, objects
from streamer.store import identity
from streamer.store.folder import Folder
from streamer.store.pictures import pictures_of
from streamer.store.query import Query
from streamer.store.selection import Selection


class DataFolder:
    """A data folder, live or not. Each call reads it afresh, with the columns of `streamer export`."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        Folder(self.path).close()

    def counts(self, choice: Query | None = None) -> pd.DataFrame:
        """A row for each bin and class. By default a bin is a run."""
        with self._select(choice) as selection:
            schema, batches = counts.table(selection, selection.query.binning("run"))
            table = pa.Table.from_batches(batches, schema).to_pandas()
        times = {name: pd.to_datetime(table[name], utc=True, format="ISO8601") for name in ("start", "end")}
        return table.assign(**times)

    def objects(self, choice: Query | None = None) -> pd.DataFrame:
        """A row for each object. Millions may not fit in memory: see `object_pages`."""
        with self._select(choice) as selection:
            return _frame(pa.Table.from_batches(objects.batches(selection), objects.SCHEMA))

    def object_pages(self, choice: Query | None = None) -> Iterator[pd.DataFrame]:
        """The same rows, a few thousand at a time."""
        with self._select(choice) as selection:
            yield from map(_frame, objects.batches(selection))

    def picture(self, object_id: str) -> Image | None:
        """An object's crop in 8-bit grey, as the classifier saw it. None if it was not kept."""
        with Folder(self.path) as folder:
            if (number := identity.find(folder.db, object_id)) is None:
                raise InputError(f"{self.path} has no object {object_id!r}.")
            return pictures_of(folder.db, [number]).get(number)

    @contextmanager
    def _select(self, query: Query | None) -> Iterator[Selection]:
        with Folder(self.path, query.model if query else None) as folder:
            yield Selection(folder, query or Query())


def _frame(table: Any) -> pd.DataFrame:
    frame = table.to_pandas()
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True).dt.round("us")
    return frame
