"""The model that a lesson is added to."""

import random
import sqlite3

import msgspec
import numpy as np

from streamer import __version__
from streamer.base.records import UNIDENTIFIED
from streamer.classifier import file
from streamer.classifier.descriptors import Learned
from streamer.classifier.file import Card, Head, ModelFile
from streamer.classifier.model import Model
from streamer.imaging.measure import measure
from streamer.learning.augment import through_other_optics
from streamer.learning.dataset import describe
from streamer.learning.recipe import recipe_for
from streamer.learning.screen import fit_screen
from streamer.learning.teaching.embedding_cache import picture_name
from streamer.learning.teaching.training_set import TrainingSet
from streamer.store.pictures import pictures_of

BEFORE = "before.json"
_FOR_OPTICS = 600


def members_of(model: Model) -> dict[str, bytes]:
    return {name: data for name, data in model.file.members.items() if name != file.CARD}


def without_own_lesson(model: Model, training_set: TrainingSet) -> Model | None:
    """A folder's lesson is replaced, not added to, so undone labels leave no trace. None if it was all there is."""
    lessons = model.card.lessons
    if not lessons or lessons[-1].since != training_set.since:
        return model
    if len(lessons) == 1 and not model.head.prototypes:
        return None
    prefix = file.lesson_name(len(lessons) - 1, "")
    try:
        card = msgspec.json.decode(model.file[prefix + BEFORE], type=Card)
    except msgspec.DecodeError as error:
        raise model.file.damaged(error) from error
    pictures = {picture_name(n) for n in range(len(card.prototype_classes), len(model.card.prototype_classes))}
    kept = {
        name: data for name, data in members_of(model).items() if not name.startswith(prefix) and name not in pictures
    }
    return Model(ModelFile(file.pack(card, kept, {}), model.file.name))


def blank(db: sqlite3.Connection, training_set: TrainingSet, classes: list[str]) -> Model:
    """A model that calls everything unknown, and knows only what this instrument's pictures look like."""
    recipe = recipe_for("learned", 0, um_per_px=training_set.pixel_size and training_set.pixel_size.side)
    rng, ids = random.Random(0), training_set.ids.tolist()
    descriptor, own, others = Learned(recipe.network, "The network"), [], []
    for crop in pictures_of(db, rng.sample(ids, min(_FOR_OPTICS, len(ids)))).values():
        shape = measure(crop)
        other = through_other_optics(crop, shape, rng)
        vectors = describe(descriptor, [crop, other], [shape, measure(other)]).vectors
        own.append(vectors[0])
        others.append(vectors[1])
    held = len(own) // 4
    screen = fit_screen(
        np.array(own[held:]), np.zeros(len(own) - held, int), np.array(others[held:]), np.array(own[:held])
    )
    # A model needs two classes.
    classes = classes + [UNIDENTIFIED] * (len(classes) == 1)
    screen = screen._replace(centres=np.zeros((len(classes), len(screen.origin)), np.float32))
    card = Card(
        software=__version__,
        descriptors="learned",
        classes=classes,
        heads=[Head(0)],
        domain=recipe.domain,
        credit=recipe.credit,
    )
    members = {file.NETWORK: recipe.network} | ({file.WEIGHTS: recipe.weights} if recipe.weights else {})
    return Model(ModelFile(file.pack(card, members, screen._asdict()), "the first model"))
