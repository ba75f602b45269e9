"""The tidy table: a row for each bin and class."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamer.base.text import iso
from streamer.counting.facts import OUTCOMES
from streamer.exports import arrow
from streamer.exports.arrow import REAL, TEXT, WHOLE
from streamer.exports.metadata import Metadata
from streamer.store.bins import CLASS_COLUMNS, Bin
from streamer.store.query import By
from streamer.store.selection import Selection

_DEPTHS = {"depth_top_m": REAL, "depth_bottom_m": REAL, "cast": WHOLE, "direction": TEXT}


def table(selection: Selection, by: By) -> tuple[Any, Iterator[Any]]:
    """An Arrow schema, and record batches."""
    sensors = [] if by == "depth" else selection.sensor_names()
    schema = pa.schema(
        {"source": TEXT, "run": TEXT, "part": WHOLE, "station": TEXT, "start": TEXT, "end": TEXT}
        | dict.fromkeys(("lat", "lon", "depth_m"), REAL)
        | (_DEPTHS if by == "depth" else {})
        | {"volume_ml": REAL, "sampled_ml": REAL, "dilution": REAL, "class": TEXT, "kind": TEXT}
        | {name: WHOLE if name in ("count", "checked_count", "person_count") else REAL for name in CLASS_COLUMNS}
        | {"reason": TEXT}
        | {f"frames_{outcome}": WHOLE for outcome in OUTCOMES}
        | {f"sensor_{name}": REAL for name in sensors}
        | dict.fromkeys(("notes", "model", "software", "settings", "amendments"), TEXT)
    )

    def batches() -> Iterator[Any]:
        for bins in selection.bins(by):
            classes, cells = bins.table, [_cells(each) for each in bins]
            rows, places = classes.listed.nonzero()
            own = {"class": classes.names, "kind": classes.kinds}
            columns = {name: pa.array(values, TEXT).take(places) for name, values in own.items()}
            columns |= {name: values[rows, places] for name, values in classes.columns.items()}
            columns["reason"] = classes.reasons[rows, places]
            same = selection.provenance(bins.part)
            for field in (field for field in schema if field.name not in columns and field.name not in same):
                columns[field.name] = pa.array([each.get(field.name) for each in cells], field.type).take(rows)
            yield arrow.batch(schema, columns, same, len(rows))

    return schema, batches()


def _cells(each: Bin) -> dict[str, Any]:
    """What a bin's rows share."""
    total, sensors, (lat, lon) = each.total, each.sensors, each.position or (None, None)
    return (
        {"source": each.run.source, "run": each.run.name, "part": each.part.number, "station": each.station}
        | {"start": iso(each.start), "end": iso(each.end), "lat": lat, "lon": lon, "depth_m": sensors.get("depth_m")}
        | dict(zip(_DEPTHS, (*(each.layer or (None, None)), each.cast, each.direction), strict=True))
        | {name: total.get(name) for name in ("volume_ml", "sampled_ml", "dilution")}
        | {f"frames_{outcome}": count for outcome, count in total["frames"].items()}
        | {f"sensor_{name}": mean for name, mean in sensors.items()}
        | {"notes": each.remarks}
    )


def write(selection: Selection, metadata: Metadata, path: Path) -> int:
    with path.open("wb") as file:
        return arrow.write_csv(file, *table(selection, selection.query.binning("time")))
