"""Which model is in use: the configured one, or one that was taught in the dashboard and swapped in."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from streamer.base.atomic import atomic_write
from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.store import annotations

if TYPE_CHECKING:
    from streamer.classifier.model import Model

_HASH = re.compile("[0-9a-f]{12}")


class ModelName(NamedTuple):
    """What another process needs to load a model."""

    name: str
    prototypes: int | None
    hash: str


class Models:
    """A swap is stored, and holds after a restart for as long as the configured model stays the same.

    `adopt` puts a taught model to work, or the configured one for None. It may refuse with an `InputError`.
    """

    def __init__(self, folder: Path, adopt: Callable[["Model | None"], None] = lambda model: None) -> None:
        self._folder, self._adopt = folder, adopt
        self._configured: ModelName | None = None
        self._swaps: list[str | None] = []

    def configure(self, configured: ModelName | None) -> "Model | None":
        """Say which model the settings name. Returns the taught one that stands in for it, if one does."""
        self._configured = configured
        history: list[str | None] = []
        for base, model in annotations.swaps(self._folder):
            history = _after(history, model) if base == (configured and configured.hash) else []
        self._swaps = history
        return self._load(history[-1]) if history else None

    def forget_swaps(self) -> None:
        self._swaps = []

    @property
    def in_use(self) -> ModelName | None:
        taught = [None, *self._swaps][-1]
        return ModelName(str(self._path(taught)), None, taught) if taught else self._configured

    def swap(self, taught: str | None) -> None:
        self._adopt(self._load(taught))
        self._swaps = _after(self._swaps, taught)
        annotations.add_swap(self._folder, self._configured.hash if self._configured else None, taught)

    def roll_back(self) -> None:
        if not self._swaps:
            raise InputError("The configured model is in use, so there is nothing to roll back.")
        self.swap([None, *self._swaps][-2])

    def keep(self, comparison: Json) -> None:
        """Keep what `teach` said of a new model beside it."""
        atomic_write(self._path(comparison["model"]).with_suffix(".json"), msgspec.json.encode(comparison))

    def describe(self) -> Json:
        taught = []
        for path in self._folder.glob("models/*.model"):
            notes = path.with_suffix(".json")
            comparison = msgspec.json.decode(notes.read_bytes()) if notes.exists() else None
            taught.append({"model": path.stem, "time": path.stat().st_mtime, "comparison": comparison})
        return {
            "in_use": self.in_use and self.in_use.hash,
            "configured": self._configured and self._configured.hash,
            "can_roll_back": bool(self._swaps),
            "taught": sorted(taught, key=lambda model: -model["time"]),
        }

    def _path(self, taught: str) -> Path:
        if not _HASH.fullmatch(taught):
            raise InputError("A model is named by the twelve characters of its hash.")
        return self._folder.resolve() / "models" / f"{taught}.model"

    def _load(self, taught: str | None) -> "Model | None":
        from streamer.classifier.model import load_model

        return load_model(str(self._path(taught))) if taught else None


def _after(history: list[str | None], model: str | None) -> list[str | None]:
    """Going back to an earlier model forgets the later ones, so that rolling back twice goes back two."""
    return [] if model is None else [*history[: history.index(model) if model in history else None], model]
