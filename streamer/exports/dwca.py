"""A Darwin Core archive for OBIS: events, occurrences, and measurements of both."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import quote

from streamer.base.errors import InputError
from streamer.exports import sheets
from streamer.exports.archive import member, spool, zip_file
from streamer.exports.bins import Bin, bins, totals
from streamer.exports.describe import Coverage
from streamer.exports.occurrences import Finding, Taxa, findings
from streamer.exports.pages import render
from streamer.exports.selection import Selection, iso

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


def write(selection: Selection, path: Path) -> int:
    _require_positions(selection)
    coverage, taxa, tables = Coverage(selection), Taxa(selection), (EVENTS, OCCURRENCES, FACTS)
    with ExitStack() as stack:
        files = {table: stack.enter_context(spool(path)) for table in tables}
        for table, file in files.items():
            _put(file, table.terms)
        for each in bins(selection, selection.choice.binning("run"), layered=True):
            coverage.add(each)
            for table, row in _rows(selection, taxa, each) if each.position else ():
                _put(files[table], row)
        with zip_file(path) as archive:
            archive.writestr("meta.xml", render("meta.xml", tables=tables))
            archive.writestr("eml.xml", render("eml.xml", coverage=coverage, about=selection.metadata))
            for table, file in files.items():
                file.seek(0)
                with member(archive, table.file) as packed:
                    shutil.copyfileobj(file, packed)
    if coverage.unplaced:
        raise _unplaced(selection, f"{coverage.unplaced:,} bins have none", " Longer bins may each have one.")
    if lacking := selection.metadata.lacking(*_FOR_OBIS):
        selection.note(f"Before OBIS publishes it, eml.xml needs {lacking}.")
    if taxa.without_id:
        selection.note(
            f"These are given as taxa, with no WoRMS id: {', '.join(sorted(taxa.without_id))}."
            " Put each under taxa or not_taxa in a --metadata file."
        )
    return coverage.placed


def _require_positions(selection: Selection) -> None:
    if not selection.metadata.position:
        found = (each for stretch in selection.stretches() for each in totals(stretch))
        if names := list(dict.fromkeys(each.run.name for each in found if not each.position)):
            more = f" and {len(names) - 5:,} more" * (len(names) > 5)
            raise _unplaced(selection, f"there is none for {', '.join(names[:5])}{more}")


def _unplaced(selection: Selection, which: str, cure: str = "") -> InputError:
    lacking = selection.metadata.lacking(*_FOR_OBIS)
    return InputError(
        f"Darwin Core needs a position (decimalLatitude, decimalLongitude), and {which}. Give --lat and --lon.{cure}"
        + f"\nOBIS will also want {lacking}." * bool(lacking)
    )


def _put(file: IO[bytes], cells: tuple[object, ...]) -> None:
    texts = [sheets.inert(sheets.one_line(c)) if isinstance(c, str) else "" if c is None else str(c) for c in cells]
    file.write(("\t".join(texts) + "\n").encode())


def _rows(selection: Selection, taxa: Taxa, each: Bin) -> Iterator[tuple[Table, tuple[object, ...]]]:
    run, body = each.run, each.body
    names = run.source, run.name, each.part.number, iso(each.start), each.cast or each.direction, *(each.layer or ())
    event = "_".join(quote(str(name), ":").replace("_", "%5F") for name in names if name is not None)
    remarks = filter(None, (each.part.misfit, body.get("reason"), each.remarks, *(words for _, words in run.notes())))
    depths = each.layer or ((min(each.metres), max(each.metres) + 1) if each.metres else (None, None))
    volume = body["volume_ml"]
    place = f"{iso(each.start)}/{iso(each.end)}", *(each.position or ()), *depths, run.name, each.stretch.station
    yield EVENTS, (event, *place, volume, volume and "millilitre", " | ".join(remarks))
    facts = list(_event_facts(selection, each))
    method = f"{selection.software}, model {each.part.model}"
    for found in findings(selection, each):
        status = "ValidatedByHuman" if found.validated else "PredictedByMachine"
        if taxon := taxa.of(found.name):
            occurrence = f"{event}_{quote(found.name, '')}_{status}"
            seen = "MachineObservation", "present", *taxon, found.name, found.number
            yield OCCURRENCES, (event, occurrence, *seen, status, found.people, None if found.validated else method)
            yield from ((FACTS, (event, occurrence, *fact.cells)) for fact in _figures(each, found))
        else:
            # What is no organism is no occurrence, but the totals need it.
            facts += [Fact(f"{f.kind} of {found.name}, {status}", f.value, f.unit) for f in _figures(each, found)]
    yield from ((FACTS, (event, None, *fact.cells)) for fact in facts if fact.value is not None)


def _figures(each: Bin, found: Finding) -> Iterator[Fact]:
    yield Fact("count", found.number, None, "P01/OCOUNT01")
    if found.per_litre and (dilution := _dilution(each)):
        kinds = "abundance", "abundance, lower 95% limit", "abundance, upper 95% limit", "abundance, corrected"
        for kind, value in zip(kinds, (*found.per_litre, found.corrected_per_litre), strict=True):
            if value is not None:
                code = "P01/SDBIOL01" if kind == kinds[0] else None
                yield Fact(kind, float(f"{value * dilution:.9g}"), "per litre", code, None, "P06/UCPL")


def _dilution(each: Bin) -> float | None:
    """OBIS wants seawater. If the dilution changed within the bin, there is no such figure."""
    return None if len(each.tally.dilutions) > 1 else float(each.body.get("dilution", 1))


def _event_facts(selection: Selection, each: Bin) -> Iterator[Fact]:
    body, source = each.body, each.run.source
    if body["volume_ml"] and (dilution := _dilution(each)):
        seawater_m3 = float(f"{body['volume_ml'] / dilution / 1e6:.10g}")
        yield Fact("volume of seawater sampled", seawater_m3, "cubic metres", "P01/VOLWBSMP", None, "P06/MCUB")
    if body["frames"]["processed"] and not each.part.misfit:
        scheme = selection.schemes[each.part.model]
        yield Fact("classes looked for", " | ".join(sorted(selection.counted_as(scheme))))
    yield Fact("dilution", body.get("dilution"))
    yield Fact("instrument", source, value_code=_INSTRUMENTS.get(source))
    yield from (Fact(f"frames {outcome}", count) for outcome, count in body["frames"].items() if count)
    yield from (Fact(f"mean {name}", round(mean, 6)) for name, mean in each.means.items())
    yield from (Fact(name, value) for name, value in selection.provenance(each.run, each.part).items())
