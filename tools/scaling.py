"""Measures how `process` and `reclassify` gain from more workers, and checks that their results stay the same.

Run it on an idle computer. It needs the public data in ../shared.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from benchmark_inputs import Inputs
from rig import STREAMER

_BIN_CROPS = 2000
_OPTICS = "--um-per-px", "1.5", "--volume-ml", "1"


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    main_cpu_s: float
    memory_mb: float  # of the largest process
    output: bytes


def measure(*arguments: object) -> Cost:
    cpu, memory, start = {}, 0, time.monotonic()
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        command = psutil.Popen([*STREAMER, *map(str, arguments)], stdout=output, stderr=log)
        while True:
            with suppress(psutil.Error):
                for process in (command, *command.children()):
                    cpu[process.pid], memory = sum(process.cpu_times()[:2]), max(memory, process.memory_info().rss)
            with suppress(psutil.TimeoutExpired):
                status = command.wait(0.1)
                break
        wall_s = time.monotonic() - start
        output.seek(0)
        log.seek(0)
        if status:
            raise subprocess.SubprocessError(log.read().decode())
        return Cost(wall_s, sum(cpu.values()), cpu[command.pid], memory / 1e6, output.read())


def cases(inputs: Inputs, crops: int) -> Iterator[tuple[str, Callable[[Path, int], Cost]]]:
    """Each takes a data folder that is yet to be made, and a number of workers."""

    def processing(source: Path) -> Callable[[Path, int], Cost]:
        flags = "--model", "flowcam", "--json", *_OPTICS
        return lambda data, workers: measure("process", source, *flags, "--data", data, "--workers", workers)

    def reclassifying(source: Path) -> Callable[[Path, int], Cost]:
        def run(data: Path, workers: int) -> Cost:
            measure("process", source, *_OPTICS, "--data", data)
            return measure("reclassify", data, "--model", "flowcam", "--json", "--workers", workers)

        return run

    def bins(name: str, count: int, each: int) -> Path:
        (folder := inputs.scratch / name).mkdir()
        inputs.ifcb(folder, each)
        for file in list(folder.iterdir()):
            for number in range(1, count):
                file.with_stem(f"{file.stem}{number}").hardlink_to(file)
        return folder

    count = max(crops // _BIN_CROPS, 1)
    many, long, small = bins("many", count, _BIN_CROPS), bins("long", 1, crops), bins("small", 8, 100)
    yield f"`process`, {count} runs of {_BIN_CROPS:,} crops", processing(many)
    yield f"`process`, one run of {crops:,}", processing(long)
    yield f"`reclassify`, {count} runs of {_BIN_CROPS:,}", reclassifying(many)
    yield f"`reclassify`, one run of {crops:,}", reclassifying(long)
    yield "`process`, 8 runs of 100", processing(small)
    yield "`reclassify`, 8 runs of 100", reclassifying(small)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crops", type=int, default=100_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", default="", help="Only the cases whose name holds this.")
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    args = parser.parse_args()
    print(f"| Work | One worker, s | {args.workers} workers, s | Gain | CPU s | Of it, main | Largest process, MB |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, run in cases(Inputs(args.shared, Path(scratch)), args.crops):
            if args.only not in name:
                continue
            costs = []
            for workers in (1, args.workers):
                costs.append(run(data := Path(scratch, "data"), workers))
                shutil.rmtree(data)
            one, more = costs
            if one.output != more.output:
                raise RuntimeError(f"{name}: {args.workers} workers count differently from one")
            print(
                f"| {name} | {one.wall_s:.1f} | {more.wall_s:.1f} | {one.wall_s / more.wall_s:.2f}"
                f" | {one.cpu_s:.1f}, {more.cpu_s:.1f} | {more.main_cpu_s:.1f}"
                f" | {one.memory_mb:.0f}, {more.memory_mb:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
