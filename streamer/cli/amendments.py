"""A run's amendments, as programs and as people read them."""

from collections.abc import Iterator

import msgspec

from streamer.base.records import Json
from streamer.base.text import iso
from streamer.base.wire import VERSION
from streamer.store.amendments import in_words
from streamer.store.query import Query
from streamer.store.run import Run
from streamer.store.selection import Selection


def history(run: Run, notes: list[tuple[float, str]]) -> Json:
    """With the run's totals as they now stand."""
    totals = [
        found.body(names=False) for found in Selection(run.folder, Query(), [run]).bins_of(run, "run", None, ["counts"])
    ]
    (start, end), shift = run.extent or (None, None), run.amendment.shift_s
    return {"v": VERSION, "source": run.source, "run": run.name, "start": start, "end": end} | {
        "objects": sum(total["objects"] for total in totals),
        "volume_ml": float(f"{sum(total['volume_ml'] or 0 for total in totals):.10g}") or None,
        "excluded": [[first + shift, last + shift] for first, last in run.amendment.excluded],
        "amendment": msgspec.to_builtins(run.amendment),
        "history": [each._asdict() for each in run.history],
        "notes": [{"time": time, "text": words} for time, words in notes],
    }


def lines(body: Json) -> Iterator[str]:
    yield f"{body['source']} / {body['run']}"
    events = [(note["time"], f"note: {note['text']}") for note in body["notes"]]
    for each in body["history"]:
        said = in_words(each["given"])
        events.append((each["time"], f"{said} ({each['why']})" if each["why"] else said))
    yield from (f"  {iso(time // 1)}  {words}" for time, words in sorted(events))
    volume = "no volume" if body["volume_ml"] is None else f"{body['volume_ml']:,.6g} mL"
    extent = "" if body["start"] is None else f", from {iso(body['start'])} to {iso(body['end'])}"
    yield f"  Now {body['objects']:,} objects, {volume}{extent}"
    yield from (f"  Excluded from {iso(first)} to {iso(last)}" for first, last in body["excluded"])
