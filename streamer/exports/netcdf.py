"""CF netCDF: trajectories, or profiles if binned by depth, as an incomplete multidimensional array."""

import math
import pickle
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import netCDF4
import numpy as np

from streamer import __version__
from streamer.base.text import iso
from streamer.exports.archive import spool
from streamer.exports.coverage import Coverage
from streamer.exports.metadata import Metadata
from streamer.exports.netcdf_variables import Meaning, Variables, place, texts
from streamer.store.bins import Bin
from streamer.store.selection import Selection

_BLOCK = 256
_OBS = "obs"
_COORDINATES = ("time", "latitude", "longitude", "depth")
_FILL = {"f8": math.nan, "i4": -1, "str": ""}

Cells = dict[Meaning, dict[int, Any]]  # each variable's values, by their place in it


class _Series:
    """Gathers the trajectories or profiles. Their bins wait on disk until the dimensions' sizes are known."""

    def __init__(self, waiting: IO[bytes]) -> None:
        self.own: Cells = defaultdict(dict)
        self.lengths: list[int] = []
        self._numbers: dict[str, int] = {}
        self._waiting, self._blocks = waiting, 0
        self._block: Cells = defaultdict(dict)
        self._number = self._first = 0

    def add(self, name: str, own: Iterable[tuple[Meaning, Any]], of_bin: Iterable[tuple[Meaning, Any]]) -> None:
        if (number := self._numbers.setdefault(name, len(self.lengths))) == len(self.lengths):
            self.lengths.append(0)
            _put(self.own, number, own)
        if number != self._number or self.lengths[number] % _BLOCK == 0:
            self._flush()
            self._number, self._first = number, self.lengths[number]
        _put(self._block, self.lengths[number] - self._first, of_bin)
        self.lengths[number] += 1

    def blocks(self) -> Iterator[tuple[int, int, dict[Meaning, Any]]]:
        """A feature's number, where in it the block starts, and each variable's array."""
        self._flush()
        self._waiting.seek(0)
        return (pickle.load(self._waiting) for _ in range(self._blocks))

    def _flush(self) -> None:
        arrays = {meaning: _array(meaning, cells) for meaning, cells in self._block.items()}
        pickle.dump((self._number, self._first, arrays), self._waiting)
        self._blocks += 1
        self._block.clear()


def write(selection: Selection, metadata: Metadata, path: Path) -> int:
    by = selection.query.binning("time")
    feature = "profile" if by == "depth" else "trajectory"
    variables, coverage = Variables(selection), Coverage(selection, metadata)
    with spool(path) as waiting:
        features = _Series(waiting)
        for each in selection.each_bin(by):
            coverage.add(each)
            run, name = each.run, _feature_name(each)
            own = texts(**{f"{feature}_id": name}, source=run.source, run=run.name, **selection.provenance(each.part))
            where = [*place(each), *texts(station=each.station, direction=each.direction)]
            if each.layer:
                features.add(name, [*own, *where], variables.measures(each))
            else:
                features.add(name, own, [*where, *variables.measures(each)])
        try:
            with netCDF4.Dataset(path, "w") as file:
                _fill(file, feature, features, variables)
                _describe(file, feature, coverage)
        except RuntimeError as error:
            raise OSError(f"the netCDF library failed, as it does on a full disk ({error})") from error
    if coverage.unplaced and coverage.placed:
        selection.note(f"{coverage.unplaced:,} bins have no position. Give --lat and --lon if they share one.")
    elif coverage.unplaced:
        selection.note(f"With no position, this is a plain table and not a CF {feature}. Give --lat and --lon.")
    if lacking := metadata.lacking("institution", "info_url"):
        selection.note(f"ERDDAP also needs {lacking}, here or in its datasets.xml.")
    return sum(features.lengths)


def _feature_name(each: Bin) -> str:
    name = f"{each.run.names[1]}/{each.part.number}"
    if each.layer:
        name += f"/{iso(each.start)}" + f"/{each.cast or each.direction}" * bool(each.direction)
    return name


def _put(cells: Cells, at: int, values: Iterable[tuple[Meaning, Any]]) -> None:
    for meaning, value in values:
        if value is not None:
            cells[meaning][at] = value


def _array(meaning: Meaning, cells: dict[int, Any]) -> Any:
    fill, values = _FILL[meaning.kind], np.array(list(cells.values()), object if meaning.kind == "str" else float)
    array = np.full((max(cells) + 1, *values.shape[1:]), fill, values.dtype)
    array[list(cells)] = values
    return np.nan_to_num(array, nan=-1) if meaning.kind == "i4" else array


def _fill(file: Any, feature: str, features: _Series, variables: Variables) -> None:
    file.createDimension(feature, len(features.lengths))
    file.createDimension(_OBS, max(features.lengths))
    for axis, names in variables.axes.items():
        if names:
            file.createDimension(axis, len(names))
            _create(file, Meaning(f"{axis}_name", axis, "", "str"), axis)[:] = np.array(list(names), object)
    for meaning, cells in features.own.items():
        _create(file, meaning, feature)[: max(cells) + 1] = _array(meaning, cells)
    for number, first, arrays in features.blocks():
        for meaning, array in arrays.items():
            if meaning.name not in file.variables:
                # CF puts other dimensions before that of time or depth. The IOOS checker sees a grid otherwise.
                _create(file, meaning, feature, *([meaning.axis] if meaning.axis else []), _OBS)
            file[meaning.name][number, ..., first : first + len(array)] = array.T


def _create(file: Any, meaning: Meaning, *dimensions: str) -> Any:
    if meaning.kind == "str":
        variable = file.createVariable(meaning.name, str, dimensions)
    else:
        # A chunk that lies wholly in a short feature's padding takes no room.
        chunk = [min(len(file.dimensions[name]), _BLOCK) for name in dimensions]
        chunk[0] = 1 if len(chunk) > 1 else chunk[0]
        packing = {"compression": "zlib", "complevel": 1, "chunksizes": chunk, "chunk_cache": 2**19}
        variable = file.createVariable(
            meaning.name, meaning.kind, dimensions, fill_value=_FILL[meaning.kind], **packing
        )
        variable.set_auto_maskandscale(False)
    variable.setncatts(meaning.attributes)
    return variable


def _describe(file: Any, feature: str, coverage: Coverage) -> None:
    metadata = coverage.metadata
    coordinates = [name for name in _COORDINATES if name in file.variables]
    for name, variable in file.variables.items():
        if _OBS in variable.dimensions and name not in coordinates:
            variable.coordinates = " ".join([*coordinates, *(f"{axis}_name" for axis in variable.dimensions[1:-1])])
    attributes: dict[str, Any] = {
        "Conventions": "CF-1.11",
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
