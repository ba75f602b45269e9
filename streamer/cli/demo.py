"""The demo: a simulated VPR, the real daemon with its dashboard, and a live table, joined by real sockets."""

import logging
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from streamer.base import config
from streamer.base.sockets import subscription
from streamer.cli import monitor, options
from streamer.daemon.sender import Sender, real_time
from streamer.daemon.service import Daemon
from streamer.daemon.setup import DaemonSetup
from streamer.learning.simulated import demo_model
from streamer.sources.sensors import SensorLog
from streamer.sources.simulator import BLOOM_KIND, BLOOM_PER_LITRE, FPS, Simulator

log = logging.getLogger(__name__)


def run_demo(seconds: float | None, as_json: bool, flags: dict[str, Any]) -> None:
    settings = config.load(None, flags)
    log.info("Training a model on the simulator's organisms")
    model = demo_model()
    simulator = Simulator(time.time(), max(1, round(seconds * FPS)) if seconds else None)
    with ExitStack() as stack:
        settings.data = flags["data"] or stack.enter_context(tempfile.TemporaryDirectory(prefix="streamer-demo-"))
        settings.picture_quota_gb, settings.window_s = 0.2, 2.0
        settings.alerts = [config.Rule(of=BLOOM_KIND, above_per_litre=BLOOM_PER_LITRE / 2, over_s=10)]
        # Teaching starts from the model's file.
        settings.model = str(Path(settings.data, "demo.model").resolve())
        Path(settings.data).mkdir(parents=True, exist_ok=True)
        Path(settings.model).write_bytes(model.file.data)
        no_sensors = SensorLog(config.Sensors())
        sender = stack.enter_context(
            closing(Sender("tcp://127.0.0.1:*", config.Curve(), config.Instrument(), no_sensors, False))
        )
        settings.feed = [sender.address]
        daemon = Daemon(DaemonSetup(settings, model))
        address = daemon.publisher.address.replace("0.0.0.0", "127.0.0.1")
        receive = stack.enter_context(subscription(address, ("counts", "status", "alert", "window")))
        # Ending the tow, rather than the programs, lets the last frames be counted.
        options.on_stop(lambda: setattr(simulator, "frames", 0))

        def until_final(seconds: float) -> tuple[str, Any] | None:
            message = receive(seconds)
            if message and message[0] == "counts" and message[1]["final"] and message[1]["run"] == simulator.run:
                daemon.stop = True
            return message

        def truth() -> dict[str, float]:
            return {kind: 1000 * count / simulator.volume_ml for kind, count in dict(simulator.drawn).items()}

        with ThreadPoolExecutor(2) as threads:
            running, sending = (
                threads.submit(daemon.run),
                threads.submit(sender.send_all, simulator.read(), real_time(1)),
            )
            try:
                monitor.show(
                    until_final,
                    address,
                    as_json,
                    lambda: running.done() or bool(sending.done() and sending.exception()),
                    truth,
                    f"The dashboard is at {daemon.server.url}" if daemon.server else None,
                )
            finally:
                daemon.stop = sender.stop = True
        running.result()
        sending.result()
