"""The feed's and the publisher's messages."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from streamer.base.config import Optics, Pixel, Positive, Side
from streamer.base.records import Buffer, Json

FEED_VERSION = 1
# Of everything that streamer publishes or prints as JSON.
VERSION = 2
MAX_HEADER_BYTES = 2**20
MAX_PIXELS = 16 * 2**20
MAX_CROPS = 10_000
# The largest picture, as raw 16-bit RGB, with room for a file's own headers.
MAX_PART_BYTES = 6 * MAX_PIXELS + 2**20

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Number = Annotated[int, Meta(ge=0, le=2**53)]
Frames = Annotated[int, Meta(ge=1, le=10**9)]
Time = Annotated[float, Meta(ge=-86_400, le=2e11)]


class Roi(Struct, omit_defaults=True):
    x: Pixel | None = None
    y: Pixel | None = None
    frame: Number | None = None
    esd_um: Positive | None = None


class Header(Optics, kw_only=True, omit_defaults=True):
    v: Literal[1] = 1
    source: Name
    run: Name
    seq: Number
    boot: Name | None = None
    first: Number | None = None
    time: Time | None = None
    frames: Frames = 1
    rois: list[Roi] | None = None
    width: Side | None = None
    height: Side | None = None
    dtype: Literal["uint8", "uint16"] | None = None
    channels: Literal[1, 3] = 1
    encoding: Literal["raw", "png", "jpeg", "tiff"] = "raw"
    total_volume_ml: Positive | None = None
    depth_m: Annotated[float, Meta(ge=-100, le=12_000)] | None = None
    lat: Annotated[float, Meta(ge=-90, le=90)] | None = None
    lon: Annotated[float, Meta(ge=-180, le=360)] | None = None
    sensors: Annotated[dict[Name, Annotated[float, Meta(ge=-1e30, le=1e30)]], Meta(max_length=64)] | None = None
    file: str | None = None
    utc_offset: Annotated[float, Meta(ge=-14, le=14)] | None = None  # already taken out of `time`
    recording: bool = False
    excerpt: bool = False  # of a recording, so the frames that it passes over are not lost
    waits: bool = False  # the sender holds its frames back for a slow receiver
    triggered: bool = False
    volumeless: bool = False
    no_volume: str | None = None
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()


class Message(NamedTuple):
    kind: str  # frame, rois, end or alive
    header: Header
    parts: Sequence[Buffer] = ()
    fault: str | None = None  # why its frames are rejected


class UnreadableError(Exception):
    """A message that belongs to no run."""


_IDENTITY = frozenset({"source", "run", "seq", "boot"})
# A bad value here costs that value alone. Any other bad field rejects the frame.
_OPTIONAL = frozenset(
    {"volume_ml", "total_volume_ml", "um_per_px", "depth_m", "lat", "lon", "sensors", "first", "dilution"}
    | {"notes", "problems", "no_volume", "file"}
)
_TYPES = {field.name: field.type for field in msgspec.structs.fields(Header)}
_FAST = msgspec.json.Decoder(Header)
_SURROGATE = re.compile("[\ud800-\udfff]")


def encode(message: Message) -> list[Buffer]:
    header = {"v": FEED_VERSION, **msgspec.to_builtins(message.header)}
    return [message.kind.encode(), msgspec.json.encode(header), *message.parts]


def publication(topic: str, body: Json) -> list[bytes]:
    return [topic.encode(), msgspec.json.encode(body)]


def parse(parts: Sequence[Buffer]) -> Message:
    """Check a feed message without touching its pixels."""
    kind = bytes(parts[0][:8]).decode("latin-1")
    if kind not in ("frame", "rois", "end", "alive"):
        raise UnreadableError("the first part is not frame, rois or end")
    if len(parts) < 2 or len(parts[1]) == 0:
        raise UnreadableError("the header is empty")
    if len(parts[1]) > MAX_HEADER_BYTES:
        raise UnreadableError("the header is larger than 1 MiB")
    try:
        header, fault = _FAST.decode(parts[1]), None
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        header, fault = _salvage(parts[1])
    if kind != "rois":
        header.frames = 1
    if kind in ("frame", "rois"):
        fault = fault or _fault(kind, header, len(parts) - 2)
        return Message(kind, header, () if fault else parts[2:], fault)
    return Message(kind, header)


def _salvage(text: Buffer) -> tuple[Header, str | None]:
    """Keep every field that is valid. Python senders write NaN, which only `json` reads."""
    try:
        fields = json.loads(bytes(text))
    except (ValueError, RecursionError) as error:
        raise UnreadableError("the header is not valid JSON") from error
    if not isinstance(fields, dict):
        raise UnreadableError("the header is not a JSON object")
    fields = {name: value for name, value in fields.items() if name in _TYPES and value is not None}
    if missing := [name for name in ("source", "run", "seq") if name not in fields]:
        raise UnreadableError(f"the header has no {', '.join(missing)}")
    for name in ("source", "run", "boot"):
        if type(fields.get(name)) in (int, float):
            fields[name] = str(fields[name])

    values: dict[str, Any] = {}
    problems, fault = [], None
    if isinstance(sensors := fields.get("sensors"), dict) and len(sensors) <= 64:
        fields["sensors"] = {k: v for k, v in sensors.items() if _checked({k: v}, "sensors") is not None}
        problems += ["a value in sensors is not a number"] * (len(fields["sensors"]) < len(sensors))
    if isinstance(rois := fields.get("rois"), list) and len(rois) <= MAX_CROPS:
        fields["rois"] = [_salvage_roi(roi) for roi in rois]
    for name, value in fields.items():
        if (checked := _checked(value, name)) is not None:
            values[name] = checked
        elif name in _IDENTITY:
            raise UnreadableError(f"the header's {name} is not valid")
        elif name in _OPTIONAL:
            problems.append(f"the header's {name} is not valid")
            if name.endswith("volume_ml"):
                values["no_volume"] = f"the header's {name} is not a positive number"
        else:
            fault = fault or f"the header's {name} is not valid"
    values["problems"] = (*values.get("problems", ()), *problems)
    return Header(**values), fault


def _salvage_roi(roi: Any) -> Any:
    """Instruments give positions as floats and unknown sizes as 0 or NaN; neither should cost a crop."""
    if not isinstance(roi, dict):
        return roi
    numbers = {k: v for k, v in roi.items() if type(v) in (int, float) and 0 <= v <= 2**53}
    return {k: (v or None) if k == "esd_um" else round(v) for k, v in numbers.items()}


def _checked(value: Any, name: str) -> Any:
    try:
        # Half a surrogate pair is valid JSON, but could never be written out again.
        if _SURROGATE.search(json.dumps(value, ensure_ascii=False)):
            return None
        return msgspec.convert(value, _TYPES[name], strict=isinstance(value, bool))
    except (msgspec.ValidationError, RecursionError, OverflowError):
        return None


def _fault(kind: str, header: Header, images: int) -> str | None:
    if header.time is None:
        return "the header has no time"
    if kind == "rois":
        if images > MAX_CROPS:
            return "more than 10,000 crops in one message"
        if header.rois is not None and len(header.rois) != images:
            return "the header's rois and the images differ in number"
        return None
    if images != 1:
        return "a frame needs exactly one part of pixels"
    if header.encoding == "raw" and None in (header.width, header.height, header.dtype):
        return "a raw frame needs width, height and dtype"
    if (header.width or 0) * (header.height or 0) > MAX_PIXELS:
        return "more than 16 megapixels in one message"
    return None
