"""Installs or upgrades streamer on Linux from the bundle that this file is in. It needs no network.

Each release has a folder of its own. `current` moves to a new one only once that one runs.
"""

import argparse
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
MANIFEST = "manifest.json"
PREFIX = Path("/opt/streamer")
UNITS = ("streamer.service", "streamer-bridge.service")


def python_kind() -> str:
    return f"Python {sys.version_info.major}.{sys.version_info.minor} on {platform.system()} {platform.machine()}"


def verify() -> None:
    manifest = json.loads((BUNDLE / MANIFEST).read_text())
    if manifest["python"] != python_kind():
        sys.exit(f"This bundle is for {manifest['python']}, and this is {python_kind()}.")
    for name, digest in manifest["sha256"].items():
        if not (BUNDLE / name).is_file() or hashlib.sha256((BUNDLE / name).read_bytes()).hexdigest() != digest:
            sys.exit(f"{name} is missing or damaged. Copy the bundle again.")


def build_release(prefix: Path) -> Path:
    wheels = BUNDLE / "wheels"
    (ours,), (pip,) = wheels.glob("streamer-*.whl"), wheels.glob("pip-*.whl")
    (prefix / "releases").mkdir(parents=True, exist_ok=True)
    name = f"{ours.name.split('-')[1]}-{time.strftime('%Y%m%d', time.gmtime())}-"
    release = Path(tempfile.mkdtemp(prefix=name, dir=prefix / "releases"))
    release.chmod(0o755)
    try:
        venv.create(release, symlinks=True)
        offline = ["--isolated", "install", "--quiet", "--no-index", "--find-links", wheels, ours]
        subprocess.run([release / "bin/python", pip / "pip", *offline], check=True)
        subprocess.run([release / "bin/streamer", "describe", "flowcam"], check=True, stdout=subprocess.DEVNULL)
        shutil.copytree(BUNDLE / "systemd", release / "systemd")
    except (subprocess.CalledProcessError, OSError) as error:
        shutil.rmtree(release)
        sys.exit(f"The new release does not run ({error}). Nothing was changed.")
    # The links must never reach the disk before the files that they point to.
    os.sync()
    return release


def switch(prefix: Path, release: Path) -> None:
    current = prefix / "current"
    links = {"previous": current.resolve()} if current.exists() else {}
    for name, target in (links | {"current": release}).items():
        (prefix / ".link").unlink(missing_ok=True)
        (prefix / ".link").symlink_to(target)
        (prefix / ".link").replace(prefix / name)


def start_services(prefix: Path) -> None:
    if subprocess.run(["id", "streamer"], capture_output=True).returncode:
        subprocess.run(
            ["useradd", "--system", "--user-group", "--home-dir", "/var/lib/streamer", "streamer"], check=True
        )
    settings = Path("/etc/streamer/streamer.toml")
    if not settings.exists():
        settings.parent.mkdir(parents=True, exist_ok=True)
        settings.write_text("# The defaults. The bundle's examples folder has a file for each instrument.\n")
    for unit in UNITS:
        text = (prefix / "current/systemd" / unit).read_text()
        Path("/etc/systemd/system", unit).write_text(text.replace(str(PREFIX), str(prefix)))
    for command in (["daemon-reload"], ["enable", UNITS[0]], ["restart", UNITS[0]], ["try-restart", UNITS[1]]):
        if subprocess.run(["systemctl", *command]).returncode:
            sys.exit(f"`systemctl {' '.join(command)}` failed. See `journalctl -u streamer`, or use --rollback.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, default=PREFIX, help="where releases are kept (default: %(default)s)")
    parser.add_argument("--rollback", action="store_true", help="go back to the release before this one")
    parser.add_argument("--no-service", action="store_true", help="leave systemd alone; needs no root")
    args = parser.parse_args()
    prefix = args.prefix.resolve()
    if not args.no_service and os.geteuid():
        parser.error("setting up the service needs root. Use sudo, or --no-service")
    os.umask(0o022)
    if not args.rollback:
        verify()
        switch(prefix, build_release(prefix))
    elif (prefix / "previous").exists():
        switch(prefix, (prefix / "previous").resolve())
    else:
        sys.exit(f"There is no earlier release in {prefix}.")
    if not args.no_service:
        start_services(prefix)
    print(f"{prefix}/current/bin/streamer is now {(prefix / 'current').resolve().name}.")


if __name__ == "__main__":
    main()
