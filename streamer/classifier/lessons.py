"""What people have taught a model since it was trained.

A lesson shares each crop between the classes that were labelled and the model as it was. It speaks only for crops like
those that it was shown, so the rest are classified as before.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.base.records import Floats
from streamer.classifier.hausdorff import Bags

_SPEAKS = 0.5
# A crop that is even this like a taught class is no sign of another instrument.
_RESEMBLES = 0.1


class Assessment(NamedTuple):
    """All that a model makes of some crops. A whole classifier of the user's has only the first three."""

    probabilities: Floats
    known: NDArray[np.bool_]
    foreign: NDArray[np.bool_]
    vectors: Floats = np.empty((0, 0))
    distances: Floats = np.empty((0, 0))
    bags: Bags | None = None


def blend(before: Assessment, shares: Floats, classes: list[int]) -> Assessment:
    """`shares` has a column for each of the lesson's `classes`, and a last one for the model as it was."""
    width, left = before.probabilities.shape[1], shares[:, -1]
    probabilities = np.zeros((len(shares), max(width, max(classes) + 1)), np.float32)
    probabilities[:, :width] = before.probabilities * left[:, None]
    probabilities[:, classes] += shares[:, :-1]
    return before._replace(
        probabilities=probabilities,
        known=before.known | (1 - left > _SPEAKS),
        foreign=before.foreign & (1 - left < _RESEMBLES),
    )
