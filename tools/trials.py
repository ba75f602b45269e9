"""Trials of the running daemon on loopback. Each returns what it measured, with `passed`."""

import random
import resource
import signal
import socket
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import zmq
from hostile import bad_messages, giants
from rig import Camera, Json, frame, free_address, message, rig
from water import crop, drifting, water

from streamer.sources.simulator import Simulator
from streamer.store.folder import Folder
from streamer.store.query import Query
from streamer.store.selection import Selection

_OUTCOMES = ("processed", "unusable", "shed", "rejected", "lost")


def query(data: Path, sql: str) -> list[Any]:
    with closing(sqlite3.connect(f"{(data / 'streamer.db').as_uri()}?mode=ro", uri=True)) as db:
        return db.execute(sql).fetchall()


def frame_sum(counts: Json) -> int:
    return sum(counts["frames"][outcome] for outcome in _OUTCOMES)


def kills(folder: Path, times: int = 200) -> Json:
    """SIGKILL at random moments, start-up included, while each new feed sends some frames again."""
    rng, shared_before = random.Random(0), set(Path("/dev/shm").iterdir())
    pictures = [water(n, drifting(n, 3)) for n in range(52)]
    seq = survivors = broken = 0
    with rig(folder) as bench:
        camera = Camera(bench, bench.feeds[0])

        def send(number: int) -> None:
            camera.send(frame(pictures[number % len(pictures)], number, boot="b", first=0, volume_ml=1))

        for kill in range(times):
            bench.start("--workers", 2 if kill % 4 == 0 else 1, wait=False)
            if kill % 5 == 4:
                time.sleep(rng.uniform(0, 0.6))
            else:
                camera.await_subscriber()
                seq, deadline = max(0, seq - rng.randrange(150)), time.monotonic() + rng.uniform(0.05, 1.6)
                while time.monotonic() < deadline:
                    send(seq)
                    seq += 1
                    time.sleep(0.003)
            family = bench.processes()
            bench.stop(signal.SIGKILL)
            survivors += sum(_lives_on(process) for process in family[1:])
            while camera.socket.poll(20):
                camera.socket.recv()
            with suppress(sqlite3.OperationalError):  # the first kill may come before there is a store
                broken += query(bench.data, "PRAGMA quick_check") != [("ok",)]
        bench.start()
        camera.await_subscriber()
        camera.send(message("end", seq + 200, boot="b", first=0))
        final = bench.final()
        totals = [
            (body["objects"], body["frames"]["processed"], body["volume_ml"] or 0) for body in bench.topic("counts")
        ]
        rows, frames = query(bench.data, "SELECT count(*), count(DISTINCT frame) FROM objects")[0]
    processed = final["frames"]["processed"]
    faults = {
        "stores_that_failed_to_open": broken,
        "totals_that_went_down": int((np.diff(totals, axis=0) < 0).any(axis=1).sum()),
        "objects_miscounted": abs(final["objects"] - 3 * processed)
        + abs(rows - 3 * processed)
        + abs(frames - processed),
        "frames_unaccounted": abs(frame_sum(final) - seq - 200),
        "processes_left": survivors,
        "shared_memory_left": len(set(Path("/dev/shm").iterdir()) - shared_before),
    }
    return {"kills": times, "frames": final["frames"], **faults, "passed": processed > 0 and not any(faults.values())}


def _lives_on(process: psutil.Process) -> bool:
    deadline = time.monotonic() + 10
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return True
            time.sleep(0.02)
    return False


def disk_full(folder: Path) -> Json:
    """A limit on file size stands in for a full disk, since it needs no mount."""
    with rig(folder) as bench:
        bench.start()
        camera, daemon = bench.camera(), bench.processes()[0]

        def count_up_to(first: int, stop: int) -> Json:
            for seq in range(first, stop):
                camera.send(message("rois", seq, crop(), crop(9), volume_ml=1))
            return bench.until("counts", lambda body: body["frames"]["processed"] == stop)

        before = count_up_to(0, 10)
        daemon.rlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        during = count_up_to(10, 30)
        rows_during = query(bench.data, "SELECT count(*) FROM objects")[0][0]
        daemon.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        after = bench.until("counts", lambda body: body["stored"])
        bench.until("status", lambda body: all(alert["kind"] != "not-stored" for alert in body["alerts"]))
        alerts = [body["state"] for body in bench.topic("alert") if body["kind"] == "not-stored"]
        rows = query(bench.data, "SELECT (SELECT count(*) FROM objects), (SELECT count(*) FROM pictures)")[0]
    seen = [[body["objects"], body["stored"]] for body in (before, during, after)]
    passed = seen == [[20, True], [60, False], [60, True]] and (rows_during, *rows) == (20, 60, 60)
    passed = passed and alerts == ["raised", "cleared"]
    return {"objects_and_stored": seen, "rows_while_full": rows_during, "rows_after": rows[0], "passed": passed}


