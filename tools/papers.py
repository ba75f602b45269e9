"""Measures what the manual says about the two papers' methods.

REFERENCE holds `baselines/` (the scene generator) and `data/` (the public sets). The sets that are made from them stay
in OUT, so that any command can be run on them again.
"""

import argparse
import json
import subprocess
import time
import zipfile
from collections import defaultdict
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import streamer  # noqa: F401  (sets limits that OpenCV reads when it is first imported)

# isort: split
import cv2
import numpy as np
from benchmark_inputs import load_scene
from rig import STREAMER

from streamer.methods.parts import presence
from streamer.methods.parts.classifier import PartClassifier
from streamer.methods.parts.describe import describe
from streamer.methods.regions import DETECTORS
from streamer.methods.segmentation import segment

# The shipped network was trained on LifeWatch's train zips, but never saw samples.zip.
SETS = {"lifewatch": ("flowcam-lifewatch/samples.zip", 13, 77), "pws": ("darkfield-pws/train.zip", 14, 72)}
TARGETS = ("Aulacodiscus_argus", "Ceratium_horridum+C._longipes", "Paralia")
COMBINED = ("entropy", "harris-laplace")
# A frame's side, its crops, and how many random places each crop tries in search of a free one.
SIDE, CROPS, TRIES = 384, 6, 30
# Frames of each kind to learn from and to test on, parts, and the detectors to try, each with or without --as-paper.
PARTS = {
    "parts": (500, 200, 2000, [(COMBINED, False)]),
    "detectors": (200, 100, 500, [*(((name,), False) for name in DETECTORS), (COMBINED, False), (COMBINED, True)]),
}

# A frame, and the mask of its target.
Frame = tuple[np.ndarray, np.ndarray]


def subset(source: Path, classes: int, each: int, out: Path) -> Path:
    """The largest classes, and of each a draw with seed 0."""
    members, rng = defaultdict(list), np.random.default_rng(0)
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(out, "w") as target:
        for name in sorted(archive.namelist()):
            members[name.split("/")[-2]].append(name)
        for label in sorted(members, key=lambda label: (-len(members[label]), label))[:classes]:
            for name in rng.choice(members[label], each, replace=False).tolist():
                target.writestr("/".join(name.split("/")[-2:]), archive.read(name))
    return out


def compare(reference: Path, out: Path, name: str) -> None:
    source, classes, each = SETS[name]
    labelled = subset(reference / "data" / source, classes, each, out / f"{name}.zip")
    start = time.monotonic()
    command = [*STREAMER, "compare", labelled, "--json", "--plot", out / f"{name}.png"]
    text = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    (out / f"{name}.jsonl").write_text(text)
    print(f"{name}: {time.monotonic() - start:.0f} s")
    rows = [json.loads(line) for line in text.splitlines()]
    for row in rows:
        figures = "{accuracy:.1%} ± {accuracy_sd:.1%} | {macro_f1:.3f} | {ms_per_image:.2f} ms | fit {fit_s} s"
        print(row["method"], "|", figures.format(**row), "| p", row["paired_p"])
    print(*(point for row in rows for point in row.get("by_prototypes", ())), sep="\n")


class Clutter:
    """Frames of crops of any class at random places, turned and mirrored, on a real background with noise."""

    def __init__(self, scene: Any, sources: list[Path], seed: int) -> None:
        scenes = [scene.Scene(source) for source in sources]
        self._ground, self._transmission = scenes[0].ground, scene.transmission
        self._crops, self._rng = [crop for each in scenes for crop in each.crops], np.random.default_rng(seed)
        self._others = [crop for label, crop in self._crops if label not in TARGETS]

    def frames(self, target: str | None, count: int) -> list[Frame]:
        """A target takes the place of one crop, so that the number of objects says nothing."""
        own = [crop for label, crop in self._crops if label == target]
        return [self._frame(own[number % len(own)] if target else None) for number in range(count)]

    def _frame(self, target: np.ndarray | None) -> Frame:
        rng, mask, covered = self._rng, np.zeros((SIDE, SIDE), np.uint8), np.zeros((SIDE, SIDE), bool)
        top, left = rng.integers(np.subtract(self._ground.shape, SIDE))
        image = self._ground[top : top + SIDE, left : left + SIDE].copy()
        for number in range(CROPS):
            is_target = number == 0 and target is not None
            crop = np.rot90(target if is_target else self._others[rng.integers(len(self._others))], rng.integers(4))
            crop = crop[:: rng.choice((1, -1))]
            corners = rng.integers(np.subtract(SIDE, crop.shape), size=(TRIES, 2))
            places = [np.s_[y : y + crop.shape[0], x : x + crop.shape[1]] for y, x in corners]
            place = min(places, key=lambda place: np.count_nonzero(covered[place]))
            covered[place] = True
            image[place] *= self._transmission(crop)
            if is_target:
                hull = cv2.convexHull(cv2.findNonZero(segment(np.ascontiguousarray(crop))))
                cv2.fillConvexPoly(mask, hull + np.array([place[1].start, place[0].start], np.int32), 1)
        return (image + rng.normal(0, 2, image.shape)).clip(0, 255).round().astype(np.uint8), mask


