import csv
import io
import json
import zipfile

import pytest
from helpers import play, stored_objects, streamer
from rig import message
from water import crop

from streamer.base.errors import InputError
from streamer.learning.import_labels import import_labels
from streamer.learning.labelled import read_labelled
from streamer.store import annotations

HEADINGS = "object_id", "object_annotation_category", "object_annotation_status", "object_annotation_person_name"


@pytest.fixture
def data(tmp_path):
    play([message("rois", 0, crop(6), crop(7), crop(8), b"")], data=tmp_path / "data")
    return tmp_path / "data"


def ids(data):
    return [each["object_id"] for each in stored_objects(data)]


def labels(data):
    return [(each["person_label"], each["person"]) for each in stored_objects(data)]


def table(data, rows, encoding="utf-8-sig", headings=HEADINGS):
    path = data.parent / "export.tsv"
    path.write_bytes("\r\n".join(map("\t".join, [headings, *rows])).encode(encoding))
    return path


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8", "latin-1"])
@pytest.mark.parametrize("zipped", [False, True])
def test_validated_labels_come_back_once(data, encoding, zipped):
    a, b, c, d = ids(data)
    rows = [("[t]",) * 4, (f'"{a}"', '"Copépoda"', "validated", "Åsa"), (a, "Copépoda", "validated", "Åsa")]
    rows += [(b, "rod", "predicted", ""), (c, "", "", ""), (d, "unknown", "validated", "")]
    path = table(data, [*rows, ("o2_0123456789ab", "rod", "validated", "")], encoding)
    if zipped:
        with zipfile.ZipFile(data.parent / "export.zip", "w") as archive:
            archive.write(path, "leg1/ecotaxa_export.tsv")
        path = data.parent / "export.zip"
    rest = {"v": 2, "objects": 5, "not_validated": 2, "not_here": 1, "without_picture": 1}
    assert import_labels(data, path) == rest | {"added": 2, "known": 0}
    stored = (data / "people.db").read_bytes()
    assert import_labels(data, path) == rest | {"added": 0, "known": 2}
    assert (data / "people.db").read_bytes() == stored
    assert labels(data) == [("Copépoda", "Åsa"), (None, None), (None, None), ("unidentified", None)]


def test_a_later_export_wins_but_an_old_one_undoes_no_correction(data):
    first = ids(data)[0]
    for label in ("a", "b", "a"):
        import_labels(data, table(data, [(first, label, "validated", "")]))
        assert labels(data)[0][0] == label
    annotations.give_labels(data, {1: "c"}, "picked")
    import_labels(data, data.parent / "export.tsv")
    assert labels(data)[0][0] == "c"


def test_a_bad_table_adds_nothing(data):
    a, b, *_ = ids(data)
    good = a, "rod", "validated", ""
    for cause, *arguments in [
        ("line 3: .* as both 'rod' and 'ring'", [good, (a, "ring", "validated", "")]),
        ("line 3: A class name needs", [good, (b, "x" * 201, "validated", "")]),
        ("line 3: unexpected end", [good, (b, '"ring', "validated", "")]),
        ("line 3: 'validé' is no status", [good, (b, "ring", "validé", "")]),
        ("Predictions are not labels", [(a, "rod", "predicted", "")]),
        ("None of the 1 validated", [("tow7_r1", *good[1:])]),
        ("Save it as UTF-8", [good], "utf-16"),
        ("no column object_annotation_status", [good[:2]], "utf-8", HEADINGS[:2]),
    ]:
        with pytest.raises(InputError, match=cause):
            import_labels(data, table(data, *arguments))
    assert labels(data) == [(None, None)] * 4


def test_out_to_ecotaxa_and_back_to_a_training_set(data, tmp_path):
    streamer("export", data, "--format", "ecotaxa", "--out", tmp_path / "out.zip")
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        rows = list(csv.DictReader(io.StringIO(archive.read("ecotaxa_0001.tsv").decode("utf-8-sig")), delimiter="\t"))
    path = table(data, [(row["object_id"], f"size {row['object_width']}", "validated", "") for row in rows[1:]])
    assert json.loads(streamer("import-labels", data, path, "--json").stdout)["added"] == 3
    labelled = read_labelled([data])
    assert labelled.labels == [f"size {crop.shape[1]}" for crop in labelled.crops] == ["size 25", "size 27", "size 29"]
