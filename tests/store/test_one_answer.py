"""Every reader gives the figures that a plain calculation gives from the frames that were sent."""

import io
import math
import random
import re
import shutil
import warnings
import zipfile
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from helpers import START, bodies, live, play, stored_objects, variant
from rig import message
from scipy.stats import gamma

from streamer.api import Choice, DataFolder, Metadata, export
from streamer.base.text import figure
from streamer.imaging.decode import crop_pixels
from streamer.imaging.measure import measure
from streamer.store import annotations
from streamer.store.amend import amend
from streamer.store.amendments import Statement
from streamer.store.folder import Folder
from streamer.store.reclassify import reclassify

with warnings.catch_warnings(action="ignore"):
    import xarray

FIGURES = ["count", "volume_ml", "sampled_ml", "per_litre", "per_litre_low", "per_litre_high"]


@dataclass
class Frame:
    seq: int
    outcome: str
    part: int = 0
    model: object = None  # the one that now counts it
    volume_ml: float = 0
    dilution: float = 0
    stand_ins: tuple = ()

    @property
    def window(self):
        return START + 1.5 * self.seq // 10 * 10

    @property
    def depth(self):
        """Down to 12 m and up again in 40 frames, with some heave."""
        return round(abs((self.seq + 20) % 40 - 20) * 0.6 + 0.9 * (self.seq % 3 == 1), 2)

    @property
    def pictures(self):
        return [(self.seq + n) % 7 for n in range((2, 1, 0, 5, 0, 3)[self.seq % 6])]


