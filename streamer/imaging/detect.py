"""Finds objects: coarsely over the whole exposure, then finely where something is."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from streamer.base.errors import InputError
from streamer.base.records import Box, Image
from streamer.base.wire import MAX_CROPS

TILE = 4
LEAST_PIXELS = 16
# Inside the window of an organism many times its size, anything smaller than this is a piece of that organism.
_FRAGMENT_PIXELS = 64
_GROW = np.ones((3, 3), np.uint8)


class Blob(NamedTuple):
    box: Box  # tight around the object's own pixels
    pixels: int
    crop: Image  # with a margin, on an even ground, its neighbours painted out
    window: Box  # where the crop lies
    territory: Image  # over the window: non-zero on and around the object
    cut: bool  # it touches a top or left edge of the view
    in_ground: float  # how much of it is a mark in the background: 0 for an organism, 1 for a mark that has left


class BlobDetector:
    """For exposures of one size. Masked rectangles are never looked at."""

    def __init__(self, shape: tuple[int, ...], mask: Sequence[Sequence[int]] = ()) -> None:
        height, width = shape
        self._padded = np.zeros((-(-height // TILE) * TILE, -(-width // TILE) * TILE), np.uint8)
        self._difference = self._padded[:height, :width]
        self._visible: Image | None = None
        self._edge: Image | None = None
        self.visible_share = 1.0
        if mask:
            self._visible = np.full(shape, 255, np.uint8)
            for x, y, w, h in mask:
                self._visible[max(y, 0) : max(y + h, 0), max(x, 0) : max(x + w, 0)] = 0
            self.visible_share = cv2.countNonZero(self._visible) / self._visible.size
            self._edge = np.zeros(shape, np.uint8)
            self._edge[1:] |= ~self._visible[:-1]
            self._edge[:, 1:] |= ~self._visible[:, :-1]

    def find(self, exposure: Image, ground: Image, threshold: int) -> list[Blob]:
        """Everything that differs from the ground by more than `threshold`, top first."""
        cv2.absdiff(exposure, ground, self._difference)
        if self._visible is not None:
            cv2.bitwise_and(self._difference, self._visible, self._difference)
        rows = self._padded.reshape(-1, TILE, self._padded.shape[1]).max(axis=1)
        # Four flags side by side read as one 32-bit word, which ORs them for free.
        tiles = ((rows > threshold).view(np.uint32) != 0).view(np.uint8)
        if not cv2.countNonZero(tiles):
            return []
        # Growing by a tile joins the pieces of one organism.
        tiles = cv2.dilate(tiles, _GROW)
        outlines = cv2.findContours(tiles, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        # Every object is cut out and classified, so a picture made of specks or nested curves must be refused.
        tile_area = sum([width * height for _, _, width, height in map(cv2.boundingRect, outlines)])
        if len(outlines) > MAX_CROPS or tile_area > 3 * tiles.size:
            raise InputError("more than 10,000 objects, or boxes of over three times the picture, in one exposure")
        blobs = (self._examine(exposure, ground, threshold, tiles, outline) for outline in reversed(outlines))
        return _without_fragments([blob for blob in blobs if blob], tiles.shape)

    def _examine(self, exposure: Image, ground: Image, threshold: int, tiles: Image, outline: Image) -> Blob | None:
        column, row, columns, rows = cv2.boundingRect(outline)
        left, top = max(column - 1, 0), max(row - 1, 0)
        near = tiles[top : row + rows + 1, left : column + columns + 1]
        own = np.zeros(near.shape, np.uint8)
        cv2.drawContours(own, [outline], 0, 1, cv2.FILLED, offset=(-left, -top))
        left, top = left * TILE, top * TILE
        window = np.s_[top : top + near.shape[0] * TILE, left : left + near.shape[1] * TILE]
        pixels = cv2.threshold(self._difference[window], threshold, 255, cv2.THRESH_BINARY)[1]
        strangers = cv2.subtract(near, own)
        hidden = _in_pixels(strangers, pixels) if cv2.countNonZero(strangers) else None
        if hidden is not None:
            pixels[hidden > 0] = 0
        if (area := cv2.countNonZero(pixels)) < LEAST_PIXELS:
            return None

        x, y, width, height = cv2.boundingRect(pixels)
        patch, behind = exposure[window], ground[window]
        darkest, brightest, _, _ = cv2.minMaxLoc(behind)
        level, in_ground = round(cv2.mean(behind)[0]), 0.0
        if brightest - darkest > threshold:
            level, in_ground = _mark_in_ground(patch, behind, pixels)
        crop = cv2.addWeighted(patch, 1, behind, -1, level)
        if hidden is not None:
            crop[hidden > 0] = level
        cut = left + x == 0 or top + y == 0
        if self._visible is not None and self._edge is not None:
            crop[self._visible[window] == 0] = level
            cut = cut or cv2.countNonZero(cv2.bitwise_and(pixels, self._edge[window])) > 0
        box = Box(left + x, top + y, width, height)
        return Blob(box, area, crop, Box(left, top, crop.shape[1], crop.shape[0]), own, cut, in_ground)


def territory_pixels(blob: Blob) -> Image:
    return _in_pixels(blob.territory, blob.crop)


def _without_fragments(blobs: list[Blob], shape: tuple[int, ...]) -> list[Blob]:
    if all(blob.pixels >= _FRAGMENT_PIXELS for blob in blobs):
        return blobs
    claimed = np.zeros(shape, bool)
    for blob in blobs:
        if blob.pixels >= 4 * _FRAGMENT_PIXELS:
            x, y, width, height = (value // TILE for value in blob.window)
            claimed[y : y + height, x : x + width] = True
    return [b for b in blobs if b.pixels >= _FRAGMENT_PIXELS or not claimed[b.box.y // TILE, b.box.x // TILE]]


def _in_pixels(tiles: Image, like: Image) -> Image:
    pixels = cv2.resize(tiles, None, fx=TILE, fy=TILE, interpolation=cv2.INTER_NEAREST)
    return pixels[: like.shape[0], : like.shape[1]]


def _mark_in_ground(patch: Image, behind: Image, pixels: Image) -> tuple[int, float]:
    """The water's level around an object, and the background's share of what stands out from it."""
    level = round(cv2.mean(behind, cv2.bitwise_not(pixels))[0])
    now, before = (cv2.mean(cv2.absdiff(image, level), pixels)[0] for image in (patch, behind))  # type: ignore[call-overload]
    return level, before / (now + before)
