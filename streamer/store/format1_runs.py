"""Turns the tallies of one run in format 1 into water, sightings and verdicts.

Format 1 kept weights and probabilities only as sums, so an object takes the mean weight of its class in its window,
and the mean probabilities of the like objects there. It kept casts only as a profile, apart from the windows. Those
tallies become stretches too, with negative numbers and a `pooled_cast`, and are read only when casts are asked for.
"""

import sqlite3
import struct
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct, field

from streamer.base.pixel_size import PixelSize
from streamer.base.records import TOP_CLASSES, UNKNOWN, Json
from streamer.classifier.novelty import misfit
from streamer.counting.facts import OUTCOMES, Changes, Gap, Part, RunState, StandIn, Water
from streamer.counting.ledger import Boot, Ledger
from streamer.counting.ranges import Ranges
from streamer.counting.windows import Windows
from streamer.imaging.deinterlace import exposures_per_frame
from streamer.sources.vpr import NO_CTD_LINE
from streamer.store.changes import update_segments, write_run
from streamer.store.schema import AMONG, OBJECT_FIELDS, insert, water_row

_TEXTS = ("left_out", "problems", "notes")
_OLD_FIELDS = ", ".join(["id", *OBJECT_FIELDS, "label", "probability", "counted_as"])
_DEPTH = 1 + OBJECT_FIELDS.index("depth_m")
_DOUBT_BITS = 0b1110  # of a cell's key
_PACK = struct.Struct(f"<{2 * TOP_CLASSES}H").pack


class _OldSample(Struct):
    amount: float = 0.0
    frames: int = 0
    counts: dict[str, int] = {}
    extra_amount: float = 0.0
    extra_counts: dict[str, float] = {}
    extra_variances: dict[str, float] = {}


class _OldTally(Struct):
    frames: dict[str, int] = {}
    measured: _OldSample = field(default_factory=_OldSample)
    unmeasured: _OldSample = field(default_factory=_OldSample)
    evidence: msgspec.Raw = msgspec.Raw(b"{}")
    left_out: dict[str, int] = {}
    problems: dict[str, int] = {}
    notes: dict[str, int] = {}
    no_volume: str | None = None
    dilutions: list[float | None] = []

    def subtract(self, other: "_OldTally") -> None:
        pairs = [(self.measured, other.measured), (self.unmeasured, other.unmeasured)]
        for own, less in pairs:
            own.amount, own.frames = own.amount - less.amount, own.frames - less.frames
        named = [(getattr(self, name), getattr(other, name)) for name in ("frames", *_TEXTS)]
        for counts, fewer in (*named, *((own.counts, less.counts) for own, less in pairs)):
            for name, count in fewer.items():
                counts[name] = counts.get(name, 0) - count


class _OldWindow(Struct):
    start: float | None
    end: float | None
    tally: _OldTally = field(default_factory=_OldTally)
    sums: dict[str, tuple[float, int]] = {}
    position: tuple[float, float] | None = None
    position_off_s: float = 0.0
    number: int = 0
    layers: dict[int, _OldTally] = {}


def _typed(value: object, kind: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value), type=kind)


