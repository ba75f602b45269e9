"""Lines of text from a log file, a UDP port or a serial port."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TextIO

from streamer.base.errors import InputError

log = logging.getLogger(__name__)
_WAIT_S = 0.2
_LONGEST_LINE = 4096


def is_live(address: str) -> bool:
    return address.startswith(("udp:", "serial:"))


class Port:
    """`udp:PORT`, `udp:HOST:PORT`, `serial:DEVICE[:BAUD]` or a path. A file is read whole before this returns."""

    def __init__(self, address: str, take: Callable[[str], None], keep_reading: bool) -> None:
        self._address, self._take = address, take
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        scheme, _, rest = address.partition(":")
        try:
            if scheme == "udp":
                lines = self._datagrams(_bind(rest.lstrip("/")))
            elif scheme == "serial":
                lines = self._serial(rest)
            else:
                file = Path(address).open(encoding="utf-8-sig", errors="replace")  # noqa: SIM115
                for line in file:
                    take(line)
                if not keep_reading:
                    file.close()
                    return
                lines = self._tail(file)
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(
                f"Sensor {address} cannot be opened: {getattr(error, 'strerror', None) or error}."
            ) from error
        self._thread = threading.Thread(target=self._pump, args=(lines,), name=address, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join()

    def _pump(self, lines: Iterator[str]) -> None:
        for line in lines:
            self._take(line)

    def _datagrams(self, port: socket.socket) -> Iterator[str]:
        with port:
            while not self._stop.is_set():
                try:
                    yield from port.recv(65_535).decode(errors="replace").splitlines()
                except (TimeoutError, ConnectionError):
                    continue

    def _serial(self, address: str) -> Iterator[str]:
        import serial

        device, _, baud = address.rpartition(":")
        device, baud = (device, baud) if baud.isdecimal() else (address, "4800")
        while not self._stop.is_set():
            # A USB adapter comes and goes.
            try:
                with closing(serial.Serial(device, int(baud), timeout=_WAIT_S)) as port:
                    line = b""
                    while not self._stop.is_set():
                        line += port.readline(_LONGEST_LINE)
                        if line.endswith(b"\n") or len(line) > _LONGEST_LINE:
                            yield line.decode(errors="replace")
                            line = b""
            except (OSError, ValueError) as error:
                log.warning("Sensor %s: %s", self._address, error)
                self._stop.wait(2)

    def _tail(self, file: TextIO) -> Iterator[str]:
        with file:
            line = ""
            while not self._stop.is_set():
                line += file.readline()
                if line.endswith("\n"):
                    yield line
                    line = ""
                else:
                    self._stop.wait(_WAIT_S)


def _bind(address: str) -> socket.socket:
    host, _, number = address.rpartition(":")
    where = host or "127.0.0.1", int(number)
    port = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        # Other programs aboard listen to the same broadcast.
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port.bind(where)
    except (OSError, OverflowError):
        port.close()
        raise
    port.settimeout(_WAIT_S)
    return port
