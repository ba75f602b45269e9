"""Scores a model on labelled crops."""

import time
from collections.abc import Sequence

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from streamer.base.progress import progress
from streamer.base.records import UNKNOWN, Image, Json, Verdict
from streamer.classifier.model import Model
from streamer.imaging.measure import measure_all

_CALIBRATION_BINS = 15
_CHUNK = 256


def classify_all(model: Model, crops: Sequence[Image]) -> tuple[list[Verdict], float]:
    """The verdicts, and the processor time that one crop took, in microseconds."""
    verdicts, start = [], time.thread_time()
    for at in progress(range(0, len(crops), _CHUNK), "Classifying", "batch"):
        some = crops[at : at + _CHUNK]
        verdicts += model.classify(some, measure_all(some))
    return verdicts, (time.thread_time() - start) * 1e6 / len(crops)


def label_scores(truth: Sequence[str], guess: Sequence[str]) -> Json:
    """Macro-F1 is over every class that occurs, as a label or as a guess."""
    names = sorted({*truth, *guess})
    columns = precision_recall_fscore_support(truth, guess, labels=names, zero_division=0)
    return {
        "images": len(truth),
        "accuracy": round(float(np.mean(np.array(truth) == np.array(guess))), 4),
        "macro_f1": round(float(columns[2].mean()), 4),
        "classes": {
            name: {"images": int(images), "precision": round(p, 4), "recall": round(r, 4), "f1": round(f1, 4)}
            for name, p, r, f1, images in zip(names, *(column.tolist() for column in columns), strict=True)
        },
    }


def scores(truth: Sequence[str], verdicts: Sequence[Verdict]) -> Json:
    right = np.array([verdict.label == name for verdict, name in zip(verdicts, truth, strict=True)])
    chance = np.array([verdict.probability for verdict in verdicts], float)
    bins = np.minimum((chance * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return label_scores(truth, [str(verdict.label) for verdict in verdicts]) | {
        "unknown_share": round(float(np.mean([verdict.counted_as == UNKNOWN for verdict in verdicts])), 4),
        "calibration_error": round(float(np.abs(np.bincount(bins, right - chance)).sum() / len(right)), 4),
    }
