"""Measures whole commands: starting, reading, decoding and printing too."""

import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmark_daemon import Table, seconds_until_ready
from benchmark_inputs import OPTICS, Inputs
from rig import STREAMER

_OPTICS = [word for name, value in OPTICS.items() for word in (f"--{name.replace('_', '-')}", value)]


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    output: bytes


def run(*arguments: object) -> Cost:
    before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
    done = subprocess.run([*STREAMER, *map(str, arguments)], capture_output=True)
    if done.returncode:
        raise RuntimeError(f"streamer {arguments[0]} failed: {done.stderr.decode()}")
    return Cost(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, time.monotonic() - start, done.stdout)


def classify_rate(model: object, *paths: Path) -> tuple[int, float]:
    """The crops, and how many of them took a CPU-second."""
    cost = run("classify", *paths, "--model", model)
    crops = cost.output.count(b"\n") - 1
    return crops, crops / cost.cpu_s


def process_into(data: Path, source: Path, *flags: object) -> Cost:
    return run("process", source, "--model", "flowcam", "--data", data, "--json", *_OPTICS, *flags)


def warm_up(inputs: Inputs) -> None:
    """Compile the bytecode that the commands need."""
    crops = inputs.jpeg_crops(Path(tempfile.mkdtemp(dir=inputs.scratch)), 10)
    classify_rate("flowcam", crops)
    process_into(inputs.scratch / "warm", crops, "--rois")
    seconds_until_ready(inputs)


def process(inputs: Inputs) -> Table:
    """`process` into a data folder, for one run of each source and for one ten times as long."""
    kinds = {
        "PNG frames": (inputs.png_frames, 60, "frames", []),
        "Interlaced video": (inputs.video, 100, "frames", ["--interlace", "top-first"]),
        "JPEG crops": (inputs.jpeg_crops, 1500, "crops", ["--rois"]),
        "FlowCam run": (inputs.flowcam, 1000, "crops", []),
        "VPR tow": (inputs.vpr, 1000, "crops", []),
        "IFCB bin": (inputs.ifcb, 1000, "crops", []),
    }
    table: Table = [["Source", "Small", "CPU s", "Ten times", "Objects", "CPU s", "Wall s", "With `--workers 2`"]]
    for name, (write, count, unit, flags) in kinds.items():
        with tempfile.TemporaryDirectory(dir=inputs.scratch) as folder:
            small, large = (write(Path(tempfile.mkdtemp(dir=folder)), size) for size in (count, 10 * count))
            trials = enumerate([(small, 1), (large, 1), (large, 2)])
            short, one, two = (
                process_into(Path(folder, f"data{n}"), s, *flags, "--workers", w) for n, (s, w) in trials
            )
        objects = json.loads(one.output)["objects"]
        if json.loads(two.output)["classes"] != json.loads(one.output)["classes"]:
            raise RuntimeError(f"{name}: two workers count differently from one")
        row = [name, f"{count:,} {unit}", f"{short.cpu_s:.1f}", f"{10 * count:,}", f"{objects:,}", f"{one.cpu_s:.1f}"]
        table.append([*row, f"{one.wall_s:.1f}", f"{one.wall_s / two.wall_s:.2f} times as fast"])
    return table


def train(inputs: Inputs) -> Table:
    """`train` for ten classes on the shipped network, and `classify` with the model that it makes."""
    return _training(inputs, 10, (300, 3_000))


def train_large(inputs: Inputs) -> Table:
    """The same for all 95 classes."""
    return _training(inputs, 95, (1_000, 30_000))


def _training(inputs: Inputs, classes: int, sizes: tuple[int, ...]) -> Table:
    table: Table = [["Training images", "`train`, CPU s", "Wall s", "`classify`, µs a crop"]]
    for images in sizes:
        model = inputs.scratch / f"{images}.model"
        cost = run("train", inputs.labelled(classes, images), "--out", model)
        _, rate = classify_rate(model, *[inputs.sets / "samples.zip"] * 2)
        table.append([f"{images:,}", round(cost.cpu_s), round(cost.wall_s), round(1e6 / rate)])
    return table


def start(inputs: Inputs) -> Table:
    """Wall time, as the median of five starts."""
    steps = {
        "`streamer --help`": lambda: run("--help").wall_s,
        "The daemon with `flowcam`, until it takes frames": lambda: seconds_until_ready(inputs),
    }
    return [["Start", "Seconds"], *([name, f"{median(step() for _ in range(5)):.2f}"] for name, step in steps.items())]
