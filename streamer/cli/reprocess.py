"""Commands that revise a data folder: amend, reclassify and import-labels."""

import logging
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.base.errors import refuse
from streamer.base.text import parse_duration, printable
from streamer.cli import options

if TYPE_CHECKING:
    from streamer.store.reclassify import Missing

log = logging.getLogger(__name__)

folder_argument = click.argument("data", metavar="DIR", type=options.FOLDER)


def _stretches(context: click.Context, parameter: click.Parameter, pairs: tuple[tuple[float, float], ...]) -> Any:
    if any(first >= last for first, last in pairs):
        raise click.BadParameter("FROM must be before TO.")
    return list(pairs) or None


stretch: dict[str, Any] = {
    "metavar": "FROM TO",
    "type": options.time,
    "nargs": 2,
    "multiple": True,
    "callback": _stretches,
}


@click.command()
@folder_argument
@click.option("--run", "names", metavar="[SOURCE/]RUN", multiple=True, help="The run to correct. May be repeated.")
@click.option("--all", "every", is_flag=True, help="Correct every run.")
@click.option("--volume-ml", type=float, help="The true volume of one exposure.")
@click.option("--total-volume-ml", type=float, help="The true volume of the whole run.")
@click.option("--volume-factor", type=float, help="The true volume as a multiple of the recorded one.")
@click.option("--um-per-px", metavar="X[,Y]", callback=options.numbers, help="The true pixel size. Volumes stay.")
@click.option("--dilution", type=float, help="mL imaged per mL of seawater.")
@click.option("--shift-clock", "shift_s", metavar="TIME", type=parse_duration, help="Add to recorded times: 3h, -90s.")
@click.option("--date", metavar="YYYY-MM-DD", help="The true date of the run's start, in UTC.")
@click.option("--exclude", **stretch, help="Leave out a stretch: UTC times, `start` or `end`. May be repeated.")
@click.option("--include", **stretch, help="Take an exclusion back, or a part of one.")
@click.option("--reset", is_flag=True, default=None, help="Go back to what was recorded. The history stays.")
@click.option("--note", help="Why. Alone, it adds a note to the run.")
@options.as_json
def amend(data: Path, names: tuple[str, ...], every: bool, note: str | None, as_json: bool, **flags: Any) -> None:
    """Correct a run's volume, scale, dilution or clock, or exclude a stretch, without reprocessing.

    The dashboard and every export follow at once, and what was recorded stays. With no correction, it prints the
    history.
    """
    from streamer.base import config
    from streamer.cli import amendments
    from streamer.store import amend as amending
    from streamer.store import annotations
    from streamer.store.amendments import Statement
    from streamer.store.folder import Folder
    from streamer.store.writer import fill_caches, upgrade

    problems: list[str] = []
    given = {name: value for name, value in flags.items() if value is not None}
    statement = config.convert(given, Statement, "", problems)
    refuse([re.sub(r"^\w+", lambda m: f"--{m[0]}".replace("_", "-"), p) for p in problems])
    shown = None
    if given or note is not None:
        upgrade(data)
        with Folder(data) as folder:
            runs = amending.chosen(folder.runs(names), names, every, statement)
            changed, shown = amending.amend(data, runs, statement, note) if given else [], {run.id for run in runs}
        if given and not changed:
            log.info("That is how it stands already, so nothing was amended.")
        if note is not None and not changed:
            for run in runs:
                annotations.add_note(data, run.id, note)
    with Folder(data) as folder:
        notes = folder.notes()
        runs = [r for r in folder.runs(names) if (r.id in shown if shown else names or r.history or r.id in notes)]
        fill_caches(runs if given else [])
        if not runs:
            log.info("No run in %s has been amended.", data)
        for body in (amendments.history(run, notes[run.id]) for run in runs):
            if as_json:
                options.print_json(body)
            else:
                click.echo("\n".join(map(printable, amendments.lines(body))))


@click.command()
@folder_argument
@click.option("--model", "name", metavar="M", required=True, help=options.model_help)
@options.head
@click.option("--run", "names", metavar="[SOURCE/]RUN", multiple=True, help="Only this run. May be repeated.")
@click.option(
    "--missing",
    type=click.Choice(["keep", "unknown"]),
    default="keep",
    show_default=True,
    help="Where pictures are gone, keep that stretch's earlier results, or count those objects as unknown.",
)
@click.option("--workers", type=click.IntRange(1, 64), help="Processes that classify.  [default: one for each core]")
@options.dask
@options.as_json
def reclassify(
    data: Path,
    name: str,
    prototypes: int | None,
    names: tuple[str, ...],
    missing: "Missing",
    workers: int | None,
    dask: str | None,
    as_json: bool,
) -> None:
    """Put a data folder's stored crops through another model, even while the daemon writes to it.

    The new results become the ones that are shown and exported, and the earlier ones are kept. If it is stopped, the
    same command goes on from there.
    """
    from streamer.base.workers import cores
    from streamer.classifier.model import load_model
    from streamer.store import reclassify as reclassifying

    model, total = load_model(name, prototypes), Counter[str]()
    for body in reclassifying.reclassify(data, model, names, missing, workers or cores(), dask):
        total.update({key: body[key] for key in ("objects", "with_picture", "recounted", "changed")})
        if as_json:
            options.print_json(body)
            continue
        click.echo(printable(f"{body['source']} / {body['run']}: {_recounted(body)}"))
        for why, count in body["kept"].items():
            click.echo(f"  {count:,} keep their earlier results: {why}")
        if body["misfit"]:
            click.echo(f"  They have labels, but all count as unknown: {body['misfit']}")
        if body["growing"]:
            click.echo(
                "  The run is open. What it counts from now on has its own model's names until it is reclassified."
            )
    if not as_json:
        click.echo(f"In all, by model {model.hash}: {_recounted(total)}")


def _recounted(body: dict[str, Any]) -> str:
    if not (objects := body["objects"]):
        return "no objects"
    # Rounded down, so that 100% means all.
    share = 1000 * body["with_picture"] // objects / 10
    changed = f", {body['changed']:,} of them as another class" * bool(body["recounted"])
    return (
        f"{body['with_picture']:,} of {objects:,} objects ({share:g}%) still had a picture;"
        f" {body['recounted']:,} are counted by this model{changed}"
    )


@click.command("import-labels")
@folder_argument
@click.argument("export", type=options.PATH)
@options.as_json
def import_labels(data: Path, export: Path, as_json: bool) -> None:
    """Take the validated labels of an EcoTaxa export back into the data folder that it came from.

    EXPORT is the zip, its folder or a bare table, with or without pictures. Then `streamer train DIR` learns from them.
    """
    from streamer.learning import import_labels as labels

    body = labels.import_labels(data, export)
    if as_json:
        options.print_json(body)
        return
    click.echo(f"Added {body['added']:,} labels, from an export of {body['objects']:,} objects.")
    remarks = {
        "known": "had been given that label already",
        "not_validated": "are not validated",
        "not_here": "are not from this data folder",
        "without_picture": "of the labelled objects have no picture here: to train on them, give the archive instead",
    }
    for key, words in remarks.items():
        if body[key]:
            click.echo(f"  {body[key]:,} {words}")
