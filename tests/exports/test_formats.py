"""Every format, read back by other people's readers."""

import io
import json
import re
import shutil
import warnings
import zipfile
from collections import Counter
from html import unescape

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import START, live, shape_crop, stored_objects, streamer
from rig import message
from water import water

from streamer.api import Choice
from streamer.base import config, wire
from streamer.base.errors import InputError
from streamer.classifier.model import load_model
from streamer.exports import FORMATS, Metadata, export
from streamer.exports.metadata import Taxon
from streamer.imaging.decode import encode
from streamer.store import amend as amending
from streamer.store import annotations, identity
from streamer.store.amendments import Statement
from streamer.store.folder import Folder

with warnings.catch_warnings(action="ignore"):
    import xarray
    from compliance_checker.suite import CheckSuite
    from dwca.read import DwCAReader
    from pyecotaxa.archive import Archive

LEG, DRY, SWAP, MISFIT = "Leg 2/A", '=Île "sèche" <b>', "swap", "misfit"
NOTE = "Côte à l'été,\tpar gros temps\n" + "é" * 271
HERE = Metadata(lat=-12.5, lon=170)
KINDS = "cross", "ring", "rod"


def rois(run, seq, *pictures, at=0, **fields):
    return wire.parse(message("rois", seq, *pictures, run=run, time=START + at + 5 * seq, um_per_px=2, **fields))


@pytest.fixture(scope="module")
def cruise(tmp_path_factory, shapes_model):
    """A folder, and what was published of it by run and part.

    LEG goes down to 20 m and up again in 400 s. It sheds frames, and is still open. DRY has no volume or position.
    SWAP is diluted, and gets its model halfway. MISFIT names a few objects before the misfit shows.
    """
    path, rng = tmp_path_factory.mktemp("cruise"), np.random.default_rng(5)
    settings = config.Settings(groups={"long": ["rod", "cross"]}, bin_m=2.5, casts="each")
    model = load_model(str(shapes_model))

    def shapes(count):
        return [encode(shape_crop(KINDS[rng.integers(3)], rng)) for _ in range(count)]

    swap = [rois(SWAP, n, *shapes(2), at=2000, volume_ml=5, dilution=10, lat=1, lon=2) for n in range(8)]
    sent = [*swap[4:], *(rois(DRY, n, *shapes(1), b"", at=1000) for n in range(6))]
    for n in range(12):
        strange = [encode(water(n, [(150, 150, 140)], (300, 300), ground=60))]
        sent.append(rois(MISFIT, n, *(shapes(1) if n < 3 else strange), at=3000, volume_ml=1, lat=3, lon=4))
    sent += [message("end", frames, run=run) for run, frames in ((SWAP, 8), (DRY, 6), (MISFIT, 12))]
    for n in range(80):
        place = {"depth_m": 20 - abs(n - 39.5) / 2, "lat": 50 + n / 100, "lon": -4, "sensors": {"salinity": 35}}
        sent.append(rois(LEG, n, *shapes(n % 3), volume_ml=10, **place))
    live(swap[:4], None, path, settings=settings)
    played = live(sent, model, path, (21, 22, 50), settings)
    rings = [each["id"] for each in stored_objects(path, runs=[LEG]) if each["counted_as"] == "ring"]
    with Folder(path) as folder:
        annotations.add_note(path, folder.runs([LEG])[0].id, NOTE)
    annotations.give_labels(path, {rings[0]: "ring", rings[1]: "rod", rings[-1]: "Éponge"}, "picked", "Zoë")
    for name, at in (("St 1", 93), ("St 2", 200), (None, 300)):
        annotations.start_station(path, name, START + at)
    published = {(body["run"], body["part"]): body for body in played.finals}
    assert published[LEG, 1]["per_litre"] != published[LEG, 1]["objects"] / 0.77
    assert published[MISFIT, 1]["misfit"]
    assert any(each.counted_as in KINDS for each in played.objects if each.run == MISFIT)
    return path, published


@pytest.fixture
def write(cruise, tmp_path):
    def write(kind, metadata=None, folder=cruise[0], suffix=None, **choice):
        out = tmp_path / f"out{suffix or FORMATS[kind].suffix}"
        write.notes = " ".join(export(folder, kind, out, Choice(**choice), metadata, overwrite=True).notes)
        return out

    return write


def sheet(path):
    table = pd.read_csv(path, dtype={"model": str})
    return table.assign(run=table["run"].str.removeprefix("'"))


