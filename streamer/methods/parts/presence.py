"""A target is present if at least p descriptors fall in the n best parts.

`firing` is that number for each picture and each n from 1 up. `present` says which pictures hold the target.
"""

import numpy as np
from scipy.special import expit

from streamer.base.records import Floats, Integers, Json


def roc(firing: Integers, present: Integers, p: int) -> tuple[Floats, Floats]:
    """False and true positive rates as n grows, from no picture accepted to all."""
    false, true = (np.r_[0, (firing[rows] >= p).mean(axis=0), 1] for rows in (~present, present))
    return false, true


def equal_error_accuracy(false: Floats, true: Floats) -> float:
    """The true positive rate where the curve has as many misses as false alarms."""
    return float(np.interp(1, false + true, true))


def ideal_p(firing: Integers, present: Integers) -> int:
    """The least p that does best at equal error on these very pictures."""
    return max(_candidates(firing, present), key=lambda p: round(equal_error_accuracy(*roc(firing, present, p)), 9))


def estimate(firing: Integers, present: Integers) -> tuple[int, int]:
    """The n and p with the best balanced accuracy.

    A picture near the limit counts as partly wrong, so of the many pairs that tie on a few pictures, the one with the
    widest margin wins. Square roots give counts about the same noise at any size.
    """
    roots, best = np.sqrt(firing), (-np.inf, 1, 1)
    for p in _candidates(firing, present):
        accepted = expit(3 * (roots - np.sqrt(p - 0.5)))
        merits = accepted[present].mean(axis=0) - accepted[~present].mean(axis=0)
        best = max(best, (merits.max(), int(merits.argmax()) + 1, p))
    return best[1:]


def judge(firing: Integers, present: Integers, n: int, p: int) -> Json:
    """The detector at its own n and p, then the curves for that p and for the ideal one."""
    accepted = firing[:, n - 1] >= p
    rates = {
        "accuracy": (accepted == present).mean(),
        "true_positive_rate": accepted[present].mean(),
        "false_positive_rate": accepted[~present].mean(),
    }
    scores: Json = {"with": int(present.sum()), "without": int((~present).sum()), "n": n, "p": p}
    scores |= {name: round(float(rate), 4) for name, rate in rates.items()}
    for name, least in (("estimated", p), ("ideal", ideal_p(firing, present))):
        curve = roc(firing, present, least)
        false, true = np.unique(curve, axis=1).round(4).tolist()
        accuracy = round(equal_error_accuracy(*curve), 4)
        scores[name] = {
            "p": least,
            "equal_error_accuracy": accuracy,
            "equal_error_rate": round(1 - accuracy, 4),
            "false_positive_rates": false,
            "true_positive_rates": true,
        }
    return scores


def _candidates(firing: Integers, present: Integers) -> list[int]:
    """Every p that some picture with the target reaches; past 100, only steps of 2%."""
    most = max(1, int(firing[present].max()))
    steps = np.geomspace(100, max(100, most), 2 + int(50 * np.log(max(100, most) / 100))).round().astype(int)
    return [p for p in sorted({*range(1, 100), *steps.tolist()}) if p <= most]
