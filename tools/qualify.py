"""Runs the long trials against the installed daemon on loopback, and writes a report. Linux only; about 35 minutes."""

import argparse
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

from trials import TRIALS

from streamer import __version__


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"any of {', '.join(TRIALS)}; all by default")
    parser.add_argument("--out", type=Path, default=Path("qualification.md"))
    parser.add_argument("--scratch", type=Path, help="a folder on the disk that the daemon will use")
    args = parser.parse_args()
    if unknown := set(args.trials) - set(TRIALS):
        parser.error(f"there is no trial {', '.join(unknown)}")

    machine = f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    lines, failed = [f"# streamer {__version__}, {time.strftime('%Y-%m-%d', time.gmtime())}", "", machine], False
    for name in args.trials or TRIALS:
        with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
            try:
                result = TRIALS[name](Path(folder).resolve())
            except TimeoutError as error:
                result = {"error": str(error)[:500], "passed": False}
        failed |= not (passed := result.pop("passed"))
        section = ["", f"## {name}: {'passed' if passed else 'FAILED'}", "", TRIALS[name].__doc__ or "", ""]
        section += [f"- {key.replace('_', ' ')}: {value}" for key, value in result.items()]
        print("\n".join(section), flush=True)
        lines += section
        args.out.write_text("\n".join(lines) + "\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
