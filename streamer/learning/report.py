"""The confusion plot, and the page that `train` writes beside a model."""

import base64
import io
import warnings
from collections.abc import Sequence
from html import escape

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from streamer.base.records import Json
from streamer.classifier.file import ModelFile
from streamer.learning.dataset import THIN
from streamer.learning.evaluate import label_scores

_STYLE = (
    "body{font:15px system-ui;margin:2em auto;max-width:75em;padding:0 1em}table{border-collapse:collapse;width:100%}"
    "td,th{border-bottom:1px solid #ddd;padding:.3em .7em;text-align:left}td img{max-height:64px;margin:2px}"
    "body>img{max-width:100%}"
)


def confusion_plot(truth: Sequence[str], guess: Sequence[str]) -> bytes:
    """A PNG of what each true class was called, as shares of that class."""
    names = sorted({*truth, *guess})
    side = min(4 + 0.16 * len(names), 30)
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    file = io.BytesIO()
    with warnings.catch_warnings():
        # Neither a single class nor a name in a script that the font lacks is a fault.
        warnings.simplefilter("ignore", UserWarning)
        shares = confusion_matrix(truth, guess, labels=names, normalize="true")
        figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=1), label="share of the true class", shrink=0.6)
        text: Json = {"fontsize": 10 if len(names) < 30 else 7, "parse_math": False}
        axes.set_xticks(np.arange(len(names)), [name[:30] for name in names], rotation=90, **text)
        axes.set_yticks(np.arange(len(names)), [name[:30] for name in names], **text)
        axes.set(xlabel="labelled by the model as", ylabel="true class")
        figure.savefig(file, format="png", dpi=100)
    return file.getvalue()


def training_report(model: ModelFile, truth: Sequence[str], guess: Sequence[str]) -> str:
    card, scores = model.card, label_scores(truth, guess)
    rows = []
    for number, name in enumerate(card.classes):
        own = [f"prototypes/{i}.png" for i, label in enumerate(card.prototype_classes) if label == number]
        pictures = "".join(_image(model[member], name) for member in own if member in model.members)
        held = scores["classes"].get(name, {})
        figures = [f"{held[key]:.2f}" if held.get("images") else "" for key in ("precision", "recall")]
        thin = " <b>too thin</b>" if card.images[number] < THIN else ""
        rows.append("<tr><td>" + "<td>".join([escape(name), f"{card.images[number]}{thin}", *figures, pictures]))
    return (
        f'<!doctype html><meta charset="utf-8"><title>{escape(model.name)}</title><style>{_STYLE}</style>'
        f"<h1>{escape(model.name)}</h1><p>On {scores['images']} held-out images: accuracy {scores['accuracy']:.3f},"
        f" macro-F1 {scores['macro_f1']:.3f}. Images from another day or place will score lower."
        f" A class with under {THIN} images is too thin to trust.</p>"
        f"<table><tr><th>Class<th>Images<th>Precision<th>Recall<th>Prototypes{''.join(rows)}</table>"
        f"<h2>Confusions</h2>{_image(confusion_plot(truth, guess), 'Confusion plot')}"
    )


def _image(png: bytes, text: str) -> str:
    return f'<img alt="{escape(text)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
