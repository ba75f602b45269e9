"""Commands for recordings: process and focus."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.base.errors import InputError
from streamer.base.progress import progress_bar
from streamer.base.text import printable
from streamer.cli import options

if TYPE_CHECKING:
    from streamer.base.config import Settings
    from streamer.base.wire import Message
    from streamer.sources.base import Source

log = logging.getLogger(__name__)


def read_all(sources: Sequence["Source"]) -> Iterator["Message"]:
    for number, source in enumerate(sources, 1):
        title = printable(source.run[:40]) + f" ({number} of {len(sources)})" * (len(sources) > 1)
        with progress_bar(title, "frame", None) as bar:
            for message in source.read():
                bar.total = source.frames
                bar.update(message.kind in ("frame", "rois"))
                yield message


def _sources(names: Sequence[str], settings: "Settings", flags: dict[str, Any]) -> list["Source"]:
    from streamer.sources.find import open_sources

    wishes = options.source_options(settings.instrument_for(flags["name"] or ""), flags)
    return [source for name in names for source in open_sources(name, wishes)]


def _messages(sources: Sequence["Source"]) -> Iterator["Message"]:
    messages = read_all(sources)
    if not any(source.live for source in sources):
        return messages
    # A camera has no end, so Ctrl-C ends the run and its counts are still printed.
    stopped = options.stop_wanted()
    return iter(lambda: None if stopped() else next(messages, None), None)


def _states_workers(config: Path | None) -> bool:
    from streamer.base.config import read_toml

    return config is not None and "workers" in map(str.lower, read_toml(config))


def _anywhere(name: str) -> str:
    """A path as a worker with another working directory needs it."""
    return str(Path(name).absolute()) if Path(name).exists() else name


@click.command()
@click.argument("names", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--data", type=options.FOLDER, help="Also store the results in this data folder, filling its gaps.")
@click.option("--objects", type=options.FILE, help="Write a CSV row for each object.")
@click.option("--profile", type=options.FILE, help="Write the depth profile as CSV, per m³. Needs --bin-m.")
@options.as_json
@options.config_file
@options.analysis
@options.dask
@options.source
@options.instrument
@options.sensors
def process(
    names: tuple[str, ...],
    data: Path | None,
    objects: Path | None,
    profile: Path | None,
    as_json: bool,
    config: Path | None,
    dask: str | None,
    **flags: Any,
) -> None:
    """Count recordings, with nothing shed, and print each run's totals.

    SOURCE is a FlowCam run, a VPR tow, IFCB bins, a video, a folder or zip of images, or a folder of such runs.
    With --data, the same command goes on from where it was stopped, and never counts a frame twice.
    """
    import sys

    from streamer.base.records import Organism
    from streamer.base.workers import cores
    from streamer.daemon import setup
    from streamer.daemon.alerts.board import Board, about_runs
    from streamer.exports import sheets
    from streamer.store import process_runs
    from streamer.store.process import Keeper

    if flags["workers"] is None and not _states_workers(config):
        flags["workers"] = cores()
    settings, model = setup.load(config, options.settings_flags(flags))
    if profile and not settings.bin_m:
        raise InputError("--profile needs the height of a depth bin. Give --bin-m.")
    if dask:
        sensors = settings.sensors
        names = tuple(map(_anywhere, names))
        sensors.nmea, sensors.tsg = list(map(_anywhere, sensors.nmea)), list(map(_anywhere, sensors.tsg))
    sources, conditions = _sources(names, settings, flags), dict[Any, str]()
    with ExitStack() as stack:
        write_objects = stack.enter_context(sheets.csv_file(objects, Organism._fields)) if objects else None
        write_profile = stack.enter_context(sheets.csv_file(profile, sheets.PROFILE_COLUMNS)) if profile else None
        keeper = stack.enter_context(Keeper(settings, model, data, lambda output: conditions.update(output.conditions)))
        board, by_run = Board(keeper.folder.alerts(only_up=True)), process_runs.suits(sources, settings, dask)
        finals = process_runs.count_runs(keeper, sources, dask) if by_run else keeper.count(_messages(sources))
        for counts in stack.enter_context(closing(finals)):
            if "misfit" in counts:
                conditions["model-misfit", (counts["source"], counts["run"])] = counts["misfit"]
            if alerts := board.raise_all(about_runs(conditions)):
                keeper.store.write((), alerts)
            if settings.bin_m and not counts.get("profile"):
                log.warning(
                    "%s has no profile: none of its frames has a depth, or no cast is of that kind", counts["run"]
                )
            if write_profile:
                write_profile(sheets.profile_rows(counts))
            if as_json:
                options.print_json(counts)
                continue
            from rich.console import Console

            from streamer.cli.display import counts_view

            Console().print(counts_view(counts), "")
            if counts.get("profile") and not profile:
                sheets.writer(sys.stdout, sheets.PROFILE_COLUMNS)(sheets.profile_rows(counts))
        if write_objects:
            write_objects(keeper.organisms())


@click.command()
@click.argument("source")
@click.option("--out", type=options.FILE, default="focus.png", show_default=True, help="The picture to write.")
@click.option("--objects", default=3000, show_default=True, type=click.IntRange(1), help="Stop after about this many.")
@options.config_file
@options.source
@options.instrument
def focus(source: str, out: Path, objects: int, config: Path | None, **flags: Any) -> None:
    """Draw a source's objects from sharp to blurred, to choose --min-focus by eye."""
    from itertools import takewhile

    from streamer.base import config as configuration
    from streamer.cli.focus_sheet import FocusSheet
    from streamer.counting.replay import outputs
    from streamer.sources.sensors import SensorLog

    settings, sheet = configuration.load(config, options.settings_flags(flags)), FocusSheet()
    settings.instrument.min_focus = 0.0
    messages = takewhile(lambda _: sheet.objects < objects, _messages(_sources([source], settings, flags)))
    for output in outputs(messages, settings, None, SensorLog(configuration.Sensors()), lambda key: None):
        sheet.add(each for changes in output.changes.values() for each in changes.objects)
    if not sheet.objects:
        raise InputError(f"No object with a picture was found in {source}.")
    out.write_bytes(sheet.png())
    click.echo(
        f"{out} shows {sheet.objects:,} objects by focus. Give the lowest row that you would count as --min-focus."
    )
