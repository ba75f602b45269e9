"""Chooses the images that are held out from fitting. The pixels decide, so names and order do not matter."""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamer.base.records import Image, Integers

Mask = NDArray[np.bool_]


def ranks(crops: Sequence[Image], labels: Integers) -> Integers:
    """Each crop's place in a fixed shuffle of its class. Copies of one picture share a place."""
    keys = np.array([zlib.crc32(crop.tobytes()) for crop in crops])
    places = np.zeros(len(crops), int)
    for label in np.unique(labels):
        places[labels == label] = np.unique(keys[labels == label], return_inverse=True)[1]
    return places


def held_out(crops: Sequence[Image], labels: Integers, share: float, most: int) -> Mask:
    """Mark `share` of each class, up to `most`."""
    places = ranks(crops, labels)
    distinct = np.zeros(labels.max() + 1, int)
    np.maximum.at(distinct, labels, places + 1)
    return np.asarray(places < np.minimum(most, np.round(share * distinct))[labels])


def folds(places: Integers, labels: Integers) -> list[Mask]:
    """Quarters to hold out in turn; one is enough of a large set. Every class keeps an image to fit on."""
    several = np.isin(labels, labels[places > 0])
    quarters = [several & (places % 4 == quarter) for quarter in range(1 if len(labels) > 1500 else 4)]
    return [quarter for quarter in quarters if quarter.any()]
