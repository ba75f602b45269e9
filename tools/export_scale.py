"""Measures the time and memory of each export, on a quarter, a half and all of a data folder's runs.

python tools/cruise.py DIR && python tools/export_scale.py DIR
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from rig import STREAMER

from streamer.store.folder import Folder

FILES = {
    "parquet": ("objects", "objects.parquet"),
    "objects": ("objects", "objects.csv"),
    "ecotaxa": ("ecotaxa", "ecotaxa.zip"),
    "csv": ("csv", "counts.csv"),
    "netcdf": ("netcdf", "counts.nc"),
    "dwca": ("dwca", "dwca.zip"),
    "report": ("report", "report.html"),
    "summary": ("summary", "summary.txt"),
}


def measure(folder: Path, name: str, runs: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        kind, out = FILES[name][0], Path(scratch, FILES[name][1])
        command = [*STREAMER, "export", folder, "--format", kind, "--out", out, "--json", *(f"--run={r}" for r in runs)]
        started = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            rows = json.loads(process.stdout.read())["rows"]
            usage = os.wait4(process.pid, 0)[2]
        return {
            "rows": rows,
            "wall_s": round(time.monotonic() - started, 1),
            "cpu_s": round(usage.ru_utime + usage.ru_stime, 1),
            "peak_mb": round(usage.ru_maxrss * 1024 / 1e6),
            "file_mb": round(out.stat().st_size / 1e6, 3),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--formats", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--shares", nargs="+", type=float, default=[0.25, 0.5, 1])
    args = parser.parse_args()
    with Folder(args.folder) as data:
        stored = [(run.names[1], run.recorded_objects) for run in data.runs()]
    for name in args.formats:
        for share in args.shares:
            chosen = dict(stored[: max(1, round(share * len(stored)))])
            figures = measure(args.folder, name, list(chosen))
            print(json.dumps({"format": name, "objects": sum(chosen.values())} | figures), flush=True)
