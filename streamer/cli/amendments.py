"""A run's amendments, as programs and as people read them."""

import datetime
from collections.abc import Iterator

import msgspec

from streamer.base.records import Json
from streamer.base.wire import VERSION
from streamer.store.run import Run

_WORDS = {
    "reset": "back to what was recorded",
    "volume_ml": "one exposure is {:g} mL",
    "total_volume_ml": "the whole run is {:g} mL",
    "volume_factor": "the volume is {:g} times the recorded one",
    "frame_ml": "a frame without a volume is {:g} mL",
    "um_per_px": "a pixel is {} µm",
    "scale_factor": "lengths are {:g} times the recorded ones",
    "dilution": "the dilution is {:g}",
    "shift_s": "the clock is moved by {:+,.10g} s",
    "date": "it began on {}",
}


def history(run: Run) -> Json:
    """With the run's totals as they now stand."""
    tallies, shift = run.totals().values(), run.amendment.shift_s
    start, end = run.extent or (None, None)
    volume = sum(tally.measured.amount for tally in tallies)
    return {"v": VERSION, "source": run.source, "run": run.name, "start": start, "end": end} | {
        "objects": sum(sum(tally.counts.values()) for tally in tallies),
        "volume_ml": float(f"{volume:.10g}") or None,
        "excluded": [[first + shift, last + shift] for first, last in run.amendment.excluded],
        "amendment": msgspec.to_builtins(run.amendment),
        "history": [each._asdict() for each in run.amendments()],
        "notes": [{"time": time, "text": words} for time, words in run.notes()],
    }


def lines(body: Json) -> Iterator[str]:
    yield f"{body['source']} / {body['run']}"
    events = [(note["time"], f"note: {note['text']}") for note in body["notes"]]
    for each in body["history"]:
        said = "; ".join(_said(each["given"] or each["change"]))
        events.append((each["time"], f"{said} ({each['why']})" if each["why"] else said))
    yield from (f"  {_utc(time)}  {words}" for time, words in sorted(events))
    volume = "no volume" if body["volume_ml"] is None else f"{body['volume_ml']:,.6g} mL"
    extent = "" if body["start"] is None else f", from {_utc(body['start'])} to {_utc(body['end'])}"
    yield f"  Now {body['objects']:,} objects, {volume}{extent}"
    yield from (f"  Excluded from {_utc(first)} to {_utc(last)}" for first, last in body["excluded"])


def _said(given: Json) -> Iterator[str]:
    yield from (words.format(given[name]) for name, words in _WORDS.items() if given.get(name) is not None)
    for name in ("include", "exclude"):
        for first, last in given.get(name, ()):
            yield f"{name} {'start' if first is None else _utc(first)} to {'end' if last is None else _utc(last)}"


def _utc(time: float) -> str:
    moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=time)
    return f"{moment.isoformat(timespec='seconds')}Z"
