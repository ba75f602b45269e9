"""From labelled crops to a model file."""

import logging
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.decomposition import PCA

from streamer import __version__
from streamer.base.errors import InputError
from streamer.base.progress import progress
from streamer.base.records import Floats, Integers
from streamer.classifier import file
from streamer.classifier.descriptors import Descriptor, Learned, Sift
from streamer.classifier.file import Card
from streamer.classifier.hausdorff import embedding_graph
from streamer.classifier.own_network import OwnNetwork
from streamer.imaging.decode import encode
from streamer.learning import head, prototypes, split
from streamer.learning.dataset import Dataset, describe
from streamer.learning.recipe import Recipe
from streamer.learning.split import Mask
from streamer.learning.table import FeatureTable

log = logging.getLogger(__name__)

# The head is fitted on at most this many crops, shared equally between the classes.
_MOST_ROWS = 114_000
_C = (0.002, 0.01, 0.05, 0.25)
# No class is expected less often than this, beside the commonest, or a thin one would never be named.
_LEAST_PRIOR = 0.02


class Trained(NamedTuple):
    model: bytes
    # The default head's answers on held-out crops, as class numbers.
    truth: Integers
    guess: Integers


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
    originals = describe(descriptor, data.crops, data.shapes)
    # A prototype lies at distance zero from itself, so it could not fairly be held out.
    candidates = np.flatnonzero(~folds[0])
    wanted = min(recipe.prototypes, max(len(data.classes), len(rows) // 3))
    chosen = candidates[prototypes.choose(originals.bags.take(candidates), data.labels[candidates], wanted)]
    if len(chosen) < recipe.prototypes:
        log.info("With %d images, the model gets %d prototypes", len(rows), len(chosen))
    folds = [fold & ~np.isin(np.arange(len(rows)), chosen) for fold in folds]
    folds = [fold for fold in folds if fold.any()]
    table = FeatureTable(data, descriptor, originals, originals.bags.take(chosen), final, prior, recipe)

    held = np.concatenate([np.flatnonzero(fold) for fold in folds])
    screens = [table.screen(final & ~fold, held) for fold in folds]
    screen = screens[0]
    if recipe.refit:
        # Crops that fitted the optics score cannot set its limit, so that stays with a fold's.
        screen = table.screen(final, held)._replace(optics=np.mean([s.optics for s in screens], axis=0))

    sizes = sorted({max(1, len(chosen) // part) for part in (1, 4, 16)}, reverse=True)
    heads, members, c, guesses = [], {}, None, []
    for size in progress(sizes, "Fitting heads", "head"):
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


def _descriptor(recipe: Recipe, data: Dataset) -> tuple[Descriptor, dict[str, Floats]]:
    if recipe.network_input:
        return OwnNetwork(recipe.network, recipe.network_input, recipe.network_input.network), {}
    if recipe.descriptors == "learned":
        return Learned(recipe.network, "The network"), {}
    some = data.take(np.arange(0, len(data.crops), max(1, len(data.crops) // 1000)))
    bags = describe(Sift(np.eye(128)), some.crops, some.shapes).bags
    # The unit vectors are too few to sway real data, and keep PCA defined when SIFT finds nothing.
    sample = np.vstack([bags.descriptors[bags.weights > 0], np.eye(128)])
    projection = PCA(16, svd_solver="covariance_eigh").fit(sample).components_.T.astype(np.float32)
    return Sift(projection), {"projection": projection}
