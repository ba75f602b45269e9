"""Classifies crops that are files."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from streamer.base.errors import InputError
from streamer.base.progress import progress
from streamer.base.records import Verdict
from streamer.classifier.model import Model
from streamer.counting.describe import CROPS_AT_ONCE, PIXELS_AT_ONCE
from streamer.imaging.decode import crop_pixels
from streamer.imaging.measure import measure_all
from streamer.sources.base import IMAGE_SUFFIXES
from streamer.sources.pictures import Pictures

_File = tuple[str, Callable[[], bytes]]
# The files that were classified, and a message for each that could not be read.
Results = tuple[list[tuple[str, Verdict]], list[str]]


def classify_files(paths: Sequence[Path], model: Model) -> Iterator[Results]:
    """Every path is checked before the first result."""
    return _batches([file for path in paths for file in image_files(path)], model)


def _batches(files: list[_File], model: Model) -> Iterator[Results]:
    remaining = progress(files, "Classifying", "image")
    while True:
        names, crops, errors, pixels = [], [], [], 0
        for name, read in islice(remaining, CROPS_AT_ONCE):
            try:
                crops.append(crop := crop_pixels(read()))
                names.append(name)
                if (pixels := pixels + crop.size) >= PIXELS_AT_ONCE:
                    break
            except (InputError, OSError) as error:
                errors.append(f"{name}: {error}")
        if not names and not errors:
            return
        yield list(zip(names, model.classify(crops, measure_all(crops)), strict=True)), errors


def image_files(path: Path) -> list[_File]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.is_file() and (path.suffix.lower() in IMAGE_SUFFIXES or not zipfile.is_zipfile(path)):
        return [(str(path), path.read_bytes)]
    pictures = Pictures(path)
    if not (names := pictures.names()):
        raise InputError(f"{path} holds no images.")
    return [(pictures.locate(name), partial(pictures.read, name)) for name in names]
