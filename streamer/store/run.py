"""One stored run. Times in and out are amended ones, and a window lies in a stretch if its start does."""

import math
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from streamer.base.records import Json, Organism
from streamer.counting.figures import Scheme, report
from streamer.counting.state import RunState
from streamer.counting.tally import Tally
from streamer.counting.windows import Window
from streamer.store.amendment import FACTORS, Amended, Amendment, Stretch
from streamer.store.reclassified import Recount
from streamer.store.results import SPANS_S

_PAGE = 500
_WHOLE = msgspec.json.Decoder(Window)
_OBJECT_COLUMNS = ", ".join(("id", "part", *Organism._fields[2:]))


class StoredPart(NamedTuple):
    number: int
    model: str | None
    misfit: str | None
    objects: int  # as recorded


class StoredObject(NamedTuple):
    id: int
    part: int
    organism: Organism  # with the model's prediction
    person_label: str | None
    person: str | None


@dataclass
class Run:
    db: sqlite3.Connection
    scheme_of: Callable[[str | None], Scheme]
    parts: list[StoredPart]
    amendment: Amendment
    recount: Recount | None
    id: int
    source: str
    name: str
    open: bool
    recorded_start: float | None
    recorded_end: float | None
    window_s: float
    frame_ml: float | None

    @property
    def names(self) -> tuple[str, str]:
        return self.name, f"{self.source}/{self.name}"

    @property
    def extent(self) -> Stretch | None:
        if self.recorded_start is None or self.recorded_end is None:
            return None
        return self.recorded_start + self.amendment.shift_s, self.recorded_end + self.amendment.shift_s

    @cached_property
    def state(self) -> RunState:
        """As recorded, and as it stood when first asked for. Nothing later is read, so a live run's figures agree."""
        (state,) = self.db.execute("SELECT state FROM runs WHERE id = ?", (self.id,)).fetchone()
        original = msgspec.json.decode(state, type=RunState)
        return self.recount.laid_over(original, self.id) if self.recount else original

    @cached_property
    def put_right(self) -> dict[str, float]:
        """When an amended setting was changed in the live run too. Its factor must not correct those frames again."""
        found = {}
        for setting, (since, wrong) in self.amendment.wrong.items():
            if msgspec.to_builtins(latest := self.state.parts[-1].settings.get(setting)) == wrong or latest is None:
                continue
            rows = self.db.execute(
                "SELECT start_time, settings FROM windows WHERE run_id = ? AND start_time >= ? ORDER BY 1",
                (self.id, since),
            )
            changed = (time for time, used in rows if msgspec.json.decode(used).get(setting) != wrong)
            found[FACTORS[setting]] = next(changed, (self.recorded_end or 0) - self.window_s)
            rows.close()
        return found

    def amendment_at(self, recorded_time: float) -> Amendment:
        ended = {factor: 1.0 for factor, time in self.put_right.items() if recorded_time >= time}
        return msgspec.structs.replace(self.amendment, **ended) if ended else self.amendment

    def notes(self) -> list[tuple[float, str]]:
        return self.db.execute("SELECT time, text FROM notes WHERE run_id = ? ORDER BY id", (self.id,)).fetchall()

    def amendments(self) -> list[Amended]:
        """The history, the oldest first."""
        rows = self.db.execute("SELECT time, change, why FROM amendments WHERE run_id = ? ORDER BY id", (self.id,))
        changes = [(time, msgspec.json.decode(change), why) for time, change, why in rows.fetchall()]
        return [Amended(time, change.pop("given", None), change, why) for time, change, why in changes]

    def report(self, part: StoredPart, tally: Tally) -> Json:
        """The published figures for one of this run's amended tallies."""
        body = report(tally, self.scheme_of(part.model), None, part.misfit)
        if (factor := self.amendment.scale_factor) != 1:
            for size in (size for row in body["classes"].values() for size in row.get("size_spectrum", ())):
                size[:2] = size[0] * factor, size[1] * factor
        return body

    def totals(self, start: float = -math.inf, end: float = math.inf) -> dict[StoredPart, Tally]:
        """For a whole run, the totals that were published."""
        if self.stretches(start, end) == [(-math.inf, math.inf)]:
            tallies = (msgspec.convert(msgspec.to_builtins(part.tally), Tally) for part in self.state.parts)
            return {p: self.amendment.tally(t, self.frame_ml) for p, t in zip(self.parts, tallies, strict=False)}
        totals: dict[StoredPart, Tally] = {}
        for part, window in self.windows(start, end):
            totals.setdefault(part, Tally()).merge(window.tally)
        return totals

    def windows(self, start: float = -math.inf, end: float = math.inf) -> Iterator[tuple[StoredPart, Window]]:
        """In time order, the open one among them."""
        unclosed, last = self._open_window(), self.state.windows.made
        for first, stop in self.stretches(start, end):
            waiting = unclosed if unclosed and first <= unclosed.start < stop else None
            after = first, 0
            while rows := self.db.execute(
                "SELECT start_time, number, part, detail FROM windows WHERE run_id = ?"
                " AND (start_time, number) > (?, ?) AND start_time < ? AND number <= ? AND number != ?"
                " ORDER BY start_time, number LIMIT ?",
                (self.id, *after, stop, last, unclosed.number if unclosed else 0, _PAGE),
            ).fetchall():
                after = rows[-1][:2]
                for time, _, part, detail in rows:
                    if waiting and waiting.start < time:
                        yield self._amended(len(self.state.parts), waiting)
                        waiting = None
                    yield self._amended(part, _WHOLE.decode(detail))
            if waiting:
                yield self._amended(len(self.state.parts), waiting)

    def pools(
        self, start: float, end: float, longest_s: float, decode: Callable[[str], Window] = _WHOLE.decode
    ) -> Iterator[tuple[StoredPart, Window]]:
        """The same frames as `windows` in as few pieces as are no longer than this, in no order."""
        for span, first, stop in self.cover(start, end, longest_s):
            rows = self.db.execute(
                f"SELECT part, detail FROM {f'pools WHERE span_s = {span} AND' if span else 'windows WHERE'}"
                " run_id = ? AND start_time >= ? AND start_time < ?",
                (self.id, first, stop),
            ).fetchall()
            yield from (self._amended(part, decode(detail)) for part, detail in rows)
        if window := self.open_window(start, end):
            yield self._amended(len(self.state.parts), window)

    def objects(self, start: float = -math.inf, end: float = math.inf) -> Iterator[StoredObject]:
        """Those of `windows`, window by window."""
        for _, window in self.windows(start, end):
            amendment = self.amendment_at(window.start - self.amendment.shift_s + 1e-4)
            for rows in self.object_rows(window):
                given = self.db.execute(
                    "SELECT object_id, label, person FROM current_labels WHERE object_id BETWEEN ? AND ?",
                    (rows[0][0], rows[-1][0]),
                )
                labels = {object_id: (label, person) for object_id, label, person in given}
                for row in rows:
                    organism = amendment.organism(Organism(self.source, self.name, *row[2:]))
                    yield StoredObject(row[0], row[1], organism, *labels.get(row[0], (None, None)))

    def object_rows(self, window: Window, columns: str = _OBJECT_COLUMNS) -> Iterator[list[Any]]:
        """Pages of a window's objects, unamended. The first column must be `id`."""
        after, left = 0, sum(window.tally.counts.values())
        while left and (
            rows := self.db.execute(
                f"SELECT {columns} FROM objects WHERE run_id = ? AND window = ? AND id > ? ORDER BY id LIMIT ?",
                (self.id, window.number, after, min(left, 10 * _PAGE)),
            ).fetchall()
        ):
            after, left = rows[-1][0], left - len(rows)
            yield rows

    def open_window(self, start: float, end: float) -> Window | None:
        """The window that is still filling, as recorded, if it lies in this stretch."""
        window = self._open_window() if self.open else None
        return window if window and any(a <= window.start < b for a, b in self.stretches(start, end)) else None

    def stretches(self, start: float, end: float) -> list[Stretch]:
        """The recorded times at which a wanted window may start."""
        first, last = self.extent or (0, 0)
        shift = self.amendment.shift_s
        start, end = -math.inf if start <= first else start - shift, math.inf if end >= last else end - shift
        found = []
        for excluded_from, excluded_to in sorted(self.amendment.excluded):
            found.append((start, min(end, excluded_from - self.window_s + 1e-4)))
            start = max(start, excluded_to)
        found.append((start, end))
        for cut in self.put_right.values():
            found = [piece for a, b in found for piece in ((a, min(b, cut)), (max(a, cut), b))]
        return [(a, b) for a, b in found if a < b]

    def cover(self, start: float, end: float, longest_s: float) -> Iterator[tuple[int, float, float]]:
        """Which stored spans to read, and between which recorded times. Span 0 is single windows."""
        spans = [span for span in SPANS_S if span <= longest_s]
        for first, stop in self.stretches(start, end):
            yield from _cover(first, stop, spans)

    def _open_window(self) -> Window | None:
        window = self.state.windows.open
        return window and _WHOLE.decode(msgspec.json.encode(window))

    def _amended(self, part: int, window: Window) -> tuple[StoredPart, Window]:
        amendment = self.amendment_at(window.start)
        # `report` scales a whole spectrum, so sizes that were right already go the other way first.
        bins = round(3 * math.log2(amendment.scale_factor / self.amendment.scale_factor))
        window.start, window.end = window.start + self.amendment.shift_s, window.end + self.amendment.shift_s
        for tally in (window.tally, *window.layers.values()):
            amendment.tally(tally, self.frame_ml)
            if bins:
                tally.shift_spectra(bins)
        return self.parts[min(part, len(self.parts)) - 1], window


def _cover(start: float, end: float, spans: Sequence[int]) -> Iterator[tuple[int, float, float]]:
    """The longest spans that fit whole, and shorter ones at the edges."""
    if start >= end:
        return
    if not spans:
        yield 0, start, end
        return
    *shorter, span = spans
    first = math.ceil(start / span) * span if math.isfinite(start) else start
    stop = math.floor(end / span) * span if math.isfinite(end) else end
    if first >= stop:
        yield from _cover(start, end, shorter)
    else:
        yield from (*_cover(start, first, shorter), (span, first, stop), *_cover(stop, end, shorter))
