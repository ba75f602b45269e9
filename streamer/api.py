"""streamer from Python: live counts, a data folder as tables, and the prototype embedding."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from streamer.base.config import DEFAULT_PUBLISH
from streamer.base.errors import InputError
from streamer.base.records import Floats, Image, Json
from streamer.base.sockets import subscription
from streamer.classifier.model import BATCH, load_model
from streamer.exports import Choice, Metadata, counts, export, objects
from streamer.exports.selection import select
from streamer.imaging.decode import bits_used, crop_pixels, eight_bit, grey
from streamer.imaging.measure import measure_all
from streamer.store import identity
from streamer.store.folder import Folder
from streamer.store.pictures import picture_of

__all__ = ["Choice", "DataFolder", "InputError", "Metadata", "PrototypeEmbedding", "export", "subscribe"]

_TOPICS = ("counts", "window", "alert", "status", "objects")


def subscribe(
    address: str = DEFAULT_PUBLISH,
    topic: str = "counts",
    timeout_s: float | None = None,
    secret_key: str | None = None,
    server_key: str | None = None,
) -> Iterator[Json]:
    """A daemon's messages on one topic. `TimeoutError` is raised if none comes for `timeout_s`."""
    if topic not in _TOPICS:
        raise InputError(f"There is no topic {topic!r}. The topics are: {', '.join(_TOPICS)}.")
    with subscription(address, (topic,), secret_key, server_key) as receive:
        while True:
            waiting_since = time.monotonic()
            while not (message := receive(0.1)):
                if timeout_s is not None and time.monotonic() - waiting_since >= timeout_s:
                    raise TimeoutError(f"No {topic} message came from {address} in {timeout_s:g} s.")
            yield message[1]


class DataFolder:
    """A data folder, live or not. Each call reads it afresh, with the columns of `streamer export`."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with Folder(self.path):
            pass

    def counts(self, choice: Choice | None = None) -> pd.DataFrame:
        """A row for each bin and class. By default a bin is a run."""
        choice = choice or Choice()
        with select(self.path, choice) as selection:
            headings, blocks = counts.table(selection, choice.binning("run"))
            table = pd.DataFrame([(*a, *row, *b) for a, rows, b in blocks for row in rows], columns=headings)
        for name in headings:
            if name in ("start", "end"):
                table[name] = pd.to_datetime(table[name], utc=True, format="ISO8601")
            elif name not in counts.TEXTS:
                table[name] = pd.to_numeric(table[name])
        return table

    def objects(self, choice: Choice | None = None) -> pd.DataFrame:
        """A row for each object. Millions may not fit in memory: see `object_pages`."""
        with select(self.path, choice or Choice()) as selection:
            return _frame(pa.Table.from_batches(objects.batches(selection), objects.SCHEMA))

    def object_pages(self, choice: Choice | None = None) -> Iterator[pd.DataFrame]:
        """The same rows, a few thousand at a time."""
        with select(self.path, choice or Choice()) as selection:
            yield from map(_frame, objects.batches(selection))

    def picture(self, object_id: str) -> Image | None:
        """An object's crop in 8-bit grey, as the classifier saw it. None if it was not kept."""
        with Folder(self.path) as folder:
            if (number := identity.find(folder.db, object_id)) is None:
                raise InputError(f"{self.path} has no object {object_id!r}.")
            return picture_of(folder.db, number)


class PrototypeEmbedding(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns each crop into its Hausdorff average to each of a model's prototypes.

    A crop is an image file's path, or a grey or RGB array of uint8 or uint16, of any size.
    """

    def __init__(self, model: str | Path = "flowcam", prototypes: int | None = None) -> None:
        self.model, self.prototypes = model, prototypes

    def fit(self, X: object = None, y: object = None) -> Self:
        """Loads the model. The prototypes are fixed, so nothing is learned from `X`."""
        model = load_model(str(self.model), self.prototypes)
        if not model.head.prototypes:
            raise InputError(f"{self.model} has no prototypes. Give a model made by `streamer train`, or `flowcam`.")
        self.model_ = model
        return self

    def transform(self, X: Iterable[Image | str | Path]) -> Floats:
        """Distances as float32 (crops, prototypes)."""
        check_is_fitted(self)
        crops, found = map(_crop, X), [np.empty((0, self.model_.head.prototypes), np.float32)]
        while batch := list(islice(crops, BATCH)):
            found.append(self.model_.assess(batch, measure_all(batch)).distances)
        return np.concatenate(found)

    def get_feature_names_out(self, input_features: object = None) -> Any:
        """Each prototype's number and class."""
        check_is_fitted(self)
        card, size = self.model_.card, self.model_.head.prototypes
        return np.array([f"{n}_{card.classes[k]}" for n, k in enumerate(card.prototype_classes[:size])], object)


def _frame(table: Any) -> pd.DataFrame:
    frame = table.to_pandas()
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True).dt.round("us")
    return frame


def _crop(given: Image | str | Path) -> Image:
    if isinstance(given, str | Path):
        try:
            return crop_pixels(Path(given).read_bytes())
        except InputError as error:
            raise InputError(f"{given}: {error}.") from error
    image = np.asarray(given)
    if (
        image.dtype not in (np.uint8, np.uint16)
        or not image.size
        or image.shape[2:] not in ((), (3,))
        or image.ndim < 2
    ):
        raise InputError(
            f"A crop must be grey or RGB pixels of uint8 or uint16, not {image.dtype} of shape {image.shape}."
            " Give a list of crops, even for one."
        )
    image = np.ascontiguousarray(image[:, :, ::-1] if image.ndim == 3 else image)
    return eight_bit(grey(image), bits_used(image))
