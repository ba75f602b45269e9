"""One stored run, with its amendments and reclassifications applied."""

import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from streamer import __version__
from streamer.counting.casts import find_casts
from streamer.counting.correction import Mix
from streamer.counting.facts import Part, RunState, Water
from streamer.counting.figures import Scheme, misfit_of
from streamer.counting.tally import SIGHTING, TABLES, WATER, Facts, Sums, Tally, accumulated, class_keys, joined
from streamer.store.amendments import Amended, Amendment, Interval, standing
from streamer.store.cache import Arrays, cached
from streamer.store.reclassified import Recount
from streamer.store.schema import IN_SEGMENT, SIGHTINGS, Segment, read_water, text

if TYPE_CHECKING:
    from streamer.store.folder import Folder

# Each roll-up's tables, the length of time that a row pools, and whether it keeps metres of depth apart.
ROLLUPS = {"hours": (TABLES, 3600, False), "depths": (("counts",), 21_600, True)}
# Until parts are numbered for readers, a stretch's part is its recorded one times this, plus its recount's place.
_RECOUNTS = 2**10
_GONE = "problems", "an object's picture is gone, so it counts as unknown"
_VERDICT = "ifnull(probability, 0), (unsure OR is_foreign) IS 0, is_foreign IS 1, ifnull(top_classes, '')"
# With `top` as the bytes that SQLite gives.
_AS_READ = np.dtype([*SIGHTING.descr[:-1], ("top", f"S{SIGHTING['top'].itemsize}")])
_VERDICT_FIELDS = ["probability", "named", "foreign", "top"]


@dataclass(frozen=True, eq=False)
class ShownPart:
    """A part as readers see it: what one model now counts of a run, with one choice of the counting settings."""

    run: "Run"
    number: int
    recorded: Part  # the latest that it holds, with the model that now counts it
    scheme: Scheme
    misfit: str | None
    objects: int
    pieces: list[int]

    @property
    def model(self) -> str | None:
        return self.recorded.model

    @property
    def kind(self) -> tuple[object, ...]:
        """Only parts that agree in this are pooled."""
        return self.run.source, self.recorded.method, bool(self.misfit)

    def counted_as(self, sightings: Any) -> Any:
        """Names, for some of its sightings."""
        return np.array(self.scheme.classes, object)[class_keys(sightings) * (not self.misfit) - 1]

    def provenance(self, software: str) -> dict[str, str | None]:
        settings, amendment = (self.recorded.settings or {}) | {"window_s": self.run.window_s}, self.run.amendment
        amended = None if amendment == Amendment() else text(amendment)
        return {"model": self.model, "software": software, "settings": text(settings), "amendments": amended}


class _Outline(NamedTuple):
    state: RunState
    parts: list[Part]
    recounts: list[Recount]
    segments: list[Segment]
    pooled: list[Segment]  # see `format1`


