"""Counts and status as people read them."""

from collections.abc import Mapping

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from streamer.base.records import Json
from streamer.base.text import figure, printable


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def table(*headings: str) -> Table:
    grid = Table(box=None, header_style="bold", pad_edge=False)
    for number, heading in enumerate(headings):
        grid.add_column(heading, justify="right" if number else "left", overflow="fold")
    return grid


def counts_view(body: Json, most: int | None = None, truth: Mapping[str, float] | None = None) -> RenderableType:
    """The classes that were seen, the commonest first."""
    frames = ", ".join(f"{count:,} {outcome}" for outcome, count in body["frames"].items() if count)
    volume = "no volume" if body["volume_ml"] is None else f"{figure(body['volume_ml'])} mL"
    part = f", part {body['part']}" if body["part"] > 1 else ""
    pictured = f" ({body['with_picture']:,} with a picture)" * (body["with_picture"] < body["objects"])
    lines: list[RenderableType] = [
        plain(f"{body['source']} / {body['run']}{part}", "bold"),
        plain(f"{body['objects']:,} objects{pictured}, {volume}; frames: {frames or 'none'}"),
    ]
    if body["per_litre"] is not None:
        diluted = f", after a dilution of {body['dilution']:g}" if "dilution" in body else ""
        lines.append(
            plain(f"{figure(body['per_litre'])} per litre, {figure(body['per_litre'] / 1000)} per mL{diluted}")
        )

    rows = sorted(body["classes"].items(), key=lambda item: -item[1]["count"])
    rows = [(name, row) for name, row in rows if row["count"]]
    extra = {"corrected": "corrected_per_litre"} if rows and "corrected_per_litre" in rows[0][1] else {}
    grid = table("class", "count", "per litre", "95% interval", *extra, *(["simulated"] if truth else []))
    for name, row in [*rows[:most], *body.get("groups", {}).items()]:
        interval = " to ".join(map(figure, row["per_litre_95"])) if row["per_litre_95"] else "-"
        cells = [figure(row[key]) for key in extra.values()] + ([figure(truth.get(name))] if truth else [])
        grid.add_row(plain(name), f"{row['count']:,}", figure(row["per_litre"]), interval, *cells)
    lines += [grid] if rows else []
    if most is not None and len(rows) > most:
        lines.append(plain(f"and {len(rows) - most} more classes", "dim"))

    remarks = [f"No concentration: {body['reason']}"] if "reason" in body else []
    remarks += [body["misfit"]] if "misfit" in body and body["misfit"] not in body["notes"] else []
    remarks += [f"{body['suspects']:,} of the counted crops may show something stuck"] * bool(body["suspects"])
    remarks += [f"{count:,} not counted: {rule.replace('_', ' ')}" for rule, count in body["left_out"].items()]
    remarks += [f"{count:,} × {text}" for text, count in (body["problems"] | body.get("sensor_problems", {})).items()]
    return Group(*lines, *(plain(f"• {text}", "dim") for text in [*remarks, *body["notes"]][:most]))


def status_view(status: Json) -> RenderableType:
    feeds = ", ".join(f"{feed['address']} is {feed['state']}" for feed in status["feeds"])
    rates = f"{status['frames_per_s']:.0f} frames/s, {status['objects_per_s']:.0f} objects/s"
    disk = f"{figure((status['disk_free_bytes'] or 0) / 1e9)} GB free" if status["stored"] else "NOT STORING"
    lines = [
        plain(f"Feed {feeds}; model {status['model'] or 'none'}; {disk}"),
        plain(
            f"{rates}, lag {status['lag_s']:.2f} s, {status['shed_share']:.0%} shed, {status['unreadable']} unreadable"
        ),
    ]
    return Group(
        *lines, *(plain(f"ALERT {alert['kind']}: {alert['message']}", "bold red") for alert in status["alerts"])
    )


def scores_view(scores: Json) -> RenderableType:
    classes, heads = (
        table("class", "images", "precision", "recall", "F1"),
        table("prototypes", "accuracy", "macro-F1", "µs an image"),
    )
    for name, row in scores["classes"].items():
        classes.add_row(plain(name), str(row["images"]), *(f"{row[key]:.3f}" for key in ("precision", "recall", "f1")))
    for head in scores["heads"]:
        heads.add_row(
            str(head["prototypes"]), f"{head['accuracy']:.3f}", f"{head['macro_f1']:.3f}", f"{head['us_per_image']:.0f}"
        )
    summary = (
        f"{scores['images']:,} images: accuracy {scores['accuracy']:.3f}, macro-F1 {scores['macro_f1']:.3f}, "
        f"{scores['unknown_share']:.1%} unknown, calibration error {scores['calibration_error']:.3f}"
    )
    return Group(classes, "", heads, "", plain(summary, "bold"), plain(f"The confusion plot is {scores['plot']}."))
