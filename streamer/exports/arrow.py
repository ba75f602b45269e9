"""Long tables, a batch of rows at a time."""

from collections.abc import Iterable, Mapping
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streamer.exports import sheets

TEXT, WHOLE, REAL = pa.string(), pa.int64(), pa.float64()


def batch(schema: Any, columns: Mapping[str, Any], same: Mapping[str, object], rows: int) -> Any:
    """`same` has the one value of each other column. NaN becomes an empty cell."""
    arrays = [
        pa.array(columns[name], kind, from_pandas=True)
        if name in columns
        else pa.repeat(pa.scalar(same[name], kind), rows)
        for name, kind in zip(schema.names, schema.types, strict=True)
    ]
    return pa.record_batch(arrays, schema=schema)


def write_csv(file: IO[bytes], schema: Any, batches: Iterable[Any]) -> int:
    written = 0
    file.write(f"{sheets.line(schema.names)}\n".encode())
    for each in batches:
        arrays = [_inert(array) if array.type == TEXT else array for array in each.columns]
        csv.write_csv(pa.record_batch(arrays, schema=schema), file, csv.WriteOptions(include_header=False))
        written += len(each)
    return written


def _inert(array: Any) -> Any:
    formulas = pc.is_in(pc.utf8_slice_codeunits(array, 0, 1), pa.array(sheets.FORMULA_STARTS))
    return pc.if_else(formulas, pc.binary_join_element_wise("'", array, ""), array) if formulas.true_count else array
