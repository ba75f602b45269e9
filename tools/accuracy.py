"""Measures what the manual says about the classifier, through the commands that users run.

REFERENCE holds `baselines/` (the scene generator) and `data/` (the public sets).
"""

import argparse
import csv
import json
import subprocess
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from benchmark_inputs import load_scene
from rig import STREAMER

Picture = np.ndarray


def streamer(*arguments: object) -> str:
    return subprocess.run([*STREAMER, *map(str, arguments)], check=True, capture_output=True, text=True).stdout


class Study:
    def __init__(self, reference: Path, scratch: Path) -> None:
        self.reference, self.scratch = reference, scratch
        self.lifewatch, self.pws = (reference / "data" / name for name in ("flowcam-lifewatch", "darkfield-pws"))

    def evaluate(self, labelled: Path, model: object = "flowcam") -> dict[str, Any]:
        return json.loads(streamer("evaluate", labelled, "--model", model, "--json", "--plot", self.scratch / "p.png"))

    def classify(self, images: Path, model: object = "flowcam") -> list[dict[str, str]]:
        return list(csv.DictReader(streamer("classify", images, "--model", model).splitlines()))

    def repack(
        self,
        sources: Iterable[Path],
        keep: Callable[[str], bool] = bool,
        change: Callable[[Picture], Picture] | None = None,
    ) -> Path:
        with zipfile.ZipFile(out := self.scratch / "set.zip", "w") as target:
            for source in map(zipfile.ZipFile, sources):
                for name in filter(keep, source.namelist()):
                    data = source.read(name)
                    if change:
                        data = cv2.imencode(".png", change(cv2.imdecode(np.frombuffer(data, np.uint8), 0)))[1].tobytes()
                    target.writestr(name + ".png" * bool(change), data)
        return out

    def shipped(self) -> None:
        scores = self.evaluate(self.lifewatch / "test.zip")
        print(
            {
                key: scores[key]
                for key in ("images", "accuracy", "macro_f1", "calibration_error", "unknown_share", "heads")
            }
        )

    def invariance(self) -> None:
        def turned(crop: Picture) -> Picture:
            padded = margin(crop, max(crop.shape) // 2)
            turn = cv2.getRotationMatrix2D((padded.shape[1] / 2, padded.shape[0] / 2), 37, 1)
            return cv2.warpAffine(
                padded, turn, padded.shape[::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
            )

        def margin(crop: Picture, width: int = 30) -> Picture:
            return np.pad(crop, width, constant_values=np.median([*crop[0], *crop[-1], *crop[:, 0], *crop[:, -1]]))

        def one_field(crop: Picture) -> Picture:
            field = crop.copy()
            field[1:-1:2] = cv2.addWeighted(crop[:-2:2], 0.5, crop[2::2], 0.5, 0)
            return field

        changes = {
            "turned 90°": np.rot90,
            "turned 37°": turned,
            "inverted": np.invert,
            "brightness × 0.6": lambda crop: cv2.convertScaleAbs(crop, alpha=0.6),
            "30 pixels more margin": margin,
            "one field, interpolated": one_field,
        }
        for name, change in changes.items():
            scores = self.evaluate(self.repack([self.lifewatch / "test.zip"], change=change))
            print(f"{name}: accuracy {scores['accuracy']}, unknown {scores['unknown_share']}")

    def detection(self, frames: int = 300) -> None:
        scene = load_scene(self.reference).Scene(seed=11)
        made = [scene.frame() for _ in range(frames)]
        # The scene draws from the crops under 300 pixels, so those are the originals to compare with.
        with zipfile.ZipFile(self.scratch / "originals.zip", "w") as originals:
            for number, (label, crop) in enumerate(scene.crops):
                originals.writestr(f"{label}/{number}.png", cv2.imencode(".png", crop)[1].tobytes())
        print("the original crops: accuracy", self.evaluate(self.scratch / "originals.zip")["accuracy"])
        for name, dark, woven in (("bright", 0, 0), ("dark", 1, 0), ("bright, woven", 0, 1), ("dark, woven", 1, 1)):
            (folder := self.scratch / name).mkdir()
            for number in range(0, frames, 1 + woven):
                image = made[number][0].copy()
                image[1::2] = made[number + woven][0][1::2]
                cv2.imwrite(str(folder / f"{number}.bmp"), 255 - image if dark else image)
            interlace, table = "top-first" if woven else "none", self.scratch / "objects.csv"
            streamer("process", folder, "--model", "flowcam", "--interlace", interlace, "--objects", table)
            objects, best = list(csv.DictReader(table.read_text().splitlines())), {}
            for o in sorted(objects, key=lambda o: int(o["width"]) * int(o["height"])):
                exposure = int(o["frame"]) * (1 + woven) + int(o["field"])
                x, y = int(o["x"]) + int(o["width"]) / 2, int(o["y"]) + int(o["height"]) / 2
                for p in made[exposure][1]:
                    if p.x <= x <= p.x + p.width and p.y <= y <= p.y + p.height:
                        best[exposure, p] = o["label"] == p.label
            placed = sum(len(organisms) for _, organisms in made)
            figures = len(best) / placed, len(objects) / placed, np.mean([*best.values()])
            print("{}: found {:.4f}, count/placed {:.4f}, accuracy {:.4f}".format(name, *figures))

    def abundance(self) -> None:
        samples, errors, pairs = self.lifewatch / "samples.zip", [], []
        names = zipfile.ZipFile(samples).namelist()
        for date in sorted({name.split("/")[0] for name in names}):
            truth = Counter(name.split("/")[1] for name in names if name.startswith(date))
            day = self.repack([samples], lambda name, date=date: name.startswith(date))
            classes = json.loads(streamer("process", day, "--rois", "--model", "flowcam", "--json"))["classes"]
            named = [name for name in classes if name != "unknown"]
            errors.append(
                [
                    np.mean([abs(classes[n][key] - truth[n]) for n in named]) / truth.total()
                    for key in ("count", "corrected_count")
                ]
            )
            pairs += [(count, *classes[name]["corrected_count_95"]) for name, count in truth.items() if count >= 10]
        (raw, corrected), (count, low, high) = np.mean(errors, axis=0), np.transpose(pairs)
        print(
            f"mean absolute error of shares: raw {raw:.5f}, corrected {corrected:.5f}, {1 - corrected / raw:.1%} lower"
        )
        holds, width = np.mean((low <= count) & (count <= high)), np.median((high - low) / count)
        print(f"{len(pairs)} intervals: {holds:.1%} hold, median width {width:.2f} × the count")

    def novelty(self) -> None:
        classes = json.loads(streamer("describe", "flowcam"))["classes"]
        for seed in range(3):
            absent = set(np.random.default_rng(100 + seed).choice(classes, 10, replace=False))
            known = self.repack(
                [self.lifewatch / "train.zip"], lambda name, absent=absent: name.split("/")[0] not in absent
            )
            streamer("train", known, "--out", self.scratch / "m")
            rows = self.classify(self.lifewatch / "test.zip", self.scratch / "m")
            shares = [
                unknown_share(r for r in rows if (Path(r["file"]).parent.name in absent) == new)
                for new in (True, False)
            ]
            print("ten classes left out: {:.1%} of theirs are unknown, {:.1%} of the others".format(*shares))

    def other_instruments(self) -> None:
        rng, test = np.random.default_rng(0), self.pws / "test.zip"
        print(f"darkfield-pws: {unknown_share(self.classify(test)):.1%} unknown")
        lit = self.repack(
            [test], change=lambda crop: (190 - 0.68 * crop + rng.normal(0, 2, crop.shape)).round().astype(np.uint8)
        )
        print(f"the same on a bright, noisy ground: {unknown_share(self.classify(lit)):.1%} unknown")
        for run in sorted((self.reference / "data/flowcam-runs").glob("7-Pygsuia*")):
            # A false pixel size keeps the magnification check out of it, so that the pictures alone decide.
            counts = json.loads(
                streamer(
                    "process",
                    run,
                    "--model",
                    "flowcam",
                    "--um-per-px",
                    1.5,
                    "--json",
                    "--objects",
                    self.scratch / "o.csv",
                )
            )
            rows = csv.DictReader((self.scratch / "o.csv").read_text().splitlines())
            print(f"FlowCam at 10X: {unknown_share(rows):.1%} unknown; alert: {'misfit' in counts}")

    def transfer(self, *flags: str) -> None:
        start = time.monotonic()
        streamer("train", self.pws / "train.zip", "--out", self.scratch / "m", *flags)
        seconds, scores = time.monotonic() - start, self.evaluate(self.pws / "test.zip", self.scratch / "m")
        print(
            f"{seconds:.0f} s:",
            {key: scores[key] for key in ("accuracy", "macro_f1", "unknown_share", "calibration_error")},
        )

    def tuned(self) -> None:
        self.transfer("--tune")

    def sift(self) -> None:
        streamer("train", self.lifewatch / "train.zip", "--out", self.scratch / "m", "--descriptors", "sift")
        print(self.evaluate(self.lifewatch / "test.zip", self.scratch / "m")["heads"])


def unknown_share(rows: Iterable[dict[str, str]]) -> float:
    return float(np.mean([row["counted_as"] == "unknown" for row in rows]))


STUDIES = (
    "shipped",
    "invariance",
    "detection",
    "abundance",
    "other_instruments",
    "novelty",
    "transfer",
    "tuned",
    "sift",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"any of {', '.join(STUDIES)}; all by default")
    args = parser.parse_args()
    if unknown := set(args.studies) - set(STUDIES):
        parser.error(f"there is no study {', '.join(unknown)}")
    for study in args.studies or STUDIES:
        print(f"\n{study}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            getattr(Study(args.reference, Path(folder)), study)()