@dataclass
class Run:
    """It is read as it stood at one moment, when its facts were first asked for. Times in and out are amended ones."""

    folder: "Folder"
    history: list[Amended]
    recounts: list[Recount]  # the oldest first
    id: int
    source: str
    name: str
    open: bool
    recorded_start: float | None
    recorded_end: float | None
    window_s: float
    recorded_objects: int

    @property
    def names(self) -> tuple[str, str]:
        return self.name, f"{self.source}/{self.name}"

    @cached_property
    def amendment(self) -> Amendment:
        return standing(self.history)

    @property
    def extent(self) -> Interval | None:
        if self.recorded_start is None or self.recorded_end is None:
            return None
        return self.recorded_start + self.amendment.shift_s, self.recorded_end + self.amendment.shift_s

    @cached_property
    def outline(self) -> _Outline:
        with _transaction(db := self.folder.db):
            (state,) = db.execute("SELECT state FROM runs WHERE id = ?", (self.id,)).fetchone()
            segments = [Segment(*row[1:]) for row in db.execute("SELECT * FROM segments WHERE run_id = ?", (self.id,))]
            found = vars(self)["outline"] = _Outline(
                msgspec.json.decode(state, type=RunState),
                read_parts(db, self.id),
                [recount.standing(db, self.id) for recount in self.recounts],
                [segment for segment in segments if segment.first >= 0],
                [segment for segment in segments if segment.first < 0],
            )
            # What may yet change is read now.
            window, self._held = found.state.windows.open, dict[int, Facts]()
            settled = min(found.state.stretches - 1, window.first or 0 if window else found.state.stretches)
            if not found.state.closed:
                self._held = {each.first: self._facts(each) for each in found.segments if each.stop > settled}
        return found

    @property
    def frame_ml(self) -> float | None:
        """The volume of each frame that has none of its own."""
        state, amendment = self.outline.state, self.amendment
        if amendment.total_volume_ml:
            return amendment.total_volume_ml / max(state.span, 1)
        return None if amendment.volume_ml else amendment.frame_ml or state.frame_ml

    @cached_property
    def parts(self) -> list[ShownPart]:
        """Reclassifying joins the recorded parts that now have the same model and settings."""
        water = joined([self._rollup(segment, "hours", ()) for segment in self.outline.segments]).water
        found: dict[object, tuple[Part, list[int]]] = {}
        order = np.lexsort((water["number"], water["part"] // _RECOUNTS))
        for piece in dict.fromkeys(water["part"][order].astype(int).tolist()):
            number, recount = divmod(piece, _RECOUNTS)
            part = self.outline.parts[number - 1]
            part = Part(self.recounts[recount - 1].model, part.settings) if recount else part
            key = (part.method, part.wrong_scale) if self.recounts else number
            found[key] = part, [*found.get(key, (part, []))[1], piece]
        parts = []
        for number, (part, pieces) in enumerate(found.values(), 1):
            own, number = water[_among(water["part"], pieces)], number if self.recounts else pieces[0] // _RECOUNTS
            figures = self.folder.scheme(part.model), misfit_of(part, own), int(own["objects"].sum())
            parts.append(ShownPart(self, number, part, *figures, pieces))
        return parts

    def part_of(self, water: int, recorded_part: int) -> ShownPart | None:
        piece = self._piece(water, recorded_part)
        return next((part for part in self.parts if piece in part.pieces), None)

    def is_recounted(self, water: int, recorded_part: int) -> bool:
        return self._piece(water, recorded_part) % _RECOUNTS > 0

    def facts(self, segment: Segment) -> Facts:
        """Not yet settled."""
        facts = self._facts(segment)
        return facts._replace(stretches=self._numbered(facts.stretches))

    def counted_as(self, facts: Facts) -> Any:
        """Each sighting's name."""
        names, parts = np.empty(len(facts.sightings), object), facts.stretches.water["part"][facts.sightings["row"]]
        for part in self.parts:
            names[parts == part.number] = part.counted_as(facts.sightings[parts == part.number])
        return names

    def rollup(self, segment: Segment, kind: str, tables: Collection[str]) -> Tally:
        """Not yet settled."""
        return self._numbered(self._rollup(segment, kind, tables))

    def mix(self, part: ShownPart) -> Mix | None:
        """It is estimated once for the whole part, whatever a query chooses of that."""
        if not (correction := part.scheme.correction):
            return None

        def make() -> Arrays:
            tallies = (self.rollup(segment, "hours", ["evidence"]) for segment in self.outline.segments)
            own = accumulated((tally.take(tally.water["part"] == part.number) for tally in tallies), lambda water: ())
            return {"mix": correction.mix(own.tables["evidence"])}

        stamps = blake2b(text([segment.stamp for segment in self.outline.segments]).encode()).hexdigest()
        return Mix(*self._cached(f"mix{part.number}", stamps, make)["mix"])

    @cached_property
    def casts(self) -> Any:
        """For each stretch that has depths of its own: its number, its cast's, and that cast's direction."""
        query = (
            "SELECT number, boot, last_frame, shallowest_m, deepest_m FROM water"
            " WHERE run_id = ? AND number < ? AND deepest_m IS NOT NULL ORDER BY number"
        )
        stored = self.folder.db.execute(query, (self.id, self.outline.state.stretches)).fetchall()
        rows = np.array(stored, float).reshape(-1, 5)
        places = np.unique(rows[:, 1:3], axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(places, kind="stable")
        ends, first = find_casts(zip(places[order].tolist(), *rows[order, 3:].T.tolist(), strict=True))
        before = np.searchsorted(ends, places)
        return rows[:, 0], before + 1, first * (-1) ** before

    def fill_cache(self, only_latest: bool = False) -> None:
        for segment in self.outline.segments[-3:-1] if only_latest else self.outline.segments:
            for kind in ROLLUPS:
                self._rollup(segment, kind, ())
        for part in () if only_latest else self.parts:
            self.mix(part)

    def _numbered(self, tally: Tally) -> Tally:
        water = tally.water.copy()
        water["run"], water["part"] = self.id, np.nan
        for part in self.parts:
            water["part"][_among(tally.water["part"], part.pieces)] = part.number
        return replace(tally, water=water)

    def _piece(self, water: int, part: int) -> int:
        recorded = self.outline.parts[part - 1]
        for place, recount in reversed(list(enumerate(self.outline.recounts, 1))):
            if water in recount.covered:
                return part * _RECOUNTS + place * (recount.model != recorded.model or bool(recorded.wrong_scale))
        return part * _RECOUNTS

    def _rollup(self, segment: Segment, kind: str, tables: Collection[str]) -> Tally:
        def make() -> Arrays:
            all_tables, span_s, by_depth = ROLLUPS[kind]
            water = (tally := self._facts(segment).tally(all_tables)).water
            keys = water["part"], water["unmeasured"], water["start"] // span_s, np.floor(water["top_m"]) * by_depth
            return _arrays(tally.pooled(*keys[: 3 + by_depth]))

        return self._tally(self._cached(f"{segment.first}.{kind}", segment.stamp, make, ("water", *tables)))

    def _facts(self, segment: Segment) -> Facts:
        def make() -> Arrays:
            stretches, sightings = self._read(segment)
            return _arrays(stretches) | {"sightings": (sightings.view(np.uint8),)}

        if self.outline and segment.first in self._held:
            return self._held[segment.first]
        arrays = self._cached(f"{segment.first}.facts", segment.stamp, make)
        sightings = arrays.pop("sightings")[0].view(SIGHTING)
        return Facts(self._tally(arrays), sightings)

    def _tally(self, arrays: Arrays) -> Tally:
        tables = {name: Sums(*each) for name, each in arrays.items() if name != "water"}
        names = [_GONE, *self.outline.state.texts] if "texts" in tables else []
        return Tally(arrays["water"][0].view(WATER), tables, names)

    def _cached(
        self, name: str, stamp: object, make: Callable[[], Arrays], wanted: Collection[str] | None = None
    ) -> Arrays:
        view, reading = self._reading
        return cached(self.folder.cache / f"{self.id}{view}.{name}", f"{stamp} {reading}", make, wanted)

    @cached_property
    def _reading(self) -> tuple[str, str]:
        """What tells this way of reading the run from others: a file's name, and a stamp for all else."""
        view = "-amended" * bool(self.history) + "".join(f"-{recount.model}" for recount in self.recounts[-1:])
        return view, text([__version__, WATER.names, SIGHTING.names, self.amendment, self.outline.recounts])

    def _read(self, segment: Segment) -> Facts:
        query = (
            "SELECT id, seen.water, seen.water = objects.water OR seen.water < 0, weight, variance, 1,"
            f" coalesce(esd_um, 0), coalesce(biovolume_um3, 0), suspect, width IS NOT NULL, {_VERDICT}"
            f" FROM {SIGHTINGS} LEFT JOIN verdicts ON verdicts.object_id = id WHERE {IN_SEGMENT}"
        )
        with _transaction(db := self.folder.db):
            stretches = read_water(db, self.id, segment.first, segment.stop)
            sightings = np.fromiter(db.execute(query, (self.id, *segment.bounds)), _AS_READ)
        stretches = [water for water in stretches if not self.amendment.excludes(water.start)]
        numbers = np.array([water.number for water in stretches], int)
        sightings = sightings[np.isin(sightings["row"], numbers)]
        rows = np.searchsorted(numbers, sightings["row"])
        for water in stretches:
            water.part = self._piece(water.number if water.number >= 0 else water.last_frame, water.part)
            water.sums = {number + 1: sums for number, sums in water.sums.items()}
            if self.history:
                self.amendment.apply(water)
        if self.amendment.um_per_px:
            scale = sightings["scale"] = np.array([self.amendment.scale(water.um_x) for water in stretches])[rows]
            sightings["esd_um"] = np.round(sightings["esd_um"] * scale, 4)
            sightings["biovolume_um3"] = np.round(sightings["biovolume_um3"] * scale**3, 4)
        places = np.array([water.part % _RECOUNTS for water in stretches], int)[rows]
        for place in np.unique(places[places > 0]):
            self._recount(sightings, np.flatnonzero(places == place), self.recounts[place - 1].model, stretches, rows)
        facts = Facts.of(stretches, sightings.view(SIGHTING), ())
        for row, water in enumerate(stretches):
            if water.pooled_cast:
                facts.stretches.water["cast"][row], facts.stretches.water["direction"][row] = water.pooled_cast
        return facts

    def _recount(self, sightings: Any, which: Any, model: str, stretches: list[Water], rows: Any) -> None:
        """Put a later model's verdicts in place of the first."""
        ids, kind = sightings["id"][which], np.dtype([(name, _AS_READ[name]) for name in ("id", *_VERDICT_FIELDS)])
        query = f"SELECT value, {_VERDICT} FROM json_each(?) LEFT JOIN verdicts ON object_id = value"
        verdicts = np.fromiter(self.folder.reclassified[model].execute(query, (text(ids.tolist()),)), kind)
        for name in _VERDICT_FIELDS:
            sightings[name][which] = verdicts[name]
        gone = which[sightings["pictured"][which] & (verdicts["top"] == b"")]
        sightings["pictured"][gone] = False
        for row in rows[gone].tolist():
            stretches[row].add_sum(0, 0.0)


def read_parts(db: sqlite3.Connection, run_id: int) -> list[Part]:
    rows = db.execute("SELECT model, settings, wrong_scale FROM parts WHERE run_id = ? ORDER BY number", (run_id,))
    return [Part(model, msgspec.json.decode(settings), wrong_scale) for model, settings, wrong_scale in rows]


def _arrays(tally: Tally) -> Arrays:
    return {"water": (tally.water.view(float),), **tally.tables}


def _among(values: Any, few: list[int]) -> Any:
    return (values[:, None] == few).any(axis=1)


@contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    """None lasts long, so a live daemon is not hindered."""
    db.execute("SAVEPOINT reading")
    try:
        yield
    finally:
        if db.in_transaction:
            db.execute("RELEASE reading")
