"""What each netCDF variable means, and its value in a bin."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from streamer.abundance.tally import OUTCOMES
from streamer.exports.bins import Bin
from streamer.exports.counts import class_rows, row_of
from streamer.exports.selection import Selection

SECONDS = "seconds since 1970-01-01T00:00:00Z"


class Meaning(NamedTuple):
    name: str
    long_name: str
    units: str
    kind: str = "f8"
    class_name: str | None = None

    @property
    def attributes(self) -> dict[str, str]:
        named = {"long_name": self.long_name, "units": self.units, "class_name": self.class_name}
        return {key: value for key, value in named.items() if value} | _STANDARD.get(self.name, {})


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
    Meaning("dilution", "volume of fluid imaged for each volume of seawater", "1"),
    *(Meaning(f"frames_{outcome}", f"frames {outcome}", "1", "i4") for outcome in OUTCOMES),
)
_LOW, _HIGH = "lower 95% limit of the", "upper 95% limit of the"
# In the order of a `counts.Row`'s figures.
_FIGURES = (
    Meaning("count", "count of {}, by the model", "1", "i4"),
    Meaning("concentration", "concentration of {} in the fluid imaged", "L-1"),
    Meaning("low_concentration", f"{_LOW} concentration of {{}}", "L-1"),
    Meaning("high_concentration", f"{_HIGH} concentration of {{}}", "L-1"),
    Meaning("seawater_concentration", "concentration of {} before dilution", "L-1"),
    Meaning("low_seawater_concentration", f"{_LOW} concentration of {{}} before dilution", "L-1"),
    Meaning("high_seawater_concentration", f"{_HIGH} concentration of {{}} before dilution", "L-1"),
    Meaning("corrected_count", "count of {}, corrected for the model's confusions", "1"),
    Meaning("low_corrected_count", f"{_LOW} corrected count of {{}}", "1"),
    Meaning("high_corrected_count", f"{_HIGH} corrected count of {{}}", "1"),
    Meaning("corrected_concentration", "concentration of {}, corrected for the model's confusions", "L-1"),
    Meaning("biovolume", "biovolume of {} in the fluid imaged", "mm3 L-1"),
    Meaning("checked_count", "objects counted as {} that a person has labelled", "1", "i4"),
    Meaning("person_count", "objects that a person has labelled as {}", "1", "i4"),
)
_PEOPLE = 2


class Variables:
    """ERDDAP serves a table, so each class has variables of its own, and not a place along a dimension."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._classes: dict[tuple[str, str], list[Meaning]] = {}
        self._names: dict[tuple[str, str], str] = {}

    def place(self, each: Bin) -> Iterator[tuple[Meaning, float | None]]:
        values = (each.start + each.end) / 2, each.start, each.end, *(each.position or (None, None))
        return zip(_PLACE, values, strict=True)

    def measures(self, each: Bin) -> Iterator[tuple[Meaning, float | None]]:
        body = each.body
        water = each.means.get("depth_m"), *(each.layer or (None, None)), body["volume_ml"], body.get("dilution")
        yield from zip(_WATER, (*water, *(body["frames"][outcome] for outcome in OUTCOMES)), strict=True)
        for name, mean in each.means.items():
            if name != "depth_m":
                yield Meaning(f"sensor_{self._safe('sensor', name)}", f"mean of the sensor {name}", ""), mean
        total = row_of("all objects", "total", body | {"count": body["objects"]})
        for row in (total, *class_rows(self._selection, each)):
            yield from zip(self._meanings(row.kind, row.name), row[2:], strict=False)

    def _meanings(self, kind: str, name: str) -> list[Meaning]:
        # A name that only people gave may be a class of another model.
        key = "class" if kind == "label" else kind, name
        if key not in self._classes:
            pattern = "total_{}" if kind == "total" else f"{'group_' * (kind == 'group')}{{}}_{self._safe(*key)}"
            self._classes[key] = [
                Meaning(pattern.format(stem), words.format(name), units, dtype, None if kind == "total" else name)
                for stem, words, units, dtype, _ in _FIGURES[: None if self._selection.labelled_windows else -_PEOPLE]
            ]
        return self._classes[key]

    def _safe(self, kind: str, name: str) -> str:
        """Letters, digits and underscores, and distinct even if case is ignored."""
        if (kind, name) not in self._names:
            plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
            safe = stem = re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")[:100] or kind
            taken, number = {used.lower() for (other, _), used in self._names.items() if other == kind}, 1
            while safe.lower() in taken:
                number += 1
                safe = f"{stem}_{number}"
            self._names[kind, name] = safe
        return self._names[kind, name]
