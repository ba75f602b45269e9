"""Options that several commands share."""

import math
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click
import msgspec

from streamer.base.config import Casts, Instrument, Interlace
from streamer.base.errors import InputError
from streamer.base.text import parse_time

if TYPE_CHECKING:
    from streamer.sources.base import Options

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
PATH = click.Path(path_type=Path)
_RECTANGLE = re.compile(r"\d+(,\d+){3}")


def time(text: str) -> float:
    """A type of option."""
    try:
        return {"start": -math.inf, "end": math.inf}.get(text.lower()) or parse_time(text, unix=True)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not clearly a time. Give a time such as 2024-01-02T03:04.") from None


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> float | tuple[float, ...] | None:
    if text is None:
        return None
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not {parameter.metavar}.") from None
    return values if len(values) > 1 else values[0]


def _rectangle(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is not None and not _RECTANGLE.fullmatch(text.replace(" ", "")):
        raise click.BadParameter(f"{text!r} is not X,Y,WIDTH,HEIGHT in whole pixels.")
    return None if text is None else tuple(map(int, text.split(",")))


def _mask(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> tuple[Any, ...]:
    found: list[Any] = []
    for text in texts:
        if Path(text).is_file():
            from streamer.imaging.mask import black_rectangles

            found += black_rectangles(Path(text))
        else:
            found.append(_rectangle(context, parameter, text))
    return tuple(found)


def _utc_offset(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if match := re.fullmatch(r"([-+]?)(\d\d?):?(\d\d)", text):
        return (int(match[2]) + int(match[3]) / 60) * (-1 if match[1] == "-" else 1)
    try:
        return float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not hours, such as -3, 5.5 or +05:30.") from None


instrument = together(
    click.option("--volume-ml", type=float, help="Water imaged by one exposure (one field) of the whole picture."),
    click.option("--um-per-px", metavar="X[,Y]", callback=numbers, help="Pixel size in the full-height picture."),
    click.option("--interlace", type=click.Choice(get_args(Interlace)), help="What fields a frame holds."),
    click.option("--min-size-um", type=float, help="Leave out objects with a smaller equivalent diameter."),
    click.option(
        "--min-focus", type=float, help="Leave out objects less sharp than this, 0 to 1. See `streamer focus`."
    ),
    click.option(
        "--region", metavar="X,Y,W,H", callback=_rectangle, help="Use only this part; the volume shrinks to match."
    ),
    click.option(
        "--mask",
        metavar="X,Y,W,H|FILE",
        multiple=True,
        callback=_mask,
        help="Leave out a rectangle, or what is black in an image.",
    ),
    click.option(
        "--threshold", type=int, help="Least difference from the background, of 255.  [default: by the noise]"
    ),
    click.option("--bits", type=int, help="Bits used in 16-bit pixels.  [default: by the brightest pixel]"),
    click.option(
        "--dilution",
        type=float,
        help="mL imaged per mL of seawater: 10 for a tenfold dilution, 0.01 for a hundredfold concentrate.",
    ),
    click.option(
        "--drop-suspects", is_flag=True, default=None, help="Do not count an instrument's crops that look stuck."
    ),
    click.option("--date", metavar="YYYY-MM-DD", help="The date of a run's first frame, by the source's own clock."),
    click.option(
        "--utc-offset", metavar="HOURS", callback=_utc_offset, help="How far the source's clock is ahead of UTC."
    ),
)
sensors = together(
    click.option(
        "--nmea",
        metavar="PORT",
        multiple=True,
        help="GPS sentences: a log file, udp:[HOST:]PORT or serial:DEVICE[:BAUD].",
    ),
    click.option("--tsg", metavar="PORT", multiple=True, help="Thermosalinograph lines, from the same kinds of port."),
    click.option(
        "--max-age-s", type=float, help="A reading further than this from a frame is not used.  [default: 10]"
    ),
    click.option("--latitude", type=float, help="For depth from pressure, where there is no fix.  [default: 45]"),
)
source = together(
    click.option("--rois", is_flag=True, help="The images are crops, not frames."),
    click.option("--fps", type=click.FloatRange(1e-6, 1e5), help="Frame rate of a folder of images.  [default: 10]"),
    click.option("--name", metavar="SOURCE", help="The instrument's name in the results.  [default: its kind]"),
)
model_help = "A model file, or `flowcam` for the shipped one."
head = click.option("--prototypes", metavar="K", type=int, help="Use the model's head for K prototypes.")
analysis = together(
    click.option("--model", metavar="M", help=f"{model_help} Without one, all objects are `unknown`."),
    head,
    click.option("--workers", type=int, help="Processes that classify.  [default: 1; for `process`, each core]"),
    click.option("--window-s", type=float, help="Length of a time window.  [default: 10]"),
    click.option("--bin-m", type=float, help="Give each run's final counts by depth too, in bins of this height."),
    click.option(
        "--casts",
        type=click.Choice(get_args(Casts)),
        help="Which casts the profile keeps apart or pools.  [default: all]",
    ),
)
dask = click.option("--dask", metavar="ADDRESS", help="Let this Dask scheduler's workers do the work.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON lines.")
config_file = click.option(
    "--config", type=FILE, help="A configuration file, as for `streamer run`. Flags override it."
)
client_keys = together(
    click.option("--server-key", metavar="FILE", help="The daemon's public key, if it uses CURVE."),
    click.option("--secret-key", metavar="FILE", help="Your own secret key, if it does."),
)


def source_options(instrument: Instrument, flags: dict[str, Any]) -> "Options":
    from streamer.sources.base import Options

    if flags["name"] is not None and not 0 < len(flags["name"]) <= 256:
        raise InputError("--name needs 1 to 256 characters.")
    return Options(instrument, flags["rois"], flags["fps"], flags["name"])


def settings_flags(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if name not in ("rois", "fps", "name")}


def print_json(body: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(body) + b"\n")
    sys.stdout.flush()


def on_stop(stop: Callable[[], None]) -> None:
    """Call `stop` at Ctrl-C or SIGTERM, and not in the middle of a step."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop())


def stop_wanted() -> Callable[[], bool]:
    asked: list[bool] = []
    on_stop(lambda: asked.append(True))
    return lambda: bool(asked)
