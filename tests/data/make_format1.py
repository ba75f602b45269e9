"""Wrote format1.zip. It runs only in a checkout of commit 8f6e561, whose formats it records:

PYTHONPATH=.:tests:tools python make_format1.py OUT
"""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from helpers import film, play, shape_crop, streamer, write_shapes
from rig import message, rig
from streamer.model import classifier
from streamer.pipeline.engine import Engine
from streamer.pipeline.messages import Messages
from water import drifting, water

from streamer import config, wire
from streamer.imaging.decode import encode
from streamer.sources.sensors import SensorLog
from streamer.store import people
from streamer.store.writer import Store

START, KINDS = 1_700_006_400, ("cross", "ring", "rod")
out = Path(sys.argv[1]).resolve()
data, rng = out / "data", np.random.default_rng(0)
shapes = write_shapes(out / "shapes", 20, 0)
streamer("train", shapes, "--out", out / "shapes.model", "--prototypes", 16, "--descriptors", "sift")
model = classifier.load(str(out / "shapes.model"))
pictures = [encode(shape_crop(KINDS[n % 3], rng)[10:80, 10:80]) for n in range(6)]


def frames(run, at, seqs, **fields):
    """Frame n has n % 3 objects, and comes 2 s after the one before."""
    return [
        message("rois", n, *pictures[n % 5 : n % 5 + n % 3], run=run, boot="b", time=START + at + 2 * n, **fields)
        for n in seqs
    ]


def tow(run, at, seqs, **fields):
    place = {"volume_ml": 10, "um_per_px": 2, "lon": -4, "sensors": {"salinity": 35}} | fields
    return [m for n in seqs for m in frames(run, at, [n], depth_m=abs(n % 24 - 12) / 1.5, lat=50 + n / 100, **place)]


def live(messages, model, shed=(), **flags):
    settings = config.Settings(groups={"long": ["rod", "cross"]} if model else {}, **flags)
    with closing(Store(data, settings)) as store:
        store.begin(settings, model and model.labels)
        with closing(Engine(settings, model, SensorLog(settings.sensors), store.run)) as engine:
            for parsed in map(wire.parse, messages):
                engine.submit(parsed, 1.0, parsed.kind == "rois" and parsed.header.seq in shed)
            engine.drain()
            output = engine.collect()
        Messages(model and model.labels, settings.groups, store.labels).totals(output, settings.casts)
        store.write(output.batch)


def end(run, seq, **fields):
    return message("end", seq, run=run, boot="b", **fields)


