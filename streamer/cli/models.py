"""Commands for models: train, classify, evaluate, wrap and describe."""

import logging
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from streamer.base.atomic import atomic_write
from streamer.base.errors import InputError
from streamer.cli import options

log = logging.getLogger(__name__)
_model = click.option("--model", metavar="M", required=True, help=options.model_help)
_out = click.option("--out", metavar="M", type=options.FILE, required=True, help="The model file to write.")


def check_folder(path: Path) -> None:
    if not path.resolve().parent.is_dir():
        raise InputError(f"The folder for {path} does not exist.")


@click.command()
@click.argument("labelled", metavar="LABELLED...", nargs=-1, required=True, type=options.PATH)
@_out
@click.option(
    "--descriptors",
    type=click.Choice(["learned", "sift"]),
    default="learned",
    show_default=True,
    help="The kind of local descriptor.",
)
@click.option(
    "--prototypes",
    metavar="K",
    type=click.IntRange(1, 4096),
    default=256,
    show_default=True,
    help="Heads for K, K/4 and K/16 are kept.",
)
@click.option("--tune", is_flag=True, help="Adapt the network too. Needs the `tune` extra (PyTorch).")
@click.option("--tune-steps", type=click.IntRange(1), help="Batches of 256 to tune for.  [default: by the set's size]")
@click.option("--network", metavar="M|FILE.toml", help="Use this model's network, or your own.  [default: flowcam]")
@click.option(
    "--um-per-px",
    type=click.FloatRange(1e-6, 1e6),
    help="The crops' pixel size. Other magnifications are then refused.",
)
@click.option("--instrument", help="Recorded in the model, as are the next three.")
@click.option("--magnification")
@click.option("--size-um", metavar="LEAST,MOST", callback=options.numbers)
@click.option("--fixation")
@options.as_json
def train(
    labelled: tuple[Path, ...], out: Path, tune: bool, tune_steps: int | None, as_json: bool, **flags: Any
) -> None:
    """Make a model from labelled crops, and a report beside it.

    LABELLED is class/image folders or a zip of them, an EcoTaxa archive, a Visual Plankton autoid folder, or a
    data folder with people's labels.
    """
    from streamer.classifier.file import ModelFile
    from streamer.learning import fit, report
    from streamer.learning.dataset import prepare
    from streamer.learning.evaluate import label_scores
    from streamer.learning.labelled import read_labelled
    from streamer.learning.recipe import recipe_for

    check_folder(out)
    recipe = recipe_for(**flags)
    if tune and not recipe.weights:
        raise InputError("--tune adapts streamer's own learned network, not SIFT or another network.")
    if tune and not find_spec("torch"):
        raise InputError('--tune needs PyTorch. In streamer\'s folder, run: pip install ".[tune]"')
    data, unseen = prepare(read_labelled(labelled)), None
    if tune:
        from streamer.learning.tune import tune as tune_network

        unseen = tune_network(data, recipe, tune_steps)
    trained = fit.train(data, recipe, unseen)
    atomic_write(out, trained.model)
    truth, guess = ([data.classes[i] for i in column] for column in (trained.truth, trained.guess))
    page = out.with_name(f"{out.name}.html")
    page.write_text(report.training_report(ModelFile(trained.model, out.name), truth, guess), encoding="utf-8")
    scores = label_scores(truth, guess)
    if as_json:
        options.print_json({"model": str(out), "report": str(page), "images": len(data.crops), "held_out": scores})
    else:
        click.echo(f"Wrote {out} ({len(data.classes)} classes, {len(data.crops):,} images) and its report, {page}.")
        click.echo("On {images:,} held-out images: accuracy {accuracy:.3f}, macro-F1 {macro_f1:.3f}.".format(**scores))


