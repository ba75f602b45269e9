"""From labelled crops to a model file."""

import logging
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline
from tqdm import tqdm

from streamer import __version__
from streamer.errors import InputError
from streamer.features.descriptors import Descriptor, Features, Learned, Sift
from streamer.features.hausdorff import Bags, Embedding, embedding_graph
from streamer.features.own_network import OwnNetwork
from streamer.imaging.decode import encode
from streamer.imaging.measure import Shape, measure
from streamer.model import file
from streamer.model.classifier import BATCH
from streamer.model.file import Card, Head
from streamer.model.novelty import Screen
from streamer.records import Floats, Image, Integers
from streamer.training import head, prototypes, split
from streamer.training.augment import through_other_optics, vary
from streamer.training.labelled import Labelled
from streamer.training.recipe import Recipe
from streamer.training.screen import fit_limit, fit_screen
from streamer.training.split import Mask

log = logging.getLogger(__name__)

THIN = 20
# The head is fitted on at most this many crops, shared equally between the classes.
_MOST_ROWS = 114_000
# A small set gets variants of every crop, to make about this many rows.
_LEAST_ROWS = 22_000
_OTHER_OPTICS = 12_000
_C = (0.002, 0.01, 0.05, 0.25)
# No class is expected less often than this, beside the commonest, or a thin one would never be named.
_LEAST_PRIOR = 0.02


class Dataset(NamedTuple):
    crops: list[Image]
    shapes: list[Shape]
    labels: Integers
    classes: list[str]

    def take(self, rows: Integers) -> "Dataset":
        return Dataset([self.crops[i] for i in rows], [self.shapes[i] for i in rows], self.labels[rows], self.classes)


class Trained(NamedTuple):
    model: bytes
    # The default head's answers on held-out crops, as class numbers.
    truth: Integers
    guess: Integers


def prepare(labelled: Labelled) -> Dataset:
    classes, labels = np.unique(labelled.labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"Training needs at least two classes, and found {len(classes)}. Give a folder for each.")
    if thin := [f"{name} ({n})" for name, n in zip(classes, np.bincount(labels), strict=True) if n < THIN]:
        log.warning("Too thin to trust, with under %d images: %s", THIN, ", ".join(thin))
    shapes = [measure(crop) for crop in tqdm(labelled.crops, "Measuring", unit="image", disable=None, delay=1)]
    return Dataset(labelled.crops, shapes, labels, classes.tolist())


