"""Turns a tally into figures. Each is defined here and nowhere else."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streamer.base.errors import InputError
from streamer.base.records import UNKNOWN, Floats, Json
from streamer.base.text import names_like
from streamer.classifier.labels import Labels
from streamer.classifier.novelty import misfit
from streamer.counting.correction import Correction
from streamer.counting.facts import OUTCOMES, Part
from streamer.counting.intervals import count_interval
from streamer.counting.tally import SIZES, Sums, Tally, sums_of

# The figures that have 95% limits: `_low` and `_high` in a table, and `_95` in JSON.
WITH_LIMITS = ("per_litre", "corrected_count", "corrected_per_litre")
ALL = None  # in place of a name: all objects together


@dataclass(frozen=True)
class Scheme:
    """The names that objects are counted under."""

    model: str | None = None  # its hash
    classes: Sequence[str] = (UNKNOWN,)  # `unknown` is last
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    correction: Correction | None = None

    @classmethod
    def of(cls, labels: Labels | None, groups: Mapping[str, Sequence[str]]) -> "Scheme":
        """A group that names a class which the model lacks is left out."""
        if labels is None:
            return cls()
        correction = Correction(labels.confusion, labels.prior) if labels.confusion else None
        suiting = {name: each for name, each in groups.items() if all(_matches(each, labels.classes))}
        return cls(labels.hash, [*labels.classes, UNKNOWN], expand_groups(suiting, labels.classes), correction)

    def members(self, name: str | None) -> Sequence[str]:
        return self.classes if name is ALL else [name] if name in self.classes else self.groups.get(name, [])


def expand_groups(groups: Mapping[str, Sequence[str]], classes: Sequence[str]) -> dict[str, list[str]]:
    """Each group's classes. `*` matches any text, and a leading `!` takes classes out again."""
    expanded: dict[str, list[str]] = {}
    for group, patterns in groups.items():
        members: list[str] = []
        for pattern, found in zip(patterns, _matches(patterns, classes), strict=True):
            if not found:
                raise InputError(f"groups.{group}: the model has no class like {pattern!r}.")
            members = [name for name in members if name not in found] + ([] if pattern.startswith("!") else found)
        expanded[group] = members
    return expanded


def _matches(patterns: Sequence[str], classes: Sequence[str]) -> Iterator[list[str]]:
    return (names_like(pattern.removeprefix("!"), classes) for pattern in patterns)


def misfit_of(part: Part, water: Any) -> str | None:
    """Why the model's classes were not looked for in a part, from all of its water."""
    judged = water["judged"].sum()
    return misfit(water["foreign"].sum(), judged) if judged else part.wrong_scale


def next_weight(water: Any) -> Floats:
    """The weight of the frame that stands for a drop of this water taken at random."""
    return np.asarray(np.maximum(water["squares_ml"] / np.where(water["weighted_ml"] > 0, water["weighted_ml"], 1), 1))


def per_litre(weights: Floats, water: Any) -> Floats:
    """Weighted sightings over the water that was sampled, for (rows of water, anything). NaN where there is none."""
    return np.asarray(weights * 1000 / np.where(water["sampled_ml"] > 0, water["weighted_ml"], np.nan)[:, None])


def concentration(weights: Floats, variances: Floats, water: Any) -> list[Floats]:
    """With its limits."""
    limits = count_interval(weights, variances, next_weight(water)[:, None])
    return [tidy(per_litre(each, water)) for each in (weights, *limits)]


