"""Finds where a tow turns, and so splits it into down and up casts."""

import math
from collections.abc import Iterable

# The instrument must go back this far before it has turned; less is the ship's heave.
TURN_M = 3.0
DIRECTIONS = {1: "down", -1: "up", 0: "level"}


class CastFinder:
    """`direction` is 1 going down, -1 going up, and 0 until the depth has changed by TURN_M."""

    def __init__(self) -> None:
        self.direction, self._shallowest, self._deepest = 0, math.inf, -math.inf

    def see(self, depth_m: float) -> int:
        """1 for a depth at which the tow may turn upwards, -1 for downwards, 2 for either, and otherwise 0."""
        deepest = depth_m > self._deepest and self.direction >= 0
        shallowest = depth_m < self._shallowest and self.direction <= 0
        self._deepest, self._shallowest = max(self._deepest, depth_m), min(self._shallowest, depth_m)
        if self.direction >= 0 and self._deepest - depth_m >= TURN_M:
            self.direction, self._shallowest, shallowest = -1, depth_m, True
        elif self.direction <= 0 and depth_m - self._shallowest >= TURN_M:
            self.direction, self._deepest, deepest = 1, depth_m, True
        return 2 if deepest and shallowest else deepest - shallowest


def find_casts(stretches: Iterable[tuple[int, float, float]]) -> tuple[list[int], int]:
    """From each stretch's place and its least and greatest depth, in order: where casts end, and the first's direction.

    The recorder ends a stretch wherever the tow may turn, so that none lies in two casts.
    """
    finder, ends, first, furthest = CastFinder(), [], 0, 0
    for place, *depths in stretches:
        for depth_m in depths:
            before, extreme = finder.direction, finder.see(depth_m)
            if before and finder.direction != before:
                ends.append(furthest)
            furthest, first = place if extreme else furthest, first or finder.direction
    return ends, first
