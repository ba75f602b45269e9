"""Fills a data folder with an invented cruise, for timing the dashboard and the exports.

It has the classes of `flowcam`, a window every 10 s, a tow-yo to 100 m, and a picture for some objects.
"""

import argparse
import math
from contextlib import closing
from pathlib import Path

import numpy as np
from tqdm import trange

from streamer.base import config
from streamer.base.records import UNKNOWN, Organism
from streamer.base.wire import Header
from streamer.classifier.model import load_model
from streamer.counting.changes import ClosedWindow, Sighted
from streamer.counting.messages import Messages
from streamer.counting.recorder import Output
from streamer.counting.state import Part, RunState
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
    steps, settings, messages = round(days * 86_400 / STEP_S), config.Settings(), Messages(labels, {}, lambda _: None)
    sizes, made, output = rng.multinomial(objects, np.full(steps, 1 / steps)), 0, Output()
    with closing(Store(folder, settings)) as store:
        store.begin(settings, labels)
        for step in trange(steps, disable=None):
            seconds, tow = step * STEP_S, step * runs // steps
            if step == 0 or tow != (step - 1) * runs // steps:
                key = "vpr", f"tow-{tow + 1}"
                state = RunState(*key, Windows(10.0), [Part(labels.hash, settings=SETTINGS)])
            time, depth = START + seconds, 50 - 49 * math.cos(seconds / 60)
            place = {"depth_m": depth, "lat": 51 + math.sin(seconds / 9e4), "lon": 2 + seconds / 5e5}
            water = {"temperature_c": 14 - depth / 20 + math.sin(seconds / 4e5), "salinity": 34 + depth / 200}
            window, closed = state.windows.advance(time, False)
            window.place(Header(source=key[0], run=key[1], seq=step, sensors=water, **place), time)

            odds = shares * (1.2 + np.sin(seconds / 2e5 + phases)) * (0.3 + np.exp(-(((depth - homes) / 20) ** 2)))
            found = []
            for kind in np.searchsorted(odds.cumsum(), rng.random(sizes[step]) * odds.sum()).tolist():
                label, chance, esd = kind % len(labels.classes), int(rng.integers(400, 1000)), rng.lognormal(4.6, 0.4)
                measures = esd, 1.5 * esd, esd / 1.5, math.pi / 4 * esd**2, esd**3 / 2, 0.5, False
                verdict = names[label], chance / 1000, names[kind]
                organism = Organism(
                    *key, None, step * FRAMES, 0, time, 9, 9, 80, 60, *measures, *place.values(), *verdict
                )
                found.append((organism, [(label, chance), ((label + made % 3 + 1) % 95, 1000 - chance)]))
                picture = crops[made % len(crops)] if made % 50 == 0 or made >= objects - _PICTURED else None
                output.batch.objects.append(Sighted(organism, 1, window.number, picture))
                made += 1
            for tally in (state.parts[0].tally, window.tally, window.layer(depth)):
                tally.add_processed(FRAMES, STEP_ML, found)

            if last := (step + 1) * runs // steps != tow:
                closed, state.closed = closed + state.windows.close(), "end"
            output.batch.windows += [ClosedWindow(key, 1, each, SETTINGS) for each in closed]
            output.batch.states[key] = state
            if last or len(output.batch.objects) > 20_000:
                messages.totals(output, "all")
                store.write(output.batch)
                output = Output()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--days", type=float, default=30)
    parser.add_argument("--objects", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=120)
    args = parser.parse_args()
    build(args.folder, args.days, args.objects, args.runs)
