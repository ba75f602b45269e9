"""The object table, as CSV or Parquet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamer.base.records import Organism
from streamer.exports import arrow
from streamer.exports.arrow import REAL, TEXT, WHOLE
from streamer.exports.metadata import Metadata
from streamer.store.objects import pages
from streamer.store.selection import Selection

SCHEMA = pa.schema(
    {"object_id": TEXT}
    | dict.fromkeys(Organism._fields, REAL)
    | dict.fromkeys(("source", "run", "boot", "label", "counted_as"), TEXT)
    | dict.fromkeys(("frame", "field", "x", "y", "width", "height", "suspect"), WHOLE)
    | {"person_label": TEXT, "person": TEXT, "station": TEXT, "part": WHOLE}
    | dict.fromkeys(("sample_volume_ml", "sampled_ml", "dilution", "adds_per_litre"), REAL)
    | dict.fromkeys(("model", "software", "settings", "amendments"), TEXT)
)
_GROUP_ROWS = 2**16


def batches(selection: Selection) -> Iterator[Any]:
    """Arrow record batches of a few thousand objects."""
    for sample, page in pages(selection):
        same = {"part": sample.part.number, "sample_volume_ml": sample.total["volume_ml"]}
        same |= {name: sample.total.get(name) for name in ("sampled_ml", "dilution")}
        yield arrow.batch(SCHEMA, page, same | selection.provenance(sample.part), len(page["id"]))


def write_csv(selection: Selection, metadata: Metadata, path: Path) -> int:
    with path.open("wb") as file:
        return arrow.write_csv(file, SCHEMA, batches(selection))


def write_parquet(selection: Selection, metadata: Metadata, path: Path) -> int:
    from pyarrow import parquet

    written, waiting = 0, []
    with path.open("wb") as file, parquet.ParquetWriter(file, SCHEMA, compression="zstd") as writer:
        for batch in batches(selection):
            waiting.append(batch)
            written += len(batch)
            # The writer keeps a description of each row group, so they must not be small.
            if sum(map(len, waiting)) >= _GROUP_ROWS:
                writer.write_table(pa.Table.from_batches(waiting))
                waiting.clear()
        writer.write_table(pa.Table.from_batches(waiting, SCHEMA))
    return written
