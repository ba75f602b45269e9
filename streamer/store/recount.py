"""Counts one run again from a model's verdicts.

Counts by different models are never mixed. The quota gives up the oldest pictures of the commonest classes, so those
that are left are no fair sample, and neither are the windows that lost none. A run therefore keeps its earlier results
up to its last window with a picture gone, and the rest becomes a part by the new model.
"""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from streamer.base.records import NO_VERDICT, UNKNOWN, Organism
from streamer.classifier.model import Model
from streamer.classifier.novelty import misfit
from streamer.counting.changes import Batch, ClosedWindow
from streamer.counting.state import Part, RunState
from streamer.counting.tally import OUTCOMES, Tally
from streamer.counting.windows import Window
from streamer.store import results, verdicts
from streamer.store.run import Run
from streamer.store.tallies import NewPart, NewWindow, Renamed
from streamer.store.verdicts import StoredWindow

# What to do where pictures are gone: keep the earlier results, or count those objects as unknown.
Missing = Literal["keep", "unknown"]

PICTURES_GONE = "pictures are gone from this stretch"
_NOT_STORED = "the disk failed, and not all of this stretch was stored"
_WINDOWS_AT_ONCE = 200


@dataclass
class Plan:
    """Which windows of a run's first `parts` keep their earlier results."""

    parts: int
    kept: dict[int, str] = field(default_factory=dict)  # why, by the window's number
    kept_in: set[int] = field(default_factory=set)  # parts with such a window
    recounted_in: set[int] = field(default_factory=set)  # parts with another
    reasons: Counter[str] = field(default_factory=Counter)  # of objects
    recounted: int = 0
    judged: int = 0
    foreign: int = 0

    @property
    def misfit(self) -> str | None:
        return misfit(self.foreign, self.judged)

    @property
    def changes_anything(self) -> bool:
        return bool(self.recounted or (self.recounted_in and not self.reasons.total()))


def plan(db: sqlite3.Connection, run: Run, model: Model, parts: int, missing: Missing) -> Plan:
    found, processed, gone_until, windows = Plan(parts), Counter[int](), 0, []
    for part, window, settings in verdicts.stored_windows(run, parts):
        objects, judged, foreign, why = sum(window.tally.counts.values()), 0, 0, None
        processed[part] += window.tally.frames["processed"]
        if not verdicts.counted_by(run, part, model) and not (why := verdicts.wrong_scale(run, settings, model)):
            stored, pictured, judged, foreign = _take_stock(db, run, window)
            why = _NOT_STORED if stored < objects else None
            gone_until = window.number if judged < pictured and missing == "keep" else gone_until
        windows.append((part, window.number, objects, judged, foreign, why))
    for part, number, objects, judged, foreign, why in windows:
        if processed[part] != run.state.parts[part - 1].tally.frames["processed"]:
            why = _NOT_STORED
        if why := why or (PICTURES_GONE if number <= gone_until else None):
            found.kept[number] = why
            found.kept_in.add(part)
            found.reasons[why] += objects
        else:
            found.recounted_in.add(part)
            found.recounted += objects
            found.judged, found.foreign = found.judged + judged, found.foreign + foreign
    # Another instrument's model must not replace counts that have names.
    if found.misfit and any(part.model and not part.misfit for part in run.state.parts[:parts]):
        return Plan(parts, reasons=found.reasons + Counter({found.misfit: found.recounted}))
    return found


def _take_stock(db: sqlite3.Connection, run: Run, window: Window) -> tuple[int, int, int, int]:
    """How many of a window's objects are stored, once had a picture, have a verdict, and look foreign."""
    stored = pictured = judged = foreign = 0
    for rows in run.object_rows(window, "id, width"):
        said = verdicts.recall(db, rows[0][0], rows[-1][0])
        own = [said[object_id].foreign for object_id, _ in rows if object_id in said]
        stored, pictured = stored + len(rows), pictured + sum(width is not None for _, width in rows)
        judged, foreign = judged + len(own), foreign + sum(own)
    return stored, pictured, judged, foreign


