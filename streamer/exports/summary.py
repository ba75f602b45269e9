"""Plain text of a few kilobytes, for a satellite link."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from streamer.base.text import figure, iso
from streamer.exports.metadata import Metadata
from streamer.exports.overview import Overview, PooledTotal, SampleLine, line_of
from streamer.exports.sheets import one_line
from streamer.store.bins import CLASS_COLUMNS
from streamer.store.selection import Selection

MOST_BYTES = 4000
_POOLS_BYTES, _CLASSES, _BINS = 2200, 15, 16


def write(selection: Selection, metadata: Metadata, path: Path) -> int:
    overview = Overview(selection)
    frames = ", ".join(f"{count} {outcome}" for outcome, count in overview.frames.items() if count)
    head = [
        _short(metadata.title or "Plankton summary", 100),
        f"{iso(overview.start)} to {iso(overview.end)}, {_short(selection.folder.software())}",
        f"Runs: {len(overview.run_ids)}. Objects: {overview.objects}. Litres sampled: {_plain(overview.litres)}.",
        f"Frames: {frames}.",
    ]
    if overview.alerts:
        head.append(f"Alerts: {', '.join(f'{_short(kind)} x{count}' for kind, count, *_ in overview.alerts[:6])}.")
    most = max(3, _CLASSES // len(overview.totals))
    pools = _fitting(["\n".join(_total(total, most)) for total in overview.totals], _POOLS_BYTES)
    if left := len(overview.totals) - len(pools):
        pools.append(f"\n{left} more sets of instrument, model and settings are left out.")
    text = "\n".join([*head, *pools, "", "Latest bins: start, run, position, litres, objects, per litre; commonest"])
    latest = _fitting([_line(line) for line in _latest(selection, overview)], MOST_BYTES - _size(text))
    path.write_bytes("".join(f"{line}\n" for line in (text, *reversed(latest))).encode())
    return len(overview.run_ids)


def _latest(selection: Selection, overview: Overview) -> list[SampleLine]:
    """The newest first. They are runs, unless there is only one or other bins were asked for."""
    choice = selection.query
    by = choice.binning("run" if len(overview.lines) > 1 else "time")
    bin_s = choice.bin_s or (selection.usual_bin_s(_BINS) if by == "time" else None)
    bins = (line_of(selection, each) for each in selection.each_bin(by, bin_s, ("counts", "fixes")))
    lines = overview.lines if by == "run" else bins
    return heapq.nlargest(MOST_BYTES // 40, lines, key=lambda line: (line.start, line.layer or ()))


def _total(total: PooledTotal, most: int) -> Iterator[str]:
    body = total.body
    yield ""
    yield (
        f"{_short(total.source)}, {total.runs} run(s), model {body['model'] or 'none'}"
        f"{' (does not fit)' * ('misfit' in body)}: predicted count, per litre (95% interval)"
    )
    if "reason" in body:
        yield f" No concentration: {_short(body['reason'], 80)}"
    counted = [row for row in total.rows if row["kind"] != "label"]
    rows: list[Any] = [("all", body["objects"], body["per_litre"], *(body["per_litre_95"] or (None, None)))]
    for row in counted[:most]:
        rows.append((f"{_short(row['name'])}{' (group)' * (row['kind'] == 'group')}", *map(row.get, CLASS_COLUMNS[:4])))
    for name, count, value, low, high in rows:
        yield f" {name} {count:.0f}" + f", {_plain(value)} ({_plain(low)}-{_plain(high)})" * (value is not None)
    if others := [row["count"] for row in counted[most:] if row["kind"] == "class"]:
        yield f" {len(others)} other classes {sum(others):.0f}"


def _line(line: SampleLine) -> str:
    body = line.body
    names = " ".join(_short(name, 24) for name in (line.run, line.station) if name)
    names += " {:g}-{:g} m".format(*line.layer) if line.layer else ""
    position = "{:.3f} {:.3f}".format(*line.position) if line.position else "-"
    litres = _plain(body["sampled_ml"] and body["sampled_ml"] / 1000)
    commonest = ", ".join(f"{_short(row['name'], 20)} {row['count']:.0f}" for row in line.commonest)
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
