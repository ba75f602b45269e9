"""Measures streamer's speed through each interface, and prints Markdown tables. Linux only; about 8 minutes.

REFERENCE holds `baselines/` (the peers' scripts and the scene generator) and `data/` (the public sets).
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import benchmark_commands as commands
import benchmark_daemon as daemon
from benchmark_daemon import Table
from benchmark_inputs import Inputs

_ROUNDS = 3


def peer(inputs: Inputs, name: str, python: str = sys.executable) -> float:
    command = [python, str(inputs.reference / "baselines" / "speed.py"), name]
    return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def peers(inputs: Inputs, pyopia_python: str | None = None) -> Table:
    """Work per CPU-second. streamer and its peers take turns, and each figure is the median of three."""
    rivals = {"opencv-mobilenet": sys.executable} | ({"pyopia": pyopia_python} if pyopia_python else {})
    sets = [inputs.sets / "test.zip"], sorted(inputs.sets.glob("*.zip"))
    pairs: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for _ in range(_ROUNDS):
        with daemon.playing(inputs, daemon.frames_load(inputs.usual)) as player:
            ours = player.play(500, 100).rate
        for name, python in rivals.items():
            pairs.setdefault(("The daemon, frames", name), []).append((ours, peer(inputs, name, python)))
        theirs = peer(inputs, "mobilenet")
        for crops, ours in (commands.classify_rate("flowcam", *paths) for paths in sets):
            pairs.setdefault((f"`classify`, {crops:,} crops", "mobilenet"), []).append((ours, theirs))
    table: Table = [["Work", "streamer", "Peer", "Its rate", "Times as fast"]]
    for (work, name), rounds in pairs.items():
        ours, theirs = map(median, zip(*rounds, strict=True))
        table.append([work, f"{ours:,.0f}", f"`{name}`", f"{theirs:,.1f}", f"{ours / theirs:.1f}"])
    return table


_USUAL = peers, daemon.cameras, daemon.cores, daemon.loads, commands.process, commands.train, commands.start
SECTIONS: dict[str, Callable[[Inputs], Table]] = {step.__name__: step for step in (*_USUAL, commands.train_large)}


def set_up_children(scratch: Path, hide_avx512: bool) -> None:
    # An installed package has its bytecode, whatever this checkout has.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
    if hide_avx512:
        source, library = Path(__file__).with_name("hide_avx512.c"), scratch / "hide_avx512.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        os.environ["LD_PRELOAD"] = str(library)
        # The C library has chosen its routines before anything is preloaded.
        os.environ["GLIBC_TUNABLES"] = "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW,-AVX512DQ,-AVX512CD"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; all but the last"
    )
    parser.add_argument("--pyopia-python", help="a Python with pyopia==2.19.0 and OpenCV, or that peer is left out")
    parser.add_argument("--hide-avx512", action="store_true", help="run as on an AVX2 processor; needs a C compiler")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk that the daemon will use")
    args = parser.parse_intermixed_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")

    steps = SECTIONS | {"peers": partial(peers, pyopia_python=args.pyopia_python)}
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}{', AVX-512 hidden' * args.hide_avx512}")
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        inputs = Inputs(args.reference, Path(scratch).resolve())
        set_up_children(inputs.scratch, args.hide_avx512)
        commands.warm_up(inputs)
        for name in args.sections or [step.__name__ for step in _USUAL]:
            heading, *rows = steps[name](inputs)
            lines = [f"| {' | '.join(map(str, row))} |" for row in (heading, *rows)]
            lines.insert(1, "|---" * len(heading) + "|")
            print("", f"## {name}", "", SECTIONS[name].__doc__, "", *lines, sep="\n", flush=True)


if __name__ == "__main__":
    main()