class RunConverter:
    """Making one does the work. `windows` then has each one's number, its stretches, and its last object's id."""

    def __init__(
        self, old: sqlite3.Connection, new: sqlite3.Connection, run_id: int, advance: Callable[[int], None]
    ) -> None:
        self._old, self._new, self._id, self._advance = old, new, run_id, advance
        stored = msgspec.json.decode(old.execute("SELECT state FROM runs WHERE id = ?", (run_id,)).fetchone()[0])
        self._parts, clock = stored["parts"], stored["windows"]
        windows = Windows(clock["length_s"], None, clock["time"], None, clock["extent"])
        self.state = _typed(stored | {"windows": windows}, RunState)
        self.state.bin_m = (self._parts[-1]["profile"] or {}).get("bin_m")
        self.windows: list[tuple[int, int, int, int]] = []
        self._texts: dict[tuple[str, str], int] = {}
        self._with_gaps: list[tuple[Water, int, list[tuple[StandIn, float]]]] = []
        query = "SELECT pictures.width FROM objects JOIN pictures ON object_id = id WHERE run_id = ? LIMIT 1"
        self._own_crops = (old.execute(query, (run_id,)).fetchone() or [1])[0] is not None
        self._rest = [_typed(part["tally"], _OldTally) for part in self._parts]  # what no window has, in the end
        self._volume_ml = next(filter(None, (part["settings"].get("volume_ml") for part in self._parts)), None)
        self._classes = cache(self._read_classes)
        self._cells = self._pooled_casts()
        self._convert(clock["open"])
        changes = Changes(self.state, 0)
        changes.ledger = msgspec.json.encode(self._ledger(stored["ledger"], changes))
        for number, part in enumerate(self._parts, 1):
            settings = part["settings"] if part["tally"].get("frames", {}).get("processed") else None
            changes.parts[number] = Part(part["model"], settings, None if part["judged"] else part["wrong_scale"])
        self.state.texts = list(self._texts)
        frames = (part["tally"].get("frames", {}) for part in self._parts)
        self.state.span = sum(sum(each.values()) - each.get("repeated", 0) for each in frames)
        write_run(new, changes, run_id)

    def _convert(self, still_open: Json | None) -> None:
        old, latest = self._old, dict[int, tuple[_OldWindow, int]]()
        rows = sorted(old.execute("SELECT number, id FROM windows WHERE run_id = ?", (self._id,)).fetchall())
        for _, row_id in [*rows, *[(0, None)] * bool(still_open)]:
            query = "SELECT part, start_id, settings, detail FROM windows WHERE id = ?"
            if row_id is None:
                (start_id,) = old.execute("SELECT max(id) FROM starts").fetchone()
                part, settings, window = len(self._parts), self._parts[-1]["settings"], _typed(still_open, _OldWindow)
            else:
                part, start_id, settings, detail = old.execute(query, (row_id,)).fetchone()
                settings, window = msgspec.json.decode(settings), msgspec.json.decode(detail, type=_OldWindow)
            self._rest[part - 1].subtract(window.tally)
            if part not in latest or any(window.tally.frames.values()):
                latest[part] = window, start_id
            self._window(part, start_id, settings, window, "window = ?", window.number)
        known = msgspec.json.encode([number for number, *_ in self.windows]).decode()
        for part, rest in enumerate(self._rest, 1):
            # Frames that were lost at the end, and whatever a failing disk kept out of the windows.
            last, start_id = latest.get(part) or (_OldWindow(*self.state.windows.extent or (None, None)), 0)
            tally = msgspec.structs.replace(rest, frames={kind: max(n, 0) for kind, n in rest.frames.items()})
            window = _OldWindow(last.start, last.end, tally, number=last.number)
            which = f"part = {part} AND window NOT {AMONG}"
            self._window(part, start_id, self._parts[part - 1]["settings"], window, which, known)

    def _window(self, part: int, start_id: int, settings: Json, window: _OldWindow, which: str, value: object) -> None:
        state, first, weights = self.state, self.state.stretches, self._weights(part, window.tally)
        shed, evidence = window.tally.frames.get("shed", 0), window.tally.evidence
        for layer in window.layers.values():
            window.tally.subtract(layer)
        rows: dict[tuple[int | None, bool], tuple[Water, dict[str, int]]] = {}
        for metre, tally in (*window.layers.items(), (None, window.tally)):
            sensors = window.sums if metre is None else {}
            for water, counts in self._stretches(part, settings, window, metre, tally, weights, sensors):
                water.number, state.stretches = state.stretches, state.stretches + 1
                rows[metre, water.measured] = water, counts
                state.latest = water.number, part
        query = f"SELECT {_OLD_FIELDS} FROM objects WHERE run_id = ? AND {which}"
        objects, placed = sorted(self._old.execute(query, (self._id, value)).fetchall()), defaultdict(list)
        for each in objects:
            metre = None if each[_DEPTH] is None else int(round(each[_DEPTH], 9) // 1)
            # Which objects had no volume was not stored, so the first are taken.
            places = ((depth, measured) for depth in (metre, None) for measured in (False, True))
            water, counts = next(rows[at] for at in places if at in rows and rows[at][1].get(each[-1], 0) > 0)
            counts[each[-1]] -= 1
            placed[water.number].append(each)
            self._pooled_sighting(part, each)
        sightings, stand_ins = [], []
        for water, counts in rows.values():
            own, (mean, by_class) = placed[water.number], weights[water.measured]
            if shed and mean > 1 and water.processed:
                stand_in = StandIn(water.number, -1, state.sightings, len(own), water.processed, water.amount)
                stand_ins.append((stand_in, water.processed * (mean - 1) / shed))
            for each in own:
                sightings.append((self._id, state.sightings, water.number, each[0], *by_class.get(each[-1], (1, 1))))
                state.sightings += 1
            for name, count in ((name, count) for name, count in counts.items() if count > 0):
                weight, variance = by_class.get(name, (1, 1))
                water.unstored[self._classes(part).get(name, -1) + 1] = count, count * weight, count * variance
        self._with_gaps += [(water, start_id, stand_ins) for water, _ in rows.values() if water.lost or water.shed]
        insert(self._new, "water", [(self._id, start_id, *water_row(water)) for water, _ in rows.values()])
        insert(self._new, "objects", [(o[0], self._id, n, *o[1:-3]) for n, own in placed.items() for o in own])
        insert(self._new, "sightings", sightings)
        insert(self._new, "verdicts", list(self._verdicts(part, objects, evidence)))
        update_segments(self._new, self._id, [water for water, _ in rows.values()], [each[1:3] for each in sightings])
        self.windows.append((window.number, first, state.stretches, objects[-1][0] if objects else 0))
        self._advance(len(objects))

    def _weights(self, part: int, tally: _OldTally) -> dict[bool, tuple[float, dict[str, tuple[float, float]]]]:
        """With and without a volume: a frame's mean weight, and each class's with its variance."""
        found: dict[bool, Any] = {True: (1.0, {}), False: (1.0, {})}
        # Windows kept their weights when the shed frames were filled in.
        for measured, own in ((True, tally.measured), (False, tally.unmeasured)):
            if own.extra_amount and own.frames and self._parts[part - 1]["tally"]["frames"]["shed"]:
                extras = own.extra_counts, own.extra_variances
                by_class = {name: [1 + more.get(name, 0) / n for more in extras] for name, n in own.counts.items() if n}
                found[measured] = 1 + own.extra_amount / own.amount, by_class
        return found

    def _stretches(
        self,
        part: int,
        settings: Json,
        window: _OldWindow,
        top_m: float | None,
        tally: _OldTally,
        weights: Any,
        sensors: Any,
    ) -> Iterator[tuple[Water, dict[str, int]]]:
        """One for the frames with a volume and one for the others, each with its counts. They have no numbers yet."""
        texts = {(kind, words): (0.0, n) for kind in _TEXTS for words, n in getattr(tally, kind).items() if n > 0}
        texts |= {("sensors", name): sums for name, sums in sensors.items()}
        others = {kind: tally.frames.get(kind, 0) for kind in OUTCOMES[1:]}
        size, dilution = PixelSize.of(settings.get("um_per_px")) or (None, None), (tally.dilutions or [None])[-1]
        for measured, sample in ((False, tally.unmeasured), (True, tally.measured)):
            if not (sample.frames or (measured and (texts or any(others.values())))):
                continue
            water = Water(0, part, window.start, window.end, top_m, size[0], size[1], dilution, measured)
            water = msgspec.structs.replace(water, **others)
            water.processed, water.amount = sample.frames, sample.amount * bool(sample.frames)
            mean = weights[measured][0]
            water.extra, water.extra_squares = water.amount * (mean - 1), water.amount * (mean**2 - 1)
            water.exposures = self._exposures(part, settings, water)
            texts |= {("no_volume", tally.no_volume): (0.0, 1)} if tally.no_volume and not measured else {}
            water.sums = {self._texts.setdefault(text, len(self._texts)): sums for text, sums in texts.items()}
            if window.position and window.start is not None and window.end is not None:
                water.add_fix((window.start + window.end) / 2 + window.position_off_s, *window.position)
            texts, others = {}, {}
            yield water, dict(sample.counts)

    def _exposures(self, part: int, settings: Json, water: Water) -> float | None:
        if water.measured:
            volume_ml = settings.get("volume_ml") or self._volume_ml
            return water.amount and volume_ml and water.amount / volume_ml
        if NO_CTD_LINE in (whole := self._parts[part - 1]["tally"]).get("problems", {}):
            return 0.0 if whole.get("measured", {}).get("frames") else None
        if not self._own_crops:
            return water.processed
        masked = settings.get("region") or settings.get("mask")
        return None if masked else water.processed * exposures_per_frame(settings.get("interlace") or "none")

    def _read_classes(self, part: int) -> dict[str, int]:
        model = self._parts[part - 1]["model"]
        found = self._old.execute("SELECT labels FROM models WHERE hash = ?", (model,)).fetchone()
        return {name: n for n, name in enumerate(msgspec.json.decode(found[0])["classes"] if found else ())}

    def _verdicts(self, part: int, objects: list[Any], evidence: msgspec.Raw) -> Iterator[tuple[Any, ...]]:
        """The surest objects of a class take the surest of its cells. If the model did not fit, all are foreign."""
        classes, cells = self._classes(part), defaultdict[tuple[int, int], list[bytes]](list)
        foreign = bool(misfit(self._parts[part - 1]["foreign"], self._parts[part - 1]["judged"]))
        stored = msgspec.json.decode(evidence, type=dict[int, dict[int, int]])
        for key, cell in sorted(stored.items(), key=lambda item: -(item[0] & _DOUBT_BITS)):
            first, count = key >> 4 & 0xFFFFF, round(sum(cell.values()) / 1000)
            others = sorted(((share // count, kind) for kind, share in cell.items() if kind != first), reverse=True)
            others = [*others, *[(0, 0)] * TOP_CLASSES][: TOP_CLASSES - 1]
            top = _PACK(first, 1000 - sum(share for share, _ in others), *(n for pair in others for n in pair[::-1]))
            cells[first, key & 1] += [top] * count if count <= len(objects) else [top] * len(objects)
        for each in sorted((each for each in objects if each[-3] is not None), key=lambda each: -each[-2]):
            own = cells[classes[each[-3]], each[-1] == UNKNOWN]
            top = own.pop() if own else _PACK(classes[each[-3]], 1000, *[0] * (2 * TOP_CLASSES - 2))
            yield each[0], each[-2], each[-1] == UNKNOWN and not foreign, foreign, top

    def _pooled_casts(self) -> dict[tuple[int, int, int], list[Any]]:
        """By part, cast and bin: each stretch, its counts, its weights, and its next sighting's number."""
        found, self._with_depth = defaultdict[tuple[int, int, int], list[Any]](list), Counter[int]()
        self._pooled: list[Water] = []
        window, sightings = _OldWindow(*self.state.windows.extent or (None, None)), 0
        for number, part in enumerate(self._parts, 1):
            profile = part["profile"] or {"casts": []}
            for place, cast in enumerate([*profile["casts"], *profile["casts"][-1:]]):
                direction, last = {True: 1, False: -1, None: 0}[cast["down"]], len(profile["casts"])
                bins = cast["bins"] if place < last else profile["undecided"]
                for index, tally in _typed(bins, dict[int, _OldTally]).items():
                    weights, top_m = self._weights(number, tally), round(index * profile["bin_m"], 9)
                    for water, counts in self._stretches(number, part["settings"], window, top_m, tally, weights, {}):
                        self._pooled.append(water)
                        water.number, sightings = -len(self._pooled), sightings + sum(counts.values())
                        water.pooled_cast = min(place + 1, last) if profile["apart"] else None, direction
                        found[number, place, index].append([water, counts, weights[water.measured][1], -sightings])
                        segment = water.number, water.number + 1, -sightings, sum(counts.values()) - sightings
                        insert(self._new, "segments", [(self._id, *segment, 0, water.number)])
            decided = (own for key, own in found.items() if key[0] == number and key[1] < len(profile["casts"]))
            profile["decided"] = sum(sum(counts.values()) for own in decided for _, counts, _, _ in own)
        return found

    def _pooled_sighting(self, part: int, each: Any) -> None:
        if not (profile := self._parts[part - 1]["profile"]) or each[_DEPTH] is None:
            return
        before, place = self._with_depth[part], len(profile["casts"])
        self._with_depth[part] += 1
        if before < profile["decided"]:
            turns_since = len(profile["turns"]) - bisect_right(profile["turns"], before)
            place -= 1 + (turns_since if profile["apart"] else turns_since % 2)
        for cell in self._cells.get((part, place, int(round(each[_DEPTH] / profile["bin_m"], 9) // 1)), ()):
            water, counts, weights, number = cell
            if counts.get(each[-1], 0) > 0:
                counts[each[-1]], cell[3] = counts[each[-1]] - 1, number + 1
                row = self._id, number, water.number, each[0], *weights.get(each[-1], (1, 1))
                insert(self._new, "sightings", [row])
                return

    def _ledger(self, stored: Json, changes: Changes) -> Ledger:
        """Windows went on listing frames that were filled in later. The earliest are taken to be those."""
        boots = [
            Boot(b["boot"], n, b["start"], b["stop"], Ranges(*b["seen"]), Ranges(), b["anchors"])
            for n, b in enumerate(stored["stretches"])
        ]
        for outcome in ("lost", "shed"):
            for water, _, _ in self._with_gaps:
                rest = self._rest[water.part - 1].frames
                filled = min(getattr(water, outcome), max(-rest.get(outcome, 0), 0))
                setattr(water, outcome, getattr(water, outcome) - filled)
                rest[outcome] = rest.get(outcome, 0) + filled
            spans = []
            for boot, old in zip(boots, stored["stretches"], strict=True):
                shed = zip(old["shed"][0][::2], old["shed"][0][1::2], strict=True)
                own = boot.seen.missing(boot.start, boot.stop) if outcome == "lost" else shed
                spans += [[boot.number, *span] for span in own]
            for water, _, stand_ins in reversed(self._with_gaps):
                left = getattr(water, outcome)
                while left and spans:
                    number, first, stop = spans.pop()
                    spans += [[number, first, stop - left]] * (stop - left > first)
                    gap = Gap(
                        number, max(first, stop - left), stop, len(changes.gaps), outcome, water.number, water.part
                    )
                    gap.stand_ins, changes.gaps[gap.number] = stand_ins * (outcome == "shed"), gap
                    left -= gap.stop - gap.first
        self.state.gaps = len(changes.gaps)
        for water in self._pooled:
            query = "SELECT min(number) FROM water WHERE run_id = ? AND part = ? AND number >= 0"
            (water.last_frame,) = self._new.execute(query, (self._id, water.part)).fetchone()
        changed = [each[:2] for each in self._with_gaps] + [(water, 0) for water in self._pooled]
        insert(self._new, "water", [(self._id, start_id, *water_row(water)) for water, start_id in changed])
        return Ledger(boots, stored["previous"])
