"""The `teach` command."""

from pathlib import Path

import click

from streamer.base.atomic import atomic_write
from streamer.base.records import Json
from streamer.base.text import printable
from streamer.cli import options


@click.command()
@click.argument("folder", metavar="DIR", type=options.FOLDER)
@click.option("--model", metavar="M", help="The model to extend: a file, or `flowcam`.  [default: make a first one]")
@options.as_json
def teach(folder: Path, model: str | None, as_json: bool) -> None:
    """Teach a model the labels that people gave in a data folder, and compare it with the old one.

    The new model is written to DIR/models. Nothing uses it until you say so.
    """
    from streamer.classifier.model import load_model
    from streamer.learning.teaching import retrain

    new, comparison = retrain.teach(folder, load_model(model) if model else None)
    path = folder.resolve() / "models" / f"{new.hash}.model"
    path.parent.mkdir(exist_ok=True)
    atomic_write(path, new.file.data)
    result: Json = {"model": new.hash, "path": str(path)} | comparison
    if as_json:
        options.print_json(result)
        return
    lines = [f"Wrote {result['path']} ({len(result['classes'])} classes, from {result['labels']:,} labels)."]
    if result["held_out"]:
        lines.append(f"On {result['held_out']:,} held-out labels:")
        lines += [_score(which, result[which]) for which in ("old", "new") if result[which]]
    for line in lines + result["notes"]:
        click.echo(printable(line))


def _score(which: str, score: Json) -> str:
    return f"  {which} model: accuracy {score['accuracy']:.3f}, macro-F1 {score['macro_f1']:.3f}"
