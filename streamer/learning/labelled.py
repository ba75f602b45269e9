"""Reads labelled crops: class folders or zips, EcoTaxa archives, Visual Plankton lists and data folders."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath

from streamer.base.errors import InputError
from streamer.base.progress import progress
from streamer.base.records import Image, as_class
from streamer.imaging.decode import crop_pixels
from streamer.learning import ecotaxa
from streamer.sources.base import listing, whole_lines
from streamer.sources.pictures import Pictures
from streamer.store import picture_queries
from streamer.store.folder import Folder
from streamer.store.pictures import stored_crops
from streamer.store.schema import DATABASE

log = logging.getLogger(__name__)

# A name for messages, the class, and how to get the pixels.
_Entry = tuple[str, str, Callable[[], Image]]


@dataclass
class Labelled:
    crops: list[Image] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)


def read_labelled(paths: Sequence[Path]) -> Labelled:
    """Every readable crop. A damaged one is named and passed over."""
    entries = [entry for path in paths for entry in _entries(path)]
    labelled = Labelled()
    for name, label, pixels in progress(entries, "Reading images", "image"):
        try:
            labelled.crops.append(pixels())
            labelled.labels.append(as_class(label))
        except InputError as error:
            log.warning("%s is left out: %s", name, error)
    if not labelled.crops:
        raise InputError(f"None of the images in {', '.join(map(str, paths))} can be read.")
    return labelled


def _entries(path: Path) -> list[_Entry]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if (path / DATABASE).is_file():
        with Folder(path) as folder:
            labels = dict(sorted(row[:2] for row in picture_queries.labelled(folder.db)))
            crops = stored_crops(folder.db, list(labels))
            entries: list[_Entry] = [(f"object {c.object_id}", labels[c.object_id], c.pixels) for c in crops]
        return _some(entries, f"{path} is a data folder in which nobody has labelled an object.")
    autoid = next((p for p in (path / "autoid", path) if p.is_dir() and any(p.glob("*/aid"))), None)
    if autoid:
        return _some(
            list(_visual_plankton(autoid)), f"None of the crops that {autoid} lists is under {autoid.resolve().parent}."
        )
    pictures = Pictures(path)
    if sheets := ecotaxa.sheets(pictures):
        entries = [entry for sheet in sheets for entry in _ecotaxa(pictures, sheet)]
        return _some(entries, f"{path} has no validated object with a picture. Predictions are not labels.")
    names = pictures.names()
    if loose := [name for name in names if "/" not in name]:
        log.warning("%s: images outside any class folder are left out (%d, such as %s)", path, len(loose), loose[0])
    entries = [_entry(pictures, name, name.split("/")[-2]) for name in names if "/" in name]
    return _some(entries, f"{path} has no labelled images. Put each class's crops in a folder named after it.")


def _some(entries: list[_Entry], otherwise: str) -> list[_Entry]:
    if not entries:
        raise InputError(otherwise)
    return entries


def _entry(pictures: Pictures, name: str, label: str) -> _Entry:
    return pictures.locate(name), label, partial(_pixels, pictures, name)


def _pixels(pictures: Pictures, name: str) -> Image:
    return crop_pixels(pictures.read(name))


def _ecotaxa(pictures: Pictures, sheet: str) -> Iterator[_Entry]:
    files, seen = {name.lower(): name for name in pictures.names()}, set()
    skipped: Counter[str] = Counter()
    needed = ecotaxa.FILE, ecotaxa.CATEGORY
    for row in ecotaxa.annotations(partial(pictures.open, sheet), pictures.locate(sheet), needed):
        if not row.label or (row.object_id or row.file) in seen:
            continue
        seen.add(row.object_id or row.file)
        name = files.get(str(PurePosixPath(sheet).parent / row.file).lower()) or files.get(row.file.lower())
        if not row.validated:
            skipped["are not validated"] += 1
        elif name is None:
            skipped["have no picture"] += 1
        else:
            yield _entry(pictures, name, row.label)
    for why, count in skipped.items():
        log.warning("%s: %d objects %s, and are left out", pictures.locate(sheet), count, why)


def _visual_plankton(autoid: Path) -> Iterator[_Entry]:
    """Its lists hold paths from another computer, so crops are found by their last parts: tow, day, hour, name."""
    pictures = Pictures(autoid.resolve().parent)
    files = {tuple(name.lower().split("/")[-4:]): name for name in pictures.names()}
    classes: dict[tuple[str, ...], set[str]] = {}
    for folder in sorted(autoid.glob("*/aid")):
        for line in (line for path in listing(folder) for line in whole_lines(path, growing=False)):
            if path := line.strip().strip('"').strip():
                classes.setdefault(PureWindowsPath(path.lower()).parts[-4:], set()).add(folder.parent.name)
    usable = {key: labels for key, labels in classes.items() if key in files and len(labels) == 1}
    if len(usable) < len(classes):
        log.warning("%s: %d crops are missing or are listed under two classes", autoid, len(classes) - len(usable))
    return (_entry(pictures, files[key], *labels) for key, labels in usable.items())
