"""Commands for a live instrument: demo, run, view, feed and watch."""

import signal
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from streamer.base import config as configuration
from streamer.base.config import DEFAULT_FEED, DEFAULT_HTTP, DEFAULT_PUBLISH
from streamer.base.errors import InputError
from streamer.cli import options

_publish = click.option("--publish", metavar="ADDR", help=f"Where results are published.  [default: {DEFAULT_PUBLISH}]")
_http = click.option("--http", metavar="ADDR|off", help=f"Where the dashboard is served.  [default: {DEFAULT_HTTP}]")
_feed = click.option("--feed", metavar="ADDR", multiple=True, help=f"A feed; may repeat.  [default: {DEFAULT_FEED}]")
_data = click.option("--data", metavar="DIR", help="The data folder.  [default: ./streamer-data]")


def run_options(command: options.F) -> options.F:
    shared = _feed, _publish, _http, _data, options.analysis, options.instrument, options.sensors
    return options.together(click.argument("config", required=False, type=options.FILE), *shared)(command)


@click.command()
@click.option("--seconds", type=click.FloatRange(0.1, 1e7), help="Stop after this long.  [default: at Ctrl-C]")
@_http
@_publish
@click.option("--data", metavar="DIR", help="Keep the results in this folder.  [default: a temporary one]")
@options.as_json
def demo(seconds: float | None, as_json: bool, **flags: Any) -> None:
    """Count a simulated VPR tow with the real daemon. Needs no data."""
    from streamer.cli.demo import run_demo

    run_demo(seconds, as_json, flags)


@click.command()
@run_options
def run(config: Path | None, **flags: Any) -> None:
    """Run the daemon: read feeds, count, store and publish.

    Flags override the CONFIG file. SIGHUP reloads that file and the model.
    """
    from streamer.daemon import setup
    from streamer.daemon.service import Daemon

    daemon = Daemon(setup.load(config, flags), reload=lambda: setup.load(config, flags))
    options.on_stop(lambda: setattr(daemon, "stop", True))
    if hangup := getattr(signal, "SIGHUP", None):
        signal.signal(hangup, lambda *_: setattr(daemon.reloads, "reload_wanted", True))
    daemon.run()


@click.command()
@click.argument("data", metavar="DIR", type=options.FOLDER)
@click.option("--http", metavar="ADDR", default=DEFAULT_HTTP, show_default=True, help="Where the dashboard is served.")
@click.option("--model", metavar="M", help="The model to teach.  [default: the one that last counted here]")
def view(data: Path, http: str, model: str | None) -> None:
    """Open a data folder in the dashboard, with no feed, until Ctrl-C."""
    from streamer.daemon.viewer import serve

    serve(data, http, model, options.stop_wanted())


def _speed(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    return None if text is None else float("inf") if text == "max" else click.FloatRange(1e-6)(text, parameter, context)


@click.command()
@click.argument("source")
@click.option("--bind", metavar="ADDR", default=DEFAULT_FEED, show_default=True, help="Where the feed is published.")
@click.option("--speed", metavar="X|max", callback=_speed, help="Times the recorded pace.  [default: 1]")
@click.option("--follow", is_flag=True, help="Keep sending what the vendor's software adds to the folder.")
@options.config_file
@options.source
@options.instrument
@options.sensors
@click.option("--secret-key", metavar="FILE", help="This side's key, to encrypt the feed with CURVE.")
@click.option("--allowed-keys", metavar="DIR", help="The public keys that may then subscribe.")
def feed(source: str, bind: str, speed: float | None, follow: bool, config: Path | None, **flags: Any) -> None:
    """Publish a recording, a growing folder or a camera as a feed.

    SOURCE is a FlowCam run, a VPR tow, IFCB bins, a video, or a folder or zip of images. For a camera it is
    camera:N, imagezmq:ADDR (we listen) or imagezmq-sub:ADDR (we subscribe).
    """
    from streamer.cli.recordings import read_all
    from streamer.daemon import sender
    from streamer.sources.find import open_sources
    from streamer.sources.follow import Follower
    from streamer.sources.sensors import SensorLog

    curve = configuration.Curve(secret_key=flags.pop("secret_key"), allowed_keys=flags.pop("allowed_keys"))
    if curve.secret_key and not curve.allowed_keys:
        raise InputError("--secret-key needs --allowed-keys, the folder of public keys that may subscribe.")
    settings = configuration.load(config, options.settings_flags(flags))
    instrument = settings.instrument_for(flags["name"] or "")
    wishes = options.source_options(instrument, flags)
    sources = [] if follow else open_sources(source, wishes)
    messages = Follower(Path(source), wishes) if follow else read_all(sources)
    live = any(each.live for each in sources)
    pace = sender.unpaced if live or (follow and speed is None) else sender.real_time(speed or 1)
    with (
        closing(SensorLog(settings.sensors, live=live or follow)) as sensors,
        closing(sender.Sender(bind, curve, instrument, sensors, live)) as publisher,
    ):
        options.on_stop(lambda: setattr(publisher, "stop", True))
        publisher.send_all(messages, pace)


@click.command()
@click.argument("address", metavar="[ADDR]", default=DEFAULT_PUBLISH)
@options.as_json
@options.client_keys
def watch(address: str, as_json: bool, secret_key: str | None, server_key: str | None) -> None:
    """Show a running daemon's counts as a live table, until Ctrl-C."""
    from streamer.base.sockets import subscription
    from streamer.cli import monitor

    with subscription(address, ("counts", "status", "alert", "window"), secret_key, server_key) as receive:
        monitor.show(receive, address, as_json, options.stop_wanted())
