"""What a data set covers, for the metadata of an archive."""

import math

from streamer.base.text import iso
from streamer.exports.metadata import Metadata
from streamer.store.bins import Bin
from streamer.store.selection import Selection


class Coverage:
    def __init__(self, selection: Selection, metadata: Metadata) -> None:
        self.metadata, self.software = metadata, selection.folder.software()
        self.start = self.south = self.west = math.inf
        self.end = self.north = self.east = -math.inf
        self.placed = self.unplaced = 0
        self._sources: dict[str, None] = {}
        self._runs: set[int] = set()
        self._models: dict[str, None] = {}

    def add(self, each: Bin) -> None:
        self.start, self.end = min(self.start, each.start), max(self.end, each.end)
        self._sources[each.run.source] = None
        self._runs.add(each.run.id)
        if each.part.model:
            self._models[each.part.model] = None
        if each.position:
            lat, lon = each.position
            self.south, self.north = min(self.south, lat), max(self.north, lat)
            self.west, self.east = min(self.west, lon), max(self.east, lon)
        self.placed += each.position is not None
        self.unplaced += each.position is None

    @property
    def title(self) -> str:
        days = " to ".join(dict.fromkeys(iso(time)[:10] for time in (self.start, self.end - 1e-3)))
        return self.metadata.title or f"Plankton imaged by {', '.join(self._sources)}, {days}"

    @property
    def summary(self) -> str:
        named = f"classified by model {', '.join(self._models)}" if self._models else "not classified"
        return self.metadata.summary or (
            f"Objects in {len(self._runs)} run(s) of {', '.join(self._sources)}, counted by {self.software} and"
            f" {named}. Concentrations use only the water that was analysed. Their 95% intervals allow for counting"
            " alone."
        )
