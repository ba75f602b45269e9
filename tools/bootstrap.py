"""Installs streamer into .venv at the locked versions, then runs `test`, `install` (nothing more) or any command.

python tools/bootstrap.py demo
python tools/bootstrap.py test
"""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
VENV = PROJECT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
IN_PARALLEL = "-n", "2", "--dist", "loadfile", "--no-loadscope-reorder"


def install(extra: str) -> None:
    lock, stamp = PROJECT / "requirements.lock", VENV / f"installed{extra}"
    wanted = lock.read_bytes() + (PROJECT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {VENV}", file=sys.stderr)
    venv.create(VENV, with_pip=True)
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "-c", lock, "-e", f".{extra}"], cwd=PROJECT):
        sys.exit("The installation failed.")
    stamp.write_bytes(wanted)


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("streamer needs Python 3.11 or later.")
    command, *arguments = sys.argv[1:] or ["--help"]
    install("[dev]" if command in ("test", "install") else "")
    if command == "install":
        return 0
    # Ctrl-C is for the command, which finishes its work first.
    signal.signal(signal.SIGINT, lambda *_: None)
    if command == "test":
        return subprocess.call([PYTHON, "-m", "pytest", *IN_PARALLEL, *arguments], cwd=PROJECT)
    return subprocess.call([PYTHON, "-m", "streamer", command, *arguments])


if __name__ == "__main__":
    sys.exit(main())