def counts_in(published, *runs):
    return {
        (run, part, name): row["count"]
        for (run, part), body in published.items()
        for name, row in body["classes"].items()
        if row["count"] and (not runs or run in runs)
    }


def summed(table, name="class"):
    return {key: count for key, count in table.groupby(["run", "part", name])["count"].sum().items() if count}


def darwin_core(path):
    with DwCAReader(str(path)) as archive:
        events = {row.id: short(row.data) for row in archive}
        rows = [(more.rowtype, short(more.data)) for row in archive for more in row.extensions]
        occurrences, facts = ([data for kind, data in rows if kind.endswith(end)] for end in ("Occurrence", "Fact"))
        return events, occurrences, facts, archive.metadata


def short(terms):
    return {uri.rsplit("/", 1)[1]: value for uri, value in terms.items()}


def ecotaxa(path):
    with Archive(path) as archive:
        archive.validate()
        return pd.concat([table for _, table in archive.iter_tsv()])


def test_the_table_by_run_holds_what_was_published(cruise, write):
    table = sheet(write("csv", by="run")).replace({np.nan: None})
    rows = {(row["run"], row["part"], row["class"]): row for row in table.to_dict("records")}
    for (run, part), body in cruise[1].items():
        for name, figures in (body["classes"] | body.get("groups", {})).items():
            row = rows.pop((run, part, name))
            assert (row["model"], row["volume_ml"]) == (body["model"], body["volume_ml"])
            assert (row["frames_shed"], row["dilution"]) == (body["frames"]["shed"], body.get("dilution"))
            assert [row["per_litre_low"], row["per_litre_high"]] == (figures["per_litre_95"] or [None, None])
            for key in ("count", "per_litre", "corrected_count", "corrected_per_litre", "reason"):
                assert row[key] == figures.get(key)
            assert json.loads(row["settings"]).items() >= body["settings"].items()
    assert [(name, row["count"], row["person_count"]) for (*_, name), row in rows.items()] == [("Éponge", None, 1)]
    leg = table[table["run"] == LEG].set_index("class")[["checked_count", "person_count"]]
    assert leg.loc[["ring", "rod", "long"]].to_numpy().tolist() == [[3, 1], [0, 1], [0, 1]]
    assert "different models" in write.notes


@pytest.mark.parametrize("choice", [{}, {"bin_s": 30}, {"bin_s": 120}, {"bin_s": 1e6}, {"by": "station"}])
def test_bins_add_up_to_the_run(cruise, write, choice):
    table = sheet(write("csv", **choice))
    assert summed(table[table["kind"] == "class"]) == counts_in(cruise[1])
    leg = table[(table["run"] == LEG) & (table["class"] == "ring")]
    assert leg[["volume_ml", "frames_shed", "checked_count"]].sum().tolist() == [770, 3, 3]
    assert leg.groupby("station")["frames_processed"].sum().to_dict() == {"St 1": 18, "St 2": 19}
    assert leg["start"].is_unique
    assert set(leg["sensor_salinity"]) == {35}


def test_depth_bins(cruise, write):
    table = sheet(write("csv", bin_m=10))
    assert summed(table[table["kind"] == "class"]) == counts_in(cruise[1], LEG)
    rings = table[table["class"] == "ring"]
    assert rings[["depth_top_m", "volume_ml", "checked_count"]].to_numpy().tolist() == [[0, 400, 3], [10, 370, 0]]
    assert f"6 frames of {DRY} have no depth" in write.notes
    section = sheet(write("csv", bin_m=10, bin_s=200, classes=["ring"]))
    assert section["volume_ml"].tolist() == [200, 180, 200, 190]
    casts = sheet(write("csv", runs=[LEG], casts="each", classes=["ring"]))
    assert casts.groupby("direction")["volume_ml"].sum().to_dict() == {"down": 380, "up": 390}
    assert set(casts["depth_bottom_m"] - casts["depth_top_m"]) == {2.5}


