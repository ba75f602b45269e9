"""95% intervals for counts."""

import numpy as np
from scipy.special import gammaincinv

from streamer.base.records import Floats


def count_interval(counts: Floats, variances: Floats, next_weight: float | Floats = 1.0) -> tuple[Floats, Floats]:
    """The gamma interval for weighted Poisson counts (Fay and Feuer 1997).

    `next_weight` is what one more object would add. With every weight one, it is the exact Poisson interval.
    """
    some = (counts > 0) & (variances > 0)
    low = _gamma_quantile(np.where(some, counts, 1.0), np.where(some, variances, 1.0), 0.025)
    return low * some, _gamma_quantile(counts + next_weight, variances + next_weight**2, 0.975)


def _gamma_quantile(mean: Floats, variance: Floats, quantile: float) -> Floats:
    # Most shapes are small whole numbers, and each is costly.
    shapes, places = np.unique(mean**2 / variance, return_inverse=True)
    return np.asarray(variance / mean * gammaincinv(shapes, quantile)[places])
