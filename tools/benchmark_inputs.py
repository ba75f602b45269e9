"""What the benchmark feeds to streamer: real crops, as frames and in each instrument's own layout."""

import importlib
import sys
import zipfile
from collections import Counter
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import instruments
import numpy as np

_SEED = 7
# The shipped model's pixels, so that it classifies every crop.
OPTICS = {"volume_ml": 1, "um_per_px": 1.5}


def load_scene(reference: Path) -> Any:
    sys.dont_write_bytecode = True
    sys.path.append(str(reference / "baselines"))
    return importlib.import_module("scene")


class Inputs:
    """Each writer takes a new folder and a number of frames or crops, and returns the SOURCE to give."""

    def __init__(self, reference: Path, scratch: Path) -> None:
        self.reference, self.scratch = reference, scratch
        self.sets = reference / "data" / "flowcam-lifewatch"
        self._scenes = load_scene(reference)

    @cached_property
    def usual(self) -> list[np.ndarray]:
        return self.frames(10, 100)

    @cached_property
    def crowded(self) -> list[np.ndarray]:
        return self.frames(200, 20, shrink=0.5)

    @cached_property
    def crops(self) -> list[np.ndarray]:
        crops = [crop for _, crop in self._scenes.Scene().crops]
        return [crops[i] for i in np.random.default_rng(_SEED).permutation(len(crops))]

    @cached_property
    def woven(self) -> list[np.ndarray]:
        """An analogue VPR's frames, with ten organisms in each field."""
        frames, others = (self.frames(10, 60, (640, 480), seed=seed) for seed in (_SEED, _SEED + 1))
        for frame, other in zip(frames, others, strict=True):
            frame[1::2] = other[1::2]
        return frames

    def frames(
        self, organisms: int, count: int, size: tuple[int, int] | None = None, shrink: float = 1, seed: int = _SEED
    ) -> list[np.ndarray]:
        """Like the peers' frames, unless they have another size, or their crops are shrunk so that more fit."""
        scene = self._scenes.Scene(seed=seed)
        if size:
            scene.ground = cv2.resize(scene.ground, size)
            scene.noise = np.resize(scene.noise, 2 * scene.ground.size)
        if shrink != 1:
            scene.crops = [(label, cv2.resize(crop, None, fx=shrink, fy=shrink)) for label, crop in scene.crops]
        usual_gap, self._scenes.GAP = self._scenes.GAP, self._scenes.GAP * shrink**2
        frames = [scene.frame(organisms)[0] for _ in range(count)]
        self._scenes.GAP = usual_gap
        return frames

    def labelled(self, classes: int, images: int) -> Path:
        """An even sample of the training sets' largest classes."""
        archives = map(zipfile.ZipFile, sorted(self.sets.glob("train*.zip")))
        members = [(archive, name) for archive in archives for name in archive.namelist()]
        largest = dict(Counter(name.split("/")[0] for _, name in members).most_common(classes))
        members = [(archive, name) for archive, name in members if name.split("/")[0] in largest]
        with zipfile.ZipFile(path := self.scratch / f"labelled-{images}.zip", "w") as subset:
            for archive, name in (members[i * len(members) // images] for i in range(images)):
                subset.writestr(name, archive.read(name))
        return path

    def png_frames(self, folder: Path, count: int) -> Path:
        for number, frame in zip(range(count), cycle(self.usual)):
            if number < len(self.usual):
                cv2.imwrite(str(folder / f"{number}.png"), frame)
            else:
                (folder / f"{number}.png").hardlink_to(folder / f"{number % len(self.usual)}.png")
        return folder

    def video(self, folder: Path, count: int) -> Path:
        writer = cv2.VideoWriter(str(folder / "tow.avi"), cv2.VideoWriter.fourcc(*"FFVH"), 30, (640, 480), False)
        for frame in islice(cycle(self.woven), count):
            writer.write(frame)
        writer.release()
        return folder / "tow.avi"

    def jpeg_crops(self, folder: Path, count: int) -> Path:
        with zipfile.ZipFile(self.sets / "test.zip") as archive:
            for number, name in zip(range(count), cycle(archive.namelist())):
                (folder / f"{number}.jpg").write_bytes(archive.read(name))
        return folder

    def flowcam(self, folder: Path, count: int) -> Path:
        """Colour collages, filled row by row, and two particles to a frame."""
        pages, rows, left, top, bottom = [np.zeros((1200, 1600), np.uint8)], [], 0, 0, 0
        for number, crop in zip(range(count), cycle(self.crops)):
            height, width = crop.shape
            if left + width > pages[-1].shape[1]:
                left, top = 0, bottom
            if top + height > len(pages[-1]):
                pages.append(np.zeros_like(pages[0]))
                left = top = bottom = 0
            pages[-1][top : top + height, left : left + width] = crop
            place = left, top, width, height, number * 37 % 1000, number * 53 % 660, number // 2
            rows.append((number + 1, *place, 1.5, 60, "2024-04-18T11:11:00.250", f"run_{len(pages):06}.tif"))
            left, bottom = left + width, max(bottom, top + height)
        for number, page in enumerate(pages, 1):
            cv2.imwrite(str(folder / f"run_{number:06}.tif"), np.dstack([page] * 3), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
        (folder / "run.lst").write_text(instruments.flowcam_list(rows))
        (folder / "run.ctx").write_text(instruments.CONTEXT.replace(f"Total={instruments.FRAMES}", f"Total={count}"))
        return folder

    def vpr(self, folder: Path, count: int) -> Path:
        """A crop in every other frame."""
        stamps = range(9 * 3_600_000, 9 * 3_600_000 + 2 * count * 67, 67)
        tow = instruments.vpr_tow(folder, {"d123/h09": [(stamp, stamp // 1000 % 100) for stamp in stamps]})
        for stamp, crop in zip(stamps[::2], cycle(self.crops)):
            cv2.imwrite(str(tow / f"d123/h09/roi.{stamp:08}00.tif"), crop, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
        return tow

    def ifcb(self, folder: Path, count: int) -> Path:
        crops, rows, start = list(islice(cycle(self.crops), count)), [], 0
        for trigger, crop in enumerate(crops, 1):
            rows.append([trigger, trigger / 10, *[0] * 11, 500, 400, *crop.shape[::-1], start, *[0] * 6])
            start += crop.size
        stem = folder / "D20240102T030405_IFCB123"
        stem.with_suffix(".adc").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        stem.with_suffix(".roi").write_bytes(b"".join(crop.tobytes() for crop in crops))
        stem.with_suffix(".hdr").write_text("runTime: 1300.0\ninhibitTime: 100.0\n")
        return folder
