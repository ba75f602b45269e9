"""From a data folder's labels to a model, and a comparison with the model before it."""

import logging
import sqlite3
from collections import Counter
from pathlib import Path

import numpy as np

from streamer.base.errors import InputError
from streamer.base.records import UNIDENTIFIED, UNKNOWN, Json
from streamer.classifier.model import Model
from streamer.classifier.novelty import misfit
from streamer.learning.dataset import THIN
from streamer.learning.teaching import base, comparison
from streamer.learning.teaching.extend import LEAST, Extension, teachable
from streamer.learning.teaching.training_set import TrainingSet, assess, counted, gather
from streamer.store.folder import Folder

log = logging.getLogger(__name__)

# A model that names this share of the objects has something to offer, whatever the rest look like.
_OF_USE = 0.1
# One or two organisms may look like another instrument's. This many, and it is the instrument.
_MANY_CLASSES = 3
_MOST_NAMED = 8


def teach(folder: Path, old: Model | None) -> tuple[Model, Json]:
    if old and old.card.descriptors == "whole":
        raise InputError(
            f"{old.file.name} is a whole classifier, which cannot be extended. Leave out the model to make a first one."
        )
    with Folder(folder) as opened:
        db, training_set = opened.db, gather(opened)
        labels = len(training_set.labels)
        log.info("Learning from %d labels and %d other objects", labels, len(training_set.ids) - labels)
        extension, notes = _extension(db, training_set, old)
        log.info("Testing on held-out labels")
        extension.cross_validate()
        new = extension.model(old.hash if old else None)
        result = _compare(db, training_set, extension, old, notes)
    return new, {"classes": new.card.classes} | result


def _extension(db: sqlite3.Connection, training_set: TrainingSet, old: Model | None) -> tuple[Extension, list[str]]:
    start = old and base.without_own_lesson(old, training_set)
    unfit = start and start.wrong_scale(training_set.pixel_size)
    if start and not unfit:
        _require(training_set, teachable(training_set, start.card.classes), "")
        extension = Extension(db, start, training_set)
        before, after, here = extension.before, extension.after, training_set.alongside
        remains = misfit(after.foreign[here].sum(), here.sum())
        unfit = misfit(before.foreign[here].sum(), here.sum()) if len(extension.taught) >= _MANY_CLASSES else remains
        if not unfit or before.known[here].mean() >= _OF_USE:
            notes = [f"The {len(start.card.classes)} classes that the model had are kept."]
            if remains:
                notes.append("Most objects still look like another instrument's. Label more kinds, and teach again.")
            return extension, notes
    note = "This model knows only the classes that were labelled. Everything else stays unknown."
    why = f"A fresh model is needed, because {unfit}. " if unfit else ""
    classes = teachable(training_set, [])
    _require(training_set, classes if set(classes) - {UNIDENTIFIED} else [], why)
    return Extension(db, base.blank(db, training_set, classes), training_set), [why + note]


def _require(training_set: TrainingSet, classes: list[str], why: str) -> None:
    if not classes or len(training_set.labels) < LEAST:
        some = ", ".join(f"{name} has {count}" for name, count in training_set.given.most_common(3)) or "there are none"
        raise InputError(
            f"{why}Too few labels: {some}. Give at least {LEAST} objects one name; {THIN} or more are better."
        )


def _compare(
    db: sqlite3.Connection, training_set: TrainingSet, extension: Extension, old: Model | None, notes: list[str]
) -> Json:
    labels, held = np.array(training_set.labels, object), extension.held
    if old and old.card.lessons and old.card.lessons[-1].since == training_set.since:
        if (unseen := held & (training_set.times > old.labels.taught_until)).any():
            held = unseen
            notes.append("The two are compared on the labels given since the old model was taught.")
        else:
            notes.append("The old model was taught with these same labels, which flatters its score.")
    truth = labels[held].tolist()
    new_score, new_recall = comparison.scores(truth, comparison.names_of(extension.verdicts[held], extension.classes))
    old_score, old_recall = None, dict[str, float]()
    if old:
        said = [UNKNOWN] * len(truth)
        if truth and not old.wrong_scale(training_set.pixel_size):
            said = comparison.names_of(counted(assess(db, old, training_set.ids[: len(held)][held])), old.card.classes)
        old_score, old_recall = comparison.scores(truth, said)

    had = old.card.classes if old else []
    added = [name for name in extension.taught if name not in had]
    given, judged, audited = training_set.given, Counter(truth), int((training_set.audited & held).sum())
    notes += comparison.takings(extension, len(labels), added)
    remarks = {
        f"Left out, with under {LEAST} labels": [name for name in given if name not in extension.taught],
        f"Too thin to trust, with under {THIN} labels": [name for name in added if given[name] < THIN],
        "Not clearly apart from other objects, so counted with caution and probably too low": extension.blurred,
        "No longer a class": [name for name in had if name not in extension.classes],
    }
    notes += [f"{what}: {_some(names)}." for what, names in remarks.items() if names]
    if audited < len(truth):
        notes.append("Labels that people picked are no fair sample. Use the audit to learn how good the counts are.")
    return {
        "added": added,
        "labels": given.total(),
        "held_out": len(truth),
        "old": old_score,
        "new": new_score,
        "by_class": {
            name: {"labels": count, "held_out": judged[name], "old": old_recall.get(name), "new": new_recall.get(name)}
            for name, count in given.most_common()
        },
        "audited": audited,
        "notes": notes,
    }


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")
