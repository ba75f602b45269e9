"""Turns a bin's counts into Darwin Core's terms: taxa, and who identified them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamer.base.errors import InputError
from streamer.base.records import UNKNOWN
from streamer.counting.intervals import count_interval
from streamer.exports.bins import Bin
from streamer.exports.metadata import Taxon
from streamer.exports.selection import Selection


class Finding(NamedTuple):
    name: str
    validated: bool
    number: int
    per_litre: tuple[float, float, float] | None  # with its 95% interval
    corrected_per_litre: float | None = None
    people: str = ""


def findings(selection: Selection, each: Bin) -> Iterator[Finding]:
    """Each object once: under a person's label if it has one, and otherwise as the model counted it."""
    wanted = selection.counted_as(selection.schemes[each.part.model])
    checked, given, amounts = Counter[str](), Counter[str](), defaultdict[str, float](float)
    people = defaultdict[str, set[str]](set)
    for (counted_as, label, person), count in each.checks.items():
        checked[counted_as] += count
        given[label] += count
        amounts[label] += count * (each.share(counted_as) or 0)
        people[label].update([person] if person else [])
    for name, row in each.body["classes"].items():
        left = row["count"] - checked[name]
        # An empty class is no absent taxon: its members may be in a narrower class, or among the unknown.
        if name not in wanted or not left:
            continue
        if checked[name]:
            yield Finding(name, False, left, _per_litre(each, left, left * (each.share(name) or 0)))
        else:
            figures = None if row["per_litre"] is None else (row["per_litre"], *row["per_litre_95"])
            yield Finding(name, False, left, figures, row.get("corrected_per_litre"))
    for name, count in sorted(given.items()):
        if name in wanted or selection.wants(name):
            yield Finding(
                name, True, count, _per_litre(each, count, amounts[name]), None, " | ".join(sorted(people[name]))
            )


def _per_litre(each: Bin, count: int, per_litre: float) -> tuple[float, float, float] | None:
    if not each.body["volume_ml"]:
        return None
    one = per_litre / count or 1000 / each.body["volume_ml"]
    low, high = count_interval(np.array([count], float), np.array([count], float))
    return per_litre, one * low[0], one * high[0]


class Taxa:
    """Which classes are organisms, and their names."""

    def __init__(self, selection: Selection) -> None:
        self._metadata = metadata = selection.metadata
        self._ids: dict[str, int] = {}
        others = {UNKNOWN, "unidentified"}
        for model in filter(None, selection.schemes):
            labels = selection.folder.labels(model)
            self._ids |= labels.worms
            # A model that gives ids withholds them from bubbles, detritus and the like.
            others |= set(labels.classes) if labels.worms else set()
        self._others = (others - self._ids.keys() - metadata.taxa.keys()) | set(metadata.not_taxa)
        self.without_id: set[str] = set()
        if both := sorted(metadata.taxa.keys() & set(metadata.not_taxa)):
            raise InputError(f"The metadata has {both[0]} both in taxa and in not_taxa.")

    def of(self, name: str) -> tuple[str, str | None] | None:
        """The scientific name and its id, or None for what is no organism."""
        if name in self._others:
            return None
        given = self._metadata.taxa.get(name, Taxon())
        if not (aphia_id := given.aphia_id or self._ids.get(name)):
            self.without_id.add(name)
        return given.name or name.replace(
            "_", " "
        ), f"urn:lsid:marinespecies.org:taxname:{aphia_id}" if aphia_id else None
