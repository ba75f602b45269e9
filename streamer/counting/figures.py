"""Turns a tally into the figures that are published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamer.base.records import UNKNOWN, Floats, Json
from streamer.counting.correction import Correction
from streamer.counting.intervals import count_interval
from streamer.counting.tally import Sample, Tally, size_bin_edges


@dataclass(frozen=True)
class Scheme:
    """The names that objects are counted under."""

    model: str | None = None  # its hash
    classes: Sequence[str] = (UNKNOWN,)  # `unknown` is last
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    correction: Correction | None = None


def report(tally: Tally, scheme: Scheme, frame_ml: float | None = None, misfit: str | None = None) -> Json:
    """`frame_ml` is a frame's share of a volume that was given for the whole run.

    `misfit` says why the model cannot be trusted here; all objects then count as unknown.
    """
    sample, volume, reason = _water(tally, frame_ml)
    names = [*scheme.classes, *scheme.groups]
    members = np.array([[name in group for name in scheme.classes] for group in scheme.groups.values()], float)
    members = members.reshape(-1, len(scheme.classes))

    def column(values: Mapping[str, Any]) -> Floats:
        own = np.array([values.get(name, 0) for name in scheme.classes], float)
        if misfit:
            own = np.append(np.zeros(len(own) - 1), own.sum())
        return np.append(own, members @ own)

    counts = column(tally.counts)
    in_water = column(sample.counts)
    weighted = in_water + column(sample.extra_counts)
    columns: dict[str, Any] = {"count": counts.astype(int).tolist()}
    litres = volume * (1 + sample.extra_amount / sample.amount) / 1000 if volume else None
    dilution = tally.dilutions[0] if len(tally.dilutions) == 1 else None

    def concentration(key: str, values: Floats, factor: float = 1.0) -> None:
        columns[key] = _tidy(values * factor / litres) if litres else [None] * len(names)

    interval = np.stack(count_interval(weighted, in_water + column(sample.extra_variances), sample.top_weight), 1)
    concentration("per_litre", weighted)
    concentration("per_litre_95", interval)
    if dilution:
        concentration("seawater_per_litre", weighted, dilution)
        concentration("seawater_per_litre_95", interval, dilution)
    if scheme.correction:
        raw, water = counts[: len(scheme.classes)], weighted[: len(scheme.classes)]
        true = scheme.correction.estimate({} if misfit else tally.evidence, int(raw.sum()))
        corrected, spread = scheme.correction.intervals(true, members)
        # Shedding and frames without a volume weigh on a corrected count as they do on the raw one.
        scaled = true * np.where(raw > 0, water / np.maximum(raw, 1), water.sum() / max(raw.sum(), 1))
        scaled *= water.sum() / max(scaled.sum(), 1e-12)
        concentration("corrected_per_litre", np.append(scaled, members @ scaled))
        columns["corrected_count"], columns["corrected_count_95"] = _tidy(corrected), _tidy(spread)
    if tally.spectra:
        biovolume = column(sample.biovolume)
        columns["biovolume_um3"] = _tidy(column(tally.measured.biovolume) + column(tally.unmeasured.biovolume))
        concentration("biovolume_mm3_per_litre", biovolume * weighted / np.maximum(in_water, 1), 1e-9)

    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    for row in rows:
        if misfit and row is not rows[len(scheme.classes) - 1]:
            row.update({key: None for key in row if key != "count"}, reason=misfit)
        elif reason:
            row["reason"] = reason
    classes = dict(zip(scheme.classes, rows, strict=False))
    for name, spectrum in _spectra(tally, misfit).items():
        classes[name]["size_spectrum"] = [[*_tidy(np.array(size_bin_edges(i))), spectrum[i]] for i in sorted(spectrum)]

    total = np.array([weighted[: len(classes)].sum()])
    variance = np.array([sum(sample.counts.values()) + sum(sample.extra_variances.values())], float)
    overall = np.concatenate([total, *count_interval(total, variance, sample.top_weight)])
    figures = _tidy(overall / litres) if litres else None
    body: Json = {
        "model": scheme.model,
        "frames": dict(tally.frames),
        "volume_ml": None if volume is None else float(f"{volume:.10g}"),
        "objects": sum(tally.counts.values()),
        "per_litre": figures and figures[0],
        "per_litre_95": figures and figures[1:],
        "classes": classes,
        "with_picture": tally.pictured,
        "suspects": tally.suspects,
        "left_out": dict(tally.left_out),
        "problems": dict(tally.problems),
        "notes": _notes(tally, sample, volume),
    }
    if scheme.groups:
        body["groups"] = dict(zip(scheme.groups, rows[len(classes) :], strict=True))
    if dilution:
        body |= {"dilution": dilution, "seawater_per_litre": figures and float(f"{figures[0] * dilution:.9g}")}
    if reason:
        body["reason"] = reason
    if misfit:
        body["misfit"] = misfit
    return body


def _water(tally: Tally, frame_ml: float | None) -> tuple[Sample, float | None, str | None]:
    """The counts that have a volume, that volume, and the reason if there is none."""
    measured = tally.in_water(frame_ml)
    if measured.amount:
        return measured, measured.amount, None
    if tally.frames["processed"]:
        return measured, None, tally.no_volume or "no volume was given: state it with --volume-ml"
    return measured, None, "no data: no frame was analysed"


def _notes(tally: Tally, sample: Sample, volume: float | None) -> list[str]:
    notes = list(tally.notes)
    if volume and (without := tally.frames["processed"] - sample.frames):
        cause = f" ({tally.no_volume})" if tally.no_volume else ""
        notes.append(f"{without} frames have no volume{cause}: their objects are counted but add to no concentration")
    if len(tally.dilutions) > 1:
        notes.append("the dilution changed during the run, so there is no figure for seawater")
    return notes


def _spectra(tally: Tally, misfit: str | None) -> dict[str, dict[int, int]]:
    if not misfit or not tally.spectra:
        return tally.spectra
    pooled = Tally()
    for spectrum in tally.spectra.values():
        pooled.merge(Tally(spectra={UNKNOWN: spectrum}))
    return pooled.spectra


def _tidy(values: Floats) -> Any:
    """Nine significant digits, so that the order of a sum never shows in the result."""
    scale = 10.0 ** np.clip(8 - np.floor(np.log10(np.maximum(np.abs(values), 1e-300))), 0, 22)
    return (np.round(values * scale) / scale).tolist()