live([*tow("casts", 0, range(60)), end("casts", 60)], model, bin_m=2.5, casts="each")
live([*tow("pooled", 200, range(60)), end("pooled", 60)], model, shed={7, 8, 31}, bin_m=2.0)
live([*tow("gaps", 400, [*range(20), *range(26, 40)]), end("gaps", 44)], model, shed={3, 4, 5, 14, 30})
live([*tow("filled", 600, [*range(10), *range(14, 30)]), end("filled", 30)], model, shed={3, 4, 17})
play([*tow("filled", 600, range(30)), end("filled", 30)], model, data)
live(frames("swap", 800, range(8), volume_ml=5, dilution=10, um_per_px=2), None)
live([*frames("swap", 800, range(8, 16), volume_ml=5, dilution=10, um_per_px=2), end("swap", 16)], model)
play([*frames("bottle", 1000, range(12), um_per_px=[2, 4]), end("bottle", 15, total_volume_ml=30)], None, data)
play([*frames("dry", 1200, range(6)), message("rois", 6, b"", run="dry", boot="b", time=START + 1212)], model, data)
play([*frames("thinned", 1400, range(20), volume_ml=1), end("thinned", 20)], model, data)
strange = [encode(water(n, [(50, 50, 46)], (100, 100), ground=60) // 8 * 8) for n in range(8)]
for run, fields in (("misfit", {}), ("coarse", {"um_per_px": 20})):
    sent = [message("rois", n, s, run=run, time=START + 1600, volume_ml=1, **fields) for n, s in enumerate(strange)]
    assert play(sent, classifier.load("flowcam"), data).counts["misfit"]
play(film([water(n, drifting(n, 1)) for n in range(6)], run="film", volume_ml=2, um_per_px=3), model, data)
with rig(out / "rig") as bench:
    bench.data = data
    (out / "rig/a.toml").write_text("[[alerts]]\nabove_per_litre = 10\n")
    bench.start(out / "rig/a.toml", "--model", out / "shapes.model")
    camera = bench.camera()
    for parts in tow("open", 1800, range(23)):
        camera.send(parts)
    alert = bench.alert("abundance")
    bench.api("/api/acknowledge", {key: alert[key] for key in ("kind", "subject", "time")})
    bench.until("counts", lambda body: body["frames"]["processed"] == 23)
    bench.stop(9)
with closing(sqlite3.connect(data / "streamer.db")) as db, db:
    stars = [n for (n,) in db.execute("SELECT id FROM objects WHERE run_id = 1 AND counted_as = 'ring' LIMIT 8")]
    thinned = "SELECT min(objects.id) + 6 FROM objects JOIN runs ON runs.id = run_id WHERE run = 'thinned'"
    db.execute(f"DELETE FROM pictures WHERE object_id = ({thinned})")
people.give_labels(data, dict.fromkeys(stars, "Étoile"), "picked", "Zoë")
people.give_labels(data, {70: "rod"}, "audit")
people.undo(data, people.give_labels(data, {stars[0]: "slip"}, "picked"))
for name, at in (("St 1", 30), ("St 2", 210), (None, 250)):
    people.start_station(data, name, START + at)
taught = json.loads(streamer("teach", data, "--model", out / "shapes.model", "--json").stdout)
runs = [f"--run={run}" for run in ("casts", "swap", "bottle", "thinned", "gaps")]
streamer("reclassify", data, "--model", taught["path"], *runs)
streamer("reclassify", data, "--model", out / "shapes.model", "--run=gaps")
streamer("amend", data, "--run=casts", "--volume-ml", 20, "--um-per-px", 3, "--note", "recalibrated")
streamer("amend", data, "--run=gaps", "--volume-factor", 3, "--shift-clock", "1h", "--dilution", 4)
streamer("amend", data, "--run=thinned", "--exclude", START + 1420, START + 1430)
streamer("amend", data, "--run=dry", "--total-volume-ml", 14)
streamer("amend", data, "--run=film", "--note", "net fouled")
with rig(out / "rig") as bench:
    bench.data = data
    bench.view("--model", out / "shapes.model")
    bench.api("/api/swap", {"model": taught["model"]})
    answers = {path: bench.api(f"/api/{path}")[1] for path in ("runs", "alerts", "models", "progress")}
    bench.stop()

# What that commit made of it all.
(expected := out / "expected").mkdir()
(expected / "api.json").write_text(json.dumps(answers))
(expected / "amend.json").write_text(streamer("amend", data, "--json").stdout)
for name, flags in {
    "objects": ["objects"],
    "original": ["objects", "--model=original"],
    "runs": ["csv", "--by=run"],
    "times": ["csv", "--bin-s=10"],
    "depths": ["csv", "--bin-m=2"],
    "casts": ["csv", "--run=casts", "--casts=each"],
    "down": ["csv", "--run=pooled", "--casts=down"],
}.items():
    streamer("export", data, "--out", expected / f"{name}.csv", "--format", *flags)
streamer("export", data, "--out", expected / "pictures.zip", "--format=ecotaxa", "--run=film", "--run=casts")
write_shapes(out / "crops", 3, 1)
for name, path in (("shapes", out / "shapes.model"), ("taught", taught["path"]), ("flowcam", "flowcam")):
    (expected / f"{name}.csv").write_text(streamer("classify", "crops", "--model", path, cwd=out).stdout)
streamer("parts", "learn", shapes / "cross", shapes / "ring", "--out", out / "cross.parts", "--parts", 20)
(expected / "parts.csv").write_text(streamer("parts", "mark", "crops", "--model", "cross.parts", cwd=out).stdout)
for scratch in (shapes, out / "rig"):
    shutil.rmtree(scratch)
(out / "shapes.model.html").unlink()
shutil.make_archive(str(out.parent / "format1"), "zip", out)
