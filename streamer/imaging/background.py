"""What the camera shows when the water is empty, learned from frames that are not."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from streamer.base.records import Box, Image

# fits: water on this ground. blank: no light or no signal. changed: a picture, but of another ground.
Fit = Literal["fits", "blank", "changed"]

LEAST_THRESHOLD = 20
_SIGMAS = 6
_SNOW_SIGMA = 25
_LIT = 24
_FOLLOW_EVERY = 4


class Background:
    """One grey level per pixel, which moves a level at a time towards the median of what is seen."""

    def __init__(self, exposures: Sequence[Image]) -> None:
        levels = [float(np.median(_samples(image))) for image in exposures]
        # A missed flash among the first exposures must not darken the ground.
        lit = [
            i for i, level in zip(exposures, levels, strict=True) if level > 0.35 * max(levels) or max(levels) < _LIT
        ]
        usable = [image for image in lit if noise(image) < _SNOW_SIGMA] or lit
        usable = [image for image in usable if noise(image) > 0] or usable
        self.image = _without_organisms(usable)
        self.sigma = float(np.median([noise(image) for image in usable]))
        self._exposures = 0
        self._resample()

    @property
    def threshold(self) -> int:
        """The least difference from the ground that is not noise."""
        return min(254, max(LEAST_THRESHOLD, round(_SIGMAS * self.sigma)))

    def match(self, exposure: Image) -> tuple[Fit, Image]:
        """Judge an exposure, and undo the lamp's flicker and drift in it."""
        seen = _samples(exposure)
        difference = seen - self._samples
        shift = _middle(difference)
        if self._level >= _LIT and self._level + shift < 0.35 * self._level:
            return "blank", exposure
        if abs(shift) >= 2:
            gain, offset = _lamp(self._samples, seen, self._level, shift)
            difference = seen - (gain * self._samples + offset)
        else:
            gain, offset = 1.0, 0.0
        spread = _middle(np.abs(difference)) / 0.6745
        if abs(shift) >= 2 or spread > 2 * self.sigma + 2 or spread == 0 or self.sigma >= _SNOW_SIGMA:
            sigma = noise(exposure)
            if sigma >= _SNOW_SIGMA or (sigma == 0 and self.sigma >= 1 and _is_flat(seen)):
                return "blank", exposure
            lit_up = self._level < _LIT < shift
            if spread > 2 * self.sigma * max(gain, 1) + 4 or not 0.45 <= gain <= 2.2 or lit_up:
                return "changed", exposure
        if (gain, offset) != (1.0, 0.0):
            exposure = cv2.addWeighted(exposure, 1 / gain, exposure, 0, -offset / gain)
        self.sigma += 0.05 * (spread / gain - self.sigma)
        return "fits", exposure

    def follow(self, exposure: Image, occupied: Sequence[Box]) -> None:
        """Take a step towards a matched exposure, except where something was found in it."""
        self._exposures += 1
        if self._exposures % _FOLLOW_EVERY:
            return
        stepped = cv2.add(self.image, 1)
        cv2.min(exposure, stepped, stepped)
        cv2.max(stepped, cv2.subtract(self.image, 1), stepped)  # type: ignore[call-overload]
        for x, y, width, height in occupied:
            stepped[y : y + height, x : x + width] = self.image[y : y + height, x : x + width]
        self.image = stepped
        self._resample()

    def absorb(self, exposure: Image, box: Box, pixels: Image) -> None:
        """Make the marked pixels of a box part of the ground."""
        window = np.s_[box.y : box.y + box.height, box.x : box.x + box.width]
        np.copyto(self.image[window], exposure[window], where=pixels > 0)

    def _resample(self) -> None:
        self._samples = _samples(self.image)
        self._level = _middle(self._samples)


def noise(image: Image) -> float:
    """The sensor noise's standard deviation, from neighbouring pixels."""
    if image.shape[1] < 3:
        return 0.0
    return _middle(np.abs(_samples(image[:, 2:]) - _samples(image[:, :-2]))) / 0.954


def is_frozen(exposure: Image, previous: Image) -> bool:
    """Whether a picture with noise in it came twice. Flat black and flat light look alike every time."""
    if not np.array_equal(_grid(exposure), _grid(previous)) or not np.array_equal(exposure, previous):
        return False
    black_ground = _middle(_samples(exposure)) == 0
    return bool(exposure.any()) if black_ground else noise(exposure) > 0


def _grid(image: Image) -> Image:
    rows, columns = (max(1, side // 32) for side in image.shape)
    return image[rows // 2 :: rows, columns // 2 :: columns]


def _samples(image: Image) -> Image:
    return _grid(image).astype(np.float32).ravel()


def _middle(values: Image) -> float:
    return float(np.sort(values)[len(values) // 2])


def _is_flat(samples: Image) -> bool:
    # A no-signal screen may carry a few words.
    return bool(np.mean(samples == _middle(samples)) > 0.8)


def _lamp(ground: Image, seen: Image, level: float, shift: float) -> tuple[float, float]:
    """The gain and offset that turn the ground into what is seen, leaving organisms out."""
    gain = 1 + shift / level if level >= _LIT else 1.0
    error = seen - (gain * (ground - level) + level + shift)
    clear = np.abs(error) <= max(8.0, 4 * _middle(np.abs(error)))
    x, error = ground[clear], error[clear]
    centre = float(x.mean())
    # An even ground says little about the gain, so the fit leans on the lamp being a plain factor.
    slope = float((x - centre) @ error / ((x - centre) @ (x - centre) + 30 * len(x)))
    return gain + slope, level + shift - gain * level + float(error.mean()) - slope * centre


def _without_organisms(exposures: Sequence[Image]) -> Image:
    """The median picture. Where that stands out from its surroundings, the exposure that stands out least."""
    levels = [_middle(_samples(image)) for image in exposures]
    level = float(np.median(levels))
    images = [
        cv2.addWeighted(image, level / own, image, 0, 0) if own >= _LIT and abs(own - level) >= 2 else image
        for image, own in zip(exposures, levels, strict=True)
    ]
    ordered = list(images)
    for end in range(len(ordered) - 1, 0, -1):
        for i in range(end):
            ordered[i], ordered[i + 1] = cv2.min(ordered[i], ordered[i + 1]), cv2.max(ordered[i], ordered[i + 1])
    median = cv2.addWeighted(ordered[len(ordered) // 2], 0.5, ordered[(len(ordered) - 1) // 2], 0.5, 0)

    height, width = median.shape
    small = cv2.resize(median, (-(-width // 8), -(-height // 8)), interpolation=cv2.INTER_AREA)
    smooth = cv2.resize(cv2.medianBlur(small, 51), (width, height))
    if len(images) == 1:
        return smooth
    standing_out = np.nonzero(cv2.absdiff(median, smooth) > LEAST_THRESHOLD // 2)
    candidates = np.stack([image[standing_out] for image in images])
    distance = np.abs(candidates.astype(np.int16) - smooth[standing_out])
    least = np.take_along_axis(candidates, distance.argmin(0)[None], 0)[0]
    # Dirt is in every exposure, and the median is its better estimate.
    passing = np.abs(least.astype(np.int16) - median[standing_out]) > LEAST_THRESHOLD // 2
    median[standing_out] = np.where(passing, least, median[standing_out])
    return median
