"""The export command."""

import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any, get_args

import click

from streamer.base.config import Casts
from streamer.base.errors import InputError
from streamer.cli import options
from streamer.exports import FORMATS, export, metadata
from streamer.store.query import By, Query

log = logging.getLogger(__name__)


@click.command("export")
@click.argument("data", metavar="DIR", type=options.FOLDER)
@click.option("--format", "kind", type=click.Choice(list(FORMATS), case_sensitive=False), required=True)
@click.option("--out", type=options.FILE, required=True, help="The file to write. Objects may be .csv or .parquet.")
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
@click.option("--run", "runs", metavar="[SOURCE/]RUN", multiple=True, help="Only this run. May be repeated.")
@click.option("--station", "stations", metavar="NAME", multiple=True, help="Only this station. May be repeated.")
@click.option("--class", "classes", metavar="NAME", multiple=True, help="Only this class or group; * is any text.")
@click.option("--start", type=options.time, default="start", help="From this time, such as 2024-01-02T03:04, in UTC.")
@click.option("--end", type=options.time, default="end", help="Up to this time.")
@click.option("--model", metavar="HASH|original", help="Whose results.  [default: the latest reclassification]")
@click.option("--by", type=click.Choice(get_args(By)), help="What a bin is.  [default: time; for dwca, run]")
@click.option("--bin-s", type=float, help="Length of a time bin.  [default: a window, or longer for a long cruise]")
@click.option("--bin-m", type=float, help="Height of a depth bin.  [default: as counted, or 5]")
@click.option("--casts", type=click.Choice(get_args(Casts)), default="all", help="Casts to keep apart or pool.")
@click.option("--metadata", "about", type=options.FILE, help="A TOML file of the options below, and of taxa.")
@click.option("--title", help="The data set's title.")
@click.option("--summary", help="A paragraph about it.")
@click.option("--institution", help="Where it was made.")
@click.option("--creator", help="Who made it.")
@click.option("--email", help="How to reach them.")
@click.option("--license", help="Its licence, such as CC-BY-4.0.")
@click.option("--info-url", help="A web page about it.")
@click.option("--lat", type=float, help="Degrees north, for whatever was recorded without a position.")
@click.option("--lon", type=float, help="Degrees east, likewise.")
@options.as_json
def export_command(
    data: Path, kind: str, out: Path, overwrite: bool, about: Path | None, as_json: bool, **flags: Any
) -> None:
    """Write a data folder's results for other tools, even while the daemon writes to it."""
    choice = Query(**{name: flags.pop(name) for name in Query.__dataclass_fields__})
    by = choice.binning("run")
    if not FORMATS[kind].binned and by in ("time", "depth"):
        raise InputError(f"--format {kind} has a row for each object, and no bins of time or depth.")
    if (choice.bin_s and by not in ("time", "depth")) or ((choice.bin_m or choice.casts != "all") and by != "depth"):
        raise InputError(f"--bin-s needs --by time or depth, and --bin-m and --casts need --by depth, not --by {by}.")
    if hasattr(os, "nice"):
        os.nice(10)  # a daemon on this computer comes first
    # Leave by an exception, which removes the unfinished file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    done = export(data, kind, out, choice, metadata.load(about, flags), overwrite)
    for note in done.notes:
        log.warning("%s", note)
    if as_json:
        options.print_json({"out": str(out), "format": kind} | done._asdict())
    else:
        click.echo(f"Wrote {out} ({FORMATS[kind].rows}: {done.rows:,}).", err=not out.is_file())
