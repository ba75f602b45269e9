"""Measures teaching: the purity of the gallery's groups, and what a screenful of labels adds to a model.

DATA holds the public sets. Folders are filled from training images, and the sets' own labels stand in for a person.
Scores are on other training images, or with --test on the test sets.
"""

import argparse
import logging
import random
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from rig import message

from streamer.base import config, wire
from streamer.base.records import UNKNOWN, Image
from streamer.classifier.file import ModelFile
from streamer.classifier.model import Model, load_model
from streamer.imaging.decode import encode
from streamer.learning import fit
from streamer.learning.dataset import prepare
from streamer.learning.evaluate import classify_all
from streamer.learning.labelled import Labelled, read_labelled
from streamer.learning.recipe import recipe_for
from streamer.learning.teaching.gallery import Gallery
from streamer.learning.teaching.retrain import teach
from streamer.store import annotations
from streamer.store import process as offline

Crops = list[tuple[Image, str]]
_WATER, _OF_A_NEW_CLASS = 2000, 120
# Classes taught together, and labels for each.
_TRIALS, _REVIEWED = ((1, 20), (1, 50), (3, 20), (3, 50)), (1, 50)
# The gallery's pool fills as a person looks around.
_LOOKS = 6


def fill(folder: Path, crops: list[Image], model: Model | None, **fields: object) -> None:
    """In a new folder, the crops become objects 1, 2, 3 and so on."""
    batches = [crops[start : start + 50] for start in range(0, len(crops), 50)]
    parts = [message("rois", seq, *map(encode, batch), volume_ml=1, **fields) for seq, batch in enumerate(batches)]
    parts.append(message("end", len(batches), **fields))
    list(offline.process(map(wire.parse, parts), config.load(None, {}), model, folder))


def some(crops: Crops, most_each: int = 10**9, only: Collection[str] = (), without: Collection[str] = ()) -> Crops:
    seen, kept = Counter[str](), []
    for crop, name in crops:
        seen[name] += 1
        if seen[name] <= most_each and name not in without and (not only or name in only):
            kept.append((crop, name))
    return kept


class Set:
    """Three parts of one public set: to train the old model, to fill folders, and to score."""

    def __init__(self, folder: Path, test: bool) -> None:
        self.name, self.training = folder.name, self._read(folder / "train.zip")
        if (folder / "train-more.zip").exists():
            rest = self._read(folder / "train-more.zip")
        else:
            self.training, rest = self.training[:2000], self.training[2000:]
        cut = len(rest) * 7 // 10
        self.water, self.scored = rest[:cut], self._read(folder / "test.zip") if test else rest[cut:]
        common = sorted(name for name, n in Counter(name for _, name in self.water).items() if n >= _OF_A_NEW_CLASS)
        self.left_out = random.Random(0).sample(common, 6)

    @cached_property
    def model(self) -> Model:
        recipe = recipe_for("learned", 64)
        recipe.variants = 0.25
        crops, names = zip(*some(self.training, 80, without=self.left_out), strict=True)
        return Model(ModelFile(fit.train(prepare(Labelled(list(crops), list(names))), recipe).model, "old"))

    @staticmethod
    def _read(path: Path) -> Crops:
        labelled = read_labelled([path])
        pairs = list(zip(labelled.crops, labelled.labels, strict=True))
        return random.Random(0).sample(pairs, len(pairs))


def label(folder: Path, model: Model | None, truth: list[str], name: str, count: int) -> None:
    """The class's members in its best group, and then among the objects most like them."""
    members = [n for n, each in enumerate(truth, 1) if each == name]
    gallery, given = Gallery(folder, model), list[int]()
    for _ in range(_LOOKS):
        screens = [group["items"] for group in gallery.groups()["groups"]]
    for turn in range(count):
        found = max(
            ([item["id"] for item in screen if item["id"] in members] for screen in screens), key=len, default=[]
        )
        found = (found or [n for n in members if n not in given][:1])[: count - len(given)]
        annotations.give_labels(folder, dict.fromkeys(found, name), "picked")
        if len(given := given + found) == count:
            return
        screens = [gallery.by_likeness(given[min(turn, len(given) - 1)])["items"]]


def counted_as(model: Model | None, crops: Crops) -> np.ndarray:
    if not model:
        return np.full(len(crops), UNKNOWN)
    return np.array([verdict.counted_as for verdict in classify_all(model, [crop for crop, _ in crops])[0]])