class Tow:
    """Does things to a data folder, and keeps the truth beside it."""

    def __init__(self, data, shapes, models):
        self.data, self.models, self.frames, self.methods = data, models, [], []
        self.files = [(shapes / f"{('cross', 'ring', 'rod')[n % 3]}/{n}.png").read_bytes() for n in range(7)]
        crops = [crop_pixels(file) for file in self.files]
        self.names = {m: [v.counted_as for v in m.classify(crops, list(map(measure, crops)))] for m in models}
        self.model, self.settings = models[0], {"volume_ml": 2.0, "dilution": 10.0, "um_per_px": 2.0}
        self.truth, self.shift_s, self.excluded, self.reclassified, self.published = {}, 0, set(), False, {}

    def messages(self, frames):
        for frame in frames:
            fields = {"time": START + 1.5 * frame.seq, "depth_m": frame.depth, "lat": 50 + frame.seq / 1e3, "lon": -4}
            yield message("rois", frame.seq, *(self.files[n] for n in frame.pictures), boot="b", first=0, **fields)

    def _counted(self, frame, candidates):
        method = self.model, self.settings.get("min_focus")
        alike = [number for number in candidates if self.methods[number - 1 : number] == [method]]
        self.methods += [] if alike else [method]
        frame.outcome, frame.part, frame.model = "processed", (alike or [len(self.methods)])[0], self.model
        frame.volume_ml, frame.dilution = self.settings["volume_ml"], self.settings["dilution"]

    def sail(self, outcomes):
        """The daemon takes the next frames. The first is analysed and has objects."""
        new = [Frame(len(self.frames) + n, outcome) for n, outcome in enumerate(["processed", *outcomes, "processed"])]
        for frame in new:
            self._counted(frame, [len(self.methods)]) if frame.outcome == "processed" else None
            frame.part, frame.model = len(self.methods), self.model
        analysed = [frame.seq for frame in new if frame.outcome == "processed"]
        for frame in new:
            frame.stand_ins = max(n for n in analysed if n <= frame.seq), min(n for n in analysed if n >= frame.seq)
        self.frames += new
        shed = {frame.seq for frame in new if frame.outcome == "shed"}
        sent = self.messages(frame for frame in new if frame.outcome != "lost")
        played = live(sent, self.model, self.data, shed, bin_m=2.5, **self.settings)
        self.published |= {body["part"]: body for body in played.finals}
        return played

    def fill(self, wanted=lambda frame: True):
        """`process` is given some of the recording again, with the settings that are now in use."""
        sent = [frame for frame in self.frames if wanted(frame) or frame.outcome == "processed"]
        for frame in sent:
            if frame.outcome != "processed":
                self._counted(frame, [frame.part, *range(len(self.methods), 0, -1)])
        end = message("end", len(self.frames), boot="b")
        return play([*self.messages(sent), end], self.model, self.data, bin_m=2.5, casts="each", **self.settings).finals

    def amend(self, **said):
        with Folder(self.data) as folder:
            amend(self.data, folder.runs(), Statement(**said), None)
        self.truth |= {name: said[name] for name in ("volume_ml", "dilution") if name in said}
        self.shift_s = said.get("shift_s", self.shift_s)
        self.excluded |= {start - self.shift_s for start, _ in said.get("exclude", ())}

    def reclassify(self, model):
        list(reclassify(self.data, model))
        self.reclassified = True
        for frame in self.frames:
            frame.model = model

    def casts(self):
        """Each frame's cast, from the depths that reached us."""
        known, ends, sign, furthest = [frame for frame in self.frames if frame.outcome != "lost"], [], 1, None
        for frame in known:
            if furthest is None or sign * (frame.depth - furthest.depth) > 0:
                furthest = frame
            elif sign * (furthest.depth - frame.depth) >= 3:
                ends, sign, furthest = [*ends, furthest.seq], -sign, frame
        return {frame.seq: 1 + sum(end < frame.seq for end in ends) for frame in known}

    def expected(self, key):
        """By part, bin and class, the `FIGURES`. `key` gives a frame's bin."""
        weights, sums, parts = Counter(), defaultdict(Counter), {}
        for frame in self.frames:
            weights.update({frame.seq: 1} if frame.outcome == "processed" else {})
            for seq in frame.stand_ins if frame.outcome == "shed" else ():
                weights[seq] += 0.5
        for frame in (
            frame for frame in self.frames if frame.outcome == "processed" and frame.window not in self.excluded
        ):
            part = (frame.model.hash, self.methods[frame.part - 1][1]) if self.reclassified else frame.part
            own, weight = sums[part, key(frame)], weights[frame.seq]
            volume = self.truth.get("volume_ml", frame.volume_ml)
            sampled, parts[part] = volume / self.truth.get("dilution", frame.dilution), frame.model
            own.update(volume=volume, sampled=sampled, weighted=weight * sampled, squares=weight**2 * sampled)
            for name in (self.names[frame.model][n] for n in frame.pictures):
                own.update({(name, 0): 1, (name, 1): weight, (name, 2): weight**2})
        found = {}
        for (part, place), own in sums.items():
            for name in (*parts[part].card.classes, "unknown"):
                total, variance, one_more = own[name, 1], own[name, 2], own["squares"] / own["weighted"]
                low = gamma.ppf(0.025, total**2 / variance, scale=variance / total) if total else 0
                mean, spread = total + one_more, variance + one_more**2
                high = gamma.ppf(0.975, mean**2 / spread, scale=spread / mean)
                limits = [1000 * each / own["weighted"] for each in (total, low, high)]
                found[part, place, name] = [own[name, 0], own["volume"], own["sampled"], *limits]
        return found

    def part_of(self, number, model, settings):
        return (model, 0.001 if "min_focus" in settings else None) if self.reclassified else number

    def from_table(self, table, key):
        rows = table[(table["kind"] == "class") & (table["frames_processed"] > 0)].to_dict("records")
        return {
            (self.part_of(r["part"], r["model"], r["settings"]), key(r), r["class"]): [r[n] for n in FIGURES]
            for r in rows
        }

    def from_messages(self, found, key=lambda body: None):
        return {
            (self.part_of(body.get("part"), body["model"], body.get("settings")), key(body), name): [
                *(row["count"], body["volume_ml"], body["sampled_ml"], row["per_litre"], *row["per_litre_95"])
            ]
            for body in found
            for name, row in body["classes"].items()
            if body["frames"]["processed"]
        }

    def ways(self):
        """Each way of binning: its choice, a frame's bin, and a row's."""
        casts = self.casts()
        return {
            "run": (Choice(by="run"), lambda frame: None, lambda row: None),
            "time": (
                Choice(by="time"),
                lambda frame: frame.window + self.shift_s,
                lambda row: pd.Timestamp(row["start"]).timestamp(),
            ),
            "depth": (Choice(bin_m=4), lambda frame: frame.depth // 4 * 4, lambda row: row["depth_top_m"]),
            "casts": (
                Choice(bin_m=2.5, casts="each"),
                lambda frame: (casts[frame.seq], frame.depth // 2.5 * 2.5),
                lambda row: (row["cast"], row["depth_top_m"]),
            ),
        }

    def check(self):
        data, corrected = DataFolder(self.data), []
        outcomes = Counter(frame.outcome for frame in self.frames)
        for choice, of_frame, of_row in self.ways().values():
            same(self.from_table(table := data.counts(choice), of_row), self.expected(of_frame))
            corrected.append(table.groupby(["part", "class"])["corrected_count"].sum())
            assert not table["corrected_count"].between(0, 1e-6, "neither").any()
            frames = table[table["class"] == "unknown"][["frames_processed", "frames_shed", "frames_lost"]].sum()
            assert self.excluded or frames.tolist() == [outcomes[each] for each in ("processed", "shed", "lost")]
        for each in corrected[1:]:
            assert each.reindex(corrected[0].index, fill_value=0).tolist() == pytest.approx(
                corrected[0].tolist(), abs=1e-5
            )


def same(found, expected):
    assert found.keys() == expected.keys()
    assert np.array([found[key] for key in expected]) == pytest.approx(np.array(list(expected.values())), rel=1e-7)


def outcomes(rng, count):
    return rng.choices(["processed", "shed", "lost"], [5, 4, 1], k=count)


@pytest.fixture(scope="module")
def models(model):
    return [model, variant(model, classes=["x", "o", "l"]), variant(model, classes=["rod", "cross", "ring"])]


@pytest.fixture(scope="module")
def tow(tmp_path_factory, shapes, models):
    """Shedding, losses, dilution, casts, a swap, new settings, amendments, labels, a reclassification and a fill."""
    rng, tow = random.Random(0), Tow(tmp_path_factory.mktemp("tow"), shapes, models)
    windows = tow.sail(outcomes(rng, 58)).windows
    assert len(windows) == 8
    by_time = tow.expected(lambda frame: frame.window)
    same(
        tow.from_messages(windows, lambda body: body["start"]), {k: v for k, v in by_time.items() if k[1] < START + 80}
    )
    tow.model = models[1]
    tow.sail(outcomes(rng, 34))
    tow.settings["min_focus"] = 0.001
    tow.sail(outcomes(rng, 70))
    assert [body.get("closed") for body in tow.published.values()] == ["model", "settings", None]
    same(tow.from_messages(tow.published.values()), tow.expected(lambda frame: None))
    assert [body["classes"] for body in bodies(tow.data)] == [body["classes"] for body in tow.published.values()]
    tow.check()

    tow.amend(volume_ml=8.0, shift_s=3600.0)
    tow.amend(exclude=[(START + 3620, START + 3630)], um_per_px=3.0)
    annotations.give_labels(tow.data, {1: "ring", 2: "sponge", 100: "rod"}, "picked", "Zoë")
    tow.reclassify(models[2])
    tow.model, tow.settings["volume_ml"] = models[2], 8.0
    tow.finals = tow.fill(lambda frame: frame.outcome == "lost" or frame.seq % 5 == 0)
    assert {frame.outcome for frame in tow.frames} == {"processed", "shed"}
    return tow


def test_the_final_messages(tow):
    same(tow.from_messages(tow.finals), tow.expected(lambda frame: None))
    cells = [body | cell for body in tow.finals for cell in body["profile"]]
    same(tow.from_messages(cells, lambda cell: (cell["cast"], cell["top_m"])), tow.expected(tow.ways()["casts"][1]))


def test_the_python_interface_also_once_the_caches_are_deleted_or_damaged(tow):
    tow.check()
    for number, path in enumerate(sorted((tow.data / "cache").iterdir())):
        path.write_bytes(path.read_bytes()[:-9] + b"123456789" * (number % 2))
    tow.check()
    shutil.rmtree(tow.data / "cache")
    tow.check()
    assert len(list((tow.data / "cache").iterdir())) >= 3


@pytest.mark.parametrize("way", ["run", "time", "depth", "casts"])
def test_the_tables_and_archives(tow, tmp_path, way):
    choice, of_frame, of_row = tow.ways()[way]
    expected = tow.expected(of_frame)
    for kind in ("csv", "netcdf", "dwca"):
        export(tow.data, kind, tmp_path / kind, choice, Metadata(lat=1, lon=2))
    same(tow.from_table(table := pd.read_csv(tmp_path / "csv", dtype={"model": str}), of_row), expected)

    with xarray.open_dataset(tmp_path / "netcdf") as file:
        names = "count", "volume", "sampled_volume", "concentration", "concentration_low", "concentration_high"
        rows = file[list(names)].to_dataframe()[list(names)].dropna().to_numpy()
        assert float(file["corrected_count"].sum()) == pytest.approx(table["corrected_count"].sum())
    assert np.sort(rows, axis=0) == pytest.approx(np.sort(list(expected.values()), axis=0))

    with zipfile.ZipFile(tmp_path / "dwca") as archive:
        events, facts = (
            pd.read_csv(archive.open(f"{name}.txt"), sep="\t") for name in ("event", "extendedmeasurementorfact")
        )
    sizes = [figures[2] for (_, _, name), figures in expected.items() if name == "unknown"]
    assert sorted(events["sampleSizeValue"].dropna()) == pytest.approx(sorted(sizes))
    facts = (
        facts.dropna(subset="occurrenceID")
        .pivot(index="occurrenceID", columns="measurementType", values="measurementValue")
        .astype(float)
    )
    assert facts["abundance"].sum() == pytest.approx(
        sum(f[3] for (_, _, name), f in expected.items() if name != "unknown")
    )
    unchecked = facts.dropna(subset="abundance, corrected")[
        ["count", "abundance", "abundance, lower 95% limit", "abundance, upper 95% limit"]
    ]
    assert len(unchecked) >= 3
    for row in unchecked.to_numpy().tolist():
        assert pytest.approx(row) in [[figures[0], *figures[3:]] for figures in expected.values()]


def test_the_objects_ecotaxa_the_report_and_the_summary(tow, tmp_path):
    expected = tow.expected(lambda frame: None)
    for kind in ("objects", "ecotaxa", "report", "summary"):
        export(tow.data, kind, tmp_path / kind)
    with zipfile.ZipFile(tmp_path / "ecotaxa") as archive:
        same(
            tow.from_table(pd.read_csv(archive.open("abundance.csv"), dtype={"model": str}), lambda row: None), expected
        )
        sheet = pd.read_csv(
            io.BytesIO(archive.read("ecotaxa_0001.tsv")), sep="\t", skiprows=[1], dtype={"process_model": str}
        )
    sheet = sheet.rename(columns=lambda name: re.sub("^(object|process|acq)_(?!id)", "", name))
    objects = pd.read_csv(tmp_path / "objects", dtype={"model": str}).rename(columns={"sample_volume_ml": "volume_ml"})
    for table in (objects, sheet):
        found = {
            (tow.part_of(None, model, settings), None, name): [
                len(rows),
                *rows[FIGURES[1:3]].iloc[0],
                rows["adds_per_litre"].sum(),
            ]
            for (model, settings, name), rows in table.groupby(["model", "settings", "counted_as"])
        }
        same(found, {key: figures[:4] for key, figures in expected.items() if figures[0]})
    report, summary = (
        re.sub(r"(<[^>]+>|\s)+", " ", (tmp_path / kind).read_text("utf-8")) for kind in ("report", "summary")
    )
    for (_, _, name), (count, _, _, *limits) in expected.items():
        value, low, high = map(figure, limits)
        assert not count or f" {name} {count} {value} {low} to {high} " in report
        assert not count or f" {name} {count}, " + f"{value} ({low}-{high})".replace(",", "") in summary


def test_the_http_api(tow, bench):
    bench.data = tow.data
    bench.view()
    latest, classes = (tow.model.hash, 0.001), "&class=rod&class=cross&class=ring&class=unknown"

    def of_latest(key):
        return {name: figures for name, figures in tow.expected(key).items() if name[0] == latest}

    totals, settings = bench.api("/api/totals?run=1")[1], {"settings": ["min_focus"]}
    same(tow.from_messages([totals | settings]), of_latest(lambda frame: None))
    objects = sum(figures[0] for figures in tow.expected(lambda frame: None).values())
    assert totals["objects"] + totals["other_objects"] == bench.api("/api/runs")[1]["runs"][0]["objects"] == objects
    assert totals["other_reason"] == "were counted with other settings"
    (published,) = [body["classes"] for body in tow.finals if "min_focus" in body["settings"]]
    for name, row in bench.api("/api/totals?run=1&corrected=true")[1]["classes"].items():
        assert row == {key: published[name].get(f"corrected_{key}", published[name][key]) for key in row}

    points = bench.api(f"/api/series?run=1{classes}")[1]["points"]
    found = [[point["start"], *each] for point in points for each in tow.from_messages([point | settings]).values()]
    expected = [[key[1], *each] for key, each in tow.expected(tow.ways()["time"][1]).items()]
    assert np.array(sorted(np.round(found, 3).tolist())) == pytest.approx(
        np.array(sorted(np.round(expected, 3).tolist())), abs=2e-3
    )

    depth = bench.api(f"/api/depth?run=1{classes}")[1]
    found = {
        (latest, depth["top_m"] + place, name): figures
        for name, profile in depth["profiles"].items()
        for place, figures in enumerate(zip(profile["per_litre"], profile["low"], profile["high"], strict=True))
        if figures[0] is not None
    }
    same(found, {key: figures[3:] for key, figures in of_latest(lambda frame: math.floor(frame.depth)).items()})

    sizes = Counter(math.floor(3 * math.log2(each["esd_um"])) for each in stored_objects(tow.data) if each["part"] == 2)
    spectra = [size for row in totals["classes"].values() for size in row.get("size_spectrum", ())]
    assert Counter(round(3 * math.log2(low)) for low, _, count in spectra for _ in range(count)) == sizes


@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_the_same_things(tmp_path, shapes, models, seed, monkeypatch):
    monkeypatch.setattr("streamer.store.changes._SEGMENT_SIZE", 100)
    rng, tow = random.Random(seed), Tow(tmp_path, shapes, models)

    def sail():
        tow.sail(outcomes(rng, rng.choice([10, 22, 34])))

    def change(**settings):
        tow.model = settings.pop("model", tow.model)
        tow.settings = {name: value for name, value in (tow.settings | settings).items() if value}
        sail()

    def exclude():
        start = rng.choice(tow.frames[8:]).window + tow.shift_s
        tow.amend(exclude=[(start, start + 10)])

    def fill():
        # Clear water that follows a reclassification is the new model's until an object comes, so one comes first.
        sail()
        tow.fill(lambda frame: rng.random() < 0.6)

    steps = [
        *(sail, fill, fill, exclude),
        lambda: change(model=rng.choice(models)),
        lambda: change(min_focus=None if "min_focus" in tow.settings else 0.001),
        lambda: change(volume_ml=5.0, dilution=0.5),
        lambda: tow.amend(volume_ml=rng.choice([3.0, 5.0])),
        lambda: tow.amend(dilution=4.0, shift_s=rng.choice([-95.0, 86_400.0])),
        lambda: tow.reclassify(rng.choice(models)),
        lambda: tow.reclassify(rng.choice(models)),
        lambda: annotations.give_labels(tmp_path, {rng.randint(1, 2): "sponge"}, "picked"),
        lambda: shutil.rmtree(tmp_path / "cache", ignore_errors=True),
    ]
    sail()
    for step in rng.sample(steps, len(steps)):
        step()
        tow.check()
