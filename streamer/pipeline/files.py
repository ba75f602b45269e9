"""Classifies crops that are files."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from tqdm import tqdm

from streamer.errors import InputError
from streamer.imaging.decode import crop_pixels
from streamer.imaging.measure import measure
from streamer.model.classifier import BATCH, Model
from streamer.records import Verdict
from streamer.sources.base import IMAGE_SUFFIXES
from streamer.sources.pictures import Pictures

_File = tuple[str, Callable[[], bytes]]
# The files that were classified, and a message for each that could not be read.
Results = tuple[list[tuple[str, Verdict]], list[str]]


def classify_files(paths: Sequence[Path], model: Model) -> Iterator[Results]:
    """Every path is checked before the first result."""
    return _batches([file for path in paths for file in image_files(path)], model)


def _batches(files: list[_File], model: Model) -> Iterator[Results]:
    with tqdm(total=len(files), desc="Classifying", unit="image", disable=None, delay=1, leave=False) as progress:
        for start in range(0, len(files), BATCH):
            names, crops, errors = [], [], []
            for name, read in files[start : start + BATCH]:
                try:
                    crops.append(crop_pixels(read()))
                    names.append(name)
                except (InputError, OSError) as error:
                    errors.append(f"{name}: {error}")
            progress.update(len(names) + len(errors))
            yield list(zip(names, model.classify(crops, [measure(crop) for crop in crops]), strict=True)), errors


def image_files(path: Path) -> list[_File]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.is_file() and (path.suffix.lower() in IMAGE_SUFFIXES or not zipfile.is_zipfile(path)):
        return [(str(path), path.read_bytes)]
    pictures = Pictures(path)
    if not (names := pictures.names()):
        raise InputError(f"{path} holds no images.")
    return [(pictures.locate(name), partial(pictures.read, name)) for name in names]
