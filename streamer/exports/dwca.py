"""A Darwin Core archive for OBIS: events, occurrences, and measurements of both."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import quote

from streamer.base.errors import InputError
from streamer.base.text import iso
from streamer.exports import sheets
from streamer.exports.archive import member, spool, zip_file
from streamer.exports.coverage import Coverage
from streamer.exports.metadata import Metadata
from streamer.exports.pages import render
from streamer.exports.taxa import Taxa
from streamer.store.bins import Bin, Identified
from streamer.store.selection import Selection

_DWC, _OBIS = "http://rs.tdwg.org/dwc/terms/", "http://rs.iobis.org/obis/terms/"
_INSTRUMENTS = {"vpr": "L22/TOOL1584", "flowcam": "L22/TOOL1583", "ifcb": "L22/TOOL1588"}
_FOR_OBIS = "creator", "institution", "email", "license"


class Table(NamedTuple):
    file: str
    row_type: str
    terms: tuple[str, ...]

    @property
    def uris(self) -> list[str]:
        return [
            (_OBIS if term.startswith("measurement") and term.endswith("ID") else _DWC) + term for term in self.terms
        ]


EVENTS = Table(
    "event.txt",
    f"{_DWC}Event",
    (
        *("eventID", "eventDate", "decimalLatitude", "decimalLongitude", "minimumDepthInMeters"),
        *("maximumDepthInMeters", "fieldNumber", "locality", "sampleSizeValue", "sampleSizeUnit", "eventRemarks"),
    ),
)
OCCURRENCES = Table(
    "occurrence.txt",
    f"{_DWC}Occurrence",
    (
        *("eventID", "occurrenceID", "basisOfRecord", "occurrenceStatus", "scientificName", "scientificNameID"),
        *("verbatimIdentification", "individualCount", "identificationVerificationStatus", "identifiedBy"),
        "identificationReferences",
    ),
)
FACTS = Table(
    "extendedmeasurementorfact.txt",
    f"{_OBIS}ExtendedMeasurementOrFact",
    (
        *("eventID", "occurrenceID", "measurementType", "measurementValue", "measurementUnit"),
        *("measurementTypeID", "measurementValueID", "measurementUnitID"),
    ),
)


class Fact(NamedTuple):
    kind: str
    value: object
    unit: str | None = None
    kind_code: str | None = None
    value_code: str | None = None
    unit_code: str | None = None

    @property
    def cells(self) -> tuple[object, ...]:
        uris = [code and f"http://vocab.nerc.ac.uk/collection/{code.replace('/', '/current/')}/" for code in self[3:]]
        return *self[:3], *uris


def write(selection: Selection, metadata: Metadata, path: Path) -> int:
    _require_positions(selection, metadata)
    notes = selection.folder.notes()
    coverage, taxa, tables = Coverage(selection, metadata), Taxa(selection, metadata), (EVENTS, OCCURRENCES, FACTS)
    with ExitStack() as stack:
        files = {table: stack.enter_context(spool(path)) for table in tables}
        for table, file in files.items():
            _put(file, table.terms)
        for each in selection.each_bin(selection.query.binning("run")):
            coverage.add(each)
            for table, row in _rows(selection, taxa, each, notes[each.run.id]) if each.position else ():
                _put(files[table], row)
        with zip_file(path) as archive:
            archive.writestr("meta.xml", render("meta.xml", tables=tables))
            archive.writestr("eml.xml", render("eml.xml", coverage=coverage, about=metadata))
            for table, file in files.items():
                file.seek(0)
                with member(archive, table.file) as packed:
                    shutil.copyfileobj(file, packed)
    if coverage.unplaced:
        raise _unplaced(metadata, f"{coverage.unplaced:,} bins have none", " Longer bins may each have one.")
    if lacking := metadata.lacking(*_FOR_OBIS):
        selection.note(f"Before OBIS publishes it, eml.xml needs {lacking}.")
    if taxa.without_id:
        selection.note(
            f"These are given as taxa, with no WoRMS id: {', '.join(sorted(taxa.without_id))}."
            " Put each under taxa or not_taxa in a --metadata file."
        )
    return coverage.placed


def _require_positions(selection: Selection, metadata: Metadata) -> None:
    if not metadata.position:
        found = selection.each_bin("run", tables=("counts", "fixes"))
        if names := list(dict.fromkeys(each.run.name for each in found if not each.position)):
            more = f" and {len(names) - 5:,} more" * (len(names) > 5)
            raise _unplaced(metadata, f"there is none for {', '.join(names[:5])}{more}")


def _unplaced(metadata: Metadata, which: str, cure: str = "") -> InputError:
    lacking = metadata.lacking(*_FOR_OBIS)
    return InputError(
        f"Darwin Core needs a position (decimalLatitude, decimalLongitude), and {which}. Give --lat and --lon.{cure}"
        + f"\nOBIS will also want {lacking}." * bool(lacking)
    )


def _put(file: IO[bytes], cells: tuple[object, ...]) -> None:
    texts = [sheets.inert(sheets.one_line(c)) if isinstance(c, str) else "" if c is None else str(c) for c in cells]
    file.write(("\t".join(texts) + "\n").encode())


def _rows(
    selection: Selection, taxa: Taxa, each: Bin, notes: list[tuple[float, str]]
) -> Iterator[tuple[Table, tuple[object, ...]]]:
    run, body = each.run, each.total
    names = run.source, run.name, each.part.number, iso(each.start), each.cast or each.direction, *(each.layer or ())
    event = "_".join(quote(str(name), ":").replace("_", "%5F") for name in names if name is not None)
    remarks = filter(None, (each.part.misfit, body.get("reason"), each.remarks, *(words for _, words in notes)))
    volume = body["sampled_ml"]
    place = f"{iso(each.start)}/{iso(each.end)}", *(each.position or ()), *each.depths, run.name, each.station
    yield EVENTS, (event, *place, volume, volume and "millilitre", " | ".join(remarks))
    facts = list(_event_facts(selection, each))
    method = f"{selection.provenance(each.part)['software']}, model {each.part.model}"
    wanted = selection.counted_as(each.part.scheme)
    # An empty class is no absent taxon: its members may be in a narrower class, or among the unknown.
    for found in each.figures.identified(each.row):
        if found.name not in wanted and not (found.validated and selection.wants(found.name)):
            continue
        status = "ValidatedByHuman" if found.validated else "PredictedByMachine"
        if taxon := taxa.of(found.name):
            occurrence = f"{event}_{quote(found.name, '')}_{status}"
            seen = "MachineObservation", "present", *taxon, found.name, found.number
            by = " | ".join(found.people), None if found.validated else method
            yield OCCURRENCES, (event, occurrence, *seen, status, *by)
            yield from ((FACTS, (event, occurrence, *fact.cells)) for fact in _figures(found))
        else:
            # What is no organism is no occurrence, but the totals need it.
            facts += [Fact(f"{f.kind} of {found.name}, {status}", f.value, f.unit) for f in _figures(found)]
    yield from ((FACTS, (event, None, *fact.cells)) for fact in facts if fact.value is not None)


def _figures(found: Identified) -> Iterator[Fact]:
    yield Fact("count", found.number, None, "P01/OCOUNT01")
    kinds = "abundance", "abundance, lower 95% limit", "abundance, upper 95% limit", "abundance, corrected"
    for kind, value in zip(kinds, (*found.per_litre, found.corrected_per_litre), strict=True):
        if value is not None:
            yield Fact(kind, value, "per litre", "P01/SDBIOL01" if kind == kinds[0] else None, None, "P06/UCPL")


def _event_facts(selection: Selection, each: Bin) -> Iterator[Fact]:
    body, source = each.total, each.run.source
    if sampled_m3 := body["sampled_ml"] and float(f"{body['sampled_ml'] / 1e6:.10g}"):
        yield Fact("volume of seawater sampled", sampled_m3, "cubic metres", "P01/VOLWBSMP", None, "P06/MCUB")
    if body["frames"]["processed"] and not each.part.misfit:
        scheme = each.part.scheme
        yield Fact("classes looked for", " | ".join(sorted(selection.counted_as(scheme))))
    yield Fact("dilution", body.get("dilution"))
    yield Fact("instrument", source, value_code=_INSTRUMENTS.get(source))
    yield from (Fact(f"frames {outcome}", count) for outcome, count in body["frames"].items() if count)
    yield from (Fact(f"mean {name}", mean) for name, mean in each.sensors.items())
    yield from (Fact(name, value) for name, value in selection.provenance(each.part).items())
