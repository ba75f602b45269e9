"""The command that compares the thesis's methods."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.base.atomic import atomic_write
from streamer.cli import options
from streamer.cli.models import check_folder

if TYPE_CHECKING:
    from rich.console import RenderableType

    from streamer.methods.compare import Comparison

REGION_DETECTORS = ("harris-laplace", "harris-affine", "entropy")
seed = click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True, help="For random choices.")


@click.command()
@click.argument("labelled", metavar="LABELLED...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--methods",
    metavar="A,B",
    help="From max-likelihood, neighbours, matching-kernel, likelihood-kernel, hybrid-kernel, mds, dissimilarity, "
    "vectors, stacking, kernel-combination, concatenation and daemon.  [default: all]",
)
@click.option("--folds", type=click.IntRange(2, 100), default=10, show_default=True)
@seed
@click.option(
    "--detector",
    type=click.Choice(["dog", *REGION_DETECTORS]),
    default="dog",
    show_default=True,
    help="Where SIFT descriptors are taken; dog is SIFT's own.",
)
@click.option(
    "--dimensions", type=click.IntRange(1, 128), default=16, show_default=True, help="What PCA keeps of SIFT."
)
@click.option(
    "--features",
    type=click.Choice(["flowcam", "vpr"]),
    help="The global features.  [default: vpr on a dark ground, else flowcam]",
)
@click.option(
    "--plot",
    type=options.FILE,
    default="prototypes.png",
    show_default=True,
    help="The plot of accuracy against prototypes, drawn with dissimilarity or concatenation.",
)
@click.option("--workers", type=click.IntRange(1), help="Processes.  [default: one for each core]")
@click.option("--memory-gb", type=click.FloatRange(0.1, 1e6), help="The most memory to use.  [default: what is free]")
@options.as_json
def compare(
    labelled: tuple[Path, ...],
    methods: str | None,
    plot: Path,
    workers: int | None,
    memory_gb: float | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Cross-validate the methods of Lisin's thesis, and the daemon's default, on labelled crops."""
    from rich.console import Console

    from streamer.learning.dataset import prepare
    from streamer.learning.labelled import read_labelled
    from streamer.methods import catalogue, plots
    from streamer.methods import compare as comparing

    check_folder(plot)
    names, setup = catalogue.named(methods), catalogue.Setup(**flags)
    result = comparing.compare(prepare(read_labelled(labelled)), names, setup, workers, memory_gb and memory_gb * 1e9)
    if as_json:
        for row in result.rows:
            options.print_json(row | {"images": result.images, "classes": result.classes} | result.setup._asdict())
    else:
        Console().print(_view(result))
    if any("by_prototypes" in row for row in result.rows):
        atomic_write(plot, plots.prototypes_plot(result.rows))
        click.echo(f"Accuracy against prototypes is plotted in {plot}.", err=as_json)


def _view(result: "Comparison") -> "RenderableType":
    from rich.console import Group

    from streamer.cli.display import plain, table

    grid = table("method", "accuracy %", "macro-F1", "ms an image", "s to fit", "p")
    ran = [row for row in result.rows if row["accuracy"] is not None]
    best = max(ran, key=lambda row: row["accuracy"])["method"]
    for row in ran:
        p = row["paired_p"].get(best)
        grid.add_row(
            row["method"],
            f"{100 * row['accuracy']:.1f} ± {100 * row['accuracy_sd']:4.1f}",
            f"{row['macro_f1']:.3f}",
            f"{row['ms_per_image']:.2f}",
            f"{row['fit_s']:.1f}",
            "best" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}",
        )
    title = (
        "{images:,} images of {classes} classes, {folds} folds, seed {seed}; {detector} regions, {features} features"
    )
    remarks = [f"± is the standard deviation between folds. p is from a paired test against {best}."]
    remarks += [f"{row['method']}: {row['note']}" for row in ran if row["note"]]
    remarks += [f"Not run: {row['reason']}." for row in result.rows if row["accuracy"] is None]
    heading = plain(title.format(**result._asdict(), **result.setup._asdict()), "bold")
    return Group(heading, grid, "", *(plain(f"• {text}") for text in remarks))
