"""A contact sheet of crops, with a row for each step of focus."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import cv2
import numpy as np

from streamer.base.records import Image
from streamer.counting.facts import Counted
from streamer.imaging.decode import crop_pixels, encode

_STEPS = 20
_CELL, _COLUMNS, _LABEL = 96, 12, 150


class FocusSheet:
    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._examples: dict[int, list[Image]] = defaultdict(list)

    @property
    def objects(self) -> int:
        return self._counts.total()

    def add(self, objects: Iterable[Counted]) -> None:
        for _, _, organism, _, picture in objects:
            if organism.focus is not None and picture is not None:
                step = int(organism.focus * _STEPS)
                self._counts[step] += 1
                if len(self._examples[step]) < _COLUMNS:
                    self._examples[step].append(picture if isinstance(picture, np.ndarray) else crop_pixels(picture))

    def png(self) -> bytes:
        sheet = np.full((len(self._counts) * (_CELL + 4), _LABEL + _COLUMNS * (_CELL + 4)), 255, np.uint8)
        for row, step in enumerate(sorted(self._counts, reverse=True)):
            top = row * (_CELL + 4)
            for line, text in enumerate((f"focus {step / _STEPS:.2f}", f"objects: {self._counts[step]}")):
                cv2.putText(sheet, text, (8, top + 40 + 24 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 0, 1, cv2.LINE_AA)
            for column, crop in enumerate(self._examples[step]):
                # Shrinking would make a blur look sharp, so a large crop shows only its middle.
                y, x = (max(0, (side - _CELL) // 2) for side in crop.shape)
                part, left = crop[y : y + _CELL, x : x + _CELL], _LABEL + column * (_CELL + 4)
                sheet[top : top + part.shape[0], left : left + part.shape[1]] = part
        return encode(sheet)