def overload(folder: Path, seconds: float = 600, patch: int = 100, times: float = 5) -> Json:
    """Water that alternates between 2 and 60 organisms a frame, offered faster than it can be analysed."""
    simulator = Simulator(0)
    pools = [[simulator.crowd(organisms) for _ in range(41)] for organisms in (2, 60)]
    payloads = [[picture.tobytes() for picture, _ in pool] for pool in pools]
    with rig(folder) as bench:
        (folder / "small.toml").write_text("picture_quota_gb = 0.5")
        bench.start(folder / "small.toml", "--model", "flowcam")
        camera = bench.camera()

        def play(run: str, fps: float, frames: int, patch: int) -> tuple[int, float]:
            placed, memory, start = 0, 0.0, time.monotonic()
            for seq in range(frames):
                time.sleep(max(0, start + seq / fps - time.monotonic()))
                dense, number = seq // patch % 2, seq % 41
                size = {"width": 1280, "height": 960, "dtype": "uint8"}
                camera.send(
                    message("frame", seq, payloads[dense][number], run=run, time=1.7e9 + seq / fps, volume_ml=1, **size)
                )
                placed += pools[dense][number][1]
                if seq % 100 == 0:
                    memory = max(memory, bench.memory_mb())
                    list(bench.receive())
            camera.send(message("end", frames, run=run))
            return placed, memory

        before = bench.cpu_seconds()
        play("calm", 40, 160, 20)
        capacity = bench.final("calm")["frames"]["processed"] / (bench.cpu_seconds() - before)
        frames, start = max(1, round(times * capacity * seconds / (2 * patch))) * 2 * patch, time.monotonic()
        placed, memory = play("bloom", times * capacity, frames, patch)
        offered = frames / (time.monotonic() - start)
        final = bench.final("bloom")
        lag = max(body["lag_s"] for body in bench.topic("status"))
    truth = 1000 * placed / frames
    error, naive = final["per_litre"] / truth - 1, 1000 * final["objects"] / final["volume_ml"] / truth - 1
    exact = frame_sum(final) == frames and not final["frames"]["lost"]
    return {
        "seconds": seconds,
        "times_capacity": round(offered / capacity, 1),
        "frames": final["frames"],
        "worst_lag_s": lag,
        "peak_memory_mb": round(memory),
        "concentration_error": round(error, 4),
        "error_without_weights": round(naive, 4),
        "passed": exact and final["frames"]["shed"] > 0 and lag < 2 and memory < 500 and abs(error) < 0.05,
    }


