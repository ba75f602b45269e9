"""Times every view of the dashboard on a large data folder, while a 30-frame camera feeds the daemon.

Make the folder with `tools/cruise.py`. This adds a run to it.
"""

import argparse
import tempfile
import threading
import time
import urllib.parse
import uuid
from pathlib import Path
from typing import Any

from rig import frame, message, rig

from streamer.sources.simulator import Simulator

RANGES_S = (600, 3600, 5400, 21_600, 30_000, 86_400, 250_000, 604_800, 1_500_000, 2_592_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, simulator, run = parser.parse_args().folder, Simulator(0), uuid.uuid4().hex[:8]
    pictures, stop, sent = [simulator.crowd(10)[0] for _ in range(40)], threading.Event(), 0
    slowest: dict[str, tuple[float, object]] = {}
    with tempfile.TemporaryDirectory() as scratch, rig(Path(scratch)) as bench:
        bench.data = folder
        bench.start("--model", "flowcam")
        camera = bench.camera()

        def film() -> None:
            nonlocal sent
            start = time.monotonic()
            while not stop.wait(start + sent / 30 - time.monotonic()):
                camera.send(frame(pictures[sent % 40], sent, run=run, time=time.time(), volume_ml=5, depth_m=sent % 50))
                sent += 1
            camera.send(message("end", sent, run=run))

        def get(path: str, name: str = "", **query: object) -> Any:
            start = time.perf_counter()
            status, body = bench.api(f"/api/{path}?{urllib.parse.urlencode(query, True)}")
            if status != 200:
                raise SystemExit(f"{path}: {body}")
            taken = time.perf_counter() - start, query.get("last_s", "")
            slowest[name or path] = max(slowest.get(name or path, (0, "")), taken, key=lambda pair: pair[0])
            return body

        (thread := threading.Thread(target=film)).start()
        try:
            bench.until("counts")
            get("runs", "the first view, which starts the helper")
            classes = get("totals", source="vpr")["classes"]
            ranked = sorted(classes, key=lambda name: -classes[name]["count"])
            for last_s in RANGES_S:
                scope = {"source": "vpr", "last_s": last_s, "class": [*ranked[:6], *ranked[-2:]]}
                for path in ("totals", "series"):
                    get(path, **scope)
                    get(path, f"{path}, corrected", corrected="true", **scope)
                get("depth", **scope)
                for crop in get("crops", **scope)["classes"][ranked[0]]:
                    get("crop", id=crop["id"])
            for path in ("runs", "alerts", "frame", "status", "counts", "models"):
                get(path)
            watching_mb = bench.memory_mb()
            get("progress", "the first of Teach, which starts its helper")
            doubtful = get("gallery", order="doubt", limit=200)["items"]
            for order in ("groups", "newest", "audit", "likeness"):
                get("gallery", order=order, to=doubtful[0]["id"])
            teaching_mb = bench.memory_mb()
        finally:
            stop.set()
            thread.join()
        frames = bench.final(run)["frames"]
    print("| View | Slowest answer, s | At a range of, s |\n|---|---|---|")
    for name, (seconds, last_s) in slowest.items():
        print(f"| {name} | {seconds:.2f} | {last_s} |")
    lag = max(body["lag_s"] for body in bench.topic("status"))
    print(f"{sent} frames sent: {frames}; greatest lag {lag} s")
    print(f"All processes: {watching_mb:.0f} MB while watching, {teaching_mb:.0f} MB while teaching")


if __name__ == "__main__":
    main()
