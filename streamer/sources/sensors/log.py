"""Keeps sensor readings by time, and gives each frame the nearest ones."""

import threading
import time
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from streamer.base.config import Sensors
from streamer.base.errors import InputError
from streamer.base.wire import Header
from streamer.sources.sensors.ports import Port, is_live

# GPS counts weeks in ten bits, and an old receiver's date is that many weeks early.
_ROLLOVER_S = 1024 * 7 * 86_400
_MOST_LIVE_READINGS = 200_000
_DEFAULT_LATITUDE = 45.0


class _Readings:
    def __init__(self, names: Sequence[str]) -> None:
        self.times = array("d")
        self.columns = {name: array("d") for name in names}

    def add(self, at: float, values: dict[str, float]) -> None:
        index = bisect_left(self.times, at)
        self.times.insert(index, at)
        for name, column in self.columns.items():
            column.insert(index, values[name])

    def trim(self) -> None:
        if len(self.times) > _MOST_LIVE_READINGS:
            for column in (self.times, *self.columns.values()):
                del column[: _MOST_LIVE_READINGS // 2]

    def near(self, at: float, max_age_s: float) -> dict[str, float] | None:
        after = bisect_left(self.times, at)
        sides = [i for i in (after - 1, after) if 0 <= i < len(self.times) and abs(self.times[i] - at) <= max_age_s]
        if not sides:
            return None
        index = min(sides, key=lambda i: abs(self.times[i] - at))
        return {name: column[index] for name, column in self.columns.items()}


class SensorLog:
    """With `live`, log files are followed as they grow."""

    def __init__(self, settings: Sensors, live: bool = False) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._positions, self._water = _Readings(("lat", "lon")), _Readings(settings.tsg_columns)
        self._problems: Counter[str] = Counter()
        self._ports: list[Port] = []
        self.heard: dict[str, float] = {}  # the monotonic time of each sensor's last good reading
        try:
            for address in settings.nmea:
                self._listen(address, self._positions, live)
            for address in settings.tsg:
                self._listen(address, self._water, live)
        except InputError:
            self.close()
            raise

    @property
    def problems(self) -> dict[str, int]:
        with self._lock:
            return dict(self._problems)

    @property
    def readings(self) -> int:
        return len(self._positions.times) + len(self._water.times)

    def close(self) -> None:
        for port in self._ports:
            port.close()

    def place(self, header: Header) -> None:
        """Add position, water properties and depth to a header. What it already says stays."""
        at, age = header.time, self._settings.max_age_s
        if header.lat is None or header.lon is None:
            header.lat = header.lon = None
        elif header.lon > 180:
            header.lon -= 360
        if at is not None and self._settings.nmea and header.lat is None:
            with self._lock:
                fix = self._positions.near(at, age) or self._positions.near(at - _ROLLOVER_S, age)
            if fix:
                header.lat, header.lon = fix["lat"], fix["lon"]
            else:
                header.problems += (f"no position: no fix within {age:g} s of the frame",)
        if at is not None and self._settings.tsg:
            with self._lock:
                water = self._water.near(at, age)
            if water:
                # The hull's intake is not where a towed CTD is, so their names stay apart.
                header.sensors = {f"tsg_{name}": value for name, value in water.items()} | (header.sensors or {})
            else:
                header.problems += (f"no thermosalinograph reading within {age:g} s of the frame",)
        if header.depth_m is None and header.sensors and "pressure_dbar" in header.sensors:
            self._add_depth(header, header.sensors["pressure_dbar"])

    def _add_depth(self, header: Header, pressure: float) -> None:
        import gsw

        if not -1.4 <= pressure <= 12_000:
            header.problems += ("a pressure is out of range, so its frame has no depth",)
            return
        latitude = self._settings.latitude if header.lat is None else header.lat
        if latitude is None:
            latitude = _DEFAULT_LATITUDE
            header.notes += ("depth is from pressure at latitude 45, which errs by 0.3% at most: give --latitude",)
        header.depth_m = round(-float(gsw.z_from_p(pressure, latitude)), 4) + 0.0

    def _listen(self, address: str, series: _Readings, live: bool) -> None:
        # The NMEA library is slow to import, and most runs have no sensors.
        from streamer.sources.sensors import lines

        parse: Callable[[str], lines.Reading | None]
        parse = (
            lines.Nmea()
            if series is self._positions
            else partial(lines.thermosalinograph, columns=list(series.columns))
        )
        name = address if is_live(address) else Path(address).name

        def take(line: str) -> None:
            try:
                logged, record = lines.unstamp(line)
                if not record.strip(",; \t") or (reading := parse(record)) is None:
                    return
                # A receiver's own clock is used only where nobody else noted the time.
                at = logged if logged is not None else time.time() if is_live(address) else reading.time
                if at is None:
                    raise lines.BadLineError("a line has no date and time")
            except lines.BadLineError as error:
                with self._lock:
                    self._problems[f"{name}: {error}"] += 1
                return
            with self._lock:
                series.add(at, reading.values)
                self.heard[address] = time.monotonic()
                if live:
                    series.trim()

        if is_live(address) or live:
            self.heard[address] = time.monotonic()
        self._ports.append(Port(address, take, keep_reading=live))
        if not is_live(address) and not live and address not in self.heard:
            cause = next((f" ({problem})" for problem in self._problems if problem.startswith(name)), "")
            raise InputError(f"{address} holds no usable reading{cause}.")