def endurance(folder: Path, frames: int = 2_000_000) -> Json:
    """Small frames, one in four with an object, beside a subscriber and a browser that never read."""
    pictures = [water(n, [(12 + n // 4 * 7 % 40, 24, 5)] * (n % 4 == 0), (48, 64)) for n in range(160)]
    tenths, step = [], 1000
    with rig(folder) as bench, socket.socket() as browser:
        bench.start()
        stalled = bench.socket(zmq.SUB)
        stalled.rcvhwm = 1
        stalled.subscribe("")
        stalled.connect(bench.publish)
        browser.connect(("127.0.0.1", int(bench.http.split(":")[1])))
        browser.sendall(b"GET /api/counts HTTP/1.1\r\nHost: localhost\r\n\r\n" * 200)
        camera, cpu, per_frame_s = bench.camera(), bench.cpu_seconds(), 4e-4
        for first in range(0, frames, step):
            due = time.monotonic() + 1.25 * step * per_frame_s
            for seq in range(first, first + step):
                camera.send(frame(pictures[seq % len(pictures)], seq, time=1.7e9 + seq / 60, volume_ml=1, um_per_px=2))
            list(bench.receive(max(0, due - time.monotonic())))
            bench.seen.clear()
            time.sleep(max(0, due - time.monotonic()))
            if (first + step) % (frames // 10) == 0:
                spent, cpu = bench.cpu_seconds() - cpu, bench.cpu_seconds()
                per_frame_s = spent / (frames // 10)
                tenths.append((round(1 / per_frame_s), round(bench.memory_mb())))
        camera.send(message("end", frames))
        final = bench.final()
    rates, memory = zip(*tenths, strict=True)
    right = (
        frame_sum(final) == frames
        and abs(final["objects"] - final["frames"]["processed"] / 4) <= final["frames"]["shed"]
    )
    passed = right and rates[-1] > 0.9 * rates[0] and memory[-1] < memory[1] + 10
    return {"frames": final["frames"], "frames_per_cpu_second": rates, "memory_mb": memory, "passed": passed}


class Relay:
    """Passes bytes between two loopback ports. Stalled, it leaves the connections open and dead for good."""

    def __init__(self, listen: str, target: str) -> None:
        self._server = socket.create_server(("127.0.0.1", int(listen.rsplit(":")[-1])))
        self._target, self._sockets = ("127.0.0.1", int(target.rsplit(":")[-1])), [self._server]
        self.stalled, self._era = False, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def stall(self) -> None:
        self.stalled, self._era = True, self._era + 1

    def close(self) -> None:
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                self._sockets.append(near := self._server.accept()[0])
                if not self.stalled:
                    self._sockets.append(far := socket.create_connection(self._target))
                    for pair in ((near, far), (far, near)):
                        threading.Thread(target=self._pump, args=(*pair, self._era), daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket, era: int) -> None:
        with suppress(OSError):
            while (data := source.recv(65_536)) and era == self._era:
                sink.sendall(data)


def stalled_relay(folder: Path) -> Json:
    """A connection that goes dead without closing."""
    with rig(folder) as bench:
        camera = Camera(bench, free_address())
        with closing(Relay(bench.feeds[0], camera.address)) as relay:
            bench.start()
            camera.await_subscriber()
            camera.send(message("rois", 0, crop(), volume_ml=1))
            bench.until("counts", lambda body: body["objects"] == 1)
            relay.stall()
            start = time.monotonic()
            camera.send(message("rois", 1, crop(), volume_ml=1))
            bench.alert("feed-silent")
            alerted, relay.stalled = time.monotonic() - start, False
            camera.await_subscriber()
            camera.send(message("rois", 2, crop(), volume_ml=1))
            bench.alert("feed-silent", "cleared")
            recovered = time.monotonic() - start - alerted
            frames = bench.until("counts", lambda body: body["objects"] == 2)["frames"]
    passed = alerted < 10 and (frames["processed"], frames["lost"]) == (2, 1)
    return {"alert_after_s": round(alerted, 1), "frames_again_after_s": round(recovered, 1), "passed": passed}


def bad_input(folder: Path, messages: int = 100_000) -> Json:
    """Bad messages, giants and a flood of run names among good frames, under a 1 GB cap on address space."""

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))

    good = 0
    with rig(folder) as bench:
        bench.start("--model", "flowcam", preexec_fn=cap)
        camera = bench.camera()

        def catch_up() -> float:
            nonlocal good
            start = time.monotonic()
            camera.send(message("rois", good, crop(), run="good", volume_ml=1))
            camera.send(message("end", good := good + 1, run="good"))
            bench.until("counts", lambda body: body["run"] == "good" and body["final"] and frame_sum(body) == good)
            bench.seen.clear()
            return time.monotonic() - start

        for number, parts in enumerate(bad_messages(random.Random(0), messages)):
            camera.send(parts)
            if number % 500 == 0:
                catch_up()
        slowest = 0.0
        for parts in giants():
            catch_up()
            camera.send(parts)
            slowest = max(slowest, catch_up())
        for number in range(messages // 20):
            camera.send(message("rois", 0, run=f"../{number}", volume_ml=1))
            if number % 200 == 0:
                catch_up()
        catch_up()
        status, memory = bench.until("status"), bench.memory_mb()
        with Folder(bench.data) as data:
            stored = {
                each.run.name: each.total for each in Selection(data, Query(["good", "bad", "giant"])).each_bin("run")
            }
        files = sorted(
            path.name
            for path in [*folder.iterdir(), *bench.data.iterdir()]
            if path.name != "cache" and not path.name.startswith("streamer.db")
        )
    refused = status["unreadable"] + sum(stored[run]["frames"]["rejected"] for run in ("bad", "giant"))
    # On a computer that is busy with other work some frames are shed, which is no miscount.
    shed = {run: counts["frames"]["shed"] for run, counts in stored.items()}
    accounted = refused + shed["bad"] + shed["giant"] == messages + len(list(giants()))
    right = accounted and stored["good"]["objects"] + shed["good"] == good and not stored["bad"]["objects"]
    passed = right and status["open_runs"] <= 64 and files == ["daemon.log", "data", "writer.lock"]
    figures = {"refused": refused, "shed": sum(shed.values()), "slowest_giant_s": round(slowest, 2)}
    return figures | {"memory_mb": round(memory), "passed": passed}


TRIALS = {trial.__name__: trial for trial in (kills, disk_full, overload, endurance, stalled_relay, bad_input)}
