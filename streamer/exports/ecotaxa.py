"""An archive that EcoTaxa imports: pictures, and tables of them."""

import csv
import io
import zipfile
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from time import gmtime, strftime

from streamer.base.errors import InputError
from streamer.base.records import UNKNOWN, Json
from streamer.base.text import iso
from streamer.exports import arrow, counts, sheets
from streamer.exports.archive import member, zip_file
from streamer.exports.metadata import Metadata
from streamer.store.bins import Bin
from streamer.store.objects import pages
from streamer.store.pictures import stored_crops
from streamer.store.selection import Selection

_LONGEST = 250
# EcoTaxa takes 2,000 tables at most, so there cannot be one for each run.
_TABLE_ROWS = 20_000
_MEASURES = (
    *("frame", "field", "x", "y", "width", "height", "esd_um", "length_um", "width_um", "area_um2", "biovolume_um3"),
    *("focus", "suspect", "probability"),
)
_OBJECT_TEXTS = (
    *("id", "date", "time", "annotation_category", "annotation_status", "annotation_person_name"),
    *("predicted_label", "counted_as"),
)
_OBJECT_NUMBERS = ("lat", "lon", "depth_min", "depth_max", "adds_per_litre", *_MEASURES)
_SAMPLE_TEXTS = (
    *("sample_id", "sample_run", "sample_station", "sample_note", "acq_id", "acq_instrument", "acq_start", "acq_end"),
    *("process_id", "process_model", "process_software", "process_settings", "process_amendments", "process_misfit"),
)
_SAMPLE_NUMBERS = ("volume_ml", "sampled_ml", "dilution", "objects", "frames_processed", "frames_missed")
_COLUMNS = {
    "img_file_name": "[t]",
    **{f"object_{name}": "[t]" for name in _OBJECT_TEXTS},
    **{f"object_{name}": "[f]" for name in _OBJECT_NUMBERS},
    **dict.fromkeys(_SAMPLE_TEXTS, "[t]"),
    **{f"acq_{name}": "[f]" for name in _SAMPLE_NUMBERS},
}


class _Tables:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._made = archive, 0
        self._rows: list[list[object]] = []

    def add(self, row: list[object]) -> None:
        self._rows.append(row)
        if len(self._rows) == _TABLE_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            self._made += 1
            table = io.StringIO()
            csv.writer(table, delimiter="\t", lineterminator="\n").writerows([_COLUMNS, _COLUMNS.values(), *self._rows])
            # Without the byte order mark, EcoTaxa reads Latin-1.
            self._archive.writestr(f"ecotaxa_{self._made:04}.tsv", table.getvalue().encode("utf-8-sig"))
            self._rows.clear()


def write(selection: Selection, metadata: Metadata, path: Path) -> int:
    chosen = written = 0
    notes, every_note = dict[str, list[str]](), selection.folder.notes()
    with zip_file(path) as archive:
        tables = _Tables(archive)
        for sample, page in pages(selection):
            notes[sample.run.names[1]] = own = [words for _, words in every_note[sample.run.id]]
            shared = _sample_cells(selection, sample, " | ".join(own))
            places = {n: at for at, n in enumerate(page["id"])}
            chosen += len(places)
            for crop in stored_crops(selection.folder.db, page["id"]):
                row = {name: column[places[crop.object_id]] for name, column in page.items()}
                kind, picture = crop.file()
                file = f"{row['object_id']}.{'jpg' if kind == 'jpeg' else kind}"
                archive.writestr(file, picture, zipfile.ZIP_STORED)
                tables.add([file, *_object_cells(row), *shared])
                written += 1
        if not written:
            raise InputError(f"EcoTaxa needs pictures, and none of the {chosen:,} chosen objects has one.")
        tables.flush()
        with member(archive, "abundance.csv") as sheet:
            arrow.write_csv(sheet, *counts.table(selection, "station" if selection.query.by == "station" else "run"))
        if whole_notes := "".join(f"{name}\n{words}\n\n" for name, texts in notes.items() for words in texts):
            archive.writestr("notes.txt", whole_notes)
    if written < chosen:
        selection.note(
            f"{chosen - written:,} of {chosen:,} objects have no picture and are left out, so EcoTaxa's counts will be"
            " too low for concentrations. abundance.csv, in the archive, counts them all."
        )
    return written


def _object_cells(row: Json) -> list[object]:
    if row["person_label"]:
        annotation = _text(row["person_label"]), "validated", _text(row["person"])
    else:
        annotation = ("", "", "") if row["counted_as"] == UNKNOWN else (_text(row["counted_as"]), "predicted", "")
    return [
        *(row["object_id"], *strftime("%Y%m%d %H%M%S", gmtime(row["time"])).split()),
        *(*annotation, _text(row["label"]), _text(row["counted_as"])),
        *(row[name] for name in ("lat", "lon", "depth_m", "depth_m", "adds_per_litre", *_MEASURES)),
    ]


def _sample_cells(selection: Selection, sample: Bin, note: str) -> list[object]:
    run, station, body = sample.run, sample.station, sample.total
    # A station's name may be used twice, and an acquisition has one volume.
    name, whole = f"{run.names[1]}/{station}" if station else run.names[1], body["objects"] == sample.part.objects
    acquisition = _id(f"{name}/{sample.part.number}" + ("" if whole and not station else f"/{iso(sample.start)}"))
    missed = sum(body["frames"][outcome] for outcome in ("unusable", "shed", "rejected", "lost"))
    frames = body["frames"]["processed"], missed
    return [
        *(_id(name), *map(_text, (run.name, station, note))),
        *(acquisition, _text(run.source), iso(sample.start), iso(sample.end)),
        *(acquisition, *map(_text, (*selection.provenance(sample.part).values(), sample.part.misfit))),
        *(body["volume_ml"], body["sampled_ml"], body.get("dilution"), body["objects"], *frames),
    ]


@lru_cache(1024)
def _text(words: str | None) -> str:
    words = sheets.inert(sheets.one_line(words or ""))
    return words if len(words) <= _LONGEST else f"{words[: _LONGEST - 3]}..."


def _id(name: str) -> str:
    """Names that had to be changed stay distinct."""
    cell = _text(name)
    return cell if cell == name else f"{cell[: _LONGEST - 9]}_{blake2b(name.encode(), digest_size=4).hexdigest()}"