def test_choices(cruise, write):
    row = sheet(write("csv", stations=["St 2"], by="run", classes=["LO*"])).squeeze()
    assert (row["class"], row["start"], row["end"]) == ("long", "2023-11-15T00:03:20Z", "2023-11-15T00:05:00Z")
    objects = sheet(write("objects", start=START + 200, end=START + 300, classes=["long"]))
    assert (len(objects), set(objects["station"])) == (row["count"], {"St 2"})
    assert objects["adds_per_litre"].sum() == pytest.approx(row["per_litre"])
    assert sheet(write("objects", classes=["éponge"]))["person"].tolist() == ["Zoë"]


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"runs": ["Leg 3"]}, "no run 'Leg 3'"),
        ({"stations": ["St 3"]}, "stations are: St 1, St 2"),
        ({"classes": ["krill"]}, "no class like 'krill'"),
        ({"start": 2e9}, "runs go from 2023-11-15T00:00:00Z"),
        ({"start": 2, "end": 1}, "before --end"),
        ({"bin_s": 3}, "less than the 10 s windows"),
        ({"bin_m": float("nan")}, "--bin-m must be"),
        ({"bin_m": 0.5}, "not counted with --bin-m 0.5"),
        ({"casts": "up", "runs": [LEG], "end": START + 100}, "lies in such a cast"),
        ({"by": "depth", "runs": [DRY]}, "has a depth"),
    ],
)
def test_a_choice_that_cannot_be_met_names_its_cause(write, tmp_path, choice, cause):
    with pytest.raises(InputError, match=cause):
        write("csv", **choice)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("suffix", "read"), [(".csv", sheet), (".parquet", pd.read_parquet)])
def test_objects(cruise, write, suffix, read):
    out = write("objects", suffix=suffix)
    table = read(out).assign(count=1)
    assert suffix == ".parquet" or "\"'=Île" in out.read_text(encoding="utf-8")
    assert summed(table, "counted_as") == counts_in(cruise[1])
    for (run, part), rows in table.groupby(["run", "part"]):
        assert rows["adds_per_litre"].sum() == pytest.approx(cruise[1][run, part]["per_litre"] or 0)
    stations = sheet(write("csv", by="station")).query("kind == 'class'").groupby("station")["count"].sum()
    assert table["station"].value_counts().to_dict() == stations.to_dict()
    labelled = table.dropna(subset="person_label")
    assert labelled[["counted_as", "person_label"]].to_numpy().tolist() == [
        ["ring", label] for label in ("ring", "rod", "Éponge")
    ]
    with Folder(cruise[0]) as folder:
        assert sorted(identity.find(folder.db, name) for name in table["object_id"]) == [*range(1, len(table) + 1)]
        assert [identity.find(folder.db, name) for name in ("o1_000000000000", "o999999_000000000000", "x")] == [
            None
        ] * 3


def test_ecotaxa(cruise, write, monkeypatch):
    monkeypatch.setattr("streamer.exports.ecotaxa._TABLE_ROWS", 50)
    table = ecotaxa(out := write("ecotaxa"))
    with zipfile.ZipFile(out) as archive:
        tables = [name for name in archive.namelist() if name.endswith(".tsv")]
        assert tables == ["ecotaxa_0001.tsv", "ecotaxa_0002.tsv", "ecotaxa_0003.tsv"]
        assert all(archive.read(name).startswith(b"\xef\xbb\xbfimg_file_name\t") for name in tables)
        pictures = [cv2.imdecode(np.frombuffer(archive.read(name), np.uint8), 0) for name in table["img_file_name"]]
        abundance = sheet(io.BytesIO(archive.read("abundance.csv")))
        assert NOTE in archive.read("notes.txt").decode()
    assert [picture.shape[1] for picture in pictures] == table["object_width"].tolist()
    assert summed(abundance[abundance["kind"] == "class"]) == counts_in(cruise[1])
    assert "6 of 116 objects have no picture" in write.notes
    assert table["object_id"].is_unique
    assert max(len(cell) for cell in table.to_numpy().ravel() if isinstance(cell, str)) == 250 < len(NOTE) == 300
    assert (table.groupby("acq_id")["sample_id"].nunique() == 1).sum() == 5
    assert set(table["sample_run"]) == {LEG, f"'{DRY}", SWAP, MISFIT}
    assert ((table["object_annotation_status"] == "") == (table["object_annotation_category"] == "")).all()

    leg = table[table["sample_id"] == f"cam/{LEG}"]
    assert {(LEG, 1, name): n for name, n in Counter(leg["object_counted_as"]).items()} == counts_in(cruise[1], LEG)
    first = leg.iloc[0]
    assert first["sample_note"].startswith("Côte à l'été, par gros temps éé")
    assert first[["object_date", "object_time", "object_lat"]].tolist() == ["20231115", "000005", 50.01]
    validated = leg[leg["object_annotation_status"] == "validated"]
    assert validated["object_annotation_category"].tolist() == ["ring", "rod", "Éponge"]
    assert set(validated["object_annotation_person_name"]) == {"Zoë"}


