"""The report's plots, as SVG. No user's text goes into one: the page captions them."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates, ticker
from matplotlib.figure import Figure

_INK = "#14637d"
COLOURS = {"processed": "#9cc7d6", "unusable": "#8a8a8a", "shed": "#e69f00", "rejected": "#9b4f96", "lost": "#c8321e"}


class Step(NamedTuple):
    """A concentration and its interval, from one time or depth to another."""

    start: float
    end: float
    value: float | None
    low: float | None
    high: float | None


def data_uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def series(steps: Sequence[Step], start: float, end: float) -> str:
    axes = _axes(5.2, 1.9, None, "per litre")
    edges, value, low, high = _stairs(steps)
    axes.fill_between(_days(edges), low, high, color=_INK, alpha=0.2, linewidth=0)
    axes.plot(_days(edges), value, color=_INK, linewidth=1)
    # A short sample in a long cruise would be too narrow to see.
    brief = [s for s in steps if s.end - s.start < (end - start) / 500 and s.value is not None]
    axes.plot(_days([step.start for step in brief]), [step.value for step in brief], ".", color=_INK, markersize=3)
    axes.set_ylim(bottom=0)
    return _timed(axes, start, end)


def profile(steps: Sequence[Step]) -> str:
    axes = _axes(2.6, 2.9, "per litre", "depth, m")
    edges, value, low, high = _stairs(steps)
    axes.fill_betweenx(edges, low, high, color=_INK, alpha=0.2, linewidth=0)
    axes.plot(value, edges, color=_INK, linewidth=1)
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    return _svg(axes)


def coverage(frames: Mapping[tuple[float, float], Mapping[str, int]], start: float, end: float) -> str:
    """Each outcome's share of the frames in each stretch of time."""
    axes = _axes(10.4, 1.9, None, "% of frames")
    spans = np.array(list(frames), float)
    spans[:, 1] = np.maximum(spans[:, 1], spans[:, 0] + (end - start) / 500)
    counts = np.array([[each[outcome] for outcome in COLOURS] for each in frames.values()], float)
    shares, below = 100 * counts / counts.sum(axis=1, keepdims=True), np.zeros(len(spans))
    for colour, share in zip(COLOURS.values(), shares.T, strict=True):
        if share.any():
            edges, bottom, top, _ = _stairs(
                [Step(a, b, c, c + d, 0) for (a, b), c, d in zip(spans, below, share, strict=True)]
            )
            axes.fill_between(_days(edges), bottom, top, color=colour, linewidth=0)
        below = below + share
    axes.set_ylim(0, 100)
    return _timed(axes, start, end)


def track(points: Sequence[tuple[float, float, float | None]]) -> str:
    """Latitude, longitude and concentration."""
    axes = _axes(5.2, 3.4, "degrees east", "degrees north")
    lat, lon, value = np.array(points, float).T
    lon = lon % 360 if np.ptp(lon % 360) < np.ptp(lon) - 1 else lon  # across the date line
    axes.plot(lon, lat, ".", color="#bbb", markersize=2, zorder=0)
    if np.isfinite(value).any():
        axes.figure.colorbar(axes.scatter(lon, lat, c=value, s=14, vmin=0), label="objects per litre")
    axes.set_aspect(1 / max(math.cos(math.radians(lat.mean())), 0.1), adjustable="datalim")
    axes.ticklabel_format(useOffset=False)
    axes.locator_params(nbins=5)
    return _svg(axes)


def spectrum(sizes: Mapping[tuple[float, float], int]) -> str:
    axes = _axes(5.2, 3.4, "equivalent diameter, µm", "objects")
    low, high = np.array(list(sizes)).T
    axes.bar(low, list(sizes.values()), high - low, align="edge", color=_INK, alpha=0.6, edgecolor="white")
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    return _svg(axes)


def _stairs(steps: Sequence[Step]) -> Any:
    """Four arrays to draw, broken wherever there is a gap."""
    points: list[tuple[float | None, ...]] = []
    reached = math.inf
    for start, end, *figures in sorted(steps, key=lambda step: step.start):
        if start > reached + 1e-3:
            points.append((reached, None, None, None))
        points += [(start, *figures), (end, *figures)]
        reached = end
    return np.array(points, float).T


def _days(seconds: Any) -> Any:
    return np.asarray(seconds, float) / 86_400


def _axes(width: float, height: float, across: str | None, up: str) -> Any:
    axes = Figure((width, height), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    return axes


def _timed(axes: Any, start: float, end: float) -> str:
    margin = (end - start) / 100
    axes.set_xlim(_days([start - margin, end + margin]))
    locator = dates.AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return _svg(axes)


def _svg(axes: Any) -> str:
    file = io.BytesIO()
    axes.figure.savefig(file, format="svg", metadata={"Date": None})
    return data_uri("svg+xml", file.getvalue())
