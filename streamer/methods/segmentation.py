"""Figure and ground from a mixture of two Gaussians (thesis 6.1.1)."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_fill_holes
from scipy.special import expit

from streamer.base.records import Floats, Image
from streamer.imaging.measure import measure

_LEVELS = np.arange(256.0)
# A pure black ground has no variance, and would turn every speck of JPEG ringing into an organism.
_LEAST_VARIANCE = 4.0
_ITERATIONS = 100


class GreyMixture(NamedTuple):
    """Each field holds two numbers: the darker component's, then the brighter one's."""

    weights: Floats
    means: Floats
    variances: Floats

    def brighter_odds(self) -> Floats:
        """For each grey level, the log odds of the brighter component."""
        logs = (
            np.log(self.weights / np.sqrt(self.variances)) - (_LEVELS[:, None] - self.means) ** 2 / 2 / self.variances
        )
        return np.asarray(logs[:, 1] - logs[:, 0])


def fit_mixture(histogram: Floats) -> GreyMixture:
    """EM on 256 counts. scikit-learn's mixture takes no weights, and so would visit every pixel."""
    brighter, means = np.greater(_LEVELS, np.average(_LEVELS, weights=histogram)).astype(float), np.zeros(2)
    for _ in range(_ITERATIONS):
        shares = histogram * np.stack([1 - brighter, brighter]) + 1e-12
        totals, before = shares.sum(axis=1), means
        means = shares @ _LEVELS / totals
        variances = np.maximum(shares @ _LEVELS**2 / totals - means**2, _LEAST_VARIANCE)
        mixture = GreyMixture(totals / totals.sum(), means, variances)
        if np.abs(means - before).max() < 0.01:
            break
        brighter = expit(mixture.brighter_odds())
    return mixture


def segment(crop: Image) -> Image:
    """The organism as ones, with its holes filled. It lies beyond the Bayes boundary, on either side of the ground."""
    shape = measure(crop)
    if not shape.contrast:
        return np.zeros_like(crop)
    brighter = fit_mixture(np.bincount(crop.ravel(), minlength=256)).brighter_odds() > 0
    beyond = (_LEVELS - shape.ground) * np.sign(shape.contrast)
    figure = beyond[(beyond > 0) & (brighter != brighter[round(shape.ground)])]
    # On a mottled ground the rim may belong to the wider component, and then there is no boundary to find.
    cut = figure.min() if len(figure) else abs(shape.contrast) / 2
    return np.asarray(binary_fill_holes((beyond >= cut)[crop]), np.uint8)
