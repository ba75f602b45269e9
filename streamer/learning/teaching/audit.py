"""The random audit: a fair sample of what a model counted, and how much of it was right."""

import random
from collections.abc import Sequence
from typing import Any

from streamer.base.records import UNIDENTIFIED, UNKNOWN, Json
from streamer.store import annotations
from streamer.store.folder import Folder
from streamer.store.objects import counted_by
from streamer.store.picture_queries import pictured, unlabelled
from streamer.store.run import ShownPart
from streamer.store.schema import Segment

# Four screens, which give the accuracy to within a tenth or better.
NEEDED = 96
_TRIES_FOR_EACH, _PLACES_TRIED = 20, 4

# Where objects are drawn from, and how many there are.
_Place = tuple[ShownPart, Segment, int]


def _judged(folder: Folder, model: str | None, least: int = 0) -> list[tuple[str, str]]:
    """What the model counted each audited object as, and its label. Labels that may have trained it cannot judge it."""
    if model is None or model not in folder.models():
        return []
    labels = annotations.audited(folder.db, folder.labels(model).taught_until)
    counted = counted_by(folder, model, list(labels), only_fitting=True) if len(labels) >= least else {}
    return [(name, labels[number]) for number, name in counted.items()]


def validated(folder: Folder, model: str | None) -> bool:
    """Whether enough of this model's counts have been audited."""
    return len(_judged(folder, model, NEEDED)) >= NEEDED


def score(folder: Folder, model: str | None) -> Json:
    """`unknown` is right for whatever the model has no class for. `needed` is the number to judge in all."""
    from scipy.special import betaincinv

    judged = len(pairs := _judged(folder, model))
    named = set(folder.scheme(model).classes if pairs else ()) - {UNIDENTIFIED}
    right = sum(counted == label or (counted == UNKNOWN and label not in named) for counted, label in pairs)
    # The exact interval of Clopper and Pearson.
    low = float(betaincinv(right, judged - right + 1, 0.025)) if right else 0.0
    high = float(betaincinv(right + 1, judged - right, 0.975)) if right < judged else 1.0
    return {
        "judged": judged,
        "right": right,
        "accuracy": round(right / judged, 4) if judged else None,
        "accuracy_95": [round(low, 4), round(high, 4)] if judged else None,
        "validated": judged >= NEEDED,
        "needed": NEEDED,
    }


class AuditQueue:
    """Hands out one batch until all of it is labelled, so that hard objects cannot be passed over."""

    def __init__(self, model_hash: str | None) -> None:
        self._model = model_hash
        self._batch: list[int] = []
        self._random = random.Random()
        # False while the model has counted nothing here. The sample is then of all objects, and judges no model.
        self.validates = False

    def waiting(self, folder: Folder, limit: int) -> list[int]:
        parts = [part for run in folder.runs() for part in run.parts if part.objects]
        own = [part for part in parts if part.model and part.model == self._model and not part.misfit]
        if self.validates != bool(own) or not unlabelled(folder.db, self._batch):
            self.validates = bool(own)
            # Starting the program again is no way out of a batch either, unless more has been counted since.
            self._random.seed(f"{self._model} {len(annotations.audited(folder.db)) // limit}")
            self._batch = self._draw(folder, own or parts, limit)
        return unlabelled(folder.db, self._batch)[:limit]

    def _draw(self, folder: Folder, parts: Sequence[ShownPart], count: int) -> list[int]:
        places = [
            (part, segment, int(water["objects"][water["part"] == part.number].sum()))
            for part in parts
            for segment in part.run.outline.segments
            for water in [part.run.rollup(segment, "hours", ()).water]
        ]
        drawn: dict[int, None] = {}
        for place in self._some(places, _TRIES_FOR_EACH * count):
            ids, names = _objects(place)
            if len(ids):
                at = self._random.randrange(len(ids))
                chosen = pictured(folder.db, [int(ids[at])]) or self._stand_in(folder, places, names[at])
                drawn |= dict.fromkeys(unlabelled(folder.db, chosen))
            if len(drawn) == count:
                break
        return list(drawn)

    def _stand_in(self, folder: Folder, places: list[_Place], name: str) -> list[int]:
        """The quota takes common classes' pictures first. Another of the same class keeps the mix as it was counted."""
        for place in (*self._some(places, _PLACES_TRIED), *places[: -_PLACES_TRIED - 1 : -1]):
            ids, names = _objects(place)
            if kept := pictured(folder.db, ids[names == name].tolist()):
                return [self._random.choice(kept)]
        return []

    def _some(self, places: list[_Place], count: int) -> list[_Place]:
        return self._random.choices(places, [size for *_, size in places], k=count) if places else []


def _objects(place: _Place) -> tuple[Any, Any]:
    """Their ids, and what they count as."""
    part, segment, _ = place
    own = part.run.facts(segment).of_part(part.number)
    return own["id"], part.counted_as(own)
