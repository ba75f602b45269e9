"""Fills a data folder with an invented cruise, for timing the dashboard and the exports.

It has the classes of `flowcam`, a window every 10 s, a tow-yo to 100 m, and a picture for some objects.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from tqdm import trange

from streamer.base import config
from streamer.base.records import TOP_CLASSES, UNKNOWN, Verdict
from streamer.base.wire import Header
from streamer.classifier.model import load_model
from streamer.counting.facts import Part, RunMemory, RunState
from streamer.counting.job import Candidate, Description, Job
from streamer.counting.recorder import Output, Recorder
from streamer.counting.windows import Windows
from streamer.learning.simulated import simulated_crops
from streamer.store.writer import Store

START, STEP_S, FRAMES, STEP_ML = 1_780_012_800, 2.5, 30, 300.0
SETTINGS = {"um_per_px": 1.5, "volume_ml": STEP_ML / FRAMES}
# The newest objects all have a picture, and one in fifty of the rest.
_PICTURED = 100_000


def build(folder: Path, days: float, objects: int, runs: int) -> None:
    labels, rng = load_model("flowcam").labels, np.random.default_rng(0)
    names, crops = [*labels.classes, UNKNOWN], simulated_crops(100, 0).crops
    shares = np.append(rng.permutation(1 / np.arange(1, len(names))), 0.4)
    homes, phases = rng.uniform(0, 100, len(names)), rng.uniform(0, math.tau, len(names))
    steps, settings = round(days * 86_400 / STEP_S), config.Settings()
    sizes, made, output = rng.multinomial(objects, np.full(steps, 1 / steps)), 0, Output()
    with Store(folder, settings) as store:
        store.begin(settings, labels)
        for step in trange(steps, disable=None):
            seconds, tow = step * STEP_S, step * runs // steps
            if step == 0 or tow != (step - 1) * runs // steps:
                recorder = Recorder(RunMemory(RunState("vpr", f"tow-{tow + 1}", Windows(10.0)), [Part(labels.hash)]))
            time, depth = START + seconds, 50 - 49 * math.cos(seconds / 60)
            place = {"depth_m": depth, "lat": 51 + math.sin(seconds / 9e4), "lon": 2 + seconds / 5e5}
            water = {"temperature_c": 14 - depth / 20 + math.sin(seconds / 4e5), "salinity": 34 + depth / 200}
            names_of_run = {"source": "vpr", "run": recorder.state.run, "boot": "b"}
            header = Header(
                **names_of_run, seq=step * FRAMES, frames=FRAMES, time=time, sensors=water, **place, **SETTINGS
            )
            job = Job("rois", header, pixel_size=header.pixel_size, volume_ml=STEP_ML, exposures=FRAMES)

            odds = shares * (1.2 + np.sin(seconds / 2e5 + phases)) * (0.3 + np.exp(-(((depth - homes) / 20) ** 2)))
            for kind in np.searchsorted(odds.cumsum(), rng.random(sizes[step]) * odds.sum()).tolist():
                label, chance, across = (
                    kind % len(labels.classes),
                    int(rng.integers(400, 1000)),
                    rng.lognormal(4.2, 0.4),
                )
                top = [label, chance, (label + made % 3 + 1) % 95, 1000 - chance, *[0, 0] * (TOP_CLASSES - 2)]
                verdict = Verdict(names[label], chance / 1000, names[kind], False, np.array(top, "<u2").tobytes())
                file = None if made % 50 == 0 or made >= objects - _PICTURED else b""
                job.candidates.append(Candidate(crops[made % len(crops)], header.seq, 0, 9, 9, 80, 60, file=file))
                job.descriptions.append(
                    Description(math.pi / 4 * across**2, 1.5 * across, across / 1.5, 0.5, verdict, None)
                )
                made += 1
            recorder.begin(output).enter(job, labels.hash, 1.0)

            if last := (step + 1) * runs // steps != tow:
                recorder.close("end")
            if last or len(recorder.changes.objects) > 20_000:
                recorder.seal(recorder.changes)
                store.cache(store.write(output.changes.values()))
                output = Output()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--days", type=float, default=30)
    parser.add_argument("--objects", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=120)
    args = parser.parse_args()
    build(args.folder, args.days, args.objects, args.runs)
