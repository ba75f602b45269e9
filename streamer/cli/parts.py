"""Commands for Dorkó and Schmid's parts: learn, mark and evaluate."""

import sys
from itertools import count
from pathlib import Path, PurePath

import click

from streamer.base.atomic import atomic_write
from streamer.base.errors import InputError
from streamer.base.records import Json
from streamer.cli import options
from streamer.cli.compare import REGION_DETECTORS, seed
from streamer.cli.models import check_folder

_sides = options.together(
    click.argument("having", metavar="WITH", type=options.PATH),
    click.argument("lacking", metavar="WITHOUT", type=options.PATH),
)
_model = click.option("--model", metavar="D", type=options.FILE, required=True, help="A file from `parts learn`.")


@click.group()
def parts() -> None:
    """Find a target inside aggregates and crowded frames, by its parts."""


@parts.command()
@_sides
@click.option("--out", metavar="D", type=options.FILE, required=True, help="The detector file to write.")
@click.option(
    "--detector",
    "detectors",
    type=click.Choice(REGION_DETECTORS),
    multiple=True,
    default=("harris-laplace", "entropy"),
    show_default=True,
    help="How regions are found. Repeat it to combine several.",
)
@click.option(
    "--ranking", type=click.Choice(["likelihood", "mutual-information"]), default="likelihood", show_default=True
)
@click.option(
    "--parts", "most", type=click.IntRange(2, 4000), default=2000, show_default=True, help="The mixture's components."
)
@click.option("--as-paper", is_flag=True, help="Use plain SIFT, and cluster only half of the pictures with the target.")
@seed
@options.as_json
def learn(
    having: Path,
    lacking: Path,
    out: Path,
    detectors: tuple[str, ...],
    ranking: str,
    most: int,
    as_paper: bool,
    seed: int,
    as_json: bool,
) -> None:
    """Learn a target from pictures WITH it and pictures WITHOUT it. No boxes are needed.

    Each is a folder or a zip.
    """
    from streamer.methods.parts import file
    from streamer.methods.parts.classifier import PartClassifier
    from streamer.methods.parts.pictures import labelled_bags

    check_folder(out)
    regions = sorted(set(detectors))
    fitted = PartClassifier(most, ranking, as_paper, seed).fit(*labelled_bags(having, lacking, regions, as_paper))
    atomic_write(out, file.pack(file.Detector(regions, fitted)))
    if as_json:
        options.print_json({"model": str(out), "parts": len(fitted.mixture_.weights), "validation": fitted.validation_})
    else:
        click.echo(
            f"Wrote {out}. A target is present if {fitted.p_} or more regions fall in the best {fitted.n_} of its"
        )
        click.echo(f"{len(fitted.mixture_.weights)} parts. On the pictures that settled those two numbers:")
        _print_scores(fitted.validation_)


@parts.command()
@click.argument("images", metavar="IMAGES...", nargs=-1, required=True, type=options.PATH)
@_model
@click.option("--out", metavar="DIR", type=options.FOLDER, help="Write each picture here, with its parts outlined.")
@options.as_json
def mark(images: tuple[Path, ...], model: Path, out: Path | None, as_json: bool) -> None:
    """Look for the target, and print CSV: file,present,firing,marked.

    IMAGES are image files, folders or zips. With --json, each selected region is listed too.
    """
    from streamer.exports import sheets
    from streamer.imaging.decode import encode
    from streamer.methods.parts import file, pictures

    detector, columns = file.read(model), ("file", "present", "firing", "marked")
    found = pictures.read_pictures(images)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    write, taken, failed = None if as_json else sheets.writer(sys.stdout, columns), set[str](), 0
    for name, picture in found:
        if picture is None:
            failed += 1
            continue
        sighting, path = pictures.look(detector, picture), out and out / _free_name(PurePath(name).stem, taken)
        if path:
            atomic_write(path, encode(pictures.marked(picture, sighting)))
        selected = sighting.selected
        row = name, sighting.present, len(selected.centres), path and str(path)
        if write:
            write([row])
        else:
            places = zip(*selected.centres.round(1).T.tolist(), selected.radii().round(1).tolist(), strict=True)
            regions = [{"x": x, "y": y, "radius": radius} for x, y, radius in places]
            options.print_json(dict(zip(columns, row, strict=True)) | {"regions": regions})
    if failed:
        raise InputError(f"{failed} of the files could not be read.")


@parts.command()
@_sides
@_model
@click.option("--plot", type=options.FILE, default="roc.png", show_default=True, help="The ROC plot to write.")
@options.as_json
def evaluate(having: Path, lacking: Path, model: Path, plot: Path, as_json: bool) -> None:
    """Score a detector on new pictures WITH the target and WITHOUT it."""
    from streamer.methods.parts import file, presence
    from streamer.methods.parts.pictures import labelled_bags
    from streamer.methods.plots import roc_plot

    check_folder(plot)
    regions, fitted = file.read(model)
    bags, present = labelled_bags(having, lacking, regions, fitted.as_paper)
    scores = presence.judge(fitted.firing(bags), present, fitted.n_, fitted.p_)
    if as_json:
        options.print_json(scores | {"plot": str(plot)})
    else:
        _print_scores(scores)
        click.echo(f"The ROC curves are plotted in {plot}.")
    atomic_write(plot, roc_plot(scores))


def _print_scores(scores: Json) -> None:
    click.echo(
        "With n = {n} and p = {p}, it finds the target in {true_positive_rate:.1%} of {with} pictures with it, "
        "and in {false_positive_rate:.1%} of {without} without.".format(**scores)
    )
    for name in ("estimated", "ideal"):
        click.echo(
            "At equal error, with the {} p of {p}: {equal_error_accuracy:.1%} right.".format(name, **scores[name])
        )


def _free_name(stem: str, taken: set[str]) -> str:
    """Pictures from different folders may share a name."""
    names = (f"{stem[:200]}{f'-{number}' * (number > 1)}.parts.png" for number in count(1))
    name = next(name for name in names if name.lower() not in taken)
    taken.add(name.lower())
    return name
