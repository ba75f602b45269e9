"""Cross-validates the methods, all on the same folds."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamer.base.errors import InputError
from streamer.base.progress import progress
from streamer.base.records import Integers, Json
from streamer.base.workers import WorkerPool, cores, in_order
from streamer.learning.dataset import Dataset
from streamer.learning.split import ranks
from streamer.methods import memory
from streamer.methods.catalogue import METHODS, Setup
from streamer.methods.curves import SIZES, TRACED, Curves, fold_curves
from streamer.methods.folds import deal
from streamer.methods.samples import DescribedCrop, describe_samples
from streamer.methods.scores import curve_points, score_rows

log = logging.getLogger(__name__)

_CHUNK = 128


class Comparison(NamedTuple):
    setup: Setup  # as it was run
    images: int
    classes: int
    rows: list[Json]  # a method that could not run has a `reason`, and no figures


class _Answer(NamedTuple):
    guesses: Integers
    fit_s: float
    predict_s: float


class _Fold(NamedTuple):
    answers: dict[str, _Answer]
    refusals: dict[str, str]
    curves: dict[str, Curves]


def compare(
    data: Dataset, names: Sequence[str], setup: Setup, workers: int | None = None, memory_bytes: float | None = None
) -> Comparison:
    data, places = _usable(data)
    images, pixels = len(data.labels), sum(crop.size for crop in data.crops)
    free = memory_bytes or memory.free_bytes()
    reasons = memory.too_large(names, images, pixels, free)
    if not (running := [name for name in names if name not in reasons]):
        raise InputError("\n".join([*(f"{why}." for why in reasons.values()), "Use fewer images or other methods."]))
    for reason in reasons.values():
        log.warning("%s. It is left out", reason)
    room = int(free // max(memory.needed_bytes(name, images, pixels) for name in running))
    workers = min(workers or cores(), room)

    folds = deal(data.labels, places, setup.folds, setup.seed)
    if (filled := int(folds.max()) + 1) < setup.folds:
        log.warning("There are only enough different images for %d folds", filled)
    on_dark = np.mean([np.sign(shape.contrast) for shape in data.shapes]) > 0
    setup = setup._replace(folds=filled, features=setup.features or ("vpr" if on_dark else "flowcam"))
    samples, describing = _describe(data, {need for name in running for need in METHODS[name].needs}, setup, workers)
    sizes = [size for size in SIZES if size <= images - np.bincount(folds).max()]
    jobs = [(samples, data.labels, folds == fold, running, sizes, setup) for fold in range(filled)]
    done = list(_each(_run_fold, jobs, workers, "Cross-validating", "fold"))

    reasons |= {name: reason for fold in done for name, reason in fold.refusals.items()}
    if set(names) <= set(reasons):
        raise InputError("\n".join(f"{why}." for why in reasons.values()))
    answers = {name: [fold.answers[name] for fold in done] for name in names if name not in reasons}
    order = np.argsort(folds, kind="stable")
    guesses = {name: np.concatenate([answer.guesses for answer in found]) for name, found in answers.items()}
    figures = score_rows(data.labels[order], folds[order], guesses)
    for name, found in answers.items():
        seconds = sum(answer.predict_s for answer in found) + sum(describing[need] for need in METHODS[name].needs)
        fit_s = round(sum(answer.fit_s for answer in found) / filled, 2)
        figures[name] |= {"ms_per_image": round(1000 * seconds / images, 3), "fit_s": fit_s, "note": METHODS[name].note}
        if points := curve_points([fold.curves[name] for fold in done if name in fold.curves]):
            figures[name]["by_prototypes"] = points
    rows = [
        {"method": name} | (figures.get(name) or {"accuracy": None, "macro_f1": None, "reason": reasons[name]})
        for name in names
    ]
    return Comparison(setup, images, len(set(data.labels)), rows)


def _usable(data: Dataset) -> tuple[Dataset, Integers]:
    """The classes that can be both fitted and tested, in an order that file names do not sway, with their places."""
    places = ranks(data.crops, data.labels)
    several = set(data.labels[places > 0].tolist())
    if lone := [name for label, name in enumerate(data.classes) if label not in several]:
        log.warning("Left out, since a class needs two different images to be tested: %s", ", ".join(lone))
    if len(several) < 2:
        raise InputError("A comparison needs two classes with at least two different images each.")
    rows = np.lexsort((places, data.labels))
    rows = rows[np.isin(data.labels[rows], list(several))]
    return data.take(rows), places[rows]


def _each(function: Callable[..., Any], jobs: list[Any], workers: int, title: str, unit: str) -> Iterator[Any]:
    """The results in the order of the jobs."""
    with WorkerPool() as pool:
        for _ in range(min(workers, len(jobs))):
            pool.add_worker()
        results = in_order((pool.submit(function, *job) for job in jobs), lambda: 2 * workers)
        yield from progress(results, title, unit, len(jobs))


def _describe(
    data: Dataset, needs: set[str], setup: Setup, workers: int
) -> tuple[list[DescribedCrop], dict[str, float]]:
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(data.crops), _CHUNK)]
    jobs = [(data.crops[chunk], data.shapes[chunk], setup.detector, setup.features, needs) for chunk in chunks]
    samples: list[DescribedCrop] = []
    seconds: Counter[str] = Counter()
    for part in _each(describe_samples, jobs, workers, "Describing", "batch"):
        samples += part.samples
        seconds.update(part.seconds)
    return samples, dict(seconds)


def _run_fold(
    samples: list[DescribedCrop], labels: Integers, held: Integers, names: Sequence[str], sizes: list[int], setup: Setup
) -> _Fold:
    train, test = ([samples[row] for row in np.flatnonzero(rows)] for rows in (~held, held))
    answers, refusals = {}, {}
    for name in names:
        start = time.process_time()
        try:
            estimator = METHODS[name].build(setup).fit(train, labels[~held])
        except InputError as error:
            refusals[name] = f"{name} cannot be fitted on so few images: {error}".rstrip(".")
            continue
        fitted = time.process_time()
        answers[name] = _Answer(estimator.predict(test), fitted - start, time.process_time() - fitted)
    curves = {name: fold_curves(samples, labels, held, sizes, setup, name) for name in names if name in TRACED}
    return _Fold(answers, refusals, curves)