class Recounter:
    """Works inside its caller's transaction."""

    def __init__(self, db: sqlite3.Connection, run: Run, model: Model, plan: Plan, start_id: int) -> None:
        self._db, self._run, self._model, self._plan, self._start_id = db, run, model, plan, start_id
        self._old = dict(enumerate(run.state.parts[: plan.parts], 1))
        kept = [part for part in self._old if part in plan.kept_in or part not in plan.recounted_in]
        # Each earlier part's new number. Parts with a profile stay apart, since each has found its own casts.
        apart = any(part.profile for part in self._old.values())
        self._kept = {part: number for number, part in enumerate(kept, 1)}
        self._recounted = {part: len(kept) + 1 + n * apart for n, part in enumerate(sorted(plan.recounted_in))}
        # A part that is split has its totals summed from its windows. A whole one keeps its own frames and casts.
        self._halves = {part: (Tally(), Tally()) for part in plan.kept_in & plan.recounted_in}
        self._whole = {part: NewPart(self._old[part]) for part in plan.recounted_in - plan.kept_in}
        self.changed = 0  # objects that now count as another class

    def write(self) -> RunState:
        """Store the windows and predictions, and return the state that has their totals."""
        run = self._run
        state, key = replace(run.state, parts=[], windows=replace(run.state.windows, open=None)), (run.source, run.name)
        batch = Batch({key: state})
        for stored in verdicts.stored_windows(run, self._plan.parts):
            batch.windows.append(ClosedWindow(key, *self._enter(stored), stored.settings))
            if len(batch.windows) >= _WINDOWS_AT_ONCE:
                results.write(self._db, batch, self._start_id)
                batch.windows = []
        results.write(self._db, batch, self._start_id)
        state.parts = [*map(self._kept_part, self._kept), *self._new_parts()]
        return state

    def _enter(self, stored: StoredWindow) -> tuple[int, Window]:
        part, window, _ = stored
        kept = window.number in self._plan.kept
        number = (self._kept if kept else self._recounted)[part]
        if kept or verdicts.counted_by(self._run, part, self._model):
            for rows in self._run.object_rows(window, "id, label, probability, counted_as"):
                self._predict([(row[0], number, *row[1:]) for row in rows])
        else:
            window = self._rename(part, window)
        if part in self._halves:
            self._halves[part][not kept].merge(window.tally)
        return number, window

    def _rename(self, part: int, window: Window) -> Window:
        run, new = self._run, NewWindow(window, self._old[part].wrong_scale)
        named = not self._plan.misfit
        for rows in run.object_rows(window):
            said, objects, predictions = verdicts.recall(self._db, rows[0][0], rows[-1][0]), [], []
            for row in rows:
                verdict = said.get(row[0], NO_VERDICT)
                verdict = verdict if named else verdict._replace(counted_as=UNKNOWN)
                organism = Organism._make((run.source, run.name, *row[2:-3], *verdict[:3]))
                objects.append(Renamed(organism, verdict.odds, row[-1]))
                predictions.append((row[0], self._recounted[part], *verdict[:3]))
                self.changed += verdict.counted_as != row[-1]
            self._predict(predictions)
            objects = new.add(objects)
            if part in self._whole:
                self._whole[part].add(objects)
        return new.window()

    def _predict(self, rows: Sequence[tuple[object, ...]]) -> None:
        self._db.executemany("INSERT OR REPLACE INTO predictions VALUES (?, ?, ?, ?, ?)", rows)

    def _kept_part(self, part: int) -> Part:
        old = self._old[part]
        if part not in self._halves:
            return old
        kept, recounted = self._halves[part]
        # Windows miss frames that were lost at the end, and still list those that were filled in later.
        for outcome in OUTCOMES:
            kept.frames[outcome] = min(kept.frames[outcome], old.tally.frames[outcome])
            recounted.frames[outcome] = old.tally.frames[outcome] - kept.frames[outcome]
        return replace(old, tally=kept, profile=None)

    def _new_parts(self) -> list[Part]:
        parts: dict[int, Part] = {}
        for part, number in self._recounted.items():
            if part in self._halves:
                piece = Part(self._model.hash, self._halves[part][1], self._old[part].settings)
            elif verdicts.counted_by(self._run, part, self._model):
                piece = self._old[part]
            else:
                piece = self._whole[part].part(self._model.hash)
            if number in parts:
                parts[number].tally.merge(piece.tally)
                parts[number].settings = piece.settings
            else:
                parts[number] = replace(piece, judged=self._plan.judged, foreign=self._plan.foreign)
        return list(parts.values())
