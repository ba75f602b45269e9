"""Whether a crop is something that the model knows."""

from typing import NamedTuple

import numpy as np

from streamer.base.records import Floats

# How many of the last global features say what an organism is, more than how it was pictured.
SUMMARY = 256
# A model does not fit once most crops, and at least this many, look like another instrument's.
_LEAST_FOREIGN = 5


def misfit(foreign: int, judged: int) -> str | None:
    if foreign >= _LEAST_FOREIGN and 2 * foreign > judged:
        return "the model does not fit: most crops differ in size or optics from the pictures that it was trained on"
    return None


class Screen(NamedTuple):
    """Arrays that training fits, and the model file holds under these names."""

    origin: Floats  # (SUMMARY,) subtracted from the summary features
    scale: Floats  # (SUMMARY,)
    centres: Floats  # (classes, SUMMARY): each class's mean direction
    optics: Floats  # (features + 1,): a linear score that is positive for another instrument's pictures

    def signs(self, probabilities: Floats, distances: Floats, vectors: Floats) -> Floats:
        """(crops, 3), each higher for a familiar crop: certainty, likeness to its class, nearness to a prototype."""
        summary = (vectors[:, -len(self.origin) :] - self.origin) * self.scale
        likeness = (summary * self.centres[probabilities.argmax(axis=1)]).sum(axis=1)
        likeness /= np.sqrt(np.square(summary).sum(axis=1)) + 1e-6
        certainty = (probabilities * np.log(probabilities + 1e-12)).sum(axis=1)
        return np.stack([certainty, likeness, -distances.min(axis=1)], axis=1)

    def foreign(self, vectors: Floats) -> Floats:
        # Summed row by row: a matrix product's last bits would depend on the batch.
        return np.asarray((vectors * self.optics[:-1]).sum(axis=1) + self.optics[-1] > 0)
