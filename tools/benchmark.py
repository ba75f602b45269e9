"""streamer beside its peers, per CPU-second, in one run.

REFERENCE holds `baselines/` (the peers' scripts and the scene generator) and `data/` (the public sets).
"""

import argparse
import importlib
import os
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

from rig import STREAMER, frame, message, rig


def load_scene(reference: Path) -> Any:
    sys.dont_write_bytecode = True
    sys.path.append(str(reference / "baselines"))
    return importlib.import_module("scene")


def peer(reference: Path, name: str, python: str) -> float:
    command = [python, "-B", str(reference / "baselines" / "speed.py"), name]
    return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def daemon(pictures: list[Any], frames: int, fps: float, *arguments: object) -> dict[str, float]:
    """Everything is on: the socket, the store with its pictures, HTTP and a subscriber."""
    warm_up = 50
    with tempfile.TemporaryDirectory() as folder, rig(Path(folder)) as bench:
        bench.start(*arguments)
        camera = bench.camera()

        def play(first: int, count: int) -> None:
            start = time.monotonic()
            for seq in range(first, first + count):
                time.sleep(max(0, start + (seq - first) / fps - time.monotonic()))
                camera.send(
                    frame(pictures[seq % len(pictures)], seq, time=1.7e9 + seq / fps, volume_ml=1, um_per_px=1.5)
                )

        play(0, warm_up)
        bench.until("counts", lambda body: body["frames"]["processed"] == warm_up)
        before = bench.cpu_seconds()
        play(warm_up, frames)
        camera.send(message("end", warm_up + frames))
        counts = bench.final()
        processed = counts["frames"]["processed"] - warm_up
        return {"rate": processed / (bench.cpu_seconds() - before), "shed": frames - processed, "mb": bench.memory_mb()}


def classify(model: object, *paths: Path) -> tuple[int, float]:
    """Crops and CPU-seconds for the whole command: starting, reading, decoding and printing too."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([*STREAMER, "classify", *paths, "--model", str(model)], check=True, capture_output=True)
    return done.stdout.count(b"\n") - 1, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def by_training_size(sets: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        archives = map(zipfile.ZipFile, sorted(sets.glob("train*.zip")))
        members = [(archive, name) for archive in archives for name in archive.namelist()]
        for size in (1_000, 30_000):
            subset, model = Path(folder, f"{size}.zip"), Path(folder, f"{size}.model")
            with zipfile.ZipFile(subset, "w") as archive:
                for source, name in (members[i * len(members) // size] for i in range(size)):
                    archive.writestr(name, source.read(name))
            subprocess.run([*STREAMER, "train", subset, "--out", model], check=True, capture_output=True)
            crops, seconds = classify(model, *[sets / "samples.zip"] * 4)
            print(f"classify, model trained on {size:>6,} images  {1e6 * seconds / crops:6.0f} µs a crop")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument(
        "--pyopia-python", help="a Python with pyopia==2.19.0 and OpenCV; without it, that peer is left out"
    )
    parser.add_argument("--frames", type=int, default=1500)
    parser.add_argument("--fps", type=float, default=100)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument(
        "--training-size", action="store_true", help="also time models trained on 1,000 and 30,000 images"
    )
    args = parser.parse_args()
    sets = args.reference / "data" / "flowcam-lifewatch"
    print(f"{os.cpu_count()} cores; rates are per CPU-second")

    scene = load_scene(args.reference).Scene(seed=7)
    ours = daemon(
        [scene.frame()[0] for _ in range(150)], args.frames, args.fps, "--model", "flowcam", "--workers", args.workers
    )
    print(f"daemon            {ours['rate']:7.1f} frames  ({ours['shed']} shed, {ours['mb']:.0f} MB)")
    for name, python in (("opencv-mobilenet", sys.executable), ("pyopia", args.pyopia_python)):
        if python:
            theirs = peer(args.reference, name, python)
            print(f"{name:17} {theirs:7.1f} frames  daemon is {ours['rate'] / theirs:.1f} times as fast")

    theirs = peer(args.reference, "mobilenet", sys.executable)
    print(f"mobilenet         {theirs:7.1f} crops")
    for paths in ([sets / "test.zip"], sorted(sets.glob("*.zip"))):
        crops, seconds = classify("flowcam", *paths)
        rate = crops / seconds
        print(f"classify          {rate:7.1f} crops   {rate / theirs:.1f} times as fast, on {crops:,} crops")
    if args.training_size:
        by_training_size(sets)


if __name__ == "__main__":
    main()
