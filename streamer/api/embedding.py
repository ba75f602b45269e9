"""The prototype embedding, as a scikit-learn transformer."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from streamer.base.errors import InputError
from streamer.base.records import Floats, Image
from streamer.classifier.model import BATCH, load_model
from streamer.imaging.decode import bits_used, crop_pixels, eight_bit, grey
from streamer.imaging.measure import measure_all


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


def _crop(given: Image | str | Path) -> Image:
    if isinstance(given, str | Path):
        try:
            return crop_pixels(Path(given).read_bytes())
        except InputError as error:
            raise InputError(f"{given}: {error}.") from error
    image = np.asarray(given)
    is_picture = image.size and image.ndim >= 2 and image.shape[2:] in ((), (3,))
    if image.dtype not in (np.uint8, np.uint16) or not is_picture:
        raise InputError(
            f"A crop must be grey or RGB pixels of uint8 or uint16, not {image.dtype} of shape {image.shape}."
            " Give a list of crops, even for one."
        )
    image = np.ascontiguousarray(image[:, :, ::-1] if image.ndim == 3 else image)
    return eight_bit(grey(image), bits_used(image))
