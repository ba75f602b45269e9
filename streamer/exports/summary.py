"""Plain text of a few kilobytes, for a satellite link."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from streamer.exports.bins import bins, usual_bin_s
from streamer.exports.overview import Kind, Line, Overview, Pool, line_of
from streamer.exports.pages import figure
from streamer.exports.selection import Selection, iso
from streamer.exports.sheets import one_line

MOST_BYTES = 4000
_POOLS_BYTES, _CLASSES, _BINS = 2200, 15, 16


def write(selection: Selection, path: Path) -> int:
    overview = Overview(selection)
    frames = ", ".join(f"{count} {outcome}" for outcome, count in overview.frames.items() if count)
    head = [
        _short(selection.metadata.title or "Plankton summary", 100),
        f"{iso(overview.start)} to {iso(overview.end)}, {_short(selection.software)}",
        f"Runs: {len(overview.run_ids)}. Objects: {overview.objects}. Litres imaged: {_plain(overview.litres)}.",
        f"Frames: {frames}.",
    ]
    if overview.alerts:
        head.append(f"Alerts: {', '.join(f'{_short(kind)} x{count}' for kind, count, *_ in overview.alerts[:6])}.")
    most = max(3, _CLASSES // len(overview.pools))
    pools = _fitting(["\n".join(_pool(kind, pool, most)) for kind, pool in overview.pools.items()], _POOLS_BYTES)
    if left := len(overview.pools) - len(pools):
        pools.append(f"\n{left} more sets of instrument, model and dilution are left out.")
    text = "\n".join([*head, *pools, "", "Latest bins: start, run, position, litres, objects, per litre; commonest"])
    latest = _fitting([_line(line) for line in _latest(selection, overview)], MOST_BYTES - _size(text))
    path.write_bytes("".join(f"{line}\n" for line in (text, *reversed(latest))).encode())
    return len(overview.run_ids)


def _latest(selection: Selection, overview: Overview) -> list[Line]:
    """The newest first. They are runs, unless there is only one or other bins were asked for."""
    choice = selection.choice
    by = choice.binning("run" if len(overview.lines) > 1 else "time")
    bin_s = choice.bin_s or (usual_bin_s(selection, _BINS) if by == "time" else None)
    lines = overview.lines if by == "run" else (line_of(selection, each) for each in bins(selection, by, bin_s))
    return heapq.nlargest(MOST_BYTES // 40, lines, key=lambda line: (line.start, line.layer or ()))


def _pool(kind: Kind, pool: Pool, most: int) -> Iterator[str]:
    body = pool.total.body
    yield ""
    yield (
        f"{_short(kind.source)}, {len(pool.runs)} run(s), model {kind.model or 'none'}"
        f"{' (does not fit)' * bool(kind.misfit)}"
        f"{f', dilution {kind.dilution:g}' if kind.dilution else ''}: predicted count, per litre imaged (95% interval)"
    )
    if "reason" in body:
        yield f" No concentration: {_short(body['reason'], 80)}"
    rows: list[tuple[Any, ...]] = [("all", body["objects"], body["per_litre"], *(body["per_litre_95"] or (None, None)))]
    counted = [row for row in pool.rows if row.kind != "label"]
    rows += [(f"{_short(row.name)}{' (group)' * (row.kind == 'group')}", *row[2:6]) for row in counted[:most]]
    for name, count, value, low, high in rows:
        yield f" {name} {count}" + f", {_plain(value)} ({_plain(low)}-{_plain(high)})" * (value is not None)
    if others := [row.count or 0 for row in counted[most:] if row.kind == "class"]:
        yield f" {len(others)} other classes {sum(others)}"


def _line(line: Line) -> str:
    body = line.body
    names = " ".join(_short(name, 24) for name in (line.run, line.station) if name)
    names += " {:g}-{:g} m".format(*line.layer) if line.layer else ""
    position = "{:.3f} {:.3f}".format(*line.position) if line.position else "-"
    litres = _plain(body["volume_ml"] and body["volume_ml"] / 1000)
    commonest = ", ".join(f"{_short(row.name, 20)} {row.count}" for row in line.commonest)
    figures = f"{litres}, {body['objects']}, {_plain(body['per_litre'])}"
    return f"{iso(line.start)[:19]}, {names}, {position}, {figures}; {commonest}"


def _plain(value: float | None) -> str:
    """Commas part the fields here."""
    return figure(value).replace(",", "")


def _fitting(texts: Sequence[str], room: int) -> list[str]:
    return [text for text, used in zip(texts, accumulate(map(_size, texts)), strict=True) if used <= room]


def _size(text: str) -> int:
    return len(text.encode()) + 1


def _short(words: str, most: int = 40) -> str:
    """Names often differ only at one end."""
    words = one_line(words)
    return words if len(words) <= most else f"{words[: most // 2]}~{words[1 - most // 2 :]}"
