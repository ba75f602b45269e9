"""How well each part tells pictures with the target from those without.

Both rankings take each part's posterior probability, summed over the descriptors of either kind of picture.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import rel_entr

from streamer.base.records import Floats, Integers


def likelihood_ratio(positive: Floats, negative: Floats) -> Floats:
    """One descriptor is added below the line. Otherwise a part seen once, and never in the background, would win."""
    return np.asarray(positive / (negative + 1))


def mutual_information(positive: Floats, negative: Floats) -> Floats:
    """In nats, between a descriptor's being that part and its coming from a picture with the target."""
    joint = np.array([[positive, negative], [positive.sum() - positive, negative.sum() - negative]])
    joint = np.maximum(joint, 0) / max(positive.sum() + negative.sum(), 1)
    return np.asarray(rel_entr(joint, joint.sum(axis=0) * joint.sum(axis=1, keepdims=True)).sum(axis=(0, 1)))


RANKINGS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "likelihood": likelihood_ratio,
    "mutual-information": mutual_information,
}


def ranked(positive: Floats, negative: Floats, ranking: str) -> Integers:
    """The parts, best first. A mark of the background is informative too, but is no part of the target."""
    of_background = positive * negative.sum() < negative * positive.sum()
    return np.lexsort((-RANKINGS[ranking](positive, negative), of_background))
