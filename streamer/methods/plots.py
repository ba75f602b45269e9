"""The two plots, as PNG files."""

import io
from typing import Any

from matplotlib.figure import Figure

from streamer.base.records import Json

_LEVELS = {"mds": ":", "vectors": "--", "daemon": "-."}


def prototypes_plot(rows: list[Json]) -> bytes:
    """Accuracy against prototypes, with bars of one standard deviation, and lines for methods to hold it against."""
    axes, points = _axes(), [point for row in rows for point in row.get("by_prototypes", ())]
    for choice in dict.fromkeys(point["choice"] for point in points):
        columns = (
            [p[key] for p in points if p["choice"] == choice] for key in ("prototypes", "accuracy", "accuracy_sd")
        )
        axes.errorbar(*columns, marker="o", markersize=4, capsize=2, elinewidth=0.7, label=choice)
    for row in rows:
        if row["method"] in _LEVELS and row["accuracy"] is not None:
            axes.axhline(row["accuracy"], color="0.35", linewidth=1, ls=_LEVELS[row["method"]], label=row["method"])
    sizes = sorted({point["prototypes"] for point in points})
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, map(str, sizes))
    axes.set(xlabel="prototypes", ylabel="accuracy")
    return _png(axes)


def roc_plot(scores: Json) -> bytes:
    axes = _axes()
    for name in ("ideal", "estimated"):
        curve = scores[name]
        label = f"{name} p = {curve['p']}: {curve['equal_error_accuracy']:.1%} at equal error"
        axes.plot(curve["false_positive_rates"], curve["true_positive_rates"], label=label)
    axes.plot(scores["false_positive_rate"], scores["true_positive_rate"], "ko", label="the detector as saved")
    axes.plot((0, 1), (1, 0), color="0.6", linewidth=1, linestyle=":")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    return _png(axes)


def _axes() -> Any:
    axes = Figure((6, 4), layout="constrained").subplots()
    axes.grid(color="0.92")
    return axes


def _png(axes: Any) -> bytes:
    axes.legend(loc="lower right", fontsize=9)
    file = io.BytesIO()
    axes.figure.savefig(file, format="png", dpi=100)
    return file.getvalue()
