"""The `streamer` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import logging
import sqlite3
import sys

import click

from streamer import __version__
from streamer.base.errors import InputError
from streamer.base.tuning import tune_process
from streamer.cli import compare, export, live, logs, models, operate, parts, recordings, reprocess, teach

log = logging.getLogger(__name__)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="streamer")
def cli() -> None:
    """Live plankton abundance from a VPR, FlowCam or IFCB. Start with `streamer demo`."""
    tune_process()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logs.start()


for command in (
    *(live.demo, live.run, live.view, live.feed, live.watch),
    *(recordings.process, recordings.focus),
    export.export_command,
    teach.teach,
    *(reprocess.amend, reprocess.reclassify, reprocess.import_labels),
    *(models.train, models.classify, models.evaluate, models.wrap, models.describe),
    *(compare.compare, parts.parts),
    *(operate.status, operate.check, operate.backup, operate.upgrade, operate.keys),
):
    # Wrapped in the list of commands, where click would cut it short.
    command.short_help = command.get_short_help_str(limit=200)
    cli.add_command(command)


def main() -> None:
    try:
        cli()
    except InputError as error:
        _fail(str(error), 2)
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        _fail(f"{error.filename}: {error.strerror}.", 2)
    except (OSError, sqlite3.Error) as error:
        _fail(f"A file could not be read or written: {error}.", 1)


def _fail(message: str, status: int) -> None:
    for line in message.splitlines():
        log.error("%s", line)
    sys.exit(status)