def train(data: Dataset, recipe: Recipe, unseen: Mask | None = None) -> Trained:
    """`unseen` marks crops that the network was not trained on. If given, only they may judge the model."""
    images = np.bincount(data.labels)
    most = _MOST_ROWS // len(images)
    prior = np.sqrt(np.minimum(images, most)) if recipe.curated else np.maximum(images, _LEAST_PRIOR * images.max())
    places = split.ranks(data.crops, data.labels)
    rows = np.lexsort((places, data.labels))
    rows = rows[places[rows] < most]
    data, places = data.take(rows), places[rows]
    folds = split.folds(places, data.labels) if unseen is None else [unseen[rows]]
    if not any(fold.any() for fold in folds):
        raise InputError("Training needs at least two different images of some class.")
    final = np.ones(len(rows), bool) if recipe.refit else ~folds[0]

    descriptor, arrays = _descriptor(recipe, data)
    originals = _describe(descriptor, data.crops, data.shapes)
    # A prototype lies at distance zero from itself, so it could not fairly be held out.
    candidates = np.flatnonzero(~folds[0])
    wanted = min(recipe.prototypes, max(len(data.classes), len(rows) // 3))
    chosen = candidates[prototypes.choose(originals.bags.take(candidates), data.labels[candidates], wanted)]
    if len(chosen) < recipe.prototypes:
        log.info("With %d images, the model gets %d prototypes", len(rows), len(chosen))
    folds = [fold & ~np.isin(np.arange(len(rows)), chosen) for fold in folds]
    folds = [fold for fold in folds if fold.any()]
    table = _Table(data, descriptor, originals, originals.bags.take(chosen), final, prior, recipe)

    held = np.concatenate([np.flatnonzero(fold) for fold in folds])
    screens = [table.screen(final & ~fold, held) for fold in folds]
    screen = screens[0]
    if recipe.refit:
        # Crops that fitted the optics score cannot set its limit, so that stays with a fold's.
        screen = table.screen(final, held)._replace(optics=np.mean([s.optics for s in screens], axis=0))

    sizes = sorted({max(1, len(chosen) // part) for part in (1, 4, 16)}, reverse=True)
    heads, members, c, guesses = [], {}, None, []
    for size in tqdm(sizes, "Fitting heads", unit="head", disable=None):
        c, fitted, scores, factor = table.cross_validate(size, folds, final, _C if c is None else (c,))
        pipeline = table.fit(size, final, c) if recipe.refit else fitted
        head.sharpen(pipeline, factor)
        members[file.embedding_name(size)] = embedding_graph(originals.bags.take(chosen[:size]))
        members[file.head_name(size)] = head.export(pipeline, table.features(size, held[:2000]))
        heads.append(table.judge(size, folds, screens, softmax(factor * scores, axis=1)))
        guesses.append(scores.argmax(axis=1))

    card = Card(
        software=__version__,
        descriptors=recipe.descriptors,
        classes=data.classes,
        heads=heads,
        images=images.tolist(),
        prior=(prior / prior.sum()).tolist(),
        prototype_classes=data.labels[chosen].tolist(),
        worms={name: recipe.worms[name] for name in data.classes if name in recipe.worms},
        domain=recipe.domain,
        network_input=recipe.network_input,
        credit=recipe.credit,
    )
    members |= {name: part for name, part in ((file.NETWORK, recipe.network), (file.WEIGHTS, recipe.weights)) if part}
    if recipe.pictures:
        members |= {f"prototypes/{number}.png": encode(data.crops[row]) for number, row in enumerate(chosen)}
    arrays |= screen._asdict()
    return Trained(file.pack(card, members, arrays), data.labels[held], guesses[0])


class _Table:
    """The features of every crop, then of variants of the crops that are fitted on."""

    def __init__(
        self,
        data: Dataset,
        descriptor: Descriptor,
        originals: Features,
        chosen: Bags,
        fitted: Mask,
        prior: Floats,
        recipe: Recipe,
    ) -> None:
        rng, rows, embed = random.Random(0), np.flatnonzero(fitted), Embedding(embedding_graph(chosen))
        counts = np.bincount(data.labels)
        to_fill, for_all = recipe.fill_rows / len(counts) / counts - 1, max(0.25, _LEAST_ROWS / len(rows) - 1)
        copies = np.minimum(np.maximum(to_fill, for_all), recipe.variants)[data.labels[rows]]
        varied = np.repeat(rows, (copies + np.random.default_rng(0).random(len(rows))).astype(int))
        parts = [(embed(originals.bags), originals.vectors)]
        for start in tqdm(range(0, len(varied), 1024), "Describing variants", unit="k", disable=None, delay=1):
            some = data.take(varied[start : start + 1024])
            bags, vectors = _describe(descriptor, *vary(some.crops, some.shapes, rng))
            parts.append((embed(bags), vectors))
        self._distances, self._vectors = (np.concatenate(columns) for columns in zip(*parts, strict=True))
        self._origin = np.concatenate([np.arange(len(data.labels)), varied])
        self._labels = data.labels[self._origin]
        self._prior, self._unknown_share = prior, recipe.unknown_share

        self._other_origin = np.random.default_rng(0).choice(rows, min(_OTHER_OPTICS, 2 * len(rows)))
        others = [through_other_optics(data.crops[i], data.shapes[i], rng) for i in self._other_origin]
        self._others = _describe(descriptor, others, [measure(crop) for crop in others]).vectors

    def features(self, size: int, rows: Integers) -> Floats:
        return np.hstack([self._distances[rows, :size], self._vectors[rows]])

    def fit(self, size: int, crops: Mask, c: float) -> Pipeline:
        rows = np.flatnonzero(crops[self._origin])
        return head.fit(self.features(size, rows), self._labels[rows], self._weights(rows), c)

    def screen(self, crops: Mask, held: Integers) -> Screen:
        rows = np.flatnonzero(crops[self._origin])
        others = self._others[crops[self._other_origin]]
        return fit_screen(self._vectors[rows], self._labels[rows], others, self._vectors[held])

    def cross_validate(
        self, size: int, folds: list[Mask], fitted: Mask, candidates: Sequence[float]
    ) -> tuple[float, Pipeline, Floats, float]:
        """The best regularisation, with its first fold's head, its held-out logits and their calibration."""
        held = [np.flatnonzero(fold) for fold in folds]
        rows, tried = np.concatenate(held), []
        for c in candidates:
            heads = [self.fit(size, fitted & ~fold, c) for fold in folds]
            scores = np.vstack([head.logits(h, self.features(size, r)) for h, r in zip(heads, held, strict=True)])
            factor, loss = head.calibrate(scores, self._labels[rows], self._weights(rows))
            tried.append((loss, (c, heads[0], scores, factor)))
            if len(tried) > 1 and loss > 0.995 * tried[-2][0]:
                break
        return min(tried, key=lambda attempt: attempt[0])[1]

    def judge(self, size: int, folds: list[Mask], screens: list[Screen], probabilities: Floats) -> Head:
        """Set the limit for `unknown`, and count what the held-out crops then come out as."""
        held = [np.flatnonzero(fold) for fold in folds]
        by_fold = zip(screens, held, np.split(probabilities, np.cumsum([len(r) for r in held])[:-1]), strict=True)
        found = [
            (s.signs(p, self._distances[r, :size], self._vectors[r]), s.foreign(self._vectors[r]))
            for s, r, p in by_fold
        ]
        signs, foreign = (np.concatenate(column) for column in zip(*found, strict=True))
        rows = np.concatenate(held)
        truth, guess, classes = self._labels[rows], probabilities.argmax(axis=1), len(self._prior)
        sign_weights, least = fit_limit(signs, foreign, guess != truth, self._weights(rows), self._unknown_share)
        confusion = np.zeros((classes, classes + 1), int)
        np.add.at(confusion, (truth, np.where(foreign | (signs @ sign_weights < least), classes, guess)), 1)
        return Head(size, sign_weights.tolist(), least, confusion.tolist())

    def _weights(self, rows: Integers) -> Floats:
        labels = self._labels[rows]
        return np.asarray(self._prior[labels] / np.bincount(labels)[labels])


def _descriptor(recipe: Recipe, data: Dataset) -> tuple[Descriptor, dict[str, Floats]]:
    if recipe.network_input:
        return OwnNetwork(recipe.network, recipe.network_input, recipe.network_input.network), {}
    if recipe.descriptors == "learned":
        return Learned(recipe.network, "The network"), {}
    some = data.take(np.arange(0, len(data.crops), max(1, len(data.crops) // 1000)))
    bags = _describe(Sift(np.eye(128)), some.crops, some.shapes).bags
    # The unit vectors are too few to sway real data, and keep PCA defined when SIFT finds nothing.
    sample = np.vstack([bags.descriptors[bags.weights > 0], np.eye(128)])
    projection = PCA(16, svd_solver="covariance_eigh").fit(sample).components_.T.astype(np.float32)
    return Sift(projection), {"projection": projection}


def _describe(descriptor: Descriptor, crops: Sequence[Image], shapes: Sequence[Shape]) -> Features:
    starts = tqdm(range(0, len(crops), BATCH), "Describing", unit="batch", disable=None, delay=1, leave=False)
    parts = [descriptor(crops[i : i + BATCH], shapes[i : i + BATCH]) for i in starts]
    columns = zip(*((*part.bags, part.vectors) for part in parts), strict=True)
    descriptors, weights, vectors = (np.nan_to_num(np.concatenate(column), copy=False) for column in columns)
    return Features(Bags(descriptors, weights), vectors)
