"""Which classes are organisms, and their scientific names."""

from streamer.base.errors import InputError
from streamer.base.records import UNIDENTIFIED, UNKNOWN
from streamer.exports.metadata import Metadata, Taxon
from streamer.store.selection import Selection


class Taxa:
    def __init__(self, selection: Selection, metadata: Metadata) -> None:
        self._metadata = metadata
        self._ids: dict[str, int] = {}
        others = {UNKNOWN, UNIDENTIFIED}
        for model in filter(None, selection.schemes):
            labels = selection.folder.labels(model)
            self._ids |= labels.worms
            # A model that gives ids withholds them from bubbles, detritus and the like.
            others |= set(labels.classes) if labels.worms else set()
        self._others = (others - self._ids.keys() - metadata.taxa.keys()) | set(metadata.not_taxa)
        self.without_id: set[str] = set()
        if both := sorted(metadata.taxa.keys() & set(metadata.not_taxa)):
            raise InputError(f"The metadata has {both[0]} both in taxa and in not_taxa.")

    def of(self, name: str) -> tuple[str, str | None] | None:
        """The scientific name and its id, or None for what is no organism."""
        if name in self._others:
            return None
        given = self._metadata.taxa.get(name, Taxon())
        if not (aphia_id := given.aphia_id or self._ids.get(name)):
            self.without_id.add(name)
        scientific_name = given.name or name.replace("_", " ")
        return scientific_name, f"urn:lsid:marinespecies.org:taxname:{aphia_id}" if aphia_id else None
