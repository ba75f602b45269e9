"""What each netCDF variable means, and its value in a bin."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamer.counting.facts import OUTCOMES
from streamer.exports.sheets import one_line
from streamer.store.bins import CLASS_COLUMNS, Bin
from streamer.store.selection import Selection

SECONDS = "seconds since 1970-01-01T00:00:00Z"


class Meaning(NamedTuple):
    name: str
    long_name: str
    units: str
    kind: str = "f8"
    axis: str | None = None  # the dimension of names that it also runs along

    @property
    def attributes(self) -> dict[str, str]:
        named = {"long_name": self.long_name, "units": self.units}
        return {key: value for key, value in named.items() if value} | _STANDARD.get(self.name, {})


Values = Iterator[tuple[Meaning, Any]]

_CLOCK = {"calendar": "standard", "units_metadata": "leap_seconds: none"}
_STANDARD = {
    "time": {"standard_name": "time", "axis": "T", **_CLOCK},
    "time_start": _CLOCK,
    "time_end": _CLOCK,
    "latitude": {"standard_name": "latitude", "axis": "Y"},
    "longitude": {"standard_name": "longitude", "axis": "X"},
    "depth": {"standard_name": "depth", "axis": "Z", "positive": "down"},
    "sensor_temperature_c": {
        "standard_name": "sea_water_temperature",
        "units": "degree_C",
        "units_metadata": "temperature: on_scale",
    },
    "sensor_salinity": {"standard_name": "sea_water_practical_salinity", "units": "1"},
    "sensor_conductivity_s_m": {"standard_name": "sea_water_electrical_conductivity", "units": "S m-1"},
    "sensor_pressure_dbar": {"standard_name": "sea_water_pressure_due_to_sea_water", "units": "dbar"},
    "sensor_sound_speed_m_s": {"standard_name": "speed_of_sound_in_sea_water", "units": "m s-1"},
}
_PLACE = (
    Meaning("time", "middle of the time covered", SECONDS),
    Meaning("time_start", "start of the time covered", SECONDS),
    Meaning("time_end", "end of the time covered", SECONDS),
    Meaning("latitude", "latitude near the middle of the time covered", "degrees_north"),
    Meaning("longitude", "longitude near the middle of the time covered", "degrees_east"),
)
_WATER = (
    Meaning("depth", "mean depth, or the middle of a depth bin", "m"),
    Meaning("depth_top", "top of the depth bin", "m"),
    Meaning("depth_bottom", "bottom of the depth bin", "m"),
    Meaning("volume", "fluid imaged in the frames that were analysed", "mL"),
    Meaning("sampled_volume", "water that the fluid imaged stands for, after any dilution", "mL"),
    Meaning("dilution", "volume of fluid imaged for each volume of seawater", "1"),
    *(Meaning(f"frames_{outcome}", f"frames {outcome}", "1", "i4") for outcome in OUTCOMES),
)
_LOW, _HIGH = "lower 95% limit of the", "upper 95% limit of the"
# In the order of `CLASS_COLUMNS`.
_FIGURES = (
    Meaning("count", "count of {}, by the model", "1", "i4"),
    Meaning("concentration", "concentration of {} in the water sampled", "L-1"),
    Meaning("concentration_low", f"{_LOW} concentration of {{}}", "L-1"),
    Meaning("concentration_high", f"{_HIGH} concentration of {{}}", "L-1"),
    Meaning("corrected_count", "count of {}, corrected for the model's confusions", "1"),
    Meaning("corrected_count_low", f"{_LOW} corrected count of {{}}", "1"),
    Meaning("corrected_count_high", f"{_HIGH} corrected count of {{}}", "1"),
    Meaning("corrected_concentration", "concentration of {}, corrected for the model's confusions", "L-1"),
    Meaning("corrected_concentration_low", f"{_LOW} corrected concentration of {{}}", "L-1"),
    Meaning("corrected_concentration_high", f"{_HIGH} corrected concentration of {{}}", "L-1"),
    Meaning("biovolume", "biovolume of {} in the water sampled", "mm3 L-1"),
    Meaning("checked_count", "objects counted as {} that a person has labelled", "1", "i4"),
    Meaning("person_count", "objects that a person has labelled as {}", "1", "i4"),
)
_PEOPLE = 2
_TEXTS = {
    "trajectory_id": "source, run and part",
    "profile_id": "source, run, part, start and cast",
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


def texts(**values: str | None) -> Values:
    return ((Meaning(name, _TEXTS[name], "", "str"), value and one_line(value)) for name, value in values.items())


def place(each: Bin) -> Values:
    values = (each.start + each.end) / 2, each.start, each.end, *(each.position or (None, None))
    return zip(_PLACE, values, strict=True)


class Variables:
    """Groups have a dimension of their own, so that a sum over classes counts nothing twice."""

    def __init__(self, selection: Selection) -> None:
        schemes = selection.schemes.values()
        classes = [*(name for scheme in schemes for name in scheme.classes), *selection.person_labels]
        groups = [name for scheme in schemes for name in scheme.groups]
        # For each dimension of names, each name's place along it.
        self.axes = {
            axis: {name: number for number, name in enumerate(filter(selection.wants, dict.fromkeys(names)))}
            for axis, names in (("class", classes), ("group", groups))
        }
        figures = _FIGURES[: None if selection.person_labels else -_PEOPLE]
        kinds = ("class", "", "the class"), ("group", "group_", "the group"), (None, "total_", "all objects")
        self._figures = {
            axis: [Meaning(prefix + m.name, m.long_name.format(what), m.units, m.kind, axis) for m in figures]
            for axis, prefix, what in kinds
        }
        self._sensors: dict[str, Meaning] = {}

    def measures(self, each: Bin) -> Values:
        body, sensors, figures = each.total, each.sensors, each.figures
        volumes = body["volume_ml"], body["sampled_ml"], body.get("dilution")
        water = sensors.pop("depth_m", None), *(each.layer or (None, None)), *volumes, *body["frames"].values()
        yield from zip(_WATER, water, strict=True)
        yield from texts(reason=each.part.misfit or body.get("reason"), notes=each.remarks)
        yield from ((self._sensor(name), mean) for name, mean in sensors.items())
        totals = zip(self._figures[None], map(figures.columns.get, CLASS_COLUMNS), strict=False)
        for meaning, values in totals:
            if values is not None and not np.isnan(values[each.row, -1]):
                yield meaning, values[each.row, -1]
        names, kinds, columns, _, _ = figures.table
        for axis, places in self.axes.items():
            own = [n for n, kind in enumerate(kinds) if (kind == "group") == (axis == "group")]
            grid = np.full((len(columns), len(places)), np.nan)
            grid[:, [places[names[n]] for n in own]] = [values[each.row, own] for values in columns.values()]
            yield from (pair for pair in zip(self._figures[axis], grid, strict=False) if not np.isnan(pair[1]).all())

    def _sensor(self, name: str) -> Meaning:
        """A variable's name has only letters, digits and underscores, and is distinct even if case is ignored."""
        if name not in self._sensors:
            safe = f"sensor_{re.sub('[^a-z0-9]+', '_', name.lower())[:100]}"
            while any(safe == other.name for other in self._sensors.values()):
                safe += "_"
            self._sensors[name] = Meaning(safe, f"mean of the sensor {one_line(name)}", "")
        return self._sensors[name]
