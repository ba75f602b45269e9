"""Stored objects: those of a query in pages, and any by their ids."""

from collections.abc import Iterator, Sequence
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np

from streamer.base.pixel_size import PixelSize
from streamer.base.progress import progress_bar
from streamer.base.records import UNKNOWN, Organism, best_class
from streamer.counting.figures import nulled, per_litre
from streamer.counting.windows import NEAR_S
from streamer.store.bins import Bin
from streamer.store.folder import Folder
from streamer.store.identity import ID_FIELDS, object_id
from streamer.store.picture_queries import pictured
from streamer.store.run import Run, ShownPart
from streamer.store.schema import AMONG, OBJECT_FIELDS, text
from streamer.store.selection import Selection

_PAGE = 8192
_POWERS = {"esd_um": 1, "length_um": 1, "width_um": 1, "area_um2": 2, "biovolume_um3": 3}
# How many segments to look through for the newest of a rare class.
_MOST_SEGMENTS = 12

# `Organism`'s fields, and id, object_id, person_label, person, station and adds_per_litre.
Columns = dict[str, Sequence[Any]]


def pages(selection: Selection) -> Iterator[tuple[Bin, Columns]]:
    """The chosen objects, with their sample: one part of a run, or its time at one station if stations are chosen."""
    query, sample_by = selection.query, "station" if selection.query.by == "station" else "run"
    at_stations = sample_by == "station" or bool(query.stations)
    with progress_bar("Exporting", "object", sum(run.recorded_objects for run in selection.runs)) as bar:
        for found in selection.bins(sample_by, tables=("counts", "texts")):  # type: ignore[arg-type]
            run, samples = found.part.run, list(found)
            labels = {each[0]: each[2:] for each in selection.labels.get(run.id, ())}
            for read in selection.facts(run):
                (stretches, sightings), first = read(), [sample.start for sample in samples]
                water = stretches.water[["part", "start", "unmeasured"]][sightings["row"]]
                places = (np.searchsorted(first, water["start"] + NEAR_S, "right") - 1) * at_stations
                own = (water["part"] == found.part.number) & (places >= 0) & (water["start"] < samples[-1].end)
                for place in np.unique(places[own]).tolist():
                    rows = np.flatnonzero(own & (places == place))
                    for some in np.array_split(rows, -(-len(rows) // _PAGE)):
                        bar.update(len(some))
                        page = _columns(selection, samples[place], sightings[some], water[some], labels)
                        if (page := _chosen(selection, samples[place], page))["id"]:
                            yield samples[place], page


def _columns(selection: Selection, sample: Bin, sightings: Any, water: Any, labels: dict[int, Any]) -> Columns:
    run, ids, count = sample.run, sightings["id"].tolist(), len(sightings)
    query = f"SELECT {', '.join(OBJECT_FIELDS)} FROM json_each(?) CROSS JOIN objects ON objects.id = value"
    found: Columns = {"source": [run.source] * count, "run": [run.name] * count, "id": ids}
    found |= dict(zip(OBJECT_FIELDS, zip(*run.folder.db.execute(query, (text(ids),)), strict=True), strict=True))
    for name, power in _POWERS.items() if run.amendment.um_per_px else ():
        found[name] = nulled(np.round(np.array(found[name], float) * sightings["scale"] ** power, 4))
    for name, given in zip(("lat", "lon"), selection.position or (), strict=False):
        found[name] = [given if value is None else value for value in found[name]]
    if shift_s := run.amendment.shift_s:
        found["time"] = [time + shift_s for time in found["time"]]
    classes, judged = sample.part.scheme.classes, sightings["top"][:, 0, 1] > 0
    weights = sightings["weight"] * ((water["unmeasured"] == 0) | bool(run.frame_ml))
    checks = [labels.get(number, (None, None)) for number in ids]
    return found | {
        "label": np.array([None, *classes], object)[(sightings["top"][:, 0, 0] + 1) * judged].tolist(),
        "probability": nulled(np.where(judged, sightings["probability"], np.nan)),
        "counted_as": sample.part.counted_as(sightings).tolist(),
        "person_label": [label for label, _ in checks],
        "person": [person for _, person in checks],
        "station": selection.stations_at(water["start"]),
        "adds_per_litre": nulled(per_litre(weights[None], sample.figures.water[sample.row : sample.row + 1])[0]),
    }


def _chosen(selection: Selection, sample: Bin, page: Columns) -> Columns:
    if selection.names is not None:
        names = selection.counted_as(sample.part.scheme)
        labels = names | selection.names
        wanted = [a in names or b in labels for a, b in zip(page["counted_as"], page["person_label"], strict=True)]
        page = {name: list(compress(column, wanted)) for name, column in page.items()}
    return page | {"object_id": list(map(object_id, page["id"], *(page[name] for name in ID_FIELDS)))}


def organisms(page: Columns) -> Iterator[Organism]:
    page = page | {"suspect": list(map(bool, page["suspect"]))}
    return map(Organism._make, zip(*(page[name] for name in Organism._fields), strict=True))


def newest_pictured(selection: Selection, names: Sequence[str], count: int) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {name: [] for name in names}
    runs = sorted(selection.runs, key=lambda run: run.extent or (), reverse=True)
    places = ((run, read) for run in runs for read in selection.facts(run, newest_first=True))
    for run, read in islice(places, _MOST_SEGMENTS):
        if not (lacking := [name for name in names if len(found[name]) < count]):
            break
        counted_as = run.counted_as(facts := read()).tolist()
        for name in lacking:
            members = {member for part in run.parts for member in part.scheme.members(name)}
            ids = facts.sightings["id"][np.fromiter(map(members.__contains__, counted_as), bool)][::-1].tolist()
            found[name] += pictured(run.folder.db, ids, count - len(found[name]))
    return found


class StoredObject(NamedTuple):
    run: Run
    water: int
    recorded_part: int
    excluded: bool
    time: float
    esd_um: float | None
    depth_m: float | None
    pixel_size: PixelSize | None

    @property
    def part(self) -> ShownPart | None:
        return None if self.excluded else self.run.part_of(self.water, self.recorded_part)


def by_id(folder: Folder, ids: Sequence[int]) -> dict[int, StoredObject]:
    query = (
        "SELECT id, objects.run_id, number, part, start, time, esd_um, depth_m, um_x, um_y FROM objects"
        f" CROSS JOIN water ON (water.run_id, number) = (objects.run_id, objects.water) WHERE id {AMONG}"
    )
    rows, found = folder.db.execute(query, (text(ids),)).fetchall(), {}
    runs = {run.id: run for run in folder.runs(ids={row[1] for row in rows})}
    for number, run_id, water, part, start, time, esd_um, depth_m, um_x, um_y in rows:
        amendment = runs[run_id].amendment
        scale = amendment.scale(um_x)
        sizes = esd_um and round(esd_um * scale, 4), depth_m, um_x and PixelSize(um_x * scale, um_y * scale)
        excluded = amendment.excludes(start)
        found[number] = StoredObject(runs[run_id], water, part, excluded, time + amendment.shift_s, *sizes)
    return found


def counted_by(folder: Folder, model: str | None, ids: Sequence[int], only_fitting: bool = False) -> dict[int, str]:
    """What those of these objects count as that this model now counts."""
    objects, found = by_id(folder, ids), {}
    for number, each in objects.items():
        if not (part := each.part) or part.model != model or (only_fitting and part.misfit):
            continue
        db = folder.reclassified[str(model)] if each.run.is_recounted(each.water, each.recorded_part) else folder.db
        query = "SELECT top_classes FROM verdicts WHERE object_id = ? AND NOT (unsure OR is_foreign)"
        top = None if part.misfit else db.execute(query, (number,)).fetchone()
        found[number] = part.scheme.classes[best_class(top[0])] if top else UNKNOWN
    return found
