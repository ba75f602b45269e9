"""The checks behind `streamer check`. One failing never hides the next."""

import datetime
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import zmq

from streamer.base import wire
from streamer.base.config import Instrument, Sensors, Settings
from streamer.base.errors import InputError
from streamer.base.overrides import Overrides
from streamer.base.sockets import Listener
from streamer.counting.recorder import describe_exposure
from streamer.daemon import setup
from streamer.daemon.receiver import subscribe
from streamer.daemon.setup import DaemonSetup
from streamer.sources.sensors import SensorLog
from streamer.sources.simulator import Simulator
from streamer.sources.video import raw_fields
from streamer.store import process as offline
from streamer.store.folder import Folder
from streamer.store.format1 import is_format1
from streamer.store.schema import DATABASE
from streamer.web.server import listen

_LISTEN_S = 3.0
_LEAST_FREE_GB = 1.0
_EARLIEST = datetime.date(2027, 1, 1)

Level = Literal["ok", "warning", "problem"]
_Results = Iterator[tuple[Level, str]]


class CheckResult(NamedTuple):
    level: Level
    subject: str
    message: str


def preflight(path: Path | None, flags: dict[str, Any]) -> Iterator[CheckResult]:
    try:
        found, problems = setup.examine(path, flags)
    except (InputError, OSError) as error:
        found, problems = setup.examine(None, flags)
        problems.insert(0, str(error))
    yield from (CheckResult("problem", "settings", problem) for problem in problems)
    if not problems:
        yield CheckResult("ok", "settings", "valid")
    settings = found.settings
    checks: list[tuple[str, Callable[[], _Results]]] = [
        ("model", partial(_model, found)),
        ("disk", partial(_disk, settings)),
        ("clock", _clock),
        ("publish", partial(_publish, settings)),
        ("http", partial(_http, settings)),
        *(("feed", partial(_feed, found, address)) for address in settings.feed),
        *(
            ("sensors", partial(_sensor, settings, kind, a))
            for kind in ("nmea", "tsg")
            for a in getattr(settings.sensors, kind)
        ),
        ("speed", partial(_speed, found)),
    ]
    for subject, check in checks:
        try:
            yield from (CheckResult(level, subject, message) for level, message in check())
        except Exception as error:  # whatever goes wrong is the finding
            yield CheckResult("problem", subject, str(error))


def _model(found: DaemonSetup) -> _Results:
    if found.model:
        yield "ok", f"{found.model.hash}, {len(found.model.card.classes)} classes"
    elif not found.settings.model:
        yield "warning", "none is given, so every object will count as unknown"


def _disk(settings: Settings) -> _Results:
    folder = Path(settings.data).resolve()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"The data folder {folder} cannot be written to: {error.strerror}.") from error
    if (folder / DATABASE).exists() and not is_format1(folder):
        with Folder(folder) as opened:
            opened.runs()
    free = shutil.disk_usage(nearest).free / 1e9
    level: Level = "problem" if free < _LEAST_FREE_GB else "warning" if free < settings.picture_quota_gb else "ok"
    yield level, f"{free:.1f} GB free for {folder}; pictures may take {settings.picture_quota_gb:g} GB"


def _clock() -> _Results:
    now = datetime.datetime.now(datetime.UTC)
    wrong = now.date() < _EARLIEST
    remark = ", which is before this software was made" * wrong
    yield "problem" if wrong else "ok", f"{now:%Y-%m-%d %H:%M:%S} UTC{remark}"


def _publish(settings: Settings) -> _Results:
    Listener(settings.publish, 1, 0, settings.curve.secret_key, settings.curve.allowed_keys).close()
    yield "ok", f"{settings.publish} is free"


def _http(settings: Settings) -> _Results:
    if settings.http.lower() != "off":
        listen(settings.http).close()
        yield "ok", f"{settings.http} is free"


def _feed(found: DaemonSetup, address: str) -> _Results:
    with zmq.Context() as context, subscribe(context, address, found.settings.curve) as socket:
        if not socket.poll(int(1000 * _LISTEN_S)):
            question = "Is the camera or `streamer feed` running?"
            yield "warning", f"nothing came from {address} in {_LISTEN_S:g} s. {question}"
            return
        try:
            kind, header, _, fault = wire.parse(socket.recv_multipart())
        except wire.UnreadableError as error:
            raise InputError(f"{address} sends something unreadable: {error}") from error
    if fault:
        raise InputError(f"{address} sends frames that would be rejected: {fault}")
    if kind not in ("frame", "rois"):
        yield "ok", f"{address} is alive, and has nothing new to send"
        return
    Overrides(found.settings.instrument_for(header.source)).apply(header)
    words = f"{header.source} sends to {address}; {describe_exposure(header.volume_ml)}"
    yield "ok" if header.volume_ml else "warning", words
    if abs(ahead := (header.time or 0) - time.time()) > 60:
        yield "warning", f"its clock is {abs(ahead):,.0f} s {'ahead of' if ahead > 0 else 'behind'} this computer's"
    if found.model and (misfit := found.model.wrong_scale(header.pixel_size)):
        yield "problem", misfit


def _sensor(settings: Settings, kind: str, address: str) -> _Results:
    alone = msgspec.structs.replace(settings.sensors, **({"nmea": [], "tsg": []} | {kind: [address]}))
    with closing(SensorLog(alone)) as sensors:
        deadline = time.monotonic() + _LISTEN_S
        while not sensors.readings and time.monotonic() < deadline:
            time.sleep(0.05)
        trouble = "".join(f"; {count} × {text}" for text, count in sensors.problems.items())
        words = f"{address} gives {'readings' if sensors.readings else 'no reading'}{trouble}"
        yield "ok" if sensors.readings else "problem", words


def _speed(found: DaemonSetup) -> _Results:
    """One-megapixel frames with ten organisms each, through the pipeline and onto a disk."""
    simulator = Simulator(0)
    simulator.run = "speed test"
    pool = [raw_fields(simulator.crowd(10)[0]) for _ in range(16)]
    count, simulator.shared = 240, {}
    frames = (simulator.message("frame", seq, time=seq / 30, **pool[seq % len(pool)]) for seq in range(count))
    settings = msgspec.structs.replace(
        found.settings, instrument=Instrument(), sources={}, sensors=Sensors(), groups={}, workers=1
    )
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        (counts,) = offline.process(frames, settings, found.model, Path(folder))
        seconds = time.perf_counter() - start
    yield "ok", f"{count / seconds:,.0f} frames and {counts['objects'] / seconds:,.0f} objects a second at 1280×960"