@pytest.mark.parametrize(
    ("metadata", "choice", "kind"),
    [(HERE, {}, "Trajectory"), (None, {"bin_m": 5}, "Profile"), (None, {"runs": [DRY]}, "Other")],
)
def test_netcdf(cruise, write, monkeypatch, metadata, choice, kind):
    monkeypatch.setattr("streamer.exports.netcdf._BLOCK", 16)
    out, suite = write("netcdf", metadata, **choice), CheckSuite()
    with warnings.catch_warnings(action="ignore"):
        suite.load_all_available_checkers()
        with suite.load_dataset(str(out)) as file:
            results, errors = suite.run_all(file, ["cf:1.11"])["cf:1.11"]
    assert (errors, [words for result in results if result.value[0] < result.value[1] for words in result.msgs]) == (
        {},
        [],
    )
    assert sum(result.value[0] for result in results) > 50
    with xarray.open_dataset(out) as file:
        assert (file.cdm_data_type, file.Conventions) == (kind, "CF-1.11")
        feature = "profile" if kind == "Profile" else "trajectory"
        found, counts = Counter(), file["count"].sum("obs").values
        for run, name, row in zip(file["run"].values, file[f"{feature}_id"].values, counts, strict=True):
            part = int(name.removeprefix(f"cam/{run}/")[0])
            found.update({(run, part, name): n for name, n in zip(file["class_name"].values, row, strict=True)})
        assert +found == counts_in(cruise[1], *{"Profile": [LEG], "Other": [DRY]}.get(kind, []))
        assert file["total_count"].sum() == found.total()
        if kind == "Profile":
            assert file["depth"].values.tolist() == [[2.5, 7.5, 12.5, 17.5]]
            assert {"time", "latitude", "longitude"} < set(file.cdm_profile_variables.split(", "))
            assert file["time"].values == [np.datetime64("2023-11-15T00:03:20")]
    assert "ERDDAP also needs --institution, --info-url" in write.notes


def test_darwin_core(cruise, write):
    with pytest.raises(InputError, match=r"none for =Île.*--lat and --lon.\n.*--creator, --institution, --email"):
        write("dwca")
    about = Metadata(lat=9, lon=8, creator="A & <B>", taxa={"ring": Taxon("Annulus", 7)}, not_taxa=["cross"])
    events, occurrences, facts, eml = darwin_core(write("dwca", about))
    assert eml.findtext("dataset/contact/individualName/surName") == "A & <B>"
    assert "no WoRMS id: rod, Éponge." in write.notes
    assert len({row["occurrenceID"] for row in occurrences}) == len(occurrences)
    totals = Counter()
    for fact in facts:
        totals[fact["eventID"]] += int(fact["measurementValue"]) if fact["measurementType"].startswith("count") else 0
    assert sorted((events[key]["fieldNumber"].lstrip("'"), total) for key, total in totals.items()) == sorted(
        (run, body["objects"]) for (run, _), body in cruise[1].items()
    )
    ids = {event["fieldNumber"]: key for key, event in events.items()}
    leg, classes = events[ids[LEG]], cruise[1][LEG, 1]["classes"]
    assert leg["eventDate"] == "2023-11-15T00:00:00Z/2023-11-15T00:06:40Z"
    assert [leg["minimumDepthInMeters"], leg["maximumDepthInMeters"], leg["decimalLatitude"]] == ["0", "20", "50.39"]
    assert {
        (
            row["scientificName"],
            row["identificationVerificationStatus"],
            row["identifiedBy"],
            int(row["individualCount"]),
        )
        for row in occurrences
        if row["eventID"] == ids[LEG]
    } == {
        ("Annulus", "PredictedByMachine", "", classes["ring"]["count"] - 3),
        ("rod", "PredictedByMachine", "", classes["rod"]["count"]),
        *((name, "ValidatedByHuman", "Zoë", 1) for name in ("Annulus", "rod", "Éponge")),
    }
    assert {row["scientificNameID"] for row in occurrences} == {"", "urn:lsid:marinespecies.org:taxname:7"}
    looked_for = {f["eventID"]: f["measurementValue"] for f in facts if f["measurementType"] == "classes looked for"}
    assert looked_for[ids[LEG]] == "cross | ring | rod | unknown"
    assert ids[MISFIT] not in {*looked_for, *(row["eventID"] for row in occurrences)}
    values = {(fact["occurrenceID"], fact["measurementTypeID"][-9:-1]): fact["measurementValue"] for fact in facts}
    seawater = cruise[1][SWAP, 2]["classes"]["rod"]["per_litre"]
    assert float(values[f"{ids[SWAP]}_rod_PredictedByMachine", "SDBIOL01"]) == seawater > 0


