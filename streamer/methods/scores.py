"""From held-out answers to the rows of the comparison."""

import numpy as np
from scipy.stats import t

from streamer.base.records import Floats, Integers, Json
from streamer.learning.evaluate import label_scores
from streamer.methods.curves import Curves


def paired_p(first: Floats, second: Floats) -> float:
    """Two-sided, from a t-test on two methods' accuracies in the same folds.

    Folds share training images, so the plain test is too sure. This one has Nadeau and Bengio's wider variance.
    """
    gains, folds = first - second, len(first)
    error = np.sqrt(gains.var(ddof=1) * (1 / folds + 1 / (folds - 1)))
    if error < 1e-12:
        return float(abs(gains.mean()) < 1e-12)
    return float(2 * t.sf(abs(gains.mean()) / error, folds - 1))


def score_rows(labels: Integers, folds: Integers, guesses: dict[str, Integers]) -> dict[str, Json]:
    """Accuracy and macro-F1 are over all images; the spread is the standard deviation between folds."""
    by_fold = {name: np.bincount(folds, guess == labels) / np.bincount(folds) for name, guess in guesses.items()}
    rows = {}
    for name, own in by_fold.items():
        scores = label_scores(labels.tolist(), guesses[name].tolist())
        rows[name] = {
            "accuracy": scores["accuracy"],
            "accuracy_sd": round(float(own.std(ddof=1)), 4),
            "macro_f1": scores["macro_f1"],
            "fold_accuracies": own.round(4).tolist(),
            "paired_p": {other: float(f"{paired_p(own, by_fold[other]):.3g}") for other in by_fold if other != name},
        }
    return rows


def curve_points(folds: list[Curves]) -> list[Json]:
    """`accuracy_sd` is over all folds and draws, as in the thesis. `draw_sd` is between the draws' means."""
    points = []
    for choice, size in folds[0] if folds else ():
        found = np.array([fold[choice, size] for fold in folds])
        figures = {"accuracy": found.mean(), "accuracy_sd": found.std(ddof=1)}
        figures |= {"draw_sd": found.mean(axis=0).std(ddof=1)} if found.shape[1] > 1 else {}
        points.append({"choice": choice, "prototypes": size} | {k: round(float(v), 4) for k, v in figures.items()})
    return points
