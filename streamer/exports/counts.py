"""The tidy table: a row for each bin and class."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from streamer.base.records import Json
from streamer.counting.tally import OUTCOMES
from streamer.exports import sheets
from streamer.exports.bins import Bin, bins
from streamer.exports.selection import Selection, iso
from streamer.store.query import By

_NONE = None, None
# The other columns are numbers and times.
TEXTS = {
    *("source", "run", "station", "direction", "class", "kind", "reason", "notes"),
    *("model", "software", "settings", "amendments"),
}


class Row(NamedTuple):
    """One class in one bin. Every figure is the model's, apart from the two that count people's labels."""

    name: str
    kind: str  # class, group, or label for a name that only people have given
    count: int | None  # type: ignore[assignment]
    per_litre: float | None
    per_litre_low: float | None
    per_litre_high: float | None
    seawater_per_litre: float | None
    seawater_per_litre_low: float | None
    seawater_per_litre_high: float | None
    corrected_count: float | None
    corrected_count_low: float | None
    corrected_count_high: float | None
    corrected_per_litre: float | None
    biovolume_mm3_per_litre: float | None
    checked_count: int | None  # of `count`, those that a person has labelled, as anything
    person_count: int | None  # objects that a person has labelled as this
    reason: str | None


def row_of(name: str, kind: str, figures: Json, people: tuple[int | None, int | None] = _NONE) -> Row:
    get = figures.get
    values = (
        *(get("count"), get("per_litre"), *(get("per_litre_95") or _NONE)),
        *(get("seawater_per_litre"), *(get("seawater_per_litre_95") or _NONE)),
        *(get("corrected_count"), *(get("corrected_count_95") or _NONE), get("corrected_per_litre")),
    )
    return Row._make((name, kind, *values, get("biovolume_mm3_per_litre"), *people, get("reason")))


def class_rows(selection: Selection, each: Bin) -> Iterator[Row]:
    checked, given = Counter[str](), Counter[str]()
    for check, count in each.checks.items():
        checked[check.counted_as] += count
        given[check.label] += count
    classes, groups = each.body["classes"], selection.schemes[each.part.model].groups
    named = [
        *((name, "class", figures) for name, figures in classes.items()),
        *((name, "group", figures) for name, figures in each.body.get("groups", {}).items()),
        *((name, "label", {"reason": "not a class of the model"}) for name in sorted(given.keys() - classes.keys())),
    ]
    for name, kind, figures in named:
        if selection.wants(name):
            members = groups[name] if kind == "group" else [name]
            people = (sum(checked[m] for m in members), sum(given[m] for m in members)) if given else (0, 0)
            # It is not recorded which cast a labelled object lies in.
            yield row_of(name, kind, figures, _NONE if each.direction else people)


def sensor_names(selection: Selection) -> list[str]:
    names = {name for stretch in selection.stretches() for _, piece in stretch.pieces() for name in piece.sums}
    return sorted(names - {"depth_m"})


def table(selection: Selection, by: By) -> tuple[list[str], Iterator[tuple[list[object], list[Row], list[object]]]]:
    """The headings, and for each bin the cells before its rows, the rows, and the cells after them."""
    sensors = [] if by == "depth" else sensor_names(selection)
    headings = [
        *("source", "run", "part", "station", "start", "end", "lat", "lon", "depth_m"),
        *(("depth_top_m", "depth_bottom_m", "cast", "direction") if by == "depth" else ()),
        *("volume_ml", "dilution", "class", *Row._fields[1:]),
        *(f"frames_{outcome}" for outcome in OUTCOMES),
        *(f"sensor_{name}" for name in sensors),
        *("notes", "model", "software", "settings", "amendments"),
    ]

    def blocks() -> Iterator[tuple[list[object], list[Row], list[object]]]:
        for each in bins(selection, by):
            run, body, means = each.run, each.body, {name: round(mean, 6) for name, mean in each.means.items()}
            before = [
                *(run.source, run.name, each.part.number, each.stretch.station, iso(each.start), iso(each.end)),
                *(*(each.position or _NONE), means.get("depth_m")),
                *((*each.layer, each.cast, each.direction) if each.layer else ()),
                *(body["volume_ml"], body.get("dilution")),
            ]
            after = [
                *(body["frames"][outcome] for outcome in OUTCOMES),
                *map(means.get, sensors),
                each.remarks,
                *selection.provenance(run, each.part).values(),
            ]
            yield before, list(class_rows(selection, each)), after

    return headings, blocks()


def write_to(file: TextIO, selection: Selection, by: By) -> int:
    headings, blocks = table(selection, by)
    file.write(f"{sheets.line(headings)}\n")
    written = 0
    for before, rows, after in blocks:
        # What a bin's rows share is most of their text, and is formatted once.
        head, tail = sheets.line(before), sheets.line(after)
        file.writelines(f"{head},{sheets.line(row)},{tail}\n" for row in rows)
        written += len(rows)
    return written


def write(selection: Selection, path: Path) -> int:
    with path.open("w", encoding="utf-8", newline="") as file:
        return write_to(file, selection, selection.choice.binning("time"))