def parts(reference: Path, out: Path, name: str) -> None:
    """Learns on frames of the train zips' crops, and tests on frames of test.zip's."""
    scene, folder, frames = load_scene(reference), reference / "data/flowcam-lifewatch", {}
    learning, testing, most, choices = PARTS[name]
    for side, count in (("train", learning), ("test", testing)):
        clutter = Clutter(scene, sorted(folder.glob(f"{side}*.zip")), seed=count)
        for target in (None, *TARGETS):
            (pictures := out / name / side / (target or "without")).mkdir(parents=True, exist_ok=True)
            frames[side, target] = clutter.frames(target, count)
            for number, (image, _) in enumerate(frames[side, target]):
                cv2.imwrite(str(pictures / f"{number}.png"), image)

    @cache
    def found(side: str, kind: str | None, detector: str, as_paper: bool) -> list[tuple[np.ndarray, np.ndarray]]:
        return [_features(*frame, detector, as_paper) for frame in frames[side, kind]]

    for (detectors, as_paper), target in product(choices, TARGETS):
        learn, test = (
            [
                [np.concatenate(column) for column in zip(*picture, strict=True)]
                for kind in (target, None)
                for picture in zip(*(found(side, kind, detector, as_paper) for detector in detectors), strict=True)
            ]
            for side in ("train", "test")
        )
        bags, present = [bag for bag, _ in learn], np.repeat([True, False], learning)
        fitted, title = PartClassifier(most, as_paper=as_paper).fit(bags, present), (name, "+".join(detectors), target)
        print(*title, "as paper" if as_paper else fitted.ranking, _trial(fitted, test), sep=" | ", flush=True)
        if not as_paper:
            fitted = PartClassifier(ranking="mutual-information").select(fitted.mixture_, bags, present)
            print(*title, fitted.ranking, _trial(fitted, test), sep=" | ", flush=True)


def _features(image: np.ndarray, mask: np.ndarray, detector: str, as_paper: bool) -> tuple[np.ndarray, np.ndarray]:
    """The descriptors, and whether each one's centre lies on the target."""
    regions, descriptors = describe(image, [detector], as_paper)
    x, y = regions.centres.round().astype(int).clip(0, SIDE - 1).T
    return descriptors, mask[y, x] > 0


def _trial(fitted: PartClassifier, test: list[Any]) -> str:
    firing = fitted.firing([bag for bag, _ in test])
    scores = presence.judge(firing, np.repeat([True, False], len(test) // 2), fitted.n_, fitted.p_)
    bags, on_target = (np.concatenate(column) for column in zip(*test[: len(test) // 2], strict=True))
    selected = fitted.ranks(bags) < fitted.n_
    curves = (f"{k} p {scores[k]['p']}: {scores[k]['equal_error_accuracy']:.1%}" for k in ("ideal", "estimated"))
    shares = f"on target {on_target[selected].mean():.0%} of selected, {on_target.mean():.0%} of all"
    return " | ".join([*curves, f"as saved (n {fitted.n_}) {scores['accuracy']:.1%}", shares])


STUDIES = {"lifewatch": compare, "pws": compare, "parts": parts, "detectors": parts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", metavar="REFERENCE", type=Path)
    parser.add_argument("out", metavar="OUT", type=Path)
    parser.add_argument("--only", choices=STUDIES)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    for name in [arguments.only] if arguments.only else STUDIES:
        STUDIES[name](arguments.reference, arguments.out, name)


if __name__ == "__main__":
    main()