@click.command()
@click.argument("images", metavar="IMAGES...", nargs=-1, required=True, type=options.PATH)
@_model
@options.head
@options.as_json
def classify(images: tuple[Path, ...], model: str, prototypes: int | None, as_json: bool) -> None:
    """Label crops, and print CSV: file,label,probability,counted_as.

    IMAGES are image files, folders or zips.
    """
    from streamer.classifier.model import load_model
    from streamer.classifier.novelty import misfit
    from streamer.counting.files import classify_files
    from streamer.exports import sheets

    loaded, columns = load_model(model, prototypes), ("file", "label", "probability", "counted_as")
    batches = classify_files(images, loaded)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", write_through=False)  # type: ignore[union-attr]
    write = None if as_json else sheets.writer(sys.stdout, columns)
    judged = foreign = failed = 0
    for results, errors in batches:
        rows = [(name, *verdict[:3]) for name, verdict in results]
        if write:
            write(rows)
        for row in rows if as_json else ():
            options.print_json(dict(zip(columns, row, strict=True)))
        for error in errors:
            log.error("%s", error)
        judged, failed = judged + len(rows), failed + len(errors)
        foreign += sum(verdict.foreign for _, verdict in results)
    if reason := misfit(foreign, judged):
        log.warning("%s", reason)
    if failed:
        raise InputError(f"{failed} of {failed + judged} files could not be read.")


@click.command()
@click.argument("labelled", metavar="LABELLED...", nargs=-1, required=True, type=options.PATH)
@_model
@options.head
@click.option(
    "--plot", type=options.FILE, default="confusion.png", show_default=True, help="The confusion plot to write."
)
@options.as_json
def evaluate(labelled: tuple[Path, ...], model: str, prototypes: int | None, plot: Path, as_json: bool) -> None:
    """Score a model on labelled crops that it was not trained on."""
    from streamer.classifier.model import Model, load_model
    from streamer.learning import evaluate as scoring
    from streamer.learning.labelled import read_labelled
    from streamer.learning.report import confusion_plot

    check_folder(plot)
    chosen, data = load_model(model, prototypes), read_labelled(labelled)
    if strangers := sorted(set(data.labels) - set(chosen.card.classes)):
        log.warning(
            "The model lacks %d of the classes, which count as errors: %s", len(strangers), ", ".join(strangers[:8])
        )
    heads, result = [], {}
    for head in chosen.card.heads:
        verdicts, cost = scoring.classify_all(Model(chosen.file, head.prototypes), data.crops)
        scores = scoring.scores(data.labels, verdicts)
        brief = {key: scores[key] for key in ("accuracy", "macro_f1")}
        heads.append({"prototypes": head.prototypes, **brief, "us_per_image": round(cost, 1)})
        if head is chosen.head:
            result = (
                {"model": chosen.hash, "prototypes": head.prototypes} | scores | {"heads": heads, "plot": str(plot)}
            )
            picture = confusion_plot(data.labels, [str(verdict.label) for verdict in verdicts])
    if as_json:
        options.print_json(result)
    else:
        from rich.console import Console

        from streamer.cli.display import scores_view

        Console().print(scores_view(result))
    plot.write_bytes(picture)


@click.command()
@click.argument("description", type=options.FILE)
@_out
def wrap(description: Path, out: Path) -> None:
    """Make a model of your own ONNX classifier, described in a TOML file."""
    from streamer.learning.recipe import wrap_classifier

    check_folder(out)
    atomic_write(out, wrap_classifier(description))
    click.echo(f"Wrote {out}.")


@click.command()
@click.argument("model", metavar="M")
def describe(model: str) -> None:
    """Print a model's hash, classes, heads, instrument and credit as JSON."""
    from streamer.classifier.model import load_model

    loaded = load_model(model)
    card = loaded.card
    kept = {
        name: getattr(card, name)
        for name in ("format", "descriptors", "domain", "credit", "classes", "images", "worms")
    }
    options.print_json({"model": loaded.hash, "prototypes": [head.prototypes for head in card.heads]} | kept)
