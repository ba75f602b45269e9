"""The chosen objects, each with the sample that it was counted in."""

from collections.abc import Iterator
from itertools import groupby, islice
from operator import attrgetter

from tqdm import tqdm

from streamer.base.records import UNKNOWN
from streamer.exports.bins import Bin, totals
from streamer.exports.selection import Selection
from streamer.store.run import StoredObject

PAGE = 8192


def pages(selection: Selection) -> Iterator[tuple[Bin, list[StoredObject]]]:
    """A sample is what one model counted of one run, or of one station if stations are chosen."""
    some, stored = False, sum(part.objects for run in selection.runs for part in run.parts)
    with tqdm(total=stored, desc="Exporting", unit="object", disable=None, delay=1, leave=False) as progress:
        for stretch in selection.stretches(at_stations=selection.choice.by == "station"):
            samples = {sample.part.number: sample for sample in totals(stretch)}
            some = some or bool(samples)
            for number, objects in groupby(stretch.run.objects(stretch.start, stretch.end), attrgetter("part")):
                while page := list(islice(objects, PAGE)):
                    progress.update(len(page))
                    if page := _chosen(selection, samples[number], page):
                        yield samples[number], page
    if not some:
        raise selection.nothing()


def _chosen(selection: Selection, sample: Bin, page: list[StoredObject]) -> list[StoredObject]:
    if sample.part.misfit:
        # The first few may have been named before the misfit showed.
        page = [each._replace(organism=each.organism._replace(counted_as=UNKNOWN)) for each in page]
    if not selection.choice.classes:
        return page
    names = selection.counted_as(selection.schemes[sample.part.model])
    return [
        each
        for each in page
        if each.organism.counted_as in names
        or (each.person_label and (each.person_label in names or selection.wants(each.person_label)))
    ]
