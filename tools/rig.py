"""A real daemon in its own process, with a feed into it and a subscriber on it. The tools and the tests share it."""

import json
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import zmq

STREAMER = [sys.executable, "-m", "streamer"]
_HANDED_OUT: set[int] = set()
Json = dict[str, Any]


def free_address() -> str:
    """A loopback address that nothing is listening on, and that this process has not handed out before."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            if (port := probe.getsockname()[1]) not in _HANDED_OUT:
                _HANDED_OUT.add(port)
                return f"tcp://127.0.0.1:{port}"


def frame(image: np.ndarray, seq: int, **fields: Any) -> list[Any]:
    header = {"width": image.shape[1], "height": image.shape[0], "dtype": image.dtype.name} | fields
    return message("frame", seq, image.tobytes(), **header)


def message(kind: str, seq: int, *parts: bytes, **fields: Any) -> list[Any]:
    header = {"v": 1, "source": "cam", "run": "tow", "seq": seq, "time": 1.7e9 + seq / 10} | fields
    return [kind.encode(), json.dumps(header).encode(), *parts]


class Camera:
    """The instrument's side of a feed. It waits for room rather than drop, so that counts can be exact."""

    def __init__(self, bench: "Rig", address: str) -> None:
        self.address, self.socket = address, bench.socket(zmq.XPUB)
        self.socket.linger, self.socket.sndhwm, self.socket.sndtimeo = 0, 100, 30_000
        self.socket.setsockopt(zmq.XPUB_NODROP, 1)
        self.socket.setsockopt(zmq.XPUB_VERBOSE, 1)
        self.socket.bind(address)

    def await_subscriber(self, seconds: float = 60) -> None:
        while self.socket.poll(int(1000 * seconds)):
            if self.socket.recv()[:1] == b"\x01":
                return
        raise TimeoutError("nobody subscribed to the feed")

    def send(self, parts: list[Any]) -> None:
        self.socket.send_multipart(parts, copy=False)


class Rig:
    def __init__(self, folder: Path, context: zmq.Context, feeds: int) -> None:
        self.folder, self.data, self._context = folder, folder / "data", context
        self._sockets: list[zmq.Socket] = []
        self.feeds = [free_address() for _ in range(feeds)]
        self.publish, self.http = free_address(), free_address().removeprefix("tcp://")
        self.seen: list[tuple[str, Json]] = []
        self.process: subprocess.Popen[bytes] | None = None
        self.subscriber = self.socket(zmq.SUB)
        self.subscriber.rcvhwm, self.subscriber.reconnect_ivl = 0, 20
        for topic in ("counts", "window", "alert", "status"):
            self.subscriber.subscribe(topic)
        self.subscriber.connect(self.publish)

    def socket(self, kind: int) -> zmq.Socket:
        """A socket that lives until the rig is closed."""
        self._sockets.append(self._context.socket(kind))
        return self._sockets[-1]

    def camera(self, number: int = 0) -> Camera:
        """A feed that the daemon has subscribed to."""
        camera = Camera(self, self.feeds[number])
        camera.await_subscriber()
        return camera

    def start(self, *arguments: object, wait: bool = True, **popen: Any) -> None:
        feeds = [word for address in self.feeds for word in ("--feed", address)]
        places = ["--publish", self.publish, "--http", self.http, "--data", self.data]
        with (self.folder / "daemon.log").open("ab") as log:
            self.process = subprocess.Popen(
                [*STREAMER, "run", *map(str, [*feeds, *places, *arguments])], stderr=log, **popen
            )
        if wait:
            started = time.time()
            self.until("status", lambda body: body["time"] > started)

    def stop(self, how: int = signal.SIGTERM) -> int:
        assert self.process
        self.process.send_signal(how)
        return self.process.wait(30)

    def receive(self, seconds: float = 0) -> Iterator[tuple[str, Json]]:
        """Everything that has been published, waiting this long for the first."""
        while self.subscriber.poll(int(1000 * seconds)):
            topic, body = self.subscriber.recv_multipart()
            self.seen.append((topic.decode(), json.loads(body)))
            seconds = 0
            yield self.seen[-1]

    def until(self, topic: str, test: Callable[[Json], Any] = lambda body: True, seconds: float = 60) -> Json:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for name, body in self.receive(0.2):
                if name == topic and test(body):
                    return body
            if self.process and self.process.poll() is not None and not self.subscriber.poll(200):
                break
        raise TimeoutError(f"no such {topic} message; the last were {self.seen[-2:]}\n{self.log()}")

    def final(self, run: str | None = None, seconds: float = 60) -> Json:
        return self.until("counts", lambda body: body["final"] and run in (None, body["run"]), seconds)

    def alert(self, kind: str, state: str = "raised") -> Json:
        return self.until("alert", lambda body: (body["kind"], body["state"]) == (kind, state))

    def topic(self, name: str) -> list[Json]:
        return [body for topic, body in self.seen if topic == name]

    def api(self, path: str, body: object = None, **headers: str) -> tuple[int, Any]:
        """The status and answer of a GET, or of a POST if there is a body."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            f"http://{self.http}{path}", data, {"Content-Type": "application/json"} | headers
        )
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            is_json = answer.headers["Content-Type"] == "application/json"
            return answer.status, json.load(answer) if is_json else answer.read()

    def view(self, *arguments: object, **popen: Any) -> None:
        """Start `streamer view` in the daemon's place."""
        command = [*STREAMER, "view", self.data, "--http", self.http, *map(str, arguments)]
        with (self.folder / "daemon.log").open("ab") as log:
            self.process = subprocess.Popen(command, stderr=log, **popen)
        while self.process.poll() is None:
            with suppress(OSError):
                self.api("/api/status")
                return
            time.sleep(0.05)
        raise TimeoutError(self.log())

    def log(self) -> str:
        return (self.folder / "daemon.log").read_text()

    def processes(self) -> list[psutil.Process]:
        assert self.process
        main = psutil.Process(self.process.pid)
        return [main, *main.children(recursive=True)]

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes())

    def memory_mb(self) -> float:
        return sum(process.memory_info().rss for process in self.processes()) / 1e6


@contextmanager
def rig(folder: Path, feeds: int = 1) -> Iterator[Rig]:
    folder.mkdir(parents=True, exist_ok=True)
    context = zmq.Context()
    made = Rig(folder, context, feeds)
    try:
        yield made
    finally:
        if made.process:
            with suppress(ProcessLookupError):
                made.process.kill()
            made.process.wait()
        context.destroy(0)
