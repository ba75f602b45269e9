"""95% intervals for counts."""

import numpy as np
from scipy.special import gammaincinv

from streamer.base.records import Floats


def count_interval(counts: Floats, variances: Floats, top_weight: float | Floats = 1.0) -> tuple[Floats, Floats]:
    """The gamma interval for weighted Poisson counts (Fay and Feuer 1997).

    With every weight one, variances equal counts and it is the exact Poisson interval.
    """
    some = counts > 0
    mean, variance = np.where(some, counts, 1.0), np.where(some, variances, 1.0)
    low = np.where(some, variance / mean * gammaincinv(mean**2 / variance, 0.025), 0.0)
    mean, variance = counts + top_weight, variances + top_weight**2
    return low, variance / mean * gammaincinv(mean**2 / variance, 0.975)