class Figures:
    """For each row of a settled tally, and each of `names`: by default every class and group. `ALL` comes last.

    With a `misfit`, every object counts as unknown and the other classes have no concentration.
    """

    def __init__(self, tally: Tally, scheme: Scheme, misfit: str | None, names: Collection[str] | None = None) -> None:
        self.tally, self.water, self.scheme, self.misfit = tally, tally.water, scheme, misfit
        every = [*scheme.classes, *scheme.groups]
        self.names = every if names is None else [name for name in every if name in names]

    def __len__(self) -> int:
        return len(self.tally)

    @cached_property
    def columns(self) -> dict[str, Floats]:
        """Each is (rows, names and ALL), with NaN for no data."""
        classes, water = self.scheme.classes, self.water
        places = {name: n for n, name in enumerate(classes)}
        members = np.zeros((len(self.names) + 1, len(classes)))
        for row, name in enumerate([*self.names, ALL]):
            members[row, [places[member] for member in self.scheme.members(name)]] = 1
        raw = self._raw
        count, weights, variances, biovolume, weighted_biovolume = raw @ members.T
        found = {"count": count} | _limited("per_litre", concentration(weights, variances, water))
        if (correction := self.scheme.correction) and "corrected" in self.tally.tables:
            true = self._by_class(self.tally.tables["corrected"]) * (not self.misfit)
            true[:, :, -1] = np.maximum(np.round(raw[:3].sum(axis=2) - true[:, :, :-1].sum(axis=2), 7), 0)
            counts = [true[0] @ members.T, *correction.interval(true[0], true[0], np.ones((len(self), 1)), members)]
            weighed = counts
            if not np.array_equal(true[0], true[1]):
                limits = correction.interval(true[1], true[2], next_weight(water)[:, None], members)
                weighed = [true[1] @ members.T, *limits]
            found |= _limited("corrected_count", [tidy(each) for each in counts])
            found |= _limited("corrected_per_litre", [tidy(per_litre(each, water)) for each in weighed])
        sized = np.where(water["sized"] > 0, 1, np.nan)[:, None]
        found["biovolume_um3"] = tidy(biovolume * sized)
        found["biovolume_mm3_per_litre"] = tidy(per_litre(weighted_biovolume * sized / 1e9, water))
        for name, values in found.items():
            if name != "count" and self.misfit:
                values[:, [n for n, each in enumerate(self.names) if each != UNKNOWN]] = np.nan
        return found

    def body(self, row: int = 0, names: bool = True) -> Json:
        """One row as it is published. Without `names`, the classes and groups are left out."""
        water, texts = self.water[row], self._texts[row]
        volume, sampled = (float(f"{water[name]:.10g}") or None for name in ("volume_ml", "sampled_ml"))
        total = self._json(row, slice(-1, None))[0]
        body: Json = {
            "model": self.scheme.model,
            "frames": {outcome: int(water[outcome]) for outcome in OUTCOMES},
            **{"volume_ml": volume, "sampled_ml": sampled, "objects": total["count"]},
            **{key: total[key] for key in ("per_litre", "per_litre_95")},
            **(self._names(row) if names else {}),
            **{"with_picture": int(water["pictured"]), "suspects": int(water["suspects"])},
            **{kind: {words: int(n) for words, (_, n) in texts[kind].items()} for kind in ("left_out", "problems")},
            "notes": list(texts["notes"]),
        }
        if volume and (without := int(water["processed"] - water["measured"])):
            cause = "".join(f" ({words})" for words in list(texts["no_volume"])[-1:])
            effect = "their objects are counted but add to no concentration"
            body["notes"].append(f"{without} frames have no volume{cause}: {effect}")
        dilution = float(water["least_dilution"]) if water["least_dilution"] == water["most_dilution"] else None
        more = {"dilution": dilution, "reason": self.reason(row), "misfit": self.misfit}
        return body | {key: value for key, value in more.items() if value}

    def concentrations(self, name: str | None) -> Floats:
        """(3, rows): `per_litre` and its limits. NaN for a name that the model lacks."""
        if name is not ALL and name not in self.names:
            return np.full((3, len(self)), np.nan)
        place = -1 if name is ALL else self.names.index(name)
        return np.array([self.columns[f"per_litre{end}"][:, place] for end in ("", "_low", "_high")])

    def reason(self, row: int) -> str | None:
        """Why a row has no concentration."""
        if self.water["sampled_ml"][row] > 0:
            return None
        if not self.water["processed"][row]:
            return "no data: no frame was analysed"
        known = [words for kind, words, *_ in self.tally.names if kind == "no_volume"]
        return str(["no volume was given: state it with --volume-ml", *known, *self._texts[row]["no_volume"]][-1])

    def sensors(self, row: int) -> dict[str, float]:
        """Their means, `depth_m` among them."""
        return {name: round(total / count, 6) for name, (total, count) in self._texts[row]["sensors"].items()}

    @cached_property
    def positions(self) -> list[tuple[float, float] | None]:
        """Each row's fix that is nearest the middle of its time."""
        row, _, fixes = self.tally.tables["fixes"]
        order = np.lexsort((-fixes[:, 0], -abs(fixes[:, 0] - (self.water["start"] + self.water["end"])[row] / 2)))
        nearest = np.full(len(self), -1)
        np.maximum.at(nearest, row[order], np.arange(len(order)))
        return [None if n < 0 else tuple(fixes[order[n], 1:].tolist()) for n in nearest]

    def spectra(self, row: int) -> dict[str, list[list[float]]]:
        """For each class, [from_um, to_um, count]."""
        sizes = self.tally.tables.get("sizes") or sums_of([], 1)
        sizes = sizes.take(sizes.row == row)
        _, keys, counts = sizes._replace(key=sizes.key % SIZES).pooled() if self.misfit else sizes
        edges = tidy(2 ** ((keys[:, None] % SIZES - SIZES // 2 + [0, 1]) / 3)).tolist()
        found = defaultdict(list)
        for kind, edge, count in zip((keys // SIZES).tolist(), edges, counts[:, 0].astype(int).tolist(), strict=True):
            found[self.scheme.classes[kind - 1]].append([*edge, count])
        return found

    @cached_property
    def _raw(self) -> Floats:
        return self._by_class(self.tally.tables["counts"])

    def _by_class(self, sums: Sums) -> Floats:
        classes = len(self.scheme.classes)
        return sums._replace(key=(sums.key * (not self.misfit) - 1) % classes).dense(len(self), classes)

    def _names(self, row: int) -> Json:
        rows, reason = dict(zip(self.names, self._json(row, slice(-1)), strict=True)), self.reason(row)
        for name, each in rows.items():
            if why := (self.misfit if name != UNKNOWN else None) or reason:
                each["reason"] = why
        for name, spectrum in self.spectra(row).items():
            rows.get(name, {})["size_spectrum"] = spectrum
        groups = {name: rows.pop(name) for name in self.names if name not in self.scheme.classes}
        return {"classes": rows} | ({"groups": groups} if groups else {})

    def _json(self, row: int, names: slice) -> list[Json]:
        columns = {key: nulled(values[row, names]) for key, values in self.columns.items()}
        columns["count"] = list(map(int, columns["count"]))
        for key in filter(columns.__contains__, WITH_LIMITS):
            limits = zip(columns.pop(f"{key}_low"), columns.pop(f"{key}_high"), strict=True)
            columns[f"{key}_95"] = [None if low is None else [low, high] for low, high in limits]
        if not self.water["sized"][row]:
            columns = {key: values for key, values in columns.items() if not key.startswith("biovolume")}
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    @cached_property
    def _texts(self) -> defaultdict[int, defaultdict[str, dict[str, list[float]]]]:
        found: Any = defaultdict(lambda: defaultdict(dict))
        for row, key, values in self.tally.entries("texts"):
            kind, words = self.tally.names[key]
            found[row][kind][words] = values
        return found  # type: ignore[no-any-return]


def _limited(name: str, values: Sequence[Floats]) -> dict[str, Floats]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def nulled(values: Floats) -> Any:
    return np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]


def tidy(values: Floats) -> Floats:
    """Nine significant digits, so that the order of a sum never shows in the result."""
    scale = 10.0 ** np.clip(8 - np.floor(np.log10(np.maximum(np.abs(values), 1e-300))), 0, 22)
    return np.asarray(np.round(values * scale) / scale)
