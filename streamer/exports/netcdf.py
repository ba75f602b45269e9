"""CF netCDF: trajectories, or profiles if binned by depth, as an indexed ragged array."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from streamer import __version__
from streamer.exports.bins import Bin, bins
from streamer.exports.describe import Coverage
from streamer.exports.netcdf_variables import Meaning, Variables
from streamer.exports.selection import Selection, iso
from streamer.exports.sheets import one_line

_BLOCK = 512
_OBS = "obs"
_COORDINATES = ("time", "latitude", "longitude", "depth")
_TEXTS = {
    "source": "instrument",
    "run": "tow or sample",
    "station": "station",
    "direction": "direction of the cast",
    "model": "hash of the model that counted",
    "software": "software that counted",
    "settings": "settings as recorded, in JSON",
    "amendments": "later corrections, already applied, in JSON",
    "reason": "why concentrations are missing",
    "notes": "remarks on the counts",
}


class _Table:
    """The variables along one dimension. Each is made when it first has a value, and written a block at a time."""

    def __init__(self, file: Any, dimension: str) -> None:
        self._file, self._dimension = file, file.createDimension(dimension).name
        self._block: dict[Meaning, list[Any]] = defaultdict(lambda: [None] * _BLOCK)
        self.rows = self._written = 0

    def add(self, values: Iterable[tuple[Meaning, object]]) -> None:
        block, row = self._block, self.rows - self._written
        for meaning, value in values:
            if value is not None:
                block[meaning][row] = value
        self.rows += 1
        if row + 1 == _BLOCK:
            self.flush()

    def flush(self) -> None:
        count = self.rows - self._written
        for meaning, values in self._block.items() if count else ():
            variable = self._file.variables.get(meaning.name)
            if variable is None:
                variable = self._create(meaning, count)
            if meaning.kind == "str":
                column = np.array([value or "" for value in values[:count]], object)
            else:
                column = np.array(values[:count], float)
                column = np.nan_to_num(column, nan=-1) if meaning.kind == "i4" else column
            variable[self._written : self.rows] = column
            values[:] = [None] * _BLOCK
        self._written = self.rows

    def _create(self, meaning: Meaning, chunk: int) -> Any:
        if meaning.kind == "str":
            variable = self._file.createVariable(meaning.name, str, self._dimension)
        else:
            fill = None if meaning.name.endswith("_index") else -1 if meaning.kind == "i4" else math.nan
            variable = self._file.createVariable(
                meaning.name, meaning.kind, self._dimension, "zlib", complevel=1, chunksizes=[chunk], fill_value=fill
            )
            # The default is many megabytes for each of a thousand variables.
            variable.set_var_chunk_cache(8 * _BLOCK, 1)
            variable.set_auto_maskandscale(False)
        variable.setncatts(meaning.attributes)
        return variable


def write(selection: Selection, path: Path) -> int:
    try:
        with netCDF4.Dataset(path, "w") as file:
            return _fill(file, selection)
    except RuntimeError as error:
        raise OSError(f"the netCDF library failed, as it does on a full disk ({error})") from error


def _fill(file: Any, selection: Selection) -> int:
    by = selection.choice.binning("time")
    feature = "profile" if by == "depth" else "trajectory"
    features, observations = _Table(file, feature), _Table(file, _OBS)
    variables, coverage = Variables(selection), Coverage(selection)
    index = Meaning(f"{feature}_index", f"which {feature} a bin belongs to", "", "i4")
    numbers: dict[str, int] = {}
    for each in bins(selection, by):
        coverage.add(each)
        run, name = each.run, _feature_name(each)
        of_feature = {"source": run.source, "run": run.name, **selection.provenance(run, each.part)}
        of_bin = {"reason": each.part.misfit or each.body.get("reason"), "notes": each.remarks}
        (of_feature if each.layer else of_bin).update(station=each.stretch.station, direction=each.direction)
        place = list(variables.place(each))
        if name not in numbers:
            numbers[name] = features.rows
            identity = Meaning(f"{feature}_id", f"name of the {feature}", "", "str"), name
            features.add([identity, *_texts(of_feature), *(place if each.layer else ())])
        observations.add(
            [(index, numbers[name]), *(() if each.layer else place), *_texts(of_bin), *variables.measures(each)]
        )
    features.flush()
    observations.flush()
    file[index.name].instance_dimension = feature
    _describe(file, feature, coverage)
    if coverage.unplaced and coverage.placed:
        selection.note(f"{coverage.unplaced:,} bins have no position. Give --lat and --lon if they share one.")
    elif coverage.unplaced:
        selection.note(f"With no position, this is a plain table and not a CF {feature}. Give --lat and --lon.")
    if lacking := selection.metadata.lacking("institution", "info_url"):
        selection.note(f"ERDDAP also needs {lacking}, here or in its datasets.xml.")
    return observations.rows


def _feature_name(each: Bin) -> str:
    name = f"{each.run.names[1]}/{each.part.number}"
    if each.layer:
        name += f"/{iso(each.start)}" + f"/{each.cast or each.direction}" * bool(each.direction)
    return name


def _texts(values: dict[str, str | None]) -> list[tuple[Meaning, object]]:
    return [(Meaning(name, _TEXTS[name], "", "str"), value and one_line(value)) for name, value in values.items()]


def _describe(file: Any, feature: str, coverage: Coverage) -> None:
    metadata = coverage.metadata
    coordinates = [name for name in _COORDINATES if name in file.variables]
    for name, variable in file.variables.items():
        if variable.dimensions == (_OBS,) and name not in (*coordinates, f"{feature}_index"):
            variable.coordinates = " ".join(coordinates)
    attributes: dict[str, Any] = {
        "Conventions": "CF-1.8",
        "title": coverage.title,
        "summary": coverage.summary,
        "source": f"plankton imaging, counted by {coverage.software}",
        "history": f"{iso(round(time.time()))} exported by streamer {__version__}",
        "institution": metadata.institution,
        "creator_name": metadata.creator,
        "creator_email": metadata.email,
        "license": metadata.license,
        "infoUrl": metadata.info_url,
        "time_coverage_start": iso(coverage.start),
        "time_coverage_end": iso(coverage.end),
        "cdm_data_type": "Other",
    }
    if coverage.placed:
        file[f"{feature}_id"].cf_role = f"{feature}_id"
        own = ", ".join(name for name, variable in file.variables.items() if variable.dimensions == (feature,))
        attributes |= {"featureType": feature, "cdm_data_type": feature.title(), f"cdm_{feature}_variables": own}
    file.setncatts({name: value for name, value in attributes.items() if value})
