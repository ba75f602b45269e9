"""Builds, ashore, a folder from which streamer installs with no network.

Run it on the same kind of system, and the same Python minor version, as the ship's computer.
"""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

from install import MANIFEST, python_kind

PROJECT = Path(__file__).resolve().parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    out = parser.parse_args().out
    if out.exists():
        parser.error(f"{out} exists already")
    # pip travels too, since Debian's Python comes without it.
    wheels = ["wheel", "--quiet", "--wheel-dir", out / "wheels", "-c", PROJECT / "requirements.lock", PROJECT, "pip"]
    subprocess.run([sys.executable, "-m", "pip", *wheels], check=True)
    for folder in ("systemd", "docs", "deploy/examples"):
        shutil.copytree(PROJECT / folder, out / Path(folder).name)
    for file in ("install.py", "prometheus-alerts.yml"):
        shutil.copy(PROJECT / "deploy" / file, out)
    files = sorted(path for path in out.rglob("*") if path.is_file())
    sums = {path.relative_to(out).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    (out / MANIFEST).write_text(json.dumps({"python": python_kind(), "sha256": sums}, indent=1))
    print(f"Copy {out} aboard, and run its install.py with {python_kind()}.")


if __name__ == "__main__":
    main()