def add_classes(title: str, old: Model | None, water: Crops, scored: Crops, names: list[str]) -> None:
    """Each figure is a mean over the classes. Those not being taught stay in the water, as other strangers."""
    water = random.Random(0).sample(water, len(water))
    truth, answers = [name for _, name in water], np.array([name for _, name in scored])
    familiar, before = np.isin(answers, old.card.classes if old else []), counted_as(old, scored)
    results: dict[str, list[tuple[float, ...]]] = defaultdict(list)

    def lesson(trial: str, taught: list[str]) -> Model:
        began = time.process_time()
        new, _ = teach(folder, old)
        seconds, after = time.process_time() - began, counted_as(new, scored)
        gained = np.sum(familiar & (after == answers)) - np.sum(familiar & (before == answers))
        overall = np.mean(after == answers) - np.mean(before == answers)
        for name in taught:
            right = np.sum((answers == name) & (after == name))
            rates = right / np.sum(answers == name), right / max(1, np.sum(after == name))
            results[trial].append((*rates, 100 * gained / max(1, familiar.sum()), 100 * overall, seconds))
        return new

    with tempfile.TemporaryDirectory() as scratch:
        fill(folder := Path(scratch), [crop for crop, _ in water], old)
        for together, count in _TRIALS if old else [_REVIEWED]:
            for taught in (names[start : start + together] for start in range(0, len(names), together)):
                (folder / annotations.PEOPLE).unlink(missing_ok=True)
                for name in taught:
                    label(folder, old, truth, name, count)
                new = lesson(f"{together} at a time, {count} labels each", taught)
                if (together, count) == _REVIEWED:
                    gallery = Gallery(folder, new)
                    items = [gallery.by_doubt(taught[0]) for _ in range(_LOOKS)][-1]["items"]
                    annotations.give_labels(folder, {item["id"]: truth[item["id"] - 1] for item in items}, "picked")
                    lesson("and then one screen of its doubtful objects", taught)
    print(f"{title}: {', '.join(names)}")
    for trial, rows in results.items():
        means = "recall {:.2f}, precision {:.2f}, old classes {:+.1f} points, all {:+.1f}, {:.1f} CPU-s".format(
            *np.mean(rows, axis=0)
        )
        print(f"  {trial}: {means};", *("{0:.2f}/{1:.2f}/{3:+.1f}".format(*row) for row in rows), flush=True)


def water_with(old: Crops, new: Set) -> Crops:
    return old[:_WATER] + some(new.water, _OF_A_NEW_CLASS, only=new.left_out)


def groups(lifewatch: Set, darkfield: Set) -> None:
    for each in (lifewatch, darkfield):
        with tempfile.TemporaryDirectory() as scratch:
            fill(Path(scratch), [crop for crop, _ in each.water[:1500]], None)
            gallery = Gallery(Path(scratch), None)
            found = [gallery.groups()["groups"] for _ in range(2 * _LOOKS)][-1][:12]
        screens = [Counter(each.water[item["id"] - 1][1] for item in group["items"]) for group in found]
        shown = sum(screen.total() for screen in screens)
        purity = sum(max(screen.values()) for screen in screens) / shown
        print(f"{each.name}: the first 12 groups show {shown} crops, {purity:.2f} of them of their group's main class")


def left_out(lifewatch: Set, darkfield: Set) -> None:
    for each in (lifewatch, darkfield):
        water = water_with(some(each.water, without=each.left_out), each)
        add_classes(f"{each.name}, left out", each.model, water, each.scored, each.left_out)


def foreign(lifewatch: Set, darkfield: Set) -> None:
    water, scored = water_with(lifewatch.water, darkfield), some(darkfield.scored, only=darkfield.left_out)
    add_classes("dark-field into flowcam", load_model("flowcam"), water, lifewatch.scored + scored, darkfield.left_out)


def first(lifewatch: Set, darkfield: Set) -> None:
    for each in (lifewatch, darkfield):
        water = water_with(some(each.water, without=each.left_out), each)
        add_classes(f"{each.name}, no model", None, water, each.scored, each.left_out)


def corrections(lifewatch: Set, darkfield: Set) -> None:
    """The second case is flowcam on a camera that has drifted, in water with a quarter of its classes."""
    flowcam = load_model("flowcam")

    def drifted(crops: Crops) -> Crops:
        smaller = (
            (cv2.resize(crop, None, fx=0.85, fy=0.85), name)
            for crop, name in some(crops, only=flowcam.card.classes[::4])
        )
        return [(cv2.GaussianBlur(crop, (0, 0), 0.9), name) for crop, name in smaller]

    cases = [
        (
            darkfield.name,
            darkfield.model,
            *(some(part, without=darkfield.left_out) for part in (darkfield.water, darkfield.scored)),
        ),
        ("flowcam, smaller and softer", flowcam, drifted(lifewatch.water), drifted(lifewatch.scored)),
    ]
    for title, model, water, scored in cases:
        with tempfile.TemporaryDirectory() as scratch:
            fill(folder := Path(scratch), [crop for crop, _ in water[:_WATER]], model)
            gallery = Gallery(folder, model)
            for _ in range(8):
                ids = [item["id"] for item in gallery.by_doubt(None)["items"]]
                annotations.give_labels(folder, {n: water[n - 1][1] for n in ids}, "picked")
            models = model, teach(folder, model)[0]
        old, new = (np.mean(counted_as(each, scored) == [name for _, name in scored]) for each in models)
        print(f"{title}: 8 screens labelled by doubt take accuracy from {old:.3f} to {new:.3f}", flush=True)


def main() -> None:
    studies: dict[str, Callable[[Set, Set], None]] = {
        s.__name__: s for s in (groups, left_out, foreign, corrections, first)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    parser.add_argument("--test", action="store_true")
    args = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    sets = [Set(args.data / name, args.test) for name in ("flowcam-lifewatch", "darkfield-pws")]
    for name in args.only:
        studies[name](*sets)


if __name__ == "__main__":
    main()
