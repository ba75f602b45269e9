"""Settings and their checks."""

import datetime
import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from streamer.base.errors import InputError, refuse
from streamer.base.pixel_size import PixelSize

DEFAULT_FEED = "tcp://127.0.0.1:5550"
DEFAULT_PUBLISH = "tcp://127.0.0.1:5551"
DEFAULT_HTTP = "127.0.0.1:8050"

Interlace = Literal["none", "top-first", "bottom-first", "top-field", "bottom-field"]
Casts = Literal["each", "down", "up", "all"]
Positive = Annotated[float, Meta(ge=1e-12, le=1e12)]
Pixel = Annotated[int, Meta(ge=0, le=2**24)]
Side = Annotated[int, Meta(ge=1, le=2**24)]
# Not a fixed tuple: beside a bounded float in a union, that crashes msgspec 0.23's garbage collection.
Pair = Annotated[tuple[Positive, ...], Meta(min_length=2, max_length=2)]
Rectangle = tuple[Pixel, Pixel, Side, Side]


class Optics(Struct, kw_only=True, omit_defaults=True):
    """What is known about the pictures. A header or the operator may state each; the operator wins."""

    volume_ml: Positive | None = None
    um_per_px: Positive | Pair | None = None
    interlace: Interlace | None = None
    bits: Annotated[int, Meta(ge=8, le=16)] | None = None
    region: Rectangle | None = None
    mask: Annotated[tuple[Rectangle, ...], Meta(max_length=10_000)] | None = None
    threshold: Annotated[int, Meta(ge=1, le=254)] | None = None
    min_size_um: Positive | None = None
    min_focus: Annotated[float, Meta(ge=0, le=1)] | None = None
    drop_suspects: bool | None = None
    dilution: Positive | None = None

    @property
    def pixel_size(self) -> PixelSize | None:
        return PixelSize.of(self.um_per_px)


class Instrument(Optics, kw_only=True, omit_defaults=True):
    """What the operator says about an instrument."""

    date: datetime.date | None = None
    utc_offset: Annotated[float, Meta(ge=-14, le=14)] | None = None


class Sensors(Struct, kw_only=True):
    nmea: list[str] = []
    tsg: list[str] = []
    tsg_columns: list[str] = msgspec.field(
        default_factory=lambda: ["temperature_c", "conductivity_s_m", "salinity", "sound_speed_m_s"]
    )
    max_age_s: Positive = 10.0
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None


class Curve(Struct, kw_only=True):
    secret_key: str | None = None
    allowed_keys: str | None = None
    feed_key: str | None = None


class Rule(Struct, kw_only=True, forbid_unknown_fields=True):
    """An alert on a class or a group, or on all objects: above a concentration, or rising suddenly."""

    of: str | None = None
    above_per_litre: Positive | None = None
    rise: Annotated[float, Meta(gt=1, le=1e6)] | None = None
    over_s: Annotated[float, Meta(gt=0, le=86_400)] | None = None
    over_litres: Positive | None = None
    min_count: Annotated[int, Meta(ge=1, le=10**9)] = 5
    cells: Positive | None = None  # in each particle

    def __post_init__(self) -> None:
        if (self.above_per_litre is None) == (self.rise is None):
            raise ValueError("give either above_per_litre or rise")
        if self.over_s and self.over_litres:
            raise ValueError("give over_s or over_litres, not both")
        if self.rise and (self.over_litres or self.cells):
            raise ValueError("a rise is judged over_s, and without cells")


class Settings(Struct, kw_only=True):
    feed: list[str] = msgspec.field(default_factory=lambda: [DEFAULT_FEED])
    publish: str = DEFAULT_PUBLISH
    http: str = DEFAULT_HTTP
    http_names: list[str] = []
    data: str = "streamer-data"
    model: str | None = None
    prototypes: Annotated[int, Meta(ge=1)] | None = None
    workers: Annotated[int, Meta(ge=1, le=64)] = 1
    window_s: Annotated[float, Meta(ge=0.1, le=86_400)] = 10.0
    bin_m: Annotated[float, Meta(ge=0.01, le=10_000)] | None = None
    casts: Casts = "all"
    memory_mb: Annotated[int, Meta(ge=16, le=2**20)] = 160
    picture_quota_gb: Annotated[float, Meta(ge=0, le=1e6)] = 20.0
    silence_s: Positive = 5.0
    instrument: Instrument = msgspec.field(default_factory=Instrument)
    sources: dict[str, Instrument] = {}
    sensors: Sensors = msgspec.field(default_factory=Sensors)
    groups: dict[str, list[str]] = {}
    alerts: list[Rule] = []
    default_alerts: bool = True
    webhook: Annotated[str, Meta(pattern=r"^https?://[^\s/]+(/\S*)?$")] | None = None
    curve: Curve = msgspec.field(default_factory=Curve)

    def instrument_for(self, source: str) -> Instrument:
        own = self.sources.get(source)
        return msgspec.structs.replace(self.instrument, **stated(own)) if own else self.instrument


