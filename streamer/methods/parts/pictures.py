"""Reads pictures for the part classifier, and marks what it selected on them."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from streamer.base.errors import InputError
from streamer.base.progress import progress
from streamer.base.records import Floats, Image, Integers
from streamer.counting.files import image_files
from streamer.imaging.decode import crop_pixels
from streamer.methods.parts.describe import describe
from streamer.methods.parts.file import Detector
from streamer.methods.regions.patches import Regions

log = logging.getLogger(__name__)

# In BGR. The second colour is for parts that fired, but too few to say that the target is there.
_PRESENT, _ABSENT = (0, 70, 255), (255, 160, 0)
_CIRCLE = np.array([(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 32)])


class Presence(NamedTuple):
    present: bool
    selected: Regions


def read_pictures(paths: Sequence[Path]) -> Iterator[tuple[str, Image | None]]:
    """Each file's name and pixels. A damaged file is named in the log, and has none.

    Every path is checked at once, before the first picture is asked for.
    """
    return _decoded([file for path in paths for file in image_files(path)])


def _decoded(files: list[tuple[str, Callable[[], bytes]]]) -> Iterator[tuple[str, Image | None]]:
    for name, read in progress(files, "Finding regions", "picture"):
        try:
            yield name, crop_pixels(read())
        except (InputError, OSError) as error:
            log.warning("%s is left out: %s", name, error)
            yield name, None


def labelled_bags(
    having: Path, lacking: Path, detectors: Sequence[str], as_paper: bool
) -> tuple[list[Floats], Integers]:
    """The descriptors of each picture, and whether it is one of those `having` the target."""
    sides = []
    for path, found in [(path, read_pictures([path])) for path in (having, lacking)]:
        pictures = (picture for _, picture in found if picture is not None)
        sides.append([describe(picture, detectors, as_paper).descriptors for picture in pictures])
        if not sides[-1]:
            raise InputError(f"None of the images in {path} can be read.")
    return [*sides[0], *sides[1]], np.repeat([True, False], [len(side) for side in sides])


def look(detector: Detector, picture: Image) -> Presence:
    regions, descriptors = describe(picture, detector.regions, detector.classifier.as_paper)
    selected = regions.take(detector.classifier.ranks(descriptors) < detector.classifier.n_)
    return Presence(len(selected.centres) >= detector.classifier.p_, selected)


def marked(picture: Image, sighting: Presence) -> Image:
    """The picture in BGR, with the outline of each selected region."""
    centres, frames, _ = sighting.selected
    outlines = centres[:, None] + _CIRCLE @ frames.swapaxes(1, 2)
    colour, canvas = _PRESENT if sighting.present else _ABSENT, cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
    return cv2.polylines(canvas, list((16 * outlines).round().astype(np.int32)), True, colour, 1, cv2.LINE_AA, shift=4)
