"""The messages that are published."""

from collections.abc import Sequence

from streamer import __version__
from streamer.base.records import UNKNOWN, Json, Organism
from streamer.base.wire import VERSION
from streamer.counting.facts import ClosedWindow, Part, RunState
from streamer.counting.figures import Figures


def counts(state: RunState, number: int, part: Part, closed: str | None, figures: Figures) -> Json:
    body = _identity(state, number, part.settings or {}) | {"time": state.windows.time, "final": closed is not None}
    return body | figures.body() | ({"closed": closed} if closed else {})


def why_ended(part: Part, following: Part) -> str:
    return "settings" if part.model == following.model else "model"


def window(state: RunState, closed: ClosedWindow, figures: Figures) -> Json:
    window, sensors, (lat, lon) = closed.window, figures.sensors(0), figures.positions[0] or (None, None)
    when = {"time": window.end, "start": window.start, "end": window.end, "final": True, "partial": window.partial}
    where = {"depth_m": sensors.pop("depth_m", None), "lat": lat, "lon": lon, "sensors": sensors}
    return _identity(state, window.part or 1, closed.settings) | when | where | figures.body()


def objects(organisms: Sequence[Organism], misfit: bool) -> Json:
    first, unnamed = organisms[0], {"counted_as": UNKNOWN} if misfit else {}
    identity = {"v": VERSION, "source": first.source, "run": first.run, "frame": first.frame, "time": first.time}
    return identity | {"objects": [organism._asdict() | unnamed for organism in organisms]}


def _identity(state: RunState, part: int, settings: Json) -> Json:
    names = {"v": VERSION, "source": state.source, "run": state.run, "part": part}
    return names | {"software": __version__, "settings": settings}