S = TypeVar("S", bound=Struct)


def stated(values: Struct) -> dict[str, Any]:
    return {name: value for name, value in msgspec.structs.asdict(values).items() if value is not None}


def load(path: Path | None, flags: dict[str, Any]) -> Settings:
    """Settings from a file and from flags, which win. Raises one error that lists every problem."""
    settings, problems = read(path, flags)
    refuse(problems)
    return settings


def read(path: Path | None, flags: dict[str, Any]) -> tuple[Settings, list[str]]:
    """The settings that are valid, and a line for each one that is not."""
    problems: list[str] = []
    settings = convert(read_toml(path), Settings, f"{path}: ", problems) if path else Settings()
    if path:
        _anchor(settings, path.parent)
    for name, value in flags.items():
        if value is None or value == ():
            continue
        owner = next(s for s in (settings, settings.instrument, settings.sensors) if name in s.__struct_fields__)
        kind = next(field.type for field in msgspec.structs.fields(owner) if field.name == name)
        try:
            value = msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            problems.append(f"--{name.replace('_', '-')}: {error}")
            continue
        for target in (owner, *(settings.sources.values() if owner is settings.instrument else ())):
            setattr(target, name, value)
    return settings, problems


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from error
    except tomllib.TOMLDecodeError as error:
        cure = " Put a Windows path in 'single quotes'." if "scape" in str(error) or "hex" in str(error) else ""
        raise InputError(f"{path} is not valid TOML: {error}.{cure}") from error


def convert(table: dict[str, Any], kind: type[S], where: str, problems: list[str]) -> S:
    """Convert key by key, so that one mistake does not hide the next."""
    types = {field.name: field.type for field in msgspec.structs.fields(kind)}
    values: dict[str, Any] = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        if key not in types:
            problems.append(f"{where}{written} is not a setting.{_suggestion(key, list(types))}")
        elif key in values:
            problems.append(f"{where}{key} is given twice.")
        elif isinstance(value, dict) and types[key] in (Instrument, Sensors, Curve):
            values[key] = convert(value, types[key], f"{where}{key}.", problems)
        elif key == "sources" and isinstance(value, dict) and all(isinstance(v, dict) for v in value.values()):
            values[key] = {n: convert(v, Instrument, f"{where}sources.{n}.", problems) for n, v in value.items()}
        else:
            try:
                one_of_many = isinstance(value, str) and types[key] == list[str]
                values[key] = msgspec.convert([value] if one_of_many else value, types[key])
            except msgspec.ValidationError as error:
                problems.append(f"{where}{key} = {value!r}: {error}")
    return kind(**values)


def _suggestion(key: str, known: list[str]) -> str:
    if key in Instrument.__struct_fields__:
        return " It belongs under [instrument]."
    if key in Settings.__struct_fields__:
        return " It belongs above the first [section]."
    close = difflib.get_close_matches(key, known, 1)
    return f" Did you mean {close[0]}?" if close else ""


def _anchor(settings: Settings, folder: Path) -> None:
    """A path in a file is relative to that file, wherever the daemon was started."""

    def beside(name: str) -> str:
        return name if name.startswith(("udp:", "serial:")) else str(folder / name)

    settings.data = beside(settings.data)
    if settings.model not in (None, "flowcam"):
        settings.model = beside(str(settings.model))
    settings.sensors.nmea = [beside(name) for name in settings.sensors.nmea]
    settings.sensors.tsg = [beside(name) for name in settings.sensors.tsg]
    for name, value in stated(settings.curve).items():
        setattr(settings.curve, name, beside(value))
