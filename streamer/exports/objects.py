"""The object table, as CSV or Parquet."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamer.base.records import Organism
from streamer.exports import sheets, specimens
from streamer.exports.selection import Selection
from streamer.store.identity import object_id

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_TYPES = {
    **dict.fromkeys(("source", "run", "boot", "label", "counted_as"), _TEXT),
    **dict.fromkeys(("frame", "field", "x", "y", "width", "height", "suspect"), _WHOLE),
}
SCHEMA = pa.schema(
    [
        ("object_id", _TEXT),
        *((name, _TYPES.get(name, _REAL)) for name in Organism._fields),
        *((name, _TEXT) for name in ("person_label", "person", "station")),
        ("part", _WHOLE),
        *((name, _REAL) for name in ("sample_volume_ml", "dilution", "adds_per_litre")),
        *((name, _TEXT) for name in ("model", "software", "settings", "amendments")),
    ]
)
_GROUP_ROWS = 2**16


def batches(selection: Selection) -> Iterator[Any]:
    """Arrow record batches of a few thousand objects."""
    for sample, page in specimens.pages(selection):
        ids, _, organisms, labels, people = zip(*page, strict=True)
        columns: dict[str, Sequence[object]] = dict(zip(Organism._fields, zip(*organisms, strict=True), strict=True))
        shares = {name: sample.share(name) for name in sample.body["classes"]}
        columns |= {
            "object_id": list(map(object_id, ids, organisms)),
            "person_label": labels,
            "person": people,
            "adds_per_litre": [shares[organism.counted_as] for organism in organisms],
        }
        same: dict[str, object] = {
            "station": sample.stretch.station,
            "part": sample.part.number,
            "sample_volume_ml": sample.body["volume_ml"],
            "dilution": sample.body.get("dilution"),
            **selection.provenance(sample.run, sample.part),
        }
        if not selection.choice.stations and selection.choice.by != "station":
            columns["station"] = selection.stations_at(sample.run, (organism.time for organism in organisms))
        if position := selection.metadata.position:
            for name, given in zip(("lat", "lon"), position, strict=True):
                columns[name] = [given if value is None else value for value in columns[name]]
        arrays = [
            pa.array(columns[name], kind) if name in columns else pa.repeat(pa.scalar(same[name], kind), len(page))
            for name, kind in zip(SCHEMA.names, SCHEMA.types, strict=True)
        ]
        yield pa.record_batch(arrays, schema=SCHEMA)


def write_csv(selection: Selection, path: Path) -> int:
    from pyarrow import csv

    written = 0
    with path.open("wb") as file:
        file.write(f"{sheets.line(SCHEMA.names)}\n".encode())
        for batch in batches(selection):
            arrays = [batch[0], *(_inert(array) if array.type == _TEXT else array for array in batch.columns[1:])]
            csv.write_csv(pa.record_batch(arrays, schema=SCHEMA), file, csv.WriteOptions(include_header=False))
            written += len(batch)
    return written


def write_parquet(selection: Selection, path: Path) -> int:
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


def _inert(array: Any) -> Any:
    texts = pc.unique(array).drop_null()
    safe = [sheets.inert(text) for text in texts.to_pylist()]
    return array if safe == texts.to_pylist() else pa.array(safe, _TEXT).take(pc.index_in(array, texts))
