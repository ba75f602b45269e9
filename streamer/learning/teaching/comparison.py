"""Tells people what a lesson changes, so that they can decide whether to use it."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from streamer.base.records import UNIDENTIFIED, UNKNOWN, Integers, Json
from streamer.learning.evaluate import label_scores
from streamer.learning.teaching.extend import Extension
from streamer.learning.teaching.training_set import counted

# A new class is remarked on when it takes this share of another's objects, and at least this many.
_SWALLOWED_SHARE, _LEAST_SWALLOWED = 0.25, 5


def names_of(numbers: Integers, classes: list[str]) -> list[str]:
    return [classes[n] if n >= 0 else UNKNOWN for n in numbers]


def scores(truth: Sequence[str], counted_as: Sequence[str]) -> tuple[Json, dict[str, float]]:
    """Overall, and each labelled class's recall. `unknown` is right only for what people could not identify."""
    if not truth:
        return {"accuracy": None, "macro_f1": None}, {}
    found = label_scores(truth, [UNIDENTIFIED if name == UNKNOWN else name for name in counted_as])
    labelled = {name: row for name, row in found["classes"].items() if row["images"]}
    macro_f1 = round(float(np.mean([row["f1"] for row in labelled.values()])), 4)
    recalls = {name: row["recall"] for name, row in labelled.items()}
    return {"accuracy": found["accuracy"], "macro_f1": macro_f1}, recalls


def takings(extension: Extension, labels: int, added: list[str]) -> Iterator[str]:
    """Held-out labels of a new class cannot show what else it swallows. The unlabelled objects give a hint."""
    before, after = (
        names_of(counted(found)[labels:], extension.classes) for found in (extension.before, extension.after)
    )
    sizes = Counter(before)
    for name in added if before else ():
        taken = Counter(old for old, new in zip(before, after, strict=True) if new == name)
        yield (
            f"{name} takes {taken.total():,} of {len(before):,} unlabelled objects that were tried;"
            f" {taken[UNKNOWN]:,} of those were unknown."
        )
        for old, count in taken.most_common():
            if old != UNKNOWN and count >= max(_LEAST_SWALLOWED, _SWALLOWED_SHARE * sizes[old]):
                yield (
                    f"{name} takes {count} of the {sizes[old]} that were counted as {old}."
                    f" If that is wrong, label some true {old} and teach again."
                )