def test_report_and_summary(cruise, write):
    page = write("report").read_text(encoding="utf-8")
    words = " ".join(unescape(re.sub("<[^>]+>", " ", page)).split())
    assert DRY in words and DRY not in page
    assert {source[:10] for source in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image"}
    assert page.count("data:image/png") > 20
    for wanted in ("116 objects", "3 shed", "St 1", "Côte à l'été", "does not fit", "no volume was given", "Éponge"):
        assert wanted in words
    text = write("summary", runs=[LEG]).read_text(encoding="utf-8")
    body = cruise[1][LEG, 1]
    assert "Frames: 77 processed, 3 shed." in text
    for name, row in [("all", body | {"count": body["objects"]}), *((n, body["classes"][n]) for n in KINDS)]:
        assert f"\n {name} {row['count']}, {row['per_litre']:.3g} (" in text
    text = write("summary", bin_s=10).read_bytes()
    assert 3800 < len(text) <= 4000
    assert b"Objects: 116." in text


def concentrations(write, folder):
    """Of all objects in MISFIT, as each format gives it."""

    def of(kind, **more):
        return write(kind, folder=folder, runs=[MISFIT], by="run", **more)

    with xarray.open_dataset(of("netcdf")) as file:
        found = [file["concentration"].sum().item()]
    facts, samples = darwin_core(of("dwca"))[2], ecotaxa(of("ecotaxa"))
    return [
        *found,
        sheet(of("csv"))["per_litre"].sum(),
        sheet(of("objects"))["adds_per_litre"].sum(),
        pd.read_parquet(of("objects", suffix=".parquet"))["adds_per_litre"].sum(),
        1000 * len(samples) / samples["acq_volume_ml"].iloc[0],
        *(float(f["measurementValue"]) for f in facts if f["measurementType"].startswith("abundance of")),
        float(re.search(r"<b>([\d,]+) per litre", of("report").read_text(encoding="utf-8"))[1].replace(",", "")),
        float(re.search(r" all 12, (\d+)", of("summary").read_text(encoding="utf-8"))[1]),
    ]


def amend(folder, run, **correction):
    with Folder(folder) as data:
        amending.amend(folder, data.runs([run]), Statement(**correction), "why")


def test_twice_the_volume_halves_the_concentration_in_every_export(cruise, write, tmp_path):
    folder = shutil.copytree(cruise[0], tmp_path / "data")
    assert concentrations(write, folder) == pytest.approx([1000] * 8)
    amend(folder, MISFIT, volume_factor=2)
    assert concentrations(write, folder) == pytest.approx([500] * 8)


@pytest.mark.parametrize("bin_s", [10, 120])
def test_bins_follow_a_shifted_clock_and_an_excluded_stretch(cruise, write, tmp_path, bin_s):
    folder = shutil.copytree(cruise[0], tmp_path / "data")
    amend(folder, LEG, shift_s=3600.1, exclude=[(START + 3700.1, START + 3800.1)])
    table, objects = (sheet(write(kind, folder=folder, runs=[LEG], bin_s=bin_s)) for kind in ("csv", "objects"))
    table = table[table["kind"] == "class"]
    assert summed(table) == summed(objects.assign(count=1), "counted_as")
    assert (table["start"].iloc[0], table["checked_count"].sum()) == ("2023-11-15T01:00:00.100Z", 3)
    assert table[table["class"] == "ring"]["volume_ml"].sum() == 590


def test_exports_follow_a_reclassification_unless_the_original_is_chosen(cruise, write, tmp_path, shapes_model):
    folder = shutil.copytree(cruise[0], tmp_path / "data")
    streamer("reclassify", folder, "--model", shapes_model, "--run", SWAP, "--workers", 1)
    found = {}
    for model in (None, "original"):
        table, objects = (sheet(write(kind, folder=folder, runs=[SWAP], model=model)) for kind in ("csv", "objects"))
        assert summed(table[table["kind"] == "class"]) == summed(objects.assign(count=1), "counted_as")
        found[model] = objects
    assert [objects["model"].isna().sum() for objects in found.values()] == [0, 8]
    assert found[None]["object_id"].tolist() == found["original"]["object_id"].tolist()
